"""`lensheads knockout`: do a ranking's heads matter?"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import lensheads as lh
from lensheads.cli import common as c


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
