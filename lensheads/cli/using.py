"""`lensheads knockout`, `rank` and `export`: put a ranking of heads to use."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import lensheads as lh
from lensheads.cli import common as c
from lensheads.errors import FileError

_SCORES = "A result folder, or another tool's file of head scores."


def knockout(
    model: c.Model,
    items: c.Items,
    scores: Annotated[list[Path], Option(help=f"{_SCORES} It can be repeated.")],
    out: c.Out,
    ks: Annotated[str | None, Option(help="How many heads to remove: 0,1,2,4…")] = None,
    mode: Annotated[str, Option(help="mean, zero, query-mean or query-zero.")] = "mean",
    scope: Annotated[str, Option(help="after-context or everywhere.")] = "after-context",
    controls: Annotated[bool, Option(help="Random heads, text loss and recall.")] = True,
    overwrite: c.Overwrite = False,
    detectors: c.Detectors = None,
    template: c.Template = None,
    device: c.Device = None,
    dtype: c.Dtype = None,
    device_map: c.DeviceMap = None,
) -> None:
    """Remove each ranking's top heads, and see whether the answers on held-out items survive."""
    from lensheads import files

    read, counts = lh.read_items(items), c.listed(ks, "--ks", int)
    files.claim(out, "knockout.json", lambda _: False, overwrite)
    results = {path: lh.read_result(path) for path in scores if path.is_dir()}
    loaded = c.load(model, device, dtype, device_map)
    rankings: dict[str, Any] = {}
    for path in scores:
        if path in results:
            names = c.listed(detectors, "--detectors", str) or results[path]
            found = {name: results[path][name] for name in names}
        else:
            found = {path.stem: lh.read_scores(path, model=loaded)}
        rankings |= {f"{path}: {n}" if n in rankings else n: s for n, s in found.items()}
    curves = lh.knockout(
        loaded,
        read,
        rankings,
        ks=counts,
        mode=mode,
        scope=scope,
        controls=controls,
        template=c.with_line_breaks(template),
    )
    curves.save(out, overwrite=overwrite)
    frame = curves.to_frame().rename(columns={"random_accuracy": "random"})
    shown = ("ranking", "k", "accuracy", "random", "logprob", "text_loss", "recall")
    c.show("With the top k heads removed", frame[[name for name in shown if name in frame]])
    c.say("\n".join(["", *curves.notes, f"Curves, with intervals: {out / 'knockout.html'}"]))


def rank(
    model: c.Model,
    questions: Annotated[
        Path, Argument(help="QRHead's questions, or items to rank the sentences of.")
    ],
    heads: Annotated[Path, Option(help=_SCORES)],
    detector: Annotated[str, Option(help="Which of a result folder's rankings.")] = "qrhead",
    k: Annotated[int | None, Option(help="How many heads; by default 16, or a list's own.")] = None,
    out: Annotated[Path | None, Option(help="A CSV file for every ranking.")] = None,
    overwrite: c.Overwrite = False,
    protocol: c.Protocol = "default",
    template: c.Template = None,
    device: c.Device = None,
    dtype: c.Dtype = None,
    device_map: c.DeviceMap = None,
) -> None:
    """Rank documents for each question by the attention of a few heads."""
    from lensheads import files
    from lensheads.text import shorten

    read = lh.read_questions(questions)
    if not heads.exists():
        raise FileError(f"Cannot read {heads}: there is no such file or folder.")
    if out and out.exists() and not overwrite:
        raise FileError(f"{out} exists, and is left as it is. Choose another name.")
    loaded = c.load(model, device, dtype, device_map)
    chosen = lh.read_scores(heads, detector=detector, model=loaded)
    options: dict[str, Any] = {
        "k": k,
        "protocol": protocol,
        "template": c.with_line_breaks(template),
    }
    rankings = lh.Retriever(loaded, chosen, **options).evaluate(read)
    frame = rankings.to_frame()
    if out:
        files.write_csv(out, frame)
    best = frame[(frame["rank"] <= 3) & (frame.question < 10)].drop(columns="id")
    c.show(
        "The best three, for the first questions", best.assign(document=best.document.map(shorten))
    )
    c.say(f"\n{rankings!r}" + (f"\nEvery ranking: {out}" if out else ""))


def export(
    folder: Annotated[Path, Argument(help=_SCORES)],
    format: Annotated[str, Option(help="wu, locos, qrhead or duoattention.")],
    out: Annotated[Path, Option(help="The file. For qrhead, .yaml gives a retriever's config.")],
    detector: Annotated[str | None, Option(help="Which of the result's rankings.")] = None,
    k: Annotated[int, Option(help="How many heads a .yaml file lists.")] = 16,
    overwrite: c.Overwrite = False,
) -> None:
    """Write one detector's scores for another tool."""
    scores = lh.read_scores(folder, detector=detector)
    c.say(f"Wrote {lh.write_scores(scores, out, format=format, k=k, overwrite=overwrite)}.")
