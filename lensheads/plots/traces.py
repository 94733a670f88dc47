"""A trace as bars: one panel for each view, one row for each sentence."""

from collections.abc import Mapping
from itertools import cycle
from textwrap import wrap

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from lensheads.inputs.text import shorten
from lensheads.plots.style import COLOURS, WIDEST, finish, plain

_MOST_SENTENCES = 16


def trace_bars(sums: pd.DataFrame, views: Mapping[str, str]) -> go.Figure:
    """Of a long context it shows the fact and the sentences that get the most attention."""
    attention = [view for view in ("question", "answer") if view in views]
    weight = (sums[attention].sum(axis=1) + 1e6 * sums.fact).groupby(sums.sentence).sum()
    sums = sums[sums.sentence.isin(weight.nlargest(_MOST_SENTENCES).index)]
    sentences = sums.drop_duplicates("sentence")
    rows = list(range(len(sentences)))
    labels = [plain(shorten(" ".join(text.split()), 28)) for text in sentences.text]

    titles = ["<br>".join(wrap(title, 17 if len(views) < 4 else 13)) for title in views.values()]
    figure = make_subplots(
        1, len(views), shared_yaxes=True, subplot_titles=titles, horizontal_spacing=0.035
    )
    for (head, part), colour in zip(sums.groupby("head", sort=False), cycle(COLOURS)):
        look = {"name": head, "legendgroup": head, "marker_color": colour, "orientation": "h"}
        for column, view in enumerate(views, 1):
            figure.add_trace(
                go.Bar(x=part[view], y=rows, showlegend=column == 1, **look), 1, column
            )
    units = {"write": "push", "push": "push", "effect": "log-odds"}
    for column, view in enumerate(views, 1):
        figure.update_xaxes(title=units.get(view, "attention"), zeroline=True, col=column)
    figure.update_xaxes(nticks=3, tickangle=0, tickfont_size=10)
    for row in (row for row, fact in zip(rows, sentences.fact, strict=True) if fact):
        figure.add_hrect(row - 0.5, row + 0.5, fillcolor="#f0e442", opacity=0.3, layer="below")
    figure.update_annotations(font_size=12)
    figure.update_yaxes(tickfont_size=11)
    figure.update_yaxes(tickvals=rows, ticktext=labels, autorange="reversed", automargin=True)

    title = "What each head reads and writes, by sentence (the fact is shaded)"
    if len(rows) < len(weight):
        title += f"; showing {len(rows)} of {len(weight):,} sentences"
    height = 230 + len(rows) * min(60, 16 + 9 * sums["head"].nunique())
    key = {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom", "x": 0}
    return finish(figure, title, WIDEST, height, legend=key, margin_t=115, margin_b=85)
