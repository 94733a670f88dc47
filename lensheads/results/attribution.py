"""A logit, split into the shares of the model's components."""

from dataclasses import dataclass

import pandas as pd
import torch
from jaxtyping import Float
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads.errors import LensheadsError, check_choice, check_count
from lensheads.plots.circuits import waterfall
from lensheads.results.head import as_head
from lensheads.results.table import as_text, number


@dataclass(frozen=True, repr=False, eq=False)
class Attribution:
    """`attribution["L0H3"]` is one part, averaged over the inputs. The parts add up to `logit`."""

    label: str
    names: list[str]
    per_input: Float[Tensor, "input part"]
    logits: Float[Tensor, " input"]  # the model's own numbers
    sources: list[Tensor] | None

    @property
    def values(self) -> Float[Tensor, " part"]:
        return self.per_input.mean(dim=0)

    @property
    def logit(self) -> float:
        return float(self.logits.mean())

    @property
    def total(self) -> float:
        return float(self.values.double().sum())

    def __getitem__(self, part: object) -> float:
        part = as_head(part) if isinstance(part, tuple) else part
        check_choice("part", str(part), self.names)
        return float(self.values[self.names.index(str(part))])

    def by_source(self, index: int = 0) -> Float[Tensor, "layer head source"]:
        """One input's head parts, split over the tokens that the heads read."""
        if self.sources is None:
            raise LensheadsError("The baseline has another length, so its tokens do not line up.")
        return self.sources[check_count("index", index, 0, len(self.sources) - 1)]

    def minus(self, other: "Attribution") -> "Attribution":
        pairs = list(zip(self.sources or [], other.sources or [], strict=True))
        aligned = all(ours.shape == theirs.shape for ours, theirs in pairs)
        return Attribution(
            f"{self.label}, less the baseline's",
            self.names,
            self.per_input - other.per_input,
            self.logits - other.logits,
            [torch.sub(*pair) for pair in pairs] if aligned else None,
        )

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({"part": self.names, "value": self.values.numpy()})

    def plot(self, most: int = 14) -> Figure:
        """A waterfall of the largest parts, in the model's order, and the rest as one bar."""
        return waterfall(self.to_frame(), self.logit, self.label, most)

    def __repr__(self) -> str:
        largest = self.to_frame().sort_values("value", key=abs, ascending=False).head(8)
        return f"The {self.label} is {number(self.logit)}. Its largest parts:\n{as_text(largest)}"
