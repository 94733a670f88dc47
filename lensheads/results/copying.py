"""Every head's copy score, and the same for its negated write."""

from dataclasses import dataclass

import pandas as pd
from jaxtyping import Float
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads.plots.heads import heatmaps
from lensheads.results.scores import HeadScores


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class CopyScores(HeadScores):
    """An item is a token here. `states` records each layer's source state."""

    negative_per_item: Tensor
    states: dict[int, str]

    @property
    def suppression(self) -> HeadScores:
        """The negated write's scores, whose top heads push a token down."""
        return HeadScores("negated write", self.negative_per_item, unit=self.unit)

    @property
    def negative(self) -> Float[Tensor, "layer head"]:
        return self.suppression.values

    def to_frame(self) -> pd.DataFrame:
        frame = super().to_frame().drop(columns=["fact", "baseline"])
        return frame.assign(
            negative=self.negative.flatten().numpy(), state=frame.layer.map(self.states)
        )

    def plot(self, *, against: HeadScores | None = None) -> Figure:
        if against is None:
            return heatmaps(
                [self, self.suppression], "Which heads copy a token, and which suppress it"
            )
        return super().plot(against=against)

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self.suppression!r}"
