"""What the figures of circuits share: labelled cells, a colour range, marks and a caption."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil, isfinite, log10
from textwrap import wrap
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb, label_rgb, sample_colorscale

from lensheads import errors
from lensheads.errors import LensheadsError
from lensheads.plots.style import DIVERGING, finish, plain, token_label

if TYPE_CHECKING:
    # A number for ± that, or (low, high).
    ColourRange: TypeAlias = float | tuple[float, float] | None
    # Whether to draw the usual marks, or the (row, column) labels of the cells to box.
    Marks: TypeAlias = bool | Sequence[tuple[str | int, str | int]]
else:  # as in aliases.py
    ColourRange = Marks = Any

WIDTH = 780  # fits a notebook's cell
_LETTER = 6.6  # pixels that a label's character takes
_LINE = 13.0  # and that a label needs across
_MOST = 1000  # rows and columns: more than a figure has pixels
_BAR, _HEADING = 90, 26


@dataclass(frozen=True)
class Panel:
    """One heatmap. `boxes` and `dots` are (row, column) indices."""

    name: str
    values: np.ndarray
    rows: list[str]
    columns: list[str]
    axes: tuple[str, str]  # what the rows and the columns are
    boxes: list[tuple[int, int]] = field(default_factory=list)
    dots: list[tuple[int, int]] = field(default_factory=list)

    def cropped(self) -> "Panel":
        values, rows, columns = self.values[:_MOST, :_MOST], self.rows[:_MOST], self.columns[:_MOST]
        boxes, dots = ([c for c in cells if max(c) < _MOST] for cells in (self.boxes, self.dots))
        return Panel(self.name, values, rows, columns, self.axes, boxes, dots)


def cell_maps(
    panels: Sequence[Panel],
    *,
    title: str,
    caption: str,
    unit: str,
    colour_range: ColourRange,
    finest: float,
    box_name: str = "marked",
) -> go.Figure:
    """Heatmaps with the same columns, one under another and on one scale.

    Cells hold their numbers where those fit, with the decimals that show a gap of `finest`.
    """
    if any(max(panel.values.shape) > _MOST for panel in panels):
        panels = [panel.cropped() for panel in panels]
        caption += f" Only the first {_MOST:,} rows and columns are drawn."
    reach = max(float(np.abs(panel.values).max()) for panel in panels) or 1.0
    scale = colour_scale(reach if colour_range is None else colour_range)
    across, n_rows = list(map(token_label, panels[0].columns)), max(len(p.rows) for p in panels)
    left = 40 + max(_length(panel.rows) for panel in panels)
    wide = min(max(56.0, 330 / len(across)), (WIDTH - left - _BAR) / len(across))
    high = min(26.0, max(min(wide, 18.0), _LINE), 700 / n_rows)
    upright = _length(panels[0].columns) > wide - 3
    foot = 34 + (_length(panels[0].columns) if upright else _LINE)
    heights = [max(high * len(panel.rows), 26.0) for panel in panels]
    area = sum(heights) + (len(panels) - 1) * (foot + _HEADING)
    numbers = _numbers(reach, finest, wide) if high >= _LINE else {}

    figure, top = go.Figure(), area
    for index, (panel, height) in enumerate(zip(panels, heights, strict=True), 1):
        at = {"xaxis": f"x{index}", "yaxis": f"y{index}"}
        down = list(map(token_label, panel.rows))
        hover = _hover(down, across)
        figure.add_heatmap(z=panel.values, coloraxis="coloraxis", **hover, **numbers, **at)
        _mark(figure, panel, box_name, (wide, high), at)
        x_axis = _axis(panel.axes[1], across, wide) | {"tickangle": -90 if upright else 0}
        y_axis = _axis(panel.axes[0], down, high) | {"range": [len(down) - 0.5, -0.5]}
        domain = [max(0, (top - height) / area), top / area]
        figure.layout[f"xaxis{index}"] = x_axis | {"anchor": f"y{index}"}
        figure.layout[f"yaxis{index}"] = y_axis | {"anchor": f"x{index}", "domain": domain}
        _write(figure, plain(panel.name), y=top / area, yanchor="bottom", font_size=13)
        top -= height + foot + _HEADING

    bar = {"title": {"text": plain(unit), "side": "right"}, "thickness": 12, "outlinewidth": 0.5}
    bar |= {"lenmode": "pixels", "len": min(max(area, 110), 300), "y": 1, "yanchor": "top"}
    width = int(max(left + wide * len(across) + _BAR, 560))
    key = {"orientation": "h", "x": 0.97, "xref": "container", "xanchor": "right", "y": 1}
    key |= {"yanchor": "bottom", "bgcolor": "rgba(0,0,0,0)", "font_size": 11}
    finish(figure, title, width, 400, coloraxis=scale | {"colorbar": bar}, legend=key)
    head = figure.layout.margin.t + 10
    bottom = max(foot, 110 - area)  # the colour bar may be longer than a few rows
    height = int(head + area + bottom)
    right = width - left - int(wide * len(across))
    margin = {"l": int(left), "r": int(right), "t": head, "b": int(bottom), "autoexpand": False}
    return captioned(figure.update_layout(height=height, margin=margin), caption)


def captioned(figure: go.Figure, caption: str) -> go.Figure:
    """Add the line that names the model and the tokens. It stays, whatever the title."""
    layout = figure.layout
    lines = wrap(caption, int(layout.width / _LETTER))
    bottom, height = layout.margin.b + 8 + 15 * len(lines), layout.height + 8 + 15 * len(lines)
    place = {"y": 0, "yanchor": "bottom", "yshift": 4 - bottom, "xshift": 12 - layout.margin.l}
    _write(figure, "<br>".join(map(plain, lines)), font={"size": 11, "color": "#555"}, **place)
    return figure.update_layout(height=height, margin_b=bottom, title_y=1 - 28 / height)


def colour_scale(colour_range: ColourRange) -> dict[str, Any]:
    """The part of the diverging scale that a range covers, so that zero stays white."""
    ends = errors.plain(colour_range)
    ends = [-ends, ends] if isinstance(ends, int | float) else ends
    ends = list(map(errors.plain, ends)) if isinstance(ends, list | tuple) else []
    numbers = all(isinstance(end, int | float) and isfinite(end) for end in ends)
    if len(ends) != 2 or not numbers or ends[0] >= ends[1]:
        raise LensheadsError(
            f"colour_range is a positive number, or (low, high), not {colour_range!r}."
        )
    low, high = ends
    reach, shades = max(-low, high), [[at, label_rgb(hex_to_rgb(c))] for at, c in DIVERGING]
    stops = [low, *(v for v in np.linspace(-reach, reach, 5).tolist() if low < v < high), high]
    colours = sample_colorscale(shades, [(stop / reach + 1) / 2 for stop in stops])
    places = [(stop - low) / (high - low) for stop in stops]
    return {"cmin": low, "cmax": high, "colorscale": list(zip(places, colours, strict=True))}


def chosen_cells(marks: Marks, rows: list[str], columns: list[str]) -> list[tuple[int, int]]:
    """The indices of the cells that `marks` names."""
    if isinstance(marks, bool):
        return []
    cells = []
    for mark in marks if isinstance(marks, list | tuple) else [marks]:
        is_pair = isinstance(mark, list | tuple) and len(mark) == 2
        row, column = (str(errors.plain(label)) for label in mark) if is_pair else ("", "")
        if not is_pair or row not in rows or column not in columns:
            raise LensheadsError(
                "marks is True, False, or a list of (row, column) labels such as "
                f"{[(rows[0], columns[0])]}. There is no cell {mark!r}."
            )
        cells.append((rows.index(row), columns.index(column)))
    return cells


def _numbers(reach: float, finest: float, wide: float) -> dict[str, Any]:
    """Two significant digits in the largest cell, and as many more as are needed and fit."""
    least = max(0, 1 - int(np.floor(log10(reach))))
    wanted = min(max(least, ceil(-log10(finest)) if finest > 0 else 0), least + 2)
    for decimals in range(wanted, least - 1, -1):
        size = (wide - 3) / (0.5 * len(f"{-reach:.{decimals}f}"))
        if size >= 8:
            return {"texttemplate": f"%{{z:.{decimals}f}}", "textfont": {"size": min(size, 11)}}
    return {}


def _hover(down: list[str], across: list[str]) -> dict[str, Any]:
    """Ticks name the cell under the pointer, unless they have been thinned out."""
    if len(down) * len(across) > 10_000:
        return {"hovertemplate": "row %{y}, column %{x}: %{z:.4g}<extra></extra>"}
    names = [[f"{row} → {column}" for column in across] for row in down]
    return {"text": names, "hovertemplate": "%{text}: %{z:.4g}<extra></extra>"}


def _mark(
    figure: go.Figure, panel: Panel, box_name: str, cell: tuple[float, float], at: dict[str, str]
) -> None:
    named = {trace.name for trace in figure.data}
    if panel.boxes:
        corners = np.array([[-1, 1, 1, -1, -1, np.nan], [-1, -1, 1, 1, -1, np.nan]]) * 0.48
        y, x = (np.array(panel.boxes).T[:, :, None] + corners[:, None]).reshape(2, -1)
        line = {"color": "black", "width": float(np.clip(min(cell) / 12, 0.3, 1.5))}
        look = {"mode": "lines", "line": line, "showlegend": box_name not in named}
        figure.add_scatter(x=x, y=y, name=box_name, hoverinfo="skip", **look, **at)
    if panel.dots:  # in a corner, clear of the number
        y, x = np.array(panel.dots).T + np.array([[-0.3], [0.5 - min(0.5, 5 / cell[0])]])
        size = float(np.clip(min(cell) / 3, 2, 6))
        dot = {"color": "black", "size": size, "line": {"color": "white", "width": size / 6}}
        look = {"mode": "markers", "marker": dot, "showlegend": "row maximum" not in named}
        figure.add_scatter(x=x, y=y, name="row maximum", hoverinfo="skip", **look, **at)


def _axis(title: str, labels: list[str], cell: float) -> dict[str, Any]:
    """Integer coordinates, since plotly merges equal labels; as many labels as do not collide."""
    step = ceil((_LINE - 2) / cell)
    return {
        "title": {"text": title, "standoff": 6},
        "tickvals": list(range(0, len(labels), step)),
        "ticktext": labels[::step],
        "tickfont": {"size": 11},
        "ticklen": 3,
        "range": [-0.5, len(labels) - 0.5],
        "mirror": True,
    }


def _length(labels: list[str]) -> int:
    """Pixels for the longest label. A character beyond Latin-1 may be twice as wide."""
    longest = max(len(label[:24]) + sum(ord(c) > 0x2E80 for c in label[:24]) for label in labels)
    return int(_LETTER * (longest + 0.5))


def _write(figure: go.Figure, text: str, **place: Any) -> None:
    left = {"x": 0, "xanchor": "left", "xref": "paper", "yref": "paper", "align": "left"}
    figure.add_annotation(text=text, showarrow=False, **left, **place)
