"""Bootstrap resampling of a mean over items.

Items that share a needle are not independent, so whole groups are resampled when there are at
least ten. With fewer, trials are, and the answer holds for these needles only. Draws are seeded.
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

DRAWS = 1000
ENOUGH_GROUPS = 10


def resampled_means(
    per_item: Float[Tensor, "item value"], groups: Sequence[Any]
) -> tuple[Float[Tensor, "draw value"], str]:
    """The mean in each draw, and what was resampled. An item with no group is its own."""
    names = [(0, i) if group is None else (1, group) for i, group in enumerate(groups)]
    codes = torch.from_numpy(pd.factorize(pd.Series(names))[0].copy())
    units = int(codes.max()) + 1
    if units >= ENOUGH_GROUPS:
        scope = f"resampling {units:,} {'groups' if units < len(groups) else 'items'}"
    else:
        codes, units = torch.arange(len(groups)), len(groups)
        scope = f"resampling {units:,} trials: holds for these needles only"

    def by_unit(values: Tensor) -> Tensor:
        return values.new_zeros(units, values.shape[1]).index_add(0, codes, values)

    totals, sizes = by_unit(per_item.nan_to_num()), by_unit(per_item.isfinite().float())
    generator, means = torch.Generator().manual_seed(0), []
    for _ in range(DRAWS // 100):
        picks = torch.randint(units, (100, units), generator=generator)
        counts = torch.zeros(100, units).scatter_add(1, picks, torch.ones(100, units))
        means.append((counts @ totals) / (counts @ sizes))
    return torch.cat(means), scope


def bounds(means: Float[Tensor, "draw value"]) -> Float[Tensor, "2 value"]:
    """The 95% percentile interval."""
    levels = torch.tensor([0.025, 0.975])
    return torch.cat([part.nanquantile(levels, dim=0) for part in means.split(4096, dim=1)], dim=1)
