"""What a head of the max-digit model looks for, and where its attention goes."""

from dataclasses import dataclass

import pandas as pd
from jaxtyping import Float
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads.inputs.digits import DIGIT_POSITIONS
from lensheads.plots.circuits import qk_lines
from lensheads.results.head import Head

PLACES = ("the maximum", "other digits", "ANS itself", "BOS and SEP")


@dataclass(frozen=True, repr=False, eq=False)
class QKMap:
    head: Head
    values: Float[Tensor, "position digit"]  # scores before the softmax
    to_self: float  # the score from ANS to ANS
    attention: Float[Tensor, "head maximum place"]  # for every head of the layer; see PLACES

    @property
    def attention_to_max(self) -> Float[Tensor, " maximum"]:
        """This head's mean attention to the maximum, over all lists with that maximum."""
        return self.attention[self.head.head, :, 0]

    @property
    def verdict(self) -> str:
        reads = [str(m) for m, share in enumerate(self.attention_to_max.tolist()) if share > 0.5]
        if len(reads) == 10:
            return "It always gives the maximum most of its attention."
        idle = self.attention[self.head.head, self.attention_to_max <= 0.5, 1:].mean(dim=0)
        place = PLACES[1 + int(idle.argmax())]
        if not reads:
            return f"It never gives the maximum most of its attention, and prefers {place}."
        return (
            f"It gives the maximum most of its attention when that is {', '.join(reads)}, "
            f"and otherwise falls back on {place}."
        )

    def to_frame(self) -> pd.DataFrame:
        """For each digit: its score at each position, and the attention it gets as the maximum."""
        scores = {
            f"score at {p}": v.numpy() for p, v in zip(DIGIT_POSITIONS, self.values, strict=True)
        }
        rest = {"score to ANS": self.to_self, "attention as maximum": self.attention_to_max.numpy()}
        return pd.DataFrame({"digit": range(10)} | scores | rest)

    def plot(self) -> Figure:
        return qk_lines(self, DIGIT_POSITIONS)

    def __repr__(self) -> str:
        return f"QK map of {self.head}. {self.verdict}"
