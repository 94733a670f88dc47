"""One score for every head: the type that detectors, imports and copy scores share."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from einops import reduce
from jaxtyping import Bool, Float
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads.aliases import Count, OneHead
from lensheads.errors import LensheadsError, check_choice, check_count
from lensheads.inputs.text import counted
from lensheads.plots import heads as plots
from lensheads.results.compare import compare
from lensheads.results.head import Group, Head, as_heads
from lensheads.results.intervals import Interval, mean_interval, resampled_means
from lensheads.results.table import Table, number
from lensheads.results.trial import Trial, trials_frame

ByHead = Float[Tensor, "layer head"]


@dataclass(frozen=True, repr=False, eq=False)
class HeadScores:
    """score = fact − baseline, for each item and head. An absent head is NaN."""

    name: str
    fact_per_item: Float[Tensor, "item layer head"]
    baseline_per_item: Tensor | None = None
    unit: str = "score"
    trials: tuple[Trial, ...] = ()
    n_groups: int | None = None  # the model's key-value heads, if known
    grouped: bool = False  # the head axis counts key-value groups
    partial: bool = False  # from a list of some heads, so the model may be larger
    listed: bool = False  # a chosen set of heads, all of which a retriever uses
    model: str | None = None
    if_zero: str = "no head earned any credit"
    about: str = ""  # what the score means

    @cached_property
    def per_item(self) -> Float[Tensor, "item layer head"]:
        baseline = self.baseline_per_item
        return self.fact_per_item if baseline is None else self.fact_per_item - baseline

    @cached_property
    def values(self) -> ByHead:
        return _mean(self.per_item)

    @property
    def fact(self) -> ByHead:
        return _mean(self.fact_per_item)

    @property
    def baseline(self) -> ByHead:
        baseline = self.baseline_per_item
        return self.values * 0 if baseline is None else _mean(baseline)

    @property
    def shape(self) -> tuple[int, int]:
        return self.fact_per_item.shape[1], self.fact_per_item.shape[2]

    @property
    def note(self) -> str | None:
        """Why every score is zero, if it is."""
        return None if self.values.nan_to_num().any() else f"Every score is zero: {self.if_zero}."

    def top(self, k: Count = 10) -> list[Head]:
        """The best heads among those above zero. Ties go by layer, then head."""
        return self._named(leading(self.values, k))

    def bottom(self, k: Count = 10) -> list[Head]:
        """The lowest heads among those below zero."""
        return self._named(leading(-self.values, k))

    def interval(self) -> Interval:
        """A 95% interval for each head's mean."""
        low, high, scope = mean_interval(*self._observations())
        return Interval(low.view(self.shape), high.view(self.shape), scope)

    def stability(self, k: Count = 10) -> Table:
        """The top k with their intervals, and the share of resamples in which each stays there."""
        k = check_count("k", k)
        (low, high, scope), heads = self.interval(), self.top(k)
        stays = (
            _in_top(resampled_means(*self._observations()), k).float().mean(dim=0).view(self.shape)
        )
        columns = {"score": self.values, "low": low, "high": high, "stability": stays}
        frame = pd.DataFrame({"head": list(map(str, heads))})
        frame = frame.assign(**{n: [float(t[h]) for h in heads] for n, t in columns.items()})
        title = f"{self.name}: top {k} with 95% intervals ({scope})"
        return Table(title, frame, partial(plots.intervals, scores=self))

    def settling(self, k: Count = 10) -> Table:
        """The share of the final top k that the first n trials find, over 20 seeded orders."""
        k = check_count("k", k)
        rows, final = self.per_item.flatten(1).nan_to_num(), _in_top(self.values.view(1, -1), k)
        sizes = np.unique(np.geomspace(1, len(rows), 24).round().astype(int))
        generator = torch.Generator().manual_seed(0)
        ranks = [torch.randperm(len(rows), generator=generator) for _ in range(20)]
        taken = torch.stack(ranks)[:, None] < torch.from_numpy(sizes)[:, None]
        found = _in_top(taken.float() @ rows, k) & final
        shares = (found.sum(dim=-1) / final.sum()).numpy()
        frame = pd.DataFrame(
            {"trials": sizes, "found": shares.mean(0), "low": shares.min(0), "high": shares.max(0)}
        )
        title = f"{self.name}: share of the final top {k} found as trials are added"
        return Table(title, frame, partial(plots.settling, title=title))

    def grid(self, head: OneHead) -> Table:
        """One head's mean score by length and depth."""
        [head] = as_heads([head], self.shape, range(self.shape[0]))
        scores = self.per_item[:, head.layer, head.head].tolist()
        return by_length_and_depth(self.trials, scores, f"{self.name} score of {head}", self.unit)

    def by_group(self, how: str = "max", *, n_groups: Count | None = None) -> "HeadScores":
        """Scores for key-value groups: the "max" or "mean" of their query heads' mean scores."""
        check_choice("reduction", how, ("max", "mean"))
        if self.grouped:
            return self
        n_groups = self.n_groups if n_groups is None else check_count("n_groups", n_groups)
        if not n_groups or self.shape[1] % n_groups:
            raise LensheadsError(
                f"Give the number of key-value heads, which must divide {self.shape[1]}."
            )
        values = reduce(self.values, "layer (group head) -> 1 layer group", how, group=n_groups)
        return HeadScores(self.name, values, unit=self.unit, n_groups=n_groups, grouped=True)

    def fitted(self, shape: tuple[int, int]) -> "HeadScores":
        """These scores for a model of that shape. A group's score goes to each of its heads."""
        if self.shape == shape and not self.grouped:
            return self
        if self.grouped and self.shape[0] == shape[0] and shape[1] % self.shape[1] == 0:
            spread = self.per_item.repeat_interleave(shape[1] // self.shape[1], dim=2)
            return replace(self, fact_per_item=spread, baseline_per_item=None, grouped=False)
        layers, heads = shape[0] - self.shape[0], shape[1] - self.shape[1]
        if self.partial and min(layers, heads) >= 0:
            padded = torch.nn.functional.pad(self.per_item, (0, heads, 0, layers), value=torch.nan)
            return replace(self, fact_per_item=padded)
        raise LensheadsError(
            f"The {self.name} scores are for {self.shape[0]} layers of {self.shape[1]} heads, "
            f"not {shape[0]} of {shape[1]}. They come from another model."
        )

    def compare(self, other: "HeadScores", *, k: Count = 10) -> Table:
        return compare([(self, other)], k)

    def to_frame(self) -> pd.DataFrame:
        layer, head = np.indices(self.shape).reshape(2, -1)
        columns = {"score": self.values, "fact": self.fact, "baseline": self.baseline}
        if len(self.per_item) > 1:
            columns["low"], columns["high"], _ = self.interval()
        frame = pd.DataFrame({"layer": layer, "group" if self.grouped else "head": head})
        return frame.assign(**{name: t.flatten().numpy() for name, t in columns.items()})

    def plot(self, *, against: Any = None) -> Figure:
        """A layer-by-head heatmap, or with `against`, one ranking against another."""
        if against is None:
            return plots.heatmaps([self])
        if not isinstance(against, HeadScores):
            raise LensheadsError("against= takes a detector's scores, such as result['qrhead'].")
        return plots.scatter(against.fitted(self.shape), self)

    def __repr__(self) -> str:
        top = ", ".join(f"{head} {number(float(self.values[head]))}" for head in self.top(5))
        size = f"{self.shape[0]} × {self.shape[1]} {'groups' if self.grouped else 'heads'}"
        summary = self.note or top or "no head is above zero"
        return f"{self.name} ({size}, {counted(len(self.per_item), 'item')}): {summary}"

    def _named(self, heads: list[Head]) -> list[Head]:
        return [Group(*head) for head in heads] if self.grouped else heads

    def _observations(self) -> tuple[Tensor, list[Any], list[Any]]:
        """Each item's scores, with the needle and the haystack that it shares with others."""
        if len(self.per_item) < 2:
            raise LensheadsError("An interval needs at least two items.")
        groups = [trial.group for trial in self.trials] or [None] * len(self.per_item)
        return self.per_item.flatten(1), groups, [t.tags.get("haystack") for t in self.trials]


def leading(values: ByHead, k: Count) -> list[Head]:
    ranked = values.nan_to_num().flatten().sort(descending=True, stable=True)
    best = ranked.indices[ranked.values > 0][: check_count("k", k)]
    return [Head(*divmod(index, values.shape[1])) for index in best.tolist()]


def by_length_and_depth(trials: Any, values: list[Any], title: str, unit: str) -> Table:
    frame = trials_frame(trials)
    if not {"length", "depth"} <= set(frame):
        raise LensheadsError("These items have no length and depth. lh.needle_grid gives both.")
    frame = frame.assign(value=pd.Series(values, dtype=float))
    cells = frame.groupby(["length", "depth"])["value"].agg(value="mean", trials="count")
    return Table(title, cells.reset_index(), partial(plots.grid, title=title, unit=unit))


def _mean(per_item: Float[Tensor, "item layer head"]) -> ByHead:
    return per_item.nanmean(dim=0, dtype=torch.float64).float()


def _in_top(scores: Float[Tensor, "*any head"], k: int) -> Bool[Tensor, "*any head"]:
    """The k best of those above zero. Ties go to the earlier head."""
    scores = scores.nan_to_num()
    if not 0 < k < scores.shape[-1]:
        return (scores > 0) & bool(k)
    last = scores.topk(k, dim=-1).values[..., -1:]
    above, tied = scores > last, scores == last
    room = k - above.sum(dim=-1, keepdim=True)
    return (above | (tied & (tied.cumsum(dim=-1) <= room))) & (scores > 0)
