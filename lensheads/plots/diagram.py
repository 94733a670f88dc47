"""`lh.diagram`: several steps of path patching as one picture of who feeds whom.

Layers run up, and the flow runs from left to right. A step measures the path into all of its
receivers together, so its arrows meet at one dot, from which plain lines go on to them.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import plotly.graph_objects as go

from lensheads.aliases import Count
from lensheads.errors import LensheadsError, check_count
from lensheads.plots.style import BLUE, GREY, RED, finish, plain

Node = tuple[int, str]  # its layer and name
Point = tuple[float, float]
_FAINT = 0.1  # arrows below this share of their step's strongest are left out


@dataclass(frozen=True)
class _Step:
    senders: dict[Node, float]
    receivers: list[Node]
    label: str
    direct: bool


def diagram(*steps: Any, k: Count = 6, title: str | None = None) -> go.Figure:
    """Results of `lh.patch`, each with arrows from its `k` strongest senders to its `into=`.

    A result with no `into=` holds total effects. Those are dotted arrows to the logits, from the
    heads whose route no other step shows.
    """
    results = [
        r for given in steps for r in (given if isinstance(given, list | tuple) else [given])
    ]
    if not results or not all(hasattr(r, "into") and not r.positions for r in results):
        raise LensheadsError("Give results of lh.patch on heads or MLPs, without by_position=.")
    if len({(result.model, result.metric) for result in results}) > 1:
        raise LensheadsError(
            "These results come from different models, or measure different things."
        )
    drawn = [_step(result, check_count("k", k, 1)) for result in results]
    drawn.sort(key=lambda step: -min(step.receivers)[0])
    explained = {node for step in drawn if step.direct for node in step.senders}
    for step, node in product((step for step in drawn if not step.direct), explained):
        step.senders.pop(node, None)
    places, ticks = _places(drawn)
    strongest = max((abs(value) for step in drawn for value in step.senders.values()), default=1.0)

    figure, dots, sent = go.Figure(), Counter[Any](), Counter[Any]()
    for step in drawn:
        xs, ys = zip(*map(places.__getitem__, step.receivers), strict=True)
        meet = min(xs) - 0.4, sum(ys) / len(ys) + 0.5 - 1.5 * dots[*step.receivers]
        dots[*step.receivers] += 1
        _draw(figure, step, meet, places, strongest, sent)
    for (_, name), (x, y) in places.items():
        look = {"bgcolor": "white", "bordercolor": "black", "borderpad": 3, "font_size": 12}
        figure.add_annotation(x=x, y=y, text=name, showarrow=False, **look)
    _add_key(figure, results[0].metric, dotted=not all(step.direct for step in drawn))

    (left, _), (_, height) = np.min([*places.values()], axis=0), np.max([*places.values()], axis=0)
    figure.update_xaxes(visible=False, range=[left - 0.2, 0.15])
    names = {"tickvals": list(ticks.values()), "ticktext": list(ticks)}
    figure.update_yaxes(title="layer", range=[-0.8, height + 1.5], **names)
    title = title or f"Who feeds whom in {results[0].model}, for {results[0].target}"
    legend = {"orientation": "h", "yref": "container", "y": 0.01, "yanchor": "bottom", "x": 0}
    return finish(figure, title, 800, int(200 + 27 * height), legend=legend, margin_b=70)


def _step(result: Any, k: int) -> _Step:
    senders = {}
    for row in result.largest(k).itertuples():
        name = f"L{row.layer}H{row.head}" if result.has_heads else f"MLP {row.layer}"
        senders[row.layer, name] = float(row.value)
    floor = _FAINT * max(map(abs, senders.values()))
    senders = {node: value for node, value in senders.items() if abs(value) > floor}
    if result.via:
        return _Step(senders, [(h.layer, str(h)) for h in result.into], ", ".join(result.via), True)
    label = "direct" if result.into else "total effect"
    return _Step(senders, [(len(result.values), "logits")], label, bool(result.into))


def _places(steps: list[_Step]) -> tuple[dict[Node, Point], dict[int, float]]:
    """A column for each step's receivers, and its other senders in the next to the left."""
    x: dict[Node, float] = {}
    for step in steps:
        column = min(x.values(), default=1.0) - 1
        for node in step.receivers:
            x.setdefault(node, column)
    for step in reversed(steps):
        column = min(x[node] for node in step.receivers) - 1
        for node in step.senders:
            x.setdefault(node, column)
    y, ticks, bottom = dict[Node, float](), dict[int, float](), 0.0
    for layer in sorted({layer for layer, _ in x}):
        rows = Counter[float]()
        for node in (node for node in x if node[0] == layer):
            y[node] = bottom + 1.2 * rows[x[node]]
            rows[x[node]] += 1
        if (layer, "logits") not in x:
            ticks[layer] = bottom + 0.6 * (max(rows.values()) - 1)
        bottom += 1.2 * max(rows.values()) + 0.3
    return {node: (x[node], y[node]) for node in x}, ticks


def _draw(
    figure: go.Figure,
    step: _Step,
    meet: Point,
    places: dict[Node, Point],
    strongest: float,
    sent: Counter[Any],
) -> None:
    """An arrow leaves its sender level, where its value stands. `sent` counts those so far."""
    quiet = {"showlegend": False, "hoverinfo": "skip"}
    for x, y in map(places.__getitem__, step.receivers):
        line = {"color": GREY, "width": 1}
        figure.add_scatter(x=[meet[0], x], y=[meet[1], y], mode="lines", line=line, **quiet)
    for node, value in step.senders.items():
        (x, y), colour, width = (
            places[node],
            BLUE if value > 0 else RED,
            1 + 5 * abs(value) / strongest,
        )
        side = 1 if meet[0] > x else -1
        y, bend = y - 0.55 * sent[node, side], x + side * min(0.4, 0.8 * abs(meet[0] - x))
        sent[node, side] += 1
        tip = {"symbol": "arrow", "angleref": "previous", "size": [0, 0, 9 + width]}
        line = {"color": colour, "width": width, "dash": "solid" if step.direct else "dot"}
        figure.add_scatter(x=[x, bend, meet[0]], y=[y, y, meet[1]], line=line, marker=tip, **quiet)
        words = {"text": f"{value:+.2f}", "font": {"size": 11, "color": colour}, "bgcolor": "white"}
        figure.add_annotation(x=x, y=y, xshift=side * 47, showarrow=False, **words)
    figure.add_scatter(x=meet[:1], y=meet[1:], marker={"color": "black", "size": 8}, **quiet)
    words = {"text": f"<i>{plain(step.label)}</i>", "font": {"size": 12}, "bgcolor": "white"}
    figure.add_annotation(x=meet[0], y=meet[1], yshift=17, showarrow=False, **words)


def _add_key(figure: go.Figure, metric: str, *, dotted: bool) -> None:
    key = {f"helps: the {metric} falls this much when the path is patched": {"color": BLUE}}
    key["opposes"] = {"color": RED}
    if dotted:
        key["by any route"] = {"color": GREY, "dash": "dot"}
    for name, line in key.items():
        figure.add_scatter(x=[None], y=[None], mode="lines", line=line, name=name)
