"""`lh.diagram`: several steps of path patching as one picture of who feeds whom.

Layers run up, and the flow runs from left to right. A step measures the path into all of its
receivers together, so its arrows meet at one dot, from which plain lines go on to them.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import plotly.graph_objects as go

from lensheads.aliases import Count
from lensheads.errors import LensheadsError, check_count
from lensheads.plots.style import BLUE, GREY, RED, finish, plain

Node = tuple[int, str]  # its layer and name
_FAINT = 0.1  # arrows below this share of their step's strongest are left out


@dataclass(frozen=True)
class _Step:
    senders: dict[Node, float]
    receivers: list[Node]
    label: str
    direct: bool


def diagram(*steps: Any, k: Count = 6, title: str | None = None) -> go.Figure:
    """Results of `lh.patch`, each with arrows from its `k` strongest senders to its `into=`.

    A result with no `into=` holds total effects, which are drawn as dashed arrows to the logits.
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
    x, y, ticks = _places(drawn)
    strongest = max((abs(v) for step in drawn for v in step.senders.values()), default=1)

    figure, taken = go.Figure(), Counter[tuple[float, int]]()
    for step in drawn:
        meet = [
            min(x[node] for node in step.receivers) - 0.36,
            float(np.mean([y[n] for n in step.receivers])),
        ]
        taken[key := (meet[0], round(meet[1]))] += 1
        meet[1] -= 1.2 * (taken[key] - 1)
        _draw(figure, step, meet, x, y, strongest)
    for node in x:
        look = {"bgcolor": "white", "bordercolor": "black", "borderpad": 3, "font_size": 12}
        figure.add_annotation(x=x[node], y=y[node], text=node[1], showarrow=False, **look)
    _add_key(figure, results[0].metric, dashed=not all(step.direct for step in drawn))

    height = max(y.values())
    figure.update_xaxes(visible=False, range=[min(x.values()) - 0.25, 0.2])
    figure.update_yaxes(
        title="layer",
        tickvals=list(ticks.values()),
        ticktext=list(ticks),
        range=[-0.8, height + 1.2],
    )
    title = title or f"Who feeds whom in {results[0].model}, for {results[0].target}"
    legend = {"orientation": "h", "yref": "container", "y": 0.01, "yanchor": "bottom", "x": 0}
    return finish(figure, title, 800, int(220 + 30 * height), legend=legend, margin_b=70)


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


def _places(steps: list[_Step]) -> tuple[dict[Node, float], dict[Node, float], dict[int, float]]:
    """A sender stands one column left of its first receivers. A layer has as many rows as it needs."""
    x: dict[Node, float] = {}
    for step in steps:
        column = min(
            (x[node] for node in step.receivers if node in x), default=min(x.values(), default=0.0)
        )
        for node in step.receivers:
            x.setdefault(node, column)
        for node in step.senders:
            x.setdefault(node, column - 1)
    y, ticks, bottom = dict[Node, float](), dict[int, float](), 0.0
    for layer in sorted({layer for layer, _ in x}):
        rows = Counter[float]()
        for node in (node for node in x if node[0] == layer):
            y[node] = bottom + rows[x[node]]
            rows[x[node]] += 1
        if (layer, "logits") not in x:
            ticks[layer] = bottom + (max(rows.values()) - 1) / 2
        bottom += max(rows.values()) + 0.4
    return x, y, ticks


def _draw(
    figure: go.Figure,
    step: _Step,
    meet: list[float],
    x: dict[Node, float],
    y: dict[Node, float],
    strongest: float,
) -> None:
    quiet = {"showlegend": False, "hoverinfo": "skip"}
    for node in step.receivers:
        line = {"color": GREY, "width": 1}
        figure.add_scatter(
            x=[meet[0], x[node]], y=[meet[1], y[node]], mode="lines", line=line, **quiet
        )
    for node, value in step.senders.items():
        colour, width = BLUE if value > 0 else RED, 1 + 5 * abs(value) / strongest
        head = {
            "symbol": "arrow",
            "angleref": "previous",
            "size": [0, 9 + 1.5 * width],
            "standoff": 5,
        }
        line = {"color": colour, "width": width, "dash": "solid" if step.direct else "dash"}
        figure.add_scatter(
            x=[x[node], meet[0]], y=[y[node], meet[1]], line=line, marker=head, **quiet
        )
        at = np.array([x[node], y[node]]) * 0.6 + np.array(meet) * 0.4
        words = {"text": f"{value:+.2f}", "font": {"size": 11, "color": colour}, "bgcolor": "white"}
        figure.add_annotation(x=at[0], y=at[1], showarrow=False, **words)
    figure.add_scatter(x=meet[:1], y=meet[1:], marker={"color": "black", "size": 8}, **quiet)
    words = {"text": f"<i>{plain(step.label)}</i>", "font": {"size": 12}, "bgcolor": "white"}
    figure.add_annotation(x=meet[0], y=meet[1], yshift=17, showarrow=False, **words)


def _add_key(figure: go.Figure, metric: str, *, dashed: bool) -> None:
    key = {f"helps: the {metric} falls this much when the path is patched": {"color": BLUE}}
    key["opposes"] = {"color": RED}
    if dashed:
        key["by any route"] = {"color": GREY, "dash": "dash"}
    for name, line in key.items():
        figure.add_scatter(x=[None], y=[None], mode="lines", line=line, name=name)
