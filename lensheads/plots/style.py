"""What all figures share: one look, one diverging scale, and labels that stay text."""

import re
from collections.abc import Sequence
from html import escape
from textwrap import wrap
from typing import Any

import numpy as np
import plotly.graph_objects as go

from lensheads.inputs.text import shorten, visible

WIDEST = 800  # pixels, which fit a notebook's cell
BLUE, RED, GREY, ABSENT = "#2166ac", "#b2182b", "#777777", "#c8c8c8"
_UPPER = [(0.5, "#ffffff"), (0.75, "#67a9cf"), (1.0, BLUE)]
DIVERGING = [(0.0, RED), (0.25, "#ef8a62"), *_UPPER]
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]


def plain(text: object) -> str:
    """Plotly reads tags, entities, $maths$ and %{fields} in labels. These stay as typed."""
    return escape(str(text), quote=False).replace("$", "&#36;").replace("%{", "%&#123;")


def token_label(token: str) -> str:
    return plain(visible(shorten(token, 24)))


def title_lines(title: str, width: int) -> list[str]:
    title = re.sub(r"(?<!\S)' ", "'\u00a0", title)  # a quoted token keeps its leading space
    return wrap(title, width // 9, break_on_hyphens=False)


def finish(figure: go.Figure, title: str, width: int, height: int, **layout: Any) -> go.Figure:
    """Give a figure its title, its look and its size, which is at most `WIDEST` across."""
    width = min(width, WIDEST)
    lines = title_lines(title, width)
    figure.update_layout(
        template="simple_white",
        font={"family": "Helvetica, Arial, sans-serif", "size": 13},
        title={"text": "<br>".join(map(plain, lines)), "x": 0.02, "font_size": 16},
        title_y=1 - 28 / height,
        title_yanchor="top",
        width=width,
        height=height,
        margin={"l": 60, "r": 30, "t": 56 + 22 * len(lines), "b": 55},
    )
    figure.update_xaxes(title_font_size=14).update_yaxes(title_font_size=14)
    return figure.update_layout(**layout)


def heatmap(values: Any, unit: str, hover: str, **options: Any) -> go.Heatmap:
    """Signed values on integer coordinates: plotly would merge rows whose labels are equal."""
    values = np.asarray(values)
    reach = float(np.abs(np.nan_to_num(values)).max()) or 1.0
    title = {"text": plain(unit), "side": "right", "font": {"size": 12}}
    bar = {"title": title, "thickness": 12, "outlinewidth": 0.5}
    defaults = {"zmin": -reach, "zmax": reach, "colorscale": DIVERGING, "hoverongaps": False}
    if not (values < 0).any():  # the upper half of the same scale
        defaults |= {"zmin": 0, "colorscale": [[2 * at - 1, c] for at, c in _UPPER]}
    return go.Heatmap(
        z=values,
        colorbar=bar | options.pop("colorbar", {}),
        hovertemplate=hover + ": %{z:.4g}<extra></extra>",
        **defaults | options,
    )


def cell_axis(title: str, count: int, labels: Sequence[str] | None = None, **options: Any) -> Any:
    """An axis of `count` cells. Labels are thinned out when there are too many to read."""
    if labels is None:
        step = next(s for s in (1, 2, 4, 8, 16, 32, count) if count / s <= 12)
    else:
        step = -(-count // 50)
    ticks = list(range(0, count, step))
    ends = [-0.5, count - 0.5]
    return {
        "title": {"text": title, "standoff": 6},
        "tickvals": ticks,
        "ticktext": [str(tick) if labels is None else labels[tick] for tick in ticks],
        "range": ends[::-1] if options.pop("downward", False) else ends,
        "mirror": True,
        "automargin": True,
    } | options


def band(x: Any, low: Any, high: Any, colour: str, **options: Any) -> go.Scatter:
    outline = {"x": [*x, *list(x)[::-1]], "y": [*high, *list(low)[::-1]], "mode": "none"}
    look = {"fill": "toself", "fillcolor": colour, "opacity": 0.14}
    return go.Scatter(**outline, **look, hoverinfo="skip", showlegend=False, **options)
