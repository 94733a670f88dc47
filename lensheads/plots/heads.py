"""Figures of head scores. Heads run across and layers run up, as information does."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from lensheads.plots.style import (
    ABSENT,
    BLUE,
    GREY,
    RED,
    WIDEST,
    band,
    cell_axis,
    finish,
    heatmap,
    plain,
    title_lines,
)


def heatmaps(panels: Sequence[Any], title: str | None = None) -> go.Figure:
    """One layer-by-head map for each HeadScores, with a scale of its own."""
    layers, heads = panels[0].shape
    title = title or _of_model("Score of each head", panels[0])
    panel_width = int(np.clip(heads * 14, 130, 480))
    panel_height = int(np.clip(layers * 18, 90, 520))
    most = 3 if heads <= 16 else 2 if heads <= 48 else 1
    rows = -(-len(panels) // most)
    columns = -(-len(panels) // rows)
    width = int(np.clip(columns * (panel_width + 130) + 40, 420, WIDEST))
    height = rows * (panel_height + 100) + 18 + 22 * len(title_lines(title, width))
    figure = make_subplots(
        rows,
        columns,
        subplot_titles=[
            plain(scores.name) + " (all zero)" * bool(scores.note) for scores in panels
        ],
        horizontal_spacing=135 / (width - 150) if columns > 1 else 0,
        vertical_spacing=100 / (height - 133) if rows > 1 else 0,
    )
    for index, scores in enumerate(panels):
        at = {"row": index // columns + 1, "col": index % columns + 1}
        x, y = (axis.domain for axis in figure.get_subplot(**at))
        length = max(y[1] - y[0], min(1.6, 170 / (height - 133)))
        bar = {"x": x[1], "y": sum(y) / 2, "len": length, "xpad": 6, "ypad": 0}
        figure.add_trace(heatmap(scores.values, scores.unit, "L%{y}H%{x}", colorbar=bar), **at)
        figure.update_xaxes(cell_axis("key-value group" if scores.grouped else "head", heads), **at)
        figure.update_yaxes(cell_axis("layer", layers), **at)
    figure.update_xaxes(tickangle=0, tickfont_size=11)
    return finish(figure, title, width, height, plot_bgcolor=ABSENT, margin_r=90)


def scatter(across: Any, up: Any) -> go.Figure:
    """Every head under two rankings, coloured by layer, with each one's leaders named."""
    layer, head = np.indices(up.shape).reshape(2, -1)
    bar = {"title": {"text": "layer", "side": "right"}, "thickness": 12}
    points = go.Scatter(
        x=across.values.flatten().numpy(),
        y=up.values.flatten().numpy(),
        mode="markers",
        marker={"color": layer, "colorscale": "Viridis", "size": 7, "colorbar": bar},
        text=[f"L{a}H{b}" for a, b in zip(layer, head, strict=True)],
        hovertemplate="%{text}: %{x:.3g}, %{y:.3g}<extra></extra>",
    )
    figure = go.Figure(points)
    offsets = cycle([(10, -24), (-12, 28), (-40, -26)])  # neighbours in rank are often close
    for leader, (ax, ay) in zip(dict.fromkeys(across.top(3) + up.top(3)), offsets, strict=False):
        x, y = float(across.values[leader]), float(up.values[leader])
        figure.add_annotation(
            x=x, y=y, text=str(leader), ax=ax, ay=ay, arrowwidth=0.7, font_size=11
        )
    figure.update_xaxes(title=plain(f"{across.name} ({across.unit})"), zeroline=True)
    figure.update_yaxes(title=plain(f"{up.name} ({up.unit})"), zeroline=True)
    title = _of_model(f"{up.name} against {across.name}, for each head", up)
    return finish(figure, title, 640, 520)


def agreement(frame: pd.DataFrame, k: int) -> go.Figure:
    pairs = [plain(f"{row.first} and {row.second}") for row in frame.itertuples()]
    figure, rows = make_subplots(1, 2, shared_yaxes=True), list(range(len(pairs)))
    panels = [
        ("overlap", f"heads shared by the top {k}", [0, k]),
        ("correlation", "rank correlation", [-1, 1]),
    ]
    for column, (name, title, ends) in enumerate(panels, 1):
        bars = go.Bar(x=frame[name], y=rows, orientation="h", marker_color=BLUE, name=name)
        figure.add_trace(bars, 1, column)
        figure.update_xaxes(title=title, range=ends, zeroline=True, col=column)
    figure.update_yaxes(tickvals=rows, ticktext=pairs, autorange="reversed", automargin=True)
    return finish(figure, "How far the rankings agree", 720, 150 + 32 * len(rows), showlegend=False)


def intervals(frame: pd.DataFrame, scores: Any) -> go.Figure:
    reach = {"array": frame.high - frame.score, "arrayminus": frame.score - frame.low}
    labels = [f"{row.head} ({row.stability:.0%})" for row in frame.itertuples()]
    dots = go.Scatter(x=frame.score, y=labels, mode="markers", marker_color=BLUE, error_x=reach)
    figure = go.Figure(dots)
    figure.update_xaxes(title=plain(scores.unit), rangemode="tozero")
    figure.update_yaxes(title="head (how often it stays in the top)", autorange="reversed")
    title = _of_model(f"{scores.name}: 95% intervals for the leading heads", scores)
    return finish(figure, title, 600, max(380, 150 + 24 * len(frame)))


def settling(frame: pd.DataFrame, title: str) -> go.Figure:
    line = go.Scatter(x=frame.trials, y=frame.found, line_color=BLUE, showlegend=False)
    ticks = [n * 10**power for power in range(6) for n in (1, 2, 5)]
    figure = go.Figure([band(frame.trials, frame.low, frame.high, BLUE), line])
    figure.update_xaxes(
        title="trials (band: least to most, over 20 orders)", type="log", tickvals=ticks
    )
    figure.update_yaxes(title="share found", range=[0, 1.03], tickformat=".0%")
    figure.add_hline(1, line={"color": GREY, "dash": "dot", "width": 1})
    return finish(figure, title, 640, 400)


def grid(frame: pd.DataFrame, title: str, unit: str) -> go.Figure:
    """Length across, and depth downward, as in a needle-in-a-haystack chart."""
    cells = frame.pivot(index="depth", columns="length", values="value")
    numbers = {"texttemplate": "%{z:.2f}"} if cells.size <= 120 else {}
    figure = go.Figure(heatmap(cells.to_numpy(), unit, "value", **numbers))
    if unit.startswith("share of trials"):
        figure.update_traces(zmax=1, colorscale=[[0, RED], [0.5, "white"], [1, BLUE]])
    lengths, depths = [f"{n:,}" for n in cells.columns], [f"{d:.0%}" for d in cells.index]
    figure.update_xaxes(cell_axis("length in tokens", len(lengths), lengths))
    figure.update_yaxes(cell_axis("depth of the needle", len(depths), depths, downward=True))
    size = 360 + 50 * len(lengths), min(800, 220 + 26 * len(depths))
    return finish(figure, title, *size, plot_bgcolor=ABSENT)


def _of_model(title: str, scores: Any) -> str:
    return f"{title} of {scores.model}" if scores.model else title
