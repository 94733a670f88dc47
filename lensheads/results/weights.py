"""Scores that come from the weights alone: for copying, and for a relation. An item is a token."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from jaxtyping import Float
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads.aliases import Heads
from lensheads.plots.cells import ColourRange
from lensheads.plots.circuits import head_maps
from lensheads.plots.style import plain
from lensheads.results.head import as_heads
from lensheads.results.scores import HeadScores


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class WeightScores(HeadScores):
    tokens: str  # as a caption names them

    def to_frame(self) -> pd.DataFrame:
        return super().to_frame().drop(columns=["fact", "baseline"])

    def plot(
        self,
        *,
        against: HeadScores | None = None,
        title: str | None = None,
        colour_range: ColourRange = None,
        marks: Heads = (),
    ) -> Figure:
        """Layer-by-head heatmaps, with the heads in `marks` boxed; or, `against` other scores."""
        if against is not None:
            figure = super().plot(against=against)
            return figure if title is None else figure.update_layout(title_text=plain(title))
        panels, question = self._panels()
        boxed = as_heads(marks, self.shape, range(self.shape[0]))
        caption = f"{self.model}, for {self.tokens}."
        return head_maps(panels, question if title is None else title, caption, colour_range, boxed)

    def _panels(self) -> tuple[list[HeadScores], str]:
        """The maps to draw, and the question that they answer."""
        raise NotImplementedError

    def _beside(self, name: str, per_item: Tensor, unit: str) -> HeadScores:
        return HeadScores(name, per_item, unit=unit, n_groups=self.n_groups, model=self.model)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class CopyScores(WeightScores):
    """Every head's copy score, and the same for its negated write."""

    negative_per_item: Tensor
    states: dict[int, str]  # each layer's source state

    @property
    def suppression(self) -> HeadScores:
        """The negated write's scores, whose top heads push a token down."""
        return self._beside("negated write", self.negative_per_item, self.unit)

    @property
    def negative(self) -> Float[Tensor, "layer head"]:
        return self.suppression.values

    def to_frame(self) -> pd.DataFrame:
        frame = super().to_frame()
        return frame.assign(
            negative=self.negative.flatten().numpy(), state=frame.layer.map(self.states)
        )

    def _panels(self) -> tuple[list[HeadScores], str]:
        return [self, self.suppression], "Which heads copy a token, and which suppress it"

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self.suppression!r}"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class RelationScores(WeightScores):
    """For every head, the share of pairs with a positive margin."""

    margin_per_item: Float[Tensor, "pair layer head"]
    margin_unit: str

    @classmethod
    def of(cls, name: str, margins: Tensor, **about: Any) -> "RelationScores":
        positive = (margins > 0).float().masked_fill(margins.isnan(), float("nan"))
        return cls(
            name,
            positive,
            unit="share of positive margins",
            if_zero="no head favours any source's partner",
            margin_per_item=margins,
            **about,
        )

    @property
    def margins(self) -> HeadScores:
        """The mean margins, which say how strong a head is."""
        return self._beside("mean margin", self.margin_per_item, self.margin_unit)

    def to_frame(self) -> pd.DataFrame:
        return super().to_frame().assign(margin=self.margins.values.flatten().numpy())

    def _panels(self) -> tuple[list[HeadScores], str]:
        return [self], "Which heads take a source to its partner"
