"""`lensheads export`: head scores for another tool."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lensheads as lh
from lensheads.cli import common as c


def export(
    folder: Annotated[Path, Argument(help=c.SCORES)],
    format: Annotated[str, Option(help="wu, locos, qrhead or duoattention.")],
    out: Annotated[Path, Option(help="The file. For qrhead, .yaml gives a retriever's config.")],
    detector: Annotated[str | None, Option(help="Which of the result's rankings.")] = None,
    k: Annotated[int, Option(help="How many heads a .yaml file lists.")] = 16,
    overwrite: c.Overwrite = False,
) -> None:
    """Write one detector's scores for another tool."""
    scores = lh.read_scores(folder, detector=detector)
    c.say(f"Wrote {lh.write_scores(scores, out, format=format, k=k, overwrite=overwrite)}.")
