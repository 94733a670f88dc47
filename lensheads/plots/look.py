"""Figures of one prompt: maps over its tokens or sentences, and bars for single tokens."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from lensheads.inputs.text import shorten
from lensheads.plots.style import (
    BLUE,
    RED,
    WIDEST,
    cell_axis,
    finish,
    heatmap,
    plain,
    title_lines,
    token_label,
)

_MOST_BARS = 40
_NAMED_CELLS = 10_000  # with more, the pointer shows a cell's numbers and not its tokens


def cell_map(
    values: np.ndarray,
    rows: Sequence[str],
    columns: Sequence[str],
    *,
    title: str,
    unit: str,
    down: str,
    by: str,
) -> go.Figure:
    """Rows against source tokens or sentences. NaN cells are grey."""
    left, below = [plain(shorten(row, 30)) for row in rows], _labels(columns, by)
    if values.size <= _NAMED_CELLS:
        names = [[f"{row}; source {j}, {text}" for j, text in enumerate(below)] for row in left]
        cells = heatmap(values, unit, "%{text}", text=names)
    else:
        cells = heatmap(values, unit, f"row %{{y}}, {by} %{{x}}")
    beside = 60 + 7 * max(len(row[:30]) for row in rows)
    under = 50 + 6 * max(len(text[: 24 if by == "token" else 32]) for text in columns)
    wide = min(36 * len(columns), WIDEST - beside - 100)
    high = int(np.clip(wide / len(columns), 15, 28) * len(rows))
    width = max(beside + wide + 100, 520)
    top, high = 30 + 22 * len(title_lines(title, width)), int(np.clip(high, 110, 650))
    figure = go.Figure(cells)
    figure.update_xaxes(cell_axis(f"source {by}", len(below), below, tickangle=-90))
    figure.update_yaxes(cell_axis(down, len(left), left, downward=True))
    figure.update_xaxes(tickfont_size=11, ticklen=3).update_yaxes(tickfont_size=11, ticklen=3)
    margin = {"l": beside, "r": width - beside - wide, "t": top, "b": under}
    finish(figure, title, width, top + high + under, plot_bgcolor="#e6e6e6")
    return figure.update_layout(margin=margin)


def write_bars(frame: pd.DataFrame, *, title: str, unit: str) -> go.Figure:
    names = ["promoted", "suppressed"]
    figure = make_subplots(1, 2, subplot_titles=names, horizontal_spacing=0.24)
    reach = 1.05 * float(frame[[f"{name}_logit" for name in names]].abs().max().max()) or 1.0
    for column, (name, sign) in enumerate(zip(names, (1, -1), strict=True), 1):
        _bars(figure, column, _labels(frame[name], "token"), frame[f"{name}_logit"], unit)
        if (sign * frame[f"{name}_logit"] >= 0).all():  # one scale for both
            figure.update_xaxes(range=sorted([0, sign * reach]), col=column)
    return finish(figure, title, 680, 170 + 20 * len(frame))


def source_bars(frame: pd.DataFrame, *, title: str, unit: str) -> go.Figure:
    """Of many sources, it shows those with the most attention or push."""
    by, total = frame.columns[1], len(frame)
    shares = frame[["attention", "push"]].abs()
    weight = (shares / shares.max()).fillna(0).max(axis=1)
    frame = frame.loc[weight.nlargest(_MOST_BARS).index.sort_values()]
    title += f"; showing {len(frame)} of {total:,} {by}s" * (len(frame) < total)
    labels = [f"{text}  {n}" for n, text in zip(frame.index, _labels(frame[by], by), strict=True)]
    figure = make_subplots(1, 2, shared_yaxes=True, horizontal_spacing=0.04)
    _bars(figure, 1, labels, frame["attention"], "attention")
    _bars(figure, 2, labels, frame["push"], f"push, in {unit}")
    height = 130 + 22 * len(title_lines(title, 760)) + 17 * len(frame)
    return finish(figure, title, 760, height)


def prediction_bars(frame: pd.DataFrame, *, title: str) -> go.Figure:
    figure = make_subplots(1, 1)
    _bars(figure, 1, _labels(frame["token"], "token"), frame["probability"], "probability")
    return finish(figure, title, 560, 160 + 20 * len(frame))


def _bars(figure: go.Figure, column: int, labels: list[str], values: pd.Series, unit: str) -> None:
    rows, colours = list(range(len(labels))), [RED if value < 0 else BLUE for value in values]
    hover = {"customdata": labels, "hovertemplate": "%{customdata}: %{x:.4g}<extra></extra>"}
    bars = go.Bar(x=values, y=rows, orientation="h", marker_color=colours, **hover)
    figure.add_trace(bars.update(showlegend=False), 1, column)
    figure.update_xaxes(title=plain(unit), zeroline=True, col=column)
    ticks = {"tickvals": rows, "ticktext": labels, "tickfont_size": 12, "ticklen": 3}
    figure.update_yaxes(range=[len(rows) - 0.5, -0.5], automargin=True, col=column, **ticks)


def _labels(texts: Sequence[str] | pd.Series, by: str) -> list[str]:
    if by == "token":
        return list(map(token_label, texts))
    return [plain(shorten(" ".join(text.split()), 32)) for text in texts]
