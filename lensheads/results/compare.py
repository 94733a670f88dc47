"""How far rankings agree: the heads that their top k share, and Spearman's rank correlation."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import pandas as pd

from lensheads.aliases import Count
from lensheads.errors import check_count
from lensheads.plots.heads import agreement
from lensheads.results.table import Table


def compare(pairs: Iterable[tuple[Any, Any]], k: Count) -> Table:
    """One row for each pair of HeadScores. A constant ranking has no correlation (NaN)."""
    k, rows = check_count("k", k), []
    for first, second in pairs:
        shape = tuple(map(max, first.shape, second.shape))
        first, second = first.fitted(shape), second.fitted(shape)
        both = pd.DataFrame({i: s.values.flatten().numpy() for i, s in enumerate((first, second))})
        correlation = both.corr(method="spearman").iloc[0, 1]
        overlap = len(set(first.top(k)) & set(second.top(k)))
        rows.append((first.name, second.name, overlap, correlation))
    frame = pd.DataFrame(rows, columns=["first", "second", "overlap", "correlation"])
    title = f"Heads shared by the top {k}, and rank correlation over all heads"
    return Table(title, frame, partial(agreement, k=k))
