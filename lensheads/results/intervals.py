"""95% intervals for a mean over items, of which some share a needle (a group) or a haystack.

    interval = mean ± t(G − 1) · SE,    SE² = (G − 1)/G · Σ_g (mean without group g − mean)²

G counts groups, not trials, and Student's t makes up for having few. Groups of uneven sizes n count
as (Σn)²/Σn². Where trials also share haystacks, SE² is the largest of V_group, V_haystack and
V_group + V_haystack − V_both, and G is the smaller count. One group says nothing about others, so
then its trials are bootstrapped instead.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from scipy import special
from torch import Tensor

DRAWS = 1000
_AT_ONCE = 100  # draws
_UPPER = 0.975
_Z = float(special.ndtri(_UPPER))

Labels = Sequence[Hashable]  # one for each item; an item whose label is None stands alone
PerItem = Float[Tensor, "item value"]  # NaN where an item has no value


class Interval(NamedTuple):
    low: Tensor
    high: Tensor
    scope: str  # what was counted as independent


def mean_interval(per_item: PerItem, groups: Labels, haystacks: Labels = ()) -> Interval:
    """The interval for each column's mean."""
    if _count(_codes(groups)) < 2:
        levels = torch.tensor([1 - _UPPER, _UPPER])
        parts = _bootstrap(per_item).split(4096, dim=1)  # torch limits a quantile's input
        low, high = torch.cat([part.nanquantile(levels, dim=0) for part in parts], dim=1)
        return Interval(
            low, high, f"resampling {len(groups):,} trials: holds for these needles only"
        )
    fit = _Jackknife(per_item, groups, haystacks)
    return Interval(fit.mean - fit.margin, fit.mean + fit.margin, fit.scope)


def share_interval(right: PerItem, groups: Labels, haystacks: Labels = ()) -> Interval:
    """The same for an accuracy: Wilson's interval for G trials, since at worst a group's trials
    all fail together. It stays within 0 to 1, and has a width even if every answer is right.
    """
    if _count(_codes(groups)) < 2:
        return mean_interval(right, groups)
    fit = _Jackknife(right, groups, haystacks)
    share, pull = fit.mean, _Z**2 / fit.units
    centre, reach = share + pull / 2, (pull * share * (1 - share) + pull**2 / 4).sqrt()
    low, high = ((centre + side * reach) / (1 + pull) for side in (-1, 1))
    return Interval(low.clamp(min=0).minimum(share), high.clamp(max=1).maximum(share), fit.scope)


def resampled_means(
    per_item: PerItem, groups: Labels, haystacks: Labels = ()
) -> Float[Tensor, "draw value"]:
    """Seeded draws of all the means at once, of which 95% fall within each one's interval.

    Each draw weights the groups at random, so columns that rise and fall together still do.
    """
    if _count(_codes(groups)) < 2:
        return _bootstrap(per_item)
    fit, random = _Jackknife(per_item, groups, haystacks), np.random.default_rng(0)
    shifts = fit.shifts * (fit.error / fit.shifts.norm(dim=0)).nan_to_num()
    freedom, draws = max(float(fit.units.nan_to_num().max()) - 1, 1), []
    for _ in range(DRAWS // _AT_ONCE):
        weights = random.standard_normal((_AT_ONCE, len(shifts)))
        weights /= np.sqrt(random.chisquare(freedom, (_AT_ONCE, 1)) / freedom)
        draws.append(fit.mean + torch.from_numpy(weights).float() @ shifts)
    return torch.cat(draws)


class _Jackknife:
    """Each column's mean and its standard `error`, from leaving out a group or haystack in turn."""

    def __init__(self, per_item: PerItem, groups: Labels, haystacks: Labels) -> None:
        self.mean = per_item.nanmean(dim=0, dtype=torch.float64).float()
        self._present = per_item.isfinite().float()
        self._residuals = (per_item - self.mean).float().nan_to_num()

        group, haystack = _codes(groups), _codes(haystacks)
        self.shifts, self.units = self._leave_out(group)
        variance = self.shifts.square().sum(dim=0)
        noun = "groups" if _count(group) < len(group) else "items"
        self.scope = f"over {_count(group):,} {noun}"
        if 1 < _count(haystack) < len(haystack):
            shifts, units = self._leave_out(haystack)
            both, _ = self._leave_out(_codes(list(zip(group.tolist(), haystacks, strict=True))))
            second, shared = shifts.square().sum(dim=0), both.square().sum(dim=0)
            variance = torch.stack([variance, second, variance + second - shared]).amax(dim=0)
            self.shifts, self.units = torch.cat([self.shifts, shifts]), self.units.minimum(units)
            self.scope += f" and {_count(haystack):,} haystacks"
        self.error = variance.sqrt()
        freedom = torch.where(self.units > 1, (self.units - 1).clamp(min=1), torch.nan)
        t = special.stdtrit(freedom.numpy(), _UPPER)
        self.margin = self.error * torch.from_numpy(t).float()

    def _leave_out(
        self, codes: Int[Tensor, " item"]
    ) -> tuple[Float[Tensor, "unit value"], Float[Tensor, " value"]]:
        """How far each unit moves the mean, scaled so that the squares add up to its variance;
        and how many units of even size they are worth.
        """
        sizes = _totals(self._present, codes)
        total = sizes.sum(dim=0)
        units = total.square() / sizes.square().sum(dim=0)
        shifts = _totals(self._residuals, codes) / (total - sizes).clamp(min=1)
        return shifts * (1 - 1 / units).nan_to_num().sqrt(), units


def _bootstrap(per_item: PerItem) -> Float[Tensor, "draw value"]:
    values, present = per_item.float().nan_to_num(), per_item.isfinite().float()
    generator, means = torch.Generator().manual_seed(0), []
    for _ in range(DRAWS // _AT_ONCE):
        picks = torch.randint(len(values), (_AT_ONCE, len(values)), generator=generator)
        counts = torch.zeros(picks.shape).scatter_add(1, picks, torch.ones(picks.shape))
        means.append((counts @ values) / (counts @ present))
    return torch.cat(means)


def _codes(labels: Labels) -> Int[Tensor, " item"]:
    names = [(0, i) if label is None else (1, label) for i, label in enumerate(labels)]
    return torch.tensor(pd.factorize(pd.Series(names, dtype=object))[0])


def _count(codes: Int[Tensor, " item"]) -> int:
    return len(codes.unique())


def _totals(values: PerItem, codes: Int[Tensor, " item"]) -> Float[Tensor, "unit value"]:
    return values.new_zeros(_count(codes), values.shape[1]).index_add(0, codes, values)
