"""The heads that a search found a task to need, in the order in which it removed them."""

from dataclasses import dataclass
from typing import ClassVar

import pandas as pd
import torch
from jaxtyping import Float
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads.aliases import Count
from lensheads.errors import check_count
from lensheads.inputs.text import counted
from lensheads.plots.interventions import search_steps
from lensheads.results.head import Head
from lensheads.results.table import as_text
from lensheads.results.trial import Trial


@dataclass(frozen=True, repr=False, eq=False)
class NeededHeads:
    """Each list of numbers starts with the intact model's, and then has one for each head."""

    name: ClassVar[str] = "search"

    model: str
    shape: tuple[int, int]
    heads: list[Head]
    accuracy: list[float]  # on the items searched, which flatters the ranking
    log_odds: list[float]  # of the answer, against its rival or all else
    text_loss: list[float]  # nats per token of plain text
    trials: tuple[Trial, ...]
    tokens: list[list[str]]
    edits: list[str]  # those of `lh.edited` under which this was made

    @property
    def values(self) -> Float[Tensor, "layer head"]:
        """The fall in log-odds when a head went, after those before it. The others are NaN."""
        falls = torch.full(self.shape, torch.nan)
        for step, head in enumerate(self.heads):
            falls[head] = self.log_odds[step] - self.log_odds[step + 1]
        return falls

    def top(self, k: Count = 10) -> list[Head]:
        """The first k that were removed."""
        return self.heads[: check_count("k", k)]

    def to_frame(self) -> pd.DataFrame:
        removed = {"k": range(len(self.accuracy)), "head": ["none", *map(str, self.heads)]}
        measures = {
            "accuracy": self.accuracy,
            "log_odds": self.log_odds,
            "text_loss": self.text_loss,
        }
        return pd.DataFrame(removed | measures).dropna(axis=1)

    def plot(self) -> Figure:
        return search_steps(self.to_frame(), self._title)

    @property
    def _title(self) -> str:
        searched = counted(len(self.tokens), "prompt")
        return f"Heads of {self.model} removed one after another, on the {searched} searched"

    def __repr__(self) -> str:
        return f"{self._title}:\n{as_text(self.to_frame())}"
