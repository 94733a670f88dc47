"""`lensheads ov`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import lensheads as lh
from lensheads.cli import common as c
from lensheads.errors import LensheadsError, check_choice

_LISTED = 8  # with more heads than this, the leaders are printed in place of each verdict

Tokens = Annotated[str | None, Option(help="digits, letters, names, or tokens: ' Mary, John'.")]
Pairs = Annotated[
    str | None,
    Option(help="A ready relation, such as successor, or pairs: ' one: two, two: three'."),
]


def ov(
    model: c.Model,
    out: c.Out = Path("ov"),
    layer: Annotated[int | None, Option(help="By default, every layer.")] = None,
    head: Annotated[int | None, Option(help="By default, every head.")] = None,
    sources: Tokens = None,
    outputs: Tokens = None,
    pairs: Pairs = None,
    state: Annotated[str | None, Option(help="embedding or residual.")] = None,
    figures: Annotated[str, Option(help="html, png, svg or pdf.")] = "html",
    overwrite: c.Overwrite = False,
    device: c.Device = None,
    dtype: c.Dtype = None,
) -> None:
    """Draw an atlas of what every head writes, or one head's maps, and say what each does."""
    from lensheads import files, folders
    from lensheads.models.adapter import ModelAdapter
    from lensheads.results.atlas import PAGE
    from lensheads.results.ov import FIGURES

    check_choice("kind of figure", figures, FIGURES)
    options = {"sources": _tokens(sources), "outputs": _tokens(outputs), "pairs": _pairs(pairs)}
    with folders.output(out, "ov", overwrite=overwrite, writes=[PAGE]) as held:
        loaded = c.load(model, device, dtype)
        for name in () if overwrite else held.written & {"heads.json", "metadata.json"}:
            if (earlier := files.read_json(held.path / name)["model"]) != ModelAdapter(loaded).name:
                raise held.refusal(f"already holds the maps of {earlier}")
        draw_circuits(loaded, out, layer, head, figures, overwrite, state=state, **options)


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

    from lensheads.models.check import open_model
    from lensheads.results.atlas import PAGE

    adapter = open_model(model)
    layers = adapter.layers if layer is None else [layer]
    heads = [(n, h) for n in layers for h in (range(adapter.n_heads) if head is None else [head])]
    atlas = lh.atlas(model, heads, **options)
    folder, maps = atlas.save(out, figures=figures, overwrite=overwrite), atlas.maps[atlas.focus]
    if len(maps) == 1:
        [only] = maps.values()
        c.show(f"{only.head}, token only", only.token_only.summary())
        c.say(f"\n{only.verdict}")
    elif len(maps) <= _LISTED:
        verdicts = {"head": list(map(str, maps)), "verdict": [m.verdict for m in maps.values()]}
        c.show(f"{len(maps)} heads of {atlas.model}", pd.DataFrame(verdicts))
    else:
        rows = [(name, atlas.leaders(name), scores.unit) for name, scores in atlas.items()]
        leaders = pd.DataFrame(rows, columns=["score", "leading heads", "unit"])
        c.show(f"{len(maps)} heads of {atlas.model}", leaders)
    c.say(f"\nMaps and margins: {folder / PAGE}")


def _tokens(text: str | None) -> Any:
    """A ready set's name, or tokens, whose spaces count."""
    return text.split(",") if text and "," in text else text


def _pairs(text: str | None) -> Any:
    if text is None or ":" not in text:
        return text
    pairs = [pair.split(":") for pair in text.split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise LensheadsError(f"--pairs takes source:partner, with commas between, not {text!r}.")
    return pairs
