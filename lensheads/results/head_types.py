"""Every head's score for each type of head, and the type that it clearly has."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from plotly.graph_objects import Figure

from lensheads.plots.heads import heatmaps
from lensheads.results.head import Head
from lensheads.results.named import NamedScores
from lensheads.results.scores import HeadScores
from lensheads.results.table import number

# The attention that makes a type clear. Heads that copy any likely token get about half of an
# induction head's score, and most heads rest on the first token when they are idle.
CLEAR = {"previous-token": 1 / 3, "duplicate-token": 1 / 3, "induction": 2 / 3, "sink": 0.9}


@dataclass(frozen=True, repr=False, eq=False)
class HeadTypes(NamedScores):
    """A mapping from "previous-token", "duplicate-token", "induction" and "sink" to scores."""

    model: str
    scores: dict[str, HeadScores]
    ids: list[list[int]]  # the rows that were run
    tokens: list[list[str]]
    edits: list[str]

    _named = "type"

    @property
    def _scores(self) -> dict[str, HeadScores]:
        return self.scores

    @cached_property
    def labels(self) -> dict[str, str]:
        """Each clear type, as in {"L5H5": "induction"}. Of a head's two, the higher wins."""
        clear = [
            (Head(layer, head), float(scores.values[layer, head]), name)
            for name, scores in self.items()
            for layer, head in (scores.values >= CLEAR[name]).nonzero().tolist()
        ]
        return {str(head): name for head, _, name in sorted(clear)}

    def to_frame(self) -> pd.DataFrame:
        """A row for each head, with its four scores and its clear type, if any."""
        frame = self["sink"].to_frame()[["layer", "head"]]
        types = [self.labels.get(str(Head(*place))) for place in frame.to_numpy().tolist()]
        scores = {name: found.values.flatten().numpy() for name, found in self.items()}
        return frame.assign(**scores, type=types)

    def plot(self) -> Figure:
        return heatmaps(list(self.values()), f"Types of head in {self.model}")

    def __repr__(self) -> str:
        lines = [f"Types of head in {self.model}, by mean attention on repeated random tokens"]
        for name, scores in self.items():
            best = (f"{head} {number(float(scores.values[head]))}" for head in scores.top(5))
            lines.append(f"{name}: {', '.join(best) or 'no head is above zero'}")
        return "\n".join(lines)
