"""Figures of circuits. Rows are sources, and columns are outputs."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from lensheads.plots.style import (
    BLUE,
    COLOURS,
    DIVERGING,
    GREY,
    RED,
    cell_axis,
    finish,
    heatmap,
    token_label,
)


def logit_maps(panels: Sequence[Any], title: str) -> go.Figure:
    """LogitMaps side by side, on one scale, with the diagonal and each row's maximum marked."""
    columns = min(3, len(panels))
    rows = -(-len(panels) // columns)
    n_rows, n_columns = max(len(panel.rows) for panel in panels), len(panels[0].columns)
    cell = float(np.clip(640 / max(n_rows, n_columns * columns * 0.7), 1, 34))
    wide = max(map(len, panels[0].columns)) > 3  # long labels stand upright, and need room
    width = int(columns * (max(n_columns * cell, 160) + 70) + 110 + 50 * wide)
    height = int(rows * (max(n_rows * cell, 120) + 90 + 45 * wide) + 130)
    figure = make_subplots(
        rows,
        columns,
        subplot_titles=[panel.name for panel in panels],
        horizontal_spacing=(70 + 40 * wide) / width,
        vertical_spacing=(120 + 45 * wide) / height,
    )
    reach = max(float(panel.values.abs().max()) for panel in panels) or 1.0
    for index, panel in enumerate(panels):
        at = {"row": index // columns + 1, "col": index % columns + 1}
        scale = {"zmin": -reach, "zmax": reach, "colorscale": DIVERGING, "showscale": index == 0}
        figure.add_trace(heatmap(panel.values, "logit", "%{y} → %{x}", **scale), **at)
        marks: dict[str, Any] = {
            "y": list(range(len(panel.rows))),
            "mode": "markers",
            "hoverinfo": "skip",
        }
        marks["showlegend"] = index == 0
        if panel.has_diagonal:
            box = {"symbol": "square-open", "color": "black", "size": max(2, cell * 0.72)}
            figure.add_scatter(x=panel.own, marker=box, name="own token", **marks, **at)
        dot = {"color": "black", "size": max(2, cell * 0.3), "line": {"color": "white", "width": 1}}
        figure.add_scatter(
            x=panel.row_argmax.tolist(), marker=dot, name="row maximum", **marks, **at
        )
        across, down = (list(map(token_label, labels)) for labels in (panel.columns, panel.rows))
        upright = {"tickangle": -90} if wide else {"tickangle": 0}
        if not wide and max(map(len, across)) > 1:
            across = [
                f"<span style='font-size:9px'>{a}</span>" if len(a) > 2 else a for a in across
            ]
        figure.update_xaxes(cell_axis("output token", len(across), across, **upright), **at)
        figure.update_yaxes(cell_axis(f"source {panel.by}", len(down), down, downward=True), **at)
    figure.update_annotations(font_size=14)
    key = {"orientation": "h", "yref": "container", "y": 0.01, "yanchor": "bottom", "x": 0}
    return finish(figure, title, max(width, 480), height, legend=key, margin_b=80)


def margin_bars(view: Any, title: str) -> go.Figure:
    """The signed margins, and beside them the singular values that limit them."""
    margins, singular = view.margins.numpy(), view.singular_values.numpy()
    x = list(range(len(margins)))
    figure = make_subplots(1, 2, column_widths=[0.65, 0.35], horizontal_spacing=0.12)
    figure.add_bar(x=x, y=margins, marker_color=np.where(margins > 0, BLUE, RED), name="margin")
    figure.add_bar(x=np.add(x, 1), y=singular, marker_color=GREY, name="value", row=1, col=2)
    labels = list(map(token_label, view.rows))
    figure.update_xaxes(cell_axis("source token", len(x), labels, mirror=False), col=1)
    figure.update_yaxes(title="own logit − best other (logits)", zeroline=True, col=1)
    figure.update_xaxes(title="rank", col=2)
    figure.update_yaxes(title="singular value (logits)", col=2)
    return finish(figure, f"{title}, {view.name} map. {view.verdict}", 860, 400, showlegend=False)


def qk_lines(qk: Any, positions: Sequence[int]) -> go.Figure:
    figure = make_subplots(1, 2, horizontal_spacing=0.2, column_widths=[0.5, 0.5])
    shades = ["#c6dbef", "#9ecae1", "#6baed6", "#3182bd", "#08519c"]
    for position, scores, shade in zip(positions, qk.values.tolist(), shades, strict=True):
        figure.add_scatter(y=scores, name=f"position {position}", line_color=shade, row=1, col=1)
    level = {"mode": "lines", "line": {"color": RED, "dash": "dash"}}
    figure.add_scatter(y=[qk.to_self] * 10, name="ANS itself", **level, row=1, col=1)
    for (head, shares), colour in zip(enumerate(qk.attention[..., 0].tolist()), cycle(COLOURS)):
        line = {"color": colour, "width": 4 if head == qk.head.head else 1.5}
        figure.add_scatter(y=shares, name=f"head {head}", line=line, legend="legend2", row=1, col=2)
    figure.update_xaxes(title="digit", dtick=1, col=1)
    figure.update_yaxes(title="score from ANS, before the softmax", col=1)
    figure.update_xaxes(title="the list's maximum", dtick=1, col=2)
    figure.update_yaxes(title="attention to the maximum", range=[-0.03, 1.03], col=2)
    keys = {"legend": {"x": 0.4, "font_size": 11}, "legend2": {"x": 1.01, "font_size": 11}}
    return finish(figure, repr(qk), 1000, 420, **keys)


def waterfall(parts: pd.DataFrame, logit: float, label: str, most: int) -> go.Figure:
    parts = parts[parts.value != 0]
    shown = parts.loc[parts.value.abs().nlargest(most).index].sort_index()
    names, values = shown.part.tolist(), shown.value.tolist()
    if len(shown) < len(parts):
        names.append(f"{len(parts) - len(shown):,} smaller parts")
        values.append(parts.value.sum() - shown.value.sum())
    bars = go.Waterfall(
        x=[*names, "the model's own"],
        y=[*values, logit],
        measure=["relative"] * len(values) + ["absolute"],
        text=[f"{value:+.2f}" for value in (*values, logit)],
        textposition="outside",
        cliponaxis=False,
        increasing_marker_color=BLUE,
        decreasing_marker_color=RED,
        totals_marker_color=GREY,
        connector_line={"color": GREY, "width": 1},
    )
    figure = go.Figure(bars)
    figure.update_xaxes(title="component", automargin=True)
    figure.update_yaxes(title="running sum (logits)", zeroline=True)
    return finish(figure, f"What makes the {label}", max(660, 120 + 52 * len(values)), 440)
