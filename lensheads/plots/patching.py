"""Figures of patching. A fall in the metric is blue: that part helps the target."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from lensheads.plots.style import (
    ABSENT,
    BLUE,
    GREY,
    RED,
    cell_axis,
    finish,
    heatmap,
    plain,
    token_label,
)

_MOST_HEADS = 20


def by_position(patched: Any, title: str, unit: str) -> go.Figure:
    """Positions across. Up go the layers, or the heads with the largest values."""
    values, names, what = patched.values.numpy(), None, "layer"
    if patched.has_heads:
        heads = values.shape[1]
        values = values.reshape(-1, values.shape[-1])
        kept = np.sort(np.argsort(-np.abs(np.nan_to_num(values)).max(axis=1))[:_MOST_HEADS])
        what = (
            "head" if len(kept) == len(values) else f"the {len(kept)} heads with the largest values"
        )
        values, names = values[kept], [f"L{index // heads}H{index % heads}" for index in kept]
    pairs = zip(patched.position_tokens, patched.positions, strict=True)
    labels = [f"{token_label(token)} ({position})" for token, position in pairs]
    across = "token (position)" + ", in one of the prompts" * (len(patched.tokens) > 1)
    figure = go.Figure(heatmap(values, unit, "%{y}, %{x}"))
    figure.update_xaxes(cell_axis(across, len(labels), labels, tickangle=-60))
    figure.update_yaxes(cell_axis(what, len(values), names))
    size = max(640, 200 + 30 * len(labels)), 260 + min(520, 20 * len(values))
    return finish(figure, title, *size, plot_bgcolor=ABSENT)


def by_layer(frame: pd.DataFrame, title: str, unit: str) -> go.Figure:
    bars = go.Bar(x=frame.layer, y=frame.value, marker_color=np.where(frame.value > 0, BLUE, RED))
    if "low" in frame:
        bars.error_y = {"array": frame.high - frame.value, "arrayminus": frame.value - frame.low}
        unit += " (95% interval)"
    figure = go.Figure(bars)
    figure.update_xaxes(title="layer").update_yaxes(title=plain(unit), zeroline=True)
    return finish(figure, title, 720, 440)


def direct_and_total(direct: np.ndarray, total: np.ndarray, metric: str, title: str) -> go.Figure:
    layer, head = np.indices(total.shape).reshape(2, -1)
    x, y = direct.ravel(), total.ravel()
    names = [f"L{a}H{b}" for a, b in zip(layer, head, strict=True)]
    bar = {"title": {"text": "layer", "side": "right"}, "thickness": 12}
    points = go.Scatter(
        x=x,
        y=y,
        text=names,
        mode="markers",
        marker={"color": layer, "colorscale": "Viridis", "size": 8, "colorbar": bar},
        hovertemplate="%{text}: direct %{x:.3g}, total %{y:.3g}<extra></extra>",
        showlegend=False,
    )
    ends = [max(np.nanmin(x), np.nanmin(y)), min(np.nanmax(x), np.nanmax(y))]
    equal = go.Scatter(
        x=ends, y=ends, mode="lines", line={"color": GREY, "dash": "dot", "width": 1}
    )
    figure = go.Figure([equal.update(name="equal: later layers do not respond"), points])
    largest = np.argsort(-np.nan_to_num(np.hypot(x, y)))[:9]
    across, up, height = np.ptp(x[np.isfinite(x)]), np.ptp(y[np.isfinite(y)]), np.inf
    for index in sorted(largest, key=lambda i: -y[i]):
        height = min(y[index] + 0.03 * up, height - 0.045 * up)  # so that no two names collide
        at = {"ax": x[index] + 0.13 * across, "ay": height, "axref": "x", "ayref": "y"}
        look = {"arrowwidth": 0.7, "font_size": 11, "bgcolor": "white"}
        figure.add_annotation(x=x[index], y=y[index], text=names[index], **at, **look)
    figure.update_xaxes(title="direct effect, by attribution (logits)", zeroline=True)
    figure.update_yaxes(title=f"total effect, by patching ({metric})", zeroline=True)
    legend = {"orientation": "h", "yref": "container", "y": 0.01, "yanchor": "bottom", "x": 0}
    return finish(figure, title, 700, 560, legend=legend, margin_b=85)
