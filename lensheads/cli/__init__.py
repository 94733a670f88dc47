"""The command line, a thin layer over the library. Commands import it only when they run."""

import sys
import warnings

import typer

from lensheads.cli import (
    circuits,
    cite,
    demo,
    export,
    knockout,
    look,
    patch,
    rank,
    scoring,
    trace,
    train,
)
from lensheads.errors import LensheadsError

app = typer.Typer(
    help="What attention heads read and write.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    look.look,
    cite.cite,
    scoring.score,
    scoring.sweep,
    circuits.ov,
    knockout.knockout,
    patch.patch,
    rank.rank,
    export.export,
    scoring.report,
    trace.trace,
    train.train,
):
    app.command()(command)


def main() -> None:
    warnings.formatwarning = lambda message, *args, **kwargs: f"Warning: {message}\n"
    try:
        app()
    except LensheadsError as error:
        sys.exit(f"Error: {error}")
