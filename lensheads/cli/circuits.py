"""`lensheads ov` and `train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import lensheads as lh
from lensheads.cli import common as c
from lensheads.errors import LensheadsError

_DRAWN = 8  # with more heads than this, the page is the only figure
_MOST_CELLS = 20_000_000

Tokens = Annotated[str | None, Option(help="digits, letters, names, or tokens: ' Mary, John'.")]


def ov(
    model: c.Model,
    out: c.Out,
    layer: Annotated[int | None, Option(help="By default, every layer.")] = None,
    head: Annotated[int | None, Option(help="By default, every head.")] = None,
    sources: Tokens = None,
    outputs: Tokens = None,
    state: Annotated[str | None, Option(help="embedding or residual.")] = None,
    figures: Annotated[str, Option(help="html, png, svg or pdf.")] = "html",
    overwrite: c.Overwrite = False,
    device: c.Device = None,
    dtype: c.Dtype = None,
) -> None:
    """Map what a head writes for each token, or every head, and say whether it copies."""
    from lensheads.errors import check_choice

    check_choice("kind of figure", figures, ("html", "png", "svg", "pdf"))
    options = {"sources": _tokens(sources), "outputs": _tokens(outputs), "state": state}
    draw_circuits(c.load(model, device, dtype), out, layer, head, figures, overwrite, **options)


def train(
    out: c.Out,
    seed: Annotated[int, Option(help="Each seed gives its own model.")] = 0,
    overwrite: c.Overwrite = False,
) -> None:
    """Train a max-of-five-digits model of your own, in a few seconds."""
    model = lh.toys.train_max_digit(seed=seed)
    lh.toys.save(model, out, overwrite=overwrite)
    c.show("Accuracy on all 100,000 lists", lh.toys.accuracy_by_maximum(model))
    c.say(f"\nSaved in {out}. Give that folder to `lensheads ov` or lh.load.")


def draw_circuits(
    model: Any,
    out: Path,
    layer: int | None,
    head: int | None,
    figures: str | None,
    overwrite: bool,
    **options: Any,
) -> None:
    import pandas as pd

    from lensheads import files
    from lensheads.engine.plan import progress_bar
    from lensheads.inputs.digits import is_digit_model
    from lensheads.models.check import open_model
    from lensheads.report.circuits import circuits_page

    adapter = open_model(model)
    layers = adapter.layers if layer is None else [layer]
    heads = [(n, h) for n in layers for h in (range(adapter.n_heads) if head is None else [head])]
    maps, qks = [], []
    with progress_bar("Mapping", len(heads), 0) as bar:
        for name in heads:
            maps.append(lh.ov_map(model, *name, **options))
            if maps[0].token_only.values.numel() * len(heads) > _MOST_CELLS:
                raise LensheadsError(
                    "That is too much for one page. Give --layer, or fewer tokens."
                )
            qks += [lh.qk_map(model, *name)] if is_digit_model(model) else []
            bar.update()

    verdicts = {str(m.head): m.verdict for m in maps}
    if len(maps) == 1:
        maps[0].save(out, figures=figures, overwrite=overwrite)
        c.show(f"{maps[0].head}, token only", maps[0].token_only.summary())
        c.say(f"\n{maps[0].verdict}")
    else:
        record = {"model": adapter.name, "verdicts": verdicts}
        files.write_json(
            files.claim(out, "heads.json", record.__eq__, overwrite) / "heads.json", record
        )
        for m in maps:
            drawn = figures if len(maps) <= _DRAWN or figures != "html" else None
            m.save(out / str(m.head), figures=drawn, overwrite=overwrite)
        if len(maps) > _DRAWN and maps[0].token_only.has_diagonal:
            best = sorted(maps, key=lambda m: -float(m.token_only.margins.median()))[:_DRAWN]
            verdicts = {str(m.head): m.verdict for m in best}
        frame = pd.DataFrame({"head": list(verdicts), "verdict": list(verdicts.values())})
        c.show(f"Does it copy? {len(verdicts)} of {len(maps)} heads of {adapter.name}", frame)
    page = circuits_page(adapter.shape, maps, qks).save(out / "report.html", overwrite=True)
    c.say(f"\nMaps and margins: {page}")


def _tokens(text: str | None) -> Any:
    """A ready set's name, or tokens, whose spaces count."""
    return text.split(",") if text and "," in text else text
