"""A logit, split into the shares of the model's components."""

from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd
import torch
from jaxtyping import Float
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads.aliases import Count, Heads
from lensheads.errors import LensheadsError, check_choice, check_count
from lensheads.plots.attribution import source_map, waterfall
from lensheads.plots.heads import heatmaps
from lensheads.results.head import Head, as_head, as_heads
from lensheads.results.scores import HeadScores, leading
from lensheads.results.table import as_text, number


@dataclass(frozen=True, repr=False, eq=False)
class Attribution:
    """`attribution["L0H3"]` is one part, averaged over the inputs. The parts add up to `logit`."""

    label: str
    model: str
    names: list[str]
    per_input: Float[Tensor, "input part"]
    logits: Float[Tensor, " input"]  # the model's own numbers
    shape: tuple[int, int]  # layers and heads
    sources: list[Tensor] | None
    tokens: list[list[str]]  # of each input
    edits: list[str]  # those of `lh.edited` under which this was made

    @property
    def values(self) -> Float[Tensor, " part"]:
        return self.per_input.mean(dim=0)

    @property
    def logit(self) -> float:
        return float(self.logits.mean())

    @property
    def total(self) -> float:
        return float(self.values.double().sum())

    @cached_property
    def heads(self) -> HeadScores:
        """The heads' parts alone, by layer and head."""
        by_head = torch.full((len(self.per_input), *self.shape), torch.nan)
        for column, name in enumerate(self.names):
            if name[-1].isdecimal():
                layer, head = as_head(name)
                by_head[:, layer, head] = self.per_input[:, column]
        return HeadScores("direct effect", by_head, unit="logits", model=self.model)

    def top(self, k: Count = 10) -> list[Head]:
        """The heads that add most."""
        return self.heads.top(k)

    def bottom(self, k: Count = 10) -> list[Head]:
        """The heads that take most away."""
        return self.heads.bottom(k)

    def __getitem__(self, part: object) -> float:
        if part not in self.names and (not isinstance(part, str) or part[-1:].isdecimal()):
            part = str(as_head(part))
        check_choice("part", part, self.names)
        return float(self.values[self.names.index(str(part))])

    def by_source(self, index: Count = 0) -> Float[Tensor, "layer head source"]:
        """One input's head parts, split over the tokens that the heads read."""
        if self.sources is None:
            raise LensheadsError("The baseline has another length, so its tokens do not line up.")
        return self.sources[check_count("index", index, 0, len(self.sources) - 1)]

    def by_token(self, heads: Heads | None = None, *, index: Count = 0) -> pd.DataFrame:
        """The same with labels: a row for each token, and a column for all heads and for each of
        `heads`, by default the six with the largest parts.
        """
        credit = self.by_source(index)
        if heads is None:
            heads = leading(credit.sum(dim=-1).abs(), 6)
        chosen = as_heads(heads, self.shape, range(self.shape[0]))
        tokens = [*self.tokens[int(index)], "(the target so far)"][: credit.shape[-1]]
        columns = {"all heads": credit.nansum(dim=(0, 1))} | {str(h): credit[h] for h in chosen}
        labels = {"position": range(len(tokens)), "token": tokens}
        return pd.DataFrame(labels | {name: column.numpy() for name, column in columns.items()})

    def minus(self, other: "Attribution") -> "Attribution":
        """Each part less its namesake in another attribution of as many inputs."""
        if (other.shape, len(other.logits)) != (self.shape, len(self.logits)):
            raise LensheadsError("These attributions have other models or numbers of inputs.")
        names = list(dict.fromkeys(self.names + other.names))  # edits can add a part
        pairs = list(zip(self.sources or [], other.sources or [], strict=False))
        aligned = bool(pairs) and all(ours.shape == theirs.shape for ours, theirs in pairs)
        return replace(
            self,
            label=f"{self.label}, less the baseline's",
            names=names,
            per_input=self._in_order(names) - other._in_order(names),
            logits=self.logits - other.logits,
            sources=[torch.sub(*pair) for pair in pairs] if aligned else None,
        )

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({"part": self.names, "value": self.values.numpy()})

    def plot(self, most: Count = 12) -> Figure:
        """A waterfall of the largest parts, in the model's order, and the rest as one bar."""
        title = f"What makes the {self.label} in {self.model}"
        return waterfall(self.to_frame(), self.logit, title, check_count("most", most, 1))

    def plot_heads(self) -> Figure:
        """Every head's part, by layer and head."""
        return heatmaps([self.heads], f"Each head's part of the {self.label} in {self.model}")

    def plot_tokens(self, heads: Heads | None = None, *, index: Count = 0) -> Figure:
        """`by_token` as a map."""
        label = self.label.removeprefix("mean ") + f", input {index}" * (len(self.tokens) > 1)
        title = f"What heads of {self.model} deliver from each token to the {label}"
        return source_map(self.by_token(heads, index=index), title)

    def _in_order(self, names: list[str]) -> Float[Tensor, "input part"]:
        parts = dict(zip(self.names, self.per_input.T, strict=True))
        return torch.stack([parts.get(name, self.logits * 0) for name in names], dim=1)

    def __repr__(self) -> str:
        largest = self.to_frame().sort_values("value", key=abs, ascending=False).head(8)
        return f"The {self.label} is {number(self.logit)}. Its largest parts:\n{as_text(largest)}"
