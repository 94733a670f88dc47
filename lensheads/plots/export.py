"""Save a figure as a file."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from plotly.graph_objects import Figure

from lensheads import files
from lensheads.errors import LensheadsError, check_choice


def save_page(figures: Sequence[Figure], path: files.PathLike, *, overwrite: bool = True) -> Path:
    """One self-contained HTML page, which holds plotly.js once."""
    parts = [
        f.to_html(full_html=False, include_plotlyjs=i == 0, div_id=f"figure{i}")
        for i, f in enumerate(figures)
    ]
    head = '<meta charset="utf-8"><title>lensheads</title><link rel="icon" href="data:,">'
    html = f'<!doctype html><html lang="en">{head}{"".join(parts)}</html>'
    return files.write_new(path, html, overwrite)


def save_figure(
    figure: Any, path: files.PathLike, *, scale: float = 2, overwrite: bool = False
) -> Path:
    """Write PNG, SVG, PDF, or a self-contained HTML page, as the file's ending says."""
    if not isinstance(figure, Figure):
        raise LensheadsError("Give a figure, such as result.plot(), and then the file's name.")
    ending = Path(path).suffix.lower()
    check_choice("kind of figure file", ending, (".png", ".svg", ".pdf", ".html"))
    if ending == ".html":
        return save_page([figure], path, overwrite=overwrite)
    if find_spec("kaleido") is None:
        raise LensheadsError(
            "PNG, SVG and PDF need Kaleido, which the 'export' extra installs: pip install kaleido"
        )
    import kaleido
    from kaleido.errors import ChromeNotFoundError

    size = {"width": figure.layout.width or 700, "height": figure.layout.height or 500}
    options = size | {"format": ending[1:], "scale": scale if ending == ".png" else 1}
    try:  # MathJax would come from the network
        image = kaleido.calc_fig_sync(figure.to_dict(), opts=options, kopts={"mathjax": False})
    except ChromeNotFoundError as error:
        raise LensheadsError(
            "PNG, SVG and PDF need Chrome or Chromium, and neither was found. Install one, or run "
            "`plotly_get_chrome`, or save the figure as .html."
        ) from error
    return files.write_new(path, image, overwrite)
