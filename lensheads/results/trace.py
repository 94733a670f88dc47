"""What a few heads read and write, token by token, on one item."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads.aliases import OneHead
from lensheads.errors import LensheadsError, check_choice
from lensheads.inputs.text import sentence_spans
from lensheads.plots.traces import trace_bars
from lensheads.results.head import Head, as_head
from lensheads.results.table import as_text

# Each view's name, and what it means.
VIEWS = {
    "question": "Attention from the question",
    "null": "Attention from “N/A”",
    "answer": "Attention at the answer step",
    "write": "Full-strength write",
    "push": "Delivered push",
    "effect": "Effect on the answer",
}


@dataclass(frozen=True, repr=False, eq=False)
class Trace:
    """`trace[view]` is [head, source], for every token up to the context's end. See `VIEWS`."""

    heads: list[Head]
    tokens: list[str]
    views: dict[str, Tensor]
    context_start: int
    fact: list[int]
    index: int = 0  # the item's place in the caller's list
    own_answer: str | None = None
    rest: list[str] = field(default_factory=list)  # the prompt's tokens after the context

    def __getitem__(self, view: str) -> Float[Tensor, "head source"]:
        check_choice("view", view, self.views)
        return self.views[view]

    def only(self, heads: Sequence[Head]) -> "Trace":
        """The part that is about these heads, of those that it holds."""
        row_of = {head: row for row, head in enumerate(self.heads)}
        kept = [head for head in heads if head in row_of]
        rows = [row_of[head] for head in kept]
        return replace(self, heads=kept, views={n: t[rows] for n, t in self.views.items()})

    @property
    def sentences(self) -> list[int]:
        """Each token's sentence, counting from 0. What precedes the context is one of them."""
        inside = self.tokens[self.context_start :]
        starts = [start for start, _ in sentence_spans("".join(inside))]
        last_characters = np.array(list(accumulate(map(len, inside)))) - 1
        numbers = np.searchsorted(starts, last_characters, side="right")
        return pd.factorize(np.array([-1] * self.context_start + numbers.tolist()))[0].tolist()

    def to_frame(self) -> pd.DataFrame:
        """One row for each head and token."""
        positions = np.arange(len(self.tokens))
        labels: dict[str, Any] = {
            "position": positions,
            "token": np.array(self.tokens, dtype=object),
            "sentence": self.sentences,
            "fact": np.isin(positions, self.fact),
        }
        return pd.DataFrame(
            {"head": np.repeat(list(map(str, self.heads)), len(positions))}
            | {name: np.tile(column, len(self.heads)) for name, column in labels.items()}
            | {name: view.flatten().numpy() for name, view in self.views.items()}
        )

    def by_sentence(self) -> pd.DataFrame:
        """Sums over each sentence. Its write is its push for each unit of attention."""
        how = dict.fromkeys(self.views, "sum")
        groups = self.to_frame().groupby(["head", "sentence"], sort=False)
        sums = groups.agg({"token": "".join, "fact": "any"} | how)
        if "write" in sums:
            sums["write"] = sums["push"] / sums["answer"]
        return sums.rename(columns={"token": "text"}).reset_index()

    def plot(self, head: OneHead | None = None) -> Figure:
        """Each view by sentence, for every head or for one."""
        shown = self if head is None else self.only([as_head(head)])
        if not shown.heads:
            raise LensheadsError(f"This trace holds {self.heads[:10]}, not {head}.")
        return trace_bars(shown.by_sentence(), {name: VIEWS[name] for name in self.views})

    def __repr__(self) -> str:
        on_fact = torch.tensor(self.fact)
        sums = {n: t[:, on_fact].sum(dim=1).numpy() for n, t in self.views.items() if n != "write"}
        table = as_text(pd.DataFrame({"head": list(map(str, self.heads))} | sums))
        return f"Trace of {len(self.tokens):,} tokens. Sums over the fact:\n{table}"
