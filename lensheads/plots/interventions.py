"""Figures of interventions."""

from itertools import cycle

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from lensheads.plots.style import BLUE, COLOURS, GREY, band, finish, plain, token_label

_PANELS = {
    "accuracy": "accuracy",
    "logprob": "log-probability of the answer",
    "logit": "target less its rival (logits)",
    "text_loss": "loss on plain text (nats per token)",
    "recall": "recall that needs no context",
}
_THIN = {"color": GREY, "width": 1}
_MARKERS = ["circle", "square", "diamond", "triangle-up", "x", "star"]


def knockout_curves(frame: pd.DataFrame, title: str) -> go.Figure:
    """Bands are 95% intervals, and dotted lines are random heads. The ks are evenly spaced."""
    panels = [measure for measure in _PANELS if measure in frame]
    if "logit" in panels:
        panels.remove("logprob")
    figure = make_subplots(len(panels) // 2, 2, horizontal_spacing=0.12, vertical_spacing=0.15)
    cells = [{"row": i // 2 + 1, "col": i % 2 + 1} for i in range(len(panels))]
    ks = sorted(set(frame.k))
    curves = frame.sort_values("k", kind="stable").groupby("ranking", sort=False)
    for (name, curve), colour, marker in zip(curves, cycle(COLOURS), cycle(_MARKERS)):
        x, own = [ks.index(k) for k in curve.k], {"legendgroup": plain(name)}
        for measure, at in zip(panels, cells, strict=True):
            if f"{measure}_low" in curve:
                low, high = curve[f"{measure}_low"], curve[f"{measure}_high"]
                figure.add_trace(band(x, low, high, colour, **own), **at)
            line = {"x": x, "line_color": colour, "name": plain(name), "showlegend": False} | own
            if f"random_{measure}" in curve:
                dots = {"mode": "lines", "line_dash": "dot", "line_width": 1.5}
                figure.add_trace(go.Scatter(y=curve[f"random_{measure}"], **dots, **line), **at)
            line |= {"showlegend": measure == "accuracy", "mode": "lines+markers"}
            figure.add_trace(go.Scatter(y=curve[measure], marker_symbol=marker, **line), **at)
    if "random_accuracy" in frame:
        key = {"color": GREY, "dash": "dot"}
        figure.add_scatter(x=[None], y=[None], mode="lines", line=key, name="random, same layers")
    for measure, at in zip(panels, cells, strict=True):
        shares = {"range": [-0.03, 1.03], "tickformat": ".0%"}
        scale = shares if measure in ("accuracy", "recall") else {"rangemode": "tozero"}
        figure.update_yaxes(title=_PANELS[measure], **scale, **at)
    figure.update_xaxes(title="heads removed", tickvals=list(range(len(ks))), ticktext=ks)
    legend = {"orientation": "h", "yref": "container", "y": 0.01, "yanchor": "bottom", "x": 0}
    return finish(figure, title, 800, 190 + 135 * len(panels), legend=legend, margin_b=100)


def search_steps(frame: pd.DataFrame, title: str) -> go.Figure:
    panels = {"accuracy": "accuracy", "log_odds": "mean log-odds of the answer"}
    figure = make_subplots(1, 2, horizontal_spacing=0.12)
    for column, (measure, name) in enumerate(panels.items(), 1):
        figure.add_scatter(x=frame.k, y=frame[measure], line_color=BLUE, row=1, col=column)
        figure.update_yaxes(title=name, zeroline=True, col=column)
    figure.update_yaxes(range=[-0.03, 1.03], tickformat=".0%", col=1)
    names = {"tickvals": frame.k, "ticktext": frame["head"], "tickangle": -45, "automargin": True}
    figure.update_xaxes(title="the latest head removed", **names)
    return finish(figure, title, 800, 400, showlegend=False)


def slopes(values: np.ndarray, unit: str, title: str) -> go.Figure:
    """A line from intact to ablated for the first 200 prompts, and for the mean of all."""
    some = values[:, :200]
    gaps = np.full(some.shape[1], np.nan)
    x, y = np.tile([0, 1, np.nan], some.shape[1]), np.vstack([some, gaps]).T.ravel()
    name = "each prompt" if values.shape[1] <= 200 else "the first 200 prompts"
    figure = go.Figure(go.Scatter(x=x, y=y, name=name, mode="lines", line=_THIN, opacity=0.5))
    figure.add_scatter(y=values.mean(axis=1), name="mean", line={"color": BLUE, "width": 4})
    figure.update_xaxes(tickvals=[0, 1], ticktext=["intact", "ablated"], range=[-0.2, 1.2])
    figure.update_yaxes(title=plain(unit), zeroline=True)
    return finish(figure, title, 560, 400)


def before_and_after(frame: pd.DataFrame, title: str) -> go.Figure:
    x = list(range(len(frame)))
    colours = {"intact": GREY, "forced": BLUE}
    figure = go.Figure(
        [go.Bar(x=x, y=frame[n], name=n, marker_color=c) for n, c in colours.items()]
    )
    figure.update_xaxes(
        title="next token", tickvals=x, ticktext=list(map(token_label, frame.token))
    )
    figure.update_yaxes(title="probability", range=[0, 1.02])
    return finish(figure, title, 640, 360)
