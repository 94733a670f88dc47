"""`lensheads train`."""

from typing import Annotated

from typer import Option

import lensheads as lh
from lensheads.cli import common as c


def train(
    out: c.Out,
    task: Annotated[str, Option(help="max, min or median.")] = "max",
    length: Annotated[int, Option(help="Digits in a list, from 2 to 20.")] = 5,
    layers: Annotated[int, Option(help="Attention layers: 1 or 2.")] = 1,
    seed: Annotated[int, Option(help="Each seed gives its own model.")] = 0,
    steps: Annotated[int | None, Option(help="By default 1,000, and more if needed.")] = None,
    overwrite: c.Overwrite = False,
) -> None:
    """Train a toy model of your own on lists of digits, in a few seconds."""
    from lensheads import folders
    from lensheads.toys import storage, training

    recipe = training.Recipe.of(task, length, layers, seed, steps)
    names = [storage.RECORD, storage.WEIGHTS]
    with folders.output(out, storage.KIND, overwrite=overwrite, writes=names) as held:
        if held.written and not overwrite and storage.record_in(held.path)["name"] != recipe.name:
            raise held.refusal("already holds another toy")
        model = training.fit(recipe, progress=True)
        lh.toys.save(model, out, overwrite=overwrite)
    accuracy = lh.toys.accuracy(model)
    c.show(accuracy.summary, accuracy.to_frame())
    c.say(f"\nSaved in {out}. Give that folder to `lensheads ov` or lh.load.")
