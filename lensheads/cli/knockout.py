"""`lensheads knockout`: do a ranking's heads matter?"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import lensheads as lh
from lensheads.cli import common as c
from lensheads.errors import FileError


def knockout(
    model: c.Model,
    items: c.Items,
    scores: Annotated[list[Path], Option(help=f"{c.SCORES} It can be repeated.")],
    out: c.Out,
    ks: Annotated[str | None, Option(help="How many heads to remove: 0,1,2,4…")] = None,
    mode: Annotated[str, Option(help="mean, zero, query-mean or query-zero.")] = "mean",
    scope: Annotated[str, Option(help="after-context or everywhere.")] = "after-context",
    controls: Annotated[bool, Option(help="Random heads, text loss and recall.")] = True,
    overwrite: c.Overwrite = False,
    detectors: c.Detectors = None,
    template: c.Template = None,
    system: c.System = None,
    chat_template: c.ChatTemplate = None,
    device: c.Device = None,
    dtype: c.Dtype = None,
    device_map: c.DeviceMap = None,
) -> None:
    """Remove each ranking's top heads, and see whether held-out answers survive. It resumes."""
    from lensheads import folders

    read, counts = lh.read_items(items), c.listed(ks, "--ks", int)
    wording = c.template_of(template, system, chat_template)
    results = {path: lh.read_result(path) for path in scores if (path / "result.json").exists()}
    with folders.output(out, "knockout", overwrite=overwrite):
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
            template=wording,
            out=out,
            overwrite=overwrite,
        )
    frame = curves.to_frame().rename(columns={"random_accuracy": "random"})
    shown = ("ranking", "k", "accuracy", "random", "logprob", "logit", "text_loss", "recall")
    c.show("With the top k heads removed", frame[[name for name in shown if name in frame]])
    c.say("\n".join(["", *curves.notes, f"Curves, with intervals: {out / 'knockout.html'}"]))
    for path in results:
        _add_to_report(path, curves)


def _add_to_report(folder: Path, curves: Any) -> None:
    from lensheads.report.folder import add_knockout

    try:
        c.say(f"They are also in {add_knockout(folder, curves)}")
    except FileError as error:
        c.say(f"They were not added to the report in {folder}. {error}")
