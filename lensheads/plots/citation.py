"""Figures of what an answer owes to each source."""

from textwrap import wrap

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
    cell_axis,
    finish,
    heatmap,
    plain,
    title_lines,
    token_label,
)


def source_bars(frame: pd.DataFrame, title: str, verb: str) -> go.Figure:
    """A row for each source, with its drop beside its push."""
    figure = make_subplots(rows=1, cols=2, shared_yaxes=True, horizontal_spacing=0.06)
    axes = {
        "drop": f"drop from {verb} it<br>(log-probability)",
        "push": "push by all heads<br>(logits)",
    }
    for column, (name, axis) in enumerate(axes.items(), start=1):
        values = frame[name].fillna(0)
        bars = go.Bar(
            x=values,
            y=list(range(len(frame))),
            orientation="h",
            width=0.6,
            marker_color=[BLUE if value >= 0 else RED for value in values],
            hovertext=[_wrapped(text, 60, 8) for text in frame.text],
            hoverinfo="text",
        )
        figure.add_trace(bars, row=1, col=column)
        for row, value in enumerate(frame[name]):
            text = "not measured" if np.isnan(value) else f"{round(value, 2) + 0.0:.2f}"
            place = {"x": max(values.iloc[row], 0), "y": row, "xanchor": "left"}
            figure.add_annotation(text=text, showarrow=False, **place, row=1, col=column)
        low, high = min(values.min(), 0), max(values.max(), 0)
        room = 0.35 * (high - low) or 1
        zero = {"zeroline": True, "zerolinecolor": GREY}
        figure.update_xaxes(title=axis, range=[low, high + room], **zero, row=1, col=column)
    figure.update_yaxes(_source_axis(frame), showline=False, ticks="", ticklabelstandoff=6)
    figure.update_yaxes(title=None, row=1, col=2)
    return finish(figure, title, WIDEST, _height(frame, title), showlegend=False)


def token_map(frame: pd.DataFrame, tokens: list[str], drops: np.ndarray, title: str) -> go.Figure:
    """Sources down, and the answer's tokens across."""
    labels = list(map(token_label, tokens))
    cells = heatmap(drops, "drop (log-probability)", "%{text}", text=[labels] * len(frame))
    figure = go.Figure(cells)
    figure.update_xaxes(cell_axis("token of the answer", len(labels), labels))
    figure.update_xaxes(tickangle=0 if len(labels) <= 5 else -90)
    figure.update_xaxes(tickfont_size=13 if len(labels) <= 25 else 10)
    figure.update_yaxes(_source_axis(frame))
    return finish(figure, title, WIDEST, _height(frame, title) + 40, plot_bgcolor=ABSENT)


def _source_axis(frame: pd.DataFrame) -> dict[str, object]:
    labels = [_wrapped(f"[{row.source}] {row.text}", 46, 2) for row in frame.itertuples()]
    return cell_axis("source", len(labels), labels, downward=True, tickfont={"size": 12})


def _wrapped(text: str, width: int, lines: int) -> str:
    if any(ord(letter) > 0x2E80 for letter in text):  # Chinese characters are twice as wide
        width //= 2
    parts = wrap(" ".join(text.split()), width)
    return "<br>".join(map(plain, parts[:lines])) + "…" * (len(parts) > lines)


def _height(frame: pd.DataFrame, title: str) -> int:
    return 140 + 22 * len(title_lines(title, WIDEST)) + 38 * len(frame)
