"""Figures of a logit's parts."""

import pandas as pd
import plotly.graph_objects as go

from lensheads.plots.style import BLUE, GREY, RED, cell_axis, finish, heatmap, token_label

_MOST_TOKENS = 40


def waterfall(parts: pd.DataFrame, logit: float, title: str, most: int) -> go.Figure:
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
    return finish(figure, title, min(800, max(660, 120 + 52 * len(values))), 440)


def source_map(frame: pd.DataFrame, title: str) -> go.Figure:
    """Tokens down, and heads across. Of a long prompt it shows the tokens that deliver most."""
    columns = list(frame.columns[2:])
    if len(frame) > _MOST_TOKENS:
        title += f" (the {_MOST_TOKENS} largest of {len(frame):,} tokens)"
        frame = frame.loc[
            frame[columns].abs().max(axis=1).nlargest(_MOST_TOKENS).index
        ].sort_index()
    rows = [f"{token_label(row.token)} ({row.position})" for row in frame.itertuples()]
    cells = heatmap(frame[columns].to_numpy(), "logits", "%{y}, %{x}", texttemplate="%{z:.2f}")
    figure = go.Figure(cells)
    figure.update_xaxes(cell_axis("head", len(columns), columns))
    figure.update_yaxes(cell_axis("source token (position)", len(rows), rows, downward=True))
    return finish(figure, title, min(800, 300 + 60 * len(columns)), 190 + 22 * len(rows))
