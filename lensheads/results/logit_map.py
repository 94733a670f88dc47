"""One map from sources to output logits, with its margins and its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd
import torch
from jaxtyping import Float, Int
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads.aliases import Count
from lensheads.errors import LensheadsError, check_choice, plain
from lensheads.inputs.text import counted, shorten, visible
from lensheads.plots import circuits as plots
from lensheads.plots.cells import ColourRange, Marks
from lensheads.results.margins import copy_verdict, margins_of, relation_verdict
from lensheads.results.table import as_text


def describe_tokens(labels: Sequence[str]) -> str:
    """Tokens, as a figure's caption names them."""
    listed = ", ".join(visible(shorten(label, 16)) for label in labels[:4])
    return f"{counted(len(labels), 'token')} ({listed}{', …' * (len(labels) > 4)})"


@dataclass(frozen=True, repr=False, eq=False)
class LogitMap:
    """Rows are sources and columns are output logits. `own` holds the sources' own columns."""

    name: str
    values: Float[Tensor, "*position row output"]
    rows: list[str]
    columns: list[str]
    own: list[int]
    by: str = "token"
    positions: list[str] | None = None  # of the leading axis, if there is one
    partners: list[int] | None = None  # in a relation's map, the column of each source's partner
    relation: str = ""  # as a sentence names it
    unit: str = "logits"
    about: str = ""  # the head, model and tokens, for a figure's caption

    @property
    def has_diagonal(self) -> bool:
        return self.by == "token" and len(self.own) == len(self.rows) > 1

    @property
    def expected(self) -> list[int]:
        """The column that each row should favour: its partner's, or its own. Empty if none."""
        if self.by == "token" and self.partners:
            return self.partners
        return self.own if self.has_diagonal else []

    @property
    def compared(self) -> list[int]:
        """The columns among which rows are judged: the sources' and partners', or else all."""
        if self.partners:
            return list(dict.fromkeys(self.partners + self.own))
        whole = len(self.own) < 2 or (self.by == "token" and not self.has_diagonal)
        return list(range(len(self.columns))) if whole else self.own

    @property
    def row_argmax(self) -> Int[Tensor, "*position row"]:
        """The column of each row's largest logit, among the compared columns."""
        return torch.tensor(self.compared)[self.values[..., self.compared].argmax(dim=-1)]

    @property
    def margins(self) -> Float[Tensor, "*position row"]:
        """Each source's expected logit, minus the largest among the other compared logits."""
        if not self.expected:
            raise LensheadsError("Margins need two or more source tokens, each also an output.")
        return margins_of(self.values, self.expected, self.compared)

    @cached_property
    def singular_values(self) -> Tensor:
        return torch.linalg.svdvals(self.values[..., self.compared])

    @property
    def verdict(self) -> str:
        if not self.expected:
            return "No verdict on copying: that needs two or more sources, each also an output."
        among, where = self.values[..., self.compared], f"the {self.name} map"
        if self.partners:
            place = {column: i for i, column in enumerate(self.compared)}
            partners = [place[column] for column in self.partners]
            return relation_verdict(among, partners, self.relation, where, self.unit)
        return copy_verdict(among, where, self.unit)

    def at(self, position: Count | str) -> "LogitMap":
        """The token + position map at one position."""
        label = str(plain(position))
        check_choice("position", label, self.positions or [])
        values = self.values[(self.positions or []).index(label)]
        return replace(self, name=f"token + position {label}", values=values, positions=None)

    def summary(self) -> pd.DataFrame:
        """For each source: the output that it pushes most, its expected logit, and its margin."""
        frame = self._labels().assign(argmax=self._named(self.row_argmax.flatten().tolist()))
        if not self.expected:
            return frame
        logits = self.values[..., torch.arange(len(self.rows)), self.expected].flatten().numpy()
        if self.partners:
            partners = self._named(self.partners) * (len(frame) // len(self.rows))
            frame = frame.assign(partner=partners, partner_logit=logits)
        else:
            frame = frame.assign(own=logits)
        return frame.assign(margin=self.margins.flatten().numpy())

    def to_frame(self) -> pd.DataFrame:
        cells = pd.DataFrame(self.values.flatten(0, -2).numpy(), columns=self.columns)
        return pd.concat([self._labels(), cells], axis=1)

    def plot(
        self, title: str | None = None, *, colour_range: ColourRange = None, marks: Marks = True
    ) -> Figure:
        """A heatmap, or one for each position. The options are those of `OVMap.plot`."""
        panels = [self.at(p) for p in self.positions] if self.positions else [self]
        if title is None:
            title = self.verdict if self.expected else "OV map"
        return plots.logit_maps(panels, title, colour_range, marks)

    def plot_margins(self, title: str | None = None) -> Figure:
        if self.positions:
            raise LensheadsError("Choose a position first, with .at(position).")
        return plots.margin_bars(self, self.verdict if title is None else title)

    def _named(self, columns: list[int]) -> list[str]:
        return [self.columns[column] for column in columns]

    def _labels(self) -> pd.DataFrame:
        levels = {"position": self.positions} if self.positions else {}
        levels["source" if self.by == "token" else self.by] = self.rows
        return pd.MultiIndex.from_product(list(levels.values()), names=list(levels)).to_frame(False)

    def __repr__(self) -> str:
        return f"{self.name} map, {tuple(self.values.shape)}\n{as_text(self.summary())}"
