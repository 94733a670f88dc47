"""`lensheads export`: head scores for another tool."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lensheads as lh
from lensheads.cli import common as c


def export(
    folder: Annotated[Path, Argument(help=c.SCORES)],
    format: Annotated[str, Option(help="wu, locos, qrhead or duoattention.")],
    out: Annotated[
        Path,
        Option(help="The file, or for duoattention a folder. A .yaml file is a QRHead config."),
    ],
    detector: Annotated[str | None, Option(help="Which of the result's rankings.")] = None,
    k: Annotated[int, Option(help="How many heads a .yaml file lists.")] = 16,
    model_name: Annotated[str | None, Option(help="The model that a .yaml file loads.")] = None,
    base_class: Annotated[
        str | None, Option(help="Which of QRHead's models it is built on.")
    ] = None,
    overwrite: c.Overwrite = False,
) -> None:
    """Write one detector's scores for another tool."""
    scores = lh.read_scores(folder, detector=detector)
    written = lh.write_scores(
        scores,
        out,
        format=format,
        k=k,
        model_name=model_name,
        base_class=base_class,
        overwrite=overwrite,
    )
    c.say(f"Wrote {written}.")
