"""How many of the gold documents a retriever has found by each rank."""

from collections.abc import Sequence

import plotly.graph_objects as go

from lensheads.plots.style import BLUE, GREY, finish


def recall_curve(recall: Sequence[float], chance: Sequence[float], title: str) -> go.Figure:
    ks = list(range(1, len(recall) + 1))
    figure = go.Figure()
    figure.add_scatter(x=ks, y=recall, name="retriever", mode="lines+markers", line_color=BLUE)
    dashed = {"color": GREY, "dash": "dash"}
    figure.add_scatter(x=ks, y=chance, name="random order", mode="lines", line=dashed)
    figure.update_xaxes(title_text="documents taken, best first (k)", dtick=-(-len(ks) // 10))
    figure.update_yaxes(title_text="gold documents found", range=[0, 1.04], tickformat=".0%")
    return finish(figure, title, 640, 380)
