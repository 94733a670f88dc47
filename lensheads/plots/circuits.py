"""Figures of circuits. Rows are sources, and columns are outputs."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.colors import sample_colorscale
from plotly.subplots import make_subplots

from lensheads.plots.cells import (
    WIDTH,
    ColourRange,
    Marks,
    Panel,
    captioned,
    cell_maps,
    chosen_cells,
    colour_scale,
)
from lensheads.plots.heads import heatmaps
from lensheads.plots.style import BLUE, COLOURS, GREY, RED, cell_axis, finish, token_label

_SINGULAR = 20  # singular values drawn


def logit_maps(
    views: Sequence[Any], title: str, colour_range: ColourRange, marks: Marks
) -> go.Figure:
    """LogitMaps on one scale, with each row's expected cell and its maximum marked."""
    first, panels = views[0], []
    chosen = chosen_cells(marks, first.rows, first.columns)
    for view in views:
        boxes, dots = chosen if view.by == first.by else [], []
        if marks is True:
            boxes, dots = list(enumerate(view.expected)), list(enumerate(view.row_argmax.tolist()))
        axes = f"source {view.by}", "output token"
        panels.append(
            Panel(view.name, view.values.numpy(), view.rows, view.columns, axes, boxes, dots)
        )
    margins = [float(view.margins.abs().min()) for view in views if view.expected]
    return cell_maps(
        panels,
        title=title,
        caption=first.about,
        unit=first.unit,
        colour_range=colour_range,
        finest=min(margins, default=0.0),
        box_name="marked" if chosen else "partner" if first.partners else "own token",
    )


def margin_bars(view: Any, title: str) -> go.Figure:
    """The signed margins, and beside them the singular values that limit them."""
    margins, singular = view.margins.numpy(), view.singular_values[:_SINGULAR].numpy()
    x = np.arange(len(margins))
    figure = make_subplots(1, 2, column_widths=[0.75, 0.25], horizontal_spacing=0.1)
    figure.add_bar(x=x, y=margins, marker_color=np.where(margins > 0, BLUE, RED), name="margin")
    figure.add_bar(x=x[:_SINGULAR] + 1, y=singular, marker_color=GREY, name="value", row=1, col=2)
    labels = list(map(token_label, view.rows))
    upright = max(map(len, view.rows)) * len(x) > 60
    ticks = {
        "mirror": False,
        "tickangle": -90 * upright,
        "tickfont": {"size": 10 if upright else 12},
    }
    figure.update_xaxes(cell_axis("source token", len(x), labels, **ticks), col=1)
    expected = "partner's" if view.partners else "own"
    figure.update_yaxes(title=f"{expected} − best other ({view.unit})", zeroline=True, col=1)
    figure.update_xaxes(title="rank", col=2)
    figure.update_yaxes(title={"text": "singular value", "standoff": 4}, col=2)
    finish(figure, title, WIDTH, 440, showlegend=False, margin_b=55 + 55 * upright)
    return captioned(figure, view.about)


def qk_cells(qk: Any, title: str, colour_range: ColourRange, marks: Marks) -> go.Figure:
    """Scores by query and key, with each query's own token and its favourite key marked."""
    boxes, dots = chosen_cells(marks, qk.queries, qk.keys), []
    if marks is True:
        boxes = list(qk.own.items())
        dots = list(enumerate(qk.row_argmax.tolist()))
    axes = "query token", "key token"
    best = qk.values.topk(min(2, len(qk.keys))).values
    return cell_maps(
        [Panel("", qk.values.numpy(), qk.queries, qk.keys, axes, boxes, dots)],
        title=title,
        caption=qk.about,
        unit="score before the softmax",
        colour_range=colour_range,
        finest=float((best[:, 0] - best[:, -1]).min()),
        box_name="same token" if marks is True else "marked",
    )


def answer_qk_lines(qk: Any, title: str) -> go.Figure:
    """A toy's scores from ANS by digit and, if its answers are known, each head's attention."""
    columns = 1 if qk.shares is None else 2
    figure = make_subplots(1, columns, horizontal_spacing=0.12)
    shades = sample_colorscale("Blues", np.linspace(0.3, 1, len(qk.positions)).tolist())
    for position, scores, shade in zip(qk.positions, qk.values.tolist(), shades, strict=True):
        figure.add_scatter(y=scores, name=f"position {position}", line_color=shade, row=1, col=1)
    level = {"mode": "lines", "line": {"color": RED, "dash": "dash"}}
    figure.add_scatter(y=[qk.to_self] * 10, name="ANS itself", **level, row=1, col=1)
    figure.update_xaxes(title="digit", dtick=1, tickangle=0, col=1)
    figure.update_yaxes(title="score from ANS, before the softmax", col=1)
    if qk.shares is not None:
        for (head, shares), colour in zip(enumerate(qk.shares[..., 0].tolist()), cycle(COLOURS)):
            look = {"line": {"color": colour, "width": 4 if head == qk.head.head else 1.5}}
            figure.add_scatter(
                y=shares, name=f"head {head}", legend="legend2", **look, row=1, col=2
            )
        figure.update_xaxes(title=f"the list's {qk.answer}", dtick=1, tickangle=0, col=2)
        figure.update_yaxes(title=f"attention to the {qk.answer}", range=[-0.03, 1.03], col=2)
    keys = {
        "legend": {"x": 1.02, "y": 1, "font_size": 11, "title_text": "left" * (columns > 1)},
        "legend2": {"x": 1.02, "y": 0, "yanchor": "bottom", "font_size": 11, "title_text": "right"},
    }
    height = max(440, 270 + 20 * (len(qk.positions) + 5))
    return captioned(finish(figure, title, WIDTH, height, margin_r=130, **keys), qk.about)


def head_maps(
    panels: Sequence[Any], title: str, caption: str, colour_range: ColourRange, boxed: Sequence[Any]
) -> go.Figure:
    """Layer-by-head maps of HeadScores, with the heads in `boxed` outlined."""
    figure = heatmaps(panels, title)
    if len(panels) > 2 and 10 < (heads := panels[0].shape[1]) <= 12:  # two digits would touch
        figure.update_xaxes(tickvals=list(range(0, heads, 2)), ticktext=None)
    if colour_range is not None:
        scale = colour_scale(colour_range)
        ends = {"zmin": scale["cmin"], "zmax": scale["cmax"], "colorscale": scale["colorscale"]}
        figure.update_traces(ends, selector={"type": "heatmap"})
    outline = {"type": "rect", "line": {"color": "black", "width": 2}, "fillcolor": "rgba(0,0,0,0)"}
    for layer, head in boxed:
        cell = {"x0": head - 0.5, "x1": head + 0.5, "y0": layer - 0.5, "y1": layer + 0.5}
        figure.add_shape(outline | cell, opacity=1, row="all", col="all")
    return captioned(figure, caption)
