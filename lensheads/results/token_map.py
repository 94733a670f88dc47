"""One number for each pair of a query and a source token, such as a head's attention."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads.errors import check_choice
from lensheads.inputs.text import sentence_spans, visible
from lensheads.plots.look import cell_map
from lensheads.results.table import as_text

_MOST_COLUMNS = 512  # past this many tokens, a figure goes by sentence unless told otherwise


@dataclass(frozen=True, repr=False, eq=False)
class TokenMap:
    """`values[i, j]` is for the query at `positions[i]` and the source at position j.

    A source that comes after its query has 0.
    """

    title: str
    values: Float[Tensor, "query source"]
    positions: list[int]
    tokens: list[str]
    unit: str
    goals: list[str] | None = None  # what each query's pushes are toward

    def to_frame(self) -> pd.DataFrame:
        """A row for each query and each source that it can see."""
        row, source = self._seen.nonzero()
        query, tokens = np.array(self.positions)[row], np.array(self.tokens, dtype=object)
        columns = {"query": query, "query_token": tokens[query]}
        if self.goals:
            columns["toward"] = np.array(self.goals, dtype=object)[row]
        columns |= {"source": source, "source_token": tokens[source]}
        return pd.DataFrame(columns | {"value": self.values.numpy()[row, source]})

    def by_sentence(self) -> pd.DataFrame:
        """Summed over each sentence of sources: a column for each, and a row for each query."""
        sentences, sums = by_sentence(self.tokens, self.values)
        index = pd.Index(self.positions, name="query")
        return pd.DataFrame(sums.numpy(), index=index, columns=sentences)

    def plot(self, title: str | None = None, *, by: str | None = None) -> Figure:
        """A heatmap, with a column for each "token" or each "sentence" of sources."""
        by = token_or_sentence(by, self.tokens)
        columns, values, seen = self.tokens, self.values, torch.from_numpy(self._seen).float()
        if by == "sentence":
            (columns, values), seen = by_sentence(columns, values), by_sentence(columns, seen)[1]
        rows = [visible(self.tokens[position]) for position in self.positions]
        if self.goals:
            rows = [f"{row} ⇒ {goal}" for row, goal in zip(rows, self.goals, strict=True)]
        return cell_map(
            values.masked_fill(seen == 0, torch.nan).numpy(),
            rows,
            columns,
            title=self.title if title is None else title,
            unit=self.unit,
            down="query ⇒ the token pushed toward" if self.goals else "query",
            by=by,
        )

    @property
    def _seen(self) -> np.ndarray:
        return np.arange(len(self.tokens)) <= np.array(self.positions)[:, None]

    def __repr__(self) -> str:
        largest = self.values.abs().argmax(dim=1).tolist()
        frame = pd.DataFrame(
            {
                "query": self.positions,
                "token": [visible(self.tokens[position]) for position in self.positions],
                "largest source": largest,
                "its token": [visible(self.tokens[source]) for source in largest],
                self.unit: self.values[range(len(largest)), largest].numpy(),
            }
        )
        return f"{self.title}, {len(largest):,} × {len(self.tokens):,}\n{as_text(frame)}"


def token_or_sentence(by: str | None, tokens: list[str], most: int = _MOST_COLUMNS) -> str:
    if by is None:
        return "token" if len(tokens) <= most else "sentence"
    check_choice("way to group sources", by, ("token", "sentence"))
    return by


def by_sentence(
    tokens: list[str], values: Float[Tensor, "row source"]
) -> tuple[list[str], Float[Tensor, "row sentence"]]:
    """Each sentence's text and sum. The first token stands alone, since idle heads rest on it."""
    starts = [start for start, _ in sentence_spans("".join(tokens[1:]))]
    ends = list(accumulate(map(len, tokens[1:])))
    numbers = pd.factorize(np.array([-1, *np.searchsorted(starts, ends, side="left")]))[0]
    sentences = pd.Series(tokens, dtype=object).groupby(numbers).agg("".join).tolist()
    sums = values.new_zeros(len(values), len(sentences))
    return sentences, sums.index_add(1, torch.from_numpy(numbers), values)
