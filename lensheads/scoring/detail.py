"""Which token-by-token detail a result keeps, so that its page stays small."""

from dataclasses import replace
from itertools import zip_longest

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from lensheads.results.head import Head
from lensheads.results.result import Result
from lensheads.results.scores import leading
from lensheads.results.trace import Trace

MOST_ITEMS = 4
PAGE_NUMBERS = 1_400_000  # 7.5 MB in a page
ENOUGH_HEADS = 24  # fewer items are kept, rather than fewer heads than this


def candidates(count: int, answers: str) -> set[int]:
    """Items spread over the list. Generated answers need spares, since some will be dropped."""
    wanted = MOST_ITEMS * (3 if answers == "generated" else 1)
    return set(np.linspace(0, count - 1, min(count, wanted)).round().astype(int).tolist())


def shortlisted(trace: Trace, scores: Float[Tensor, "detector layer head"]) -> Trace:
    """While the run goes on: the heads that lead on this item, with room to spare."""
    return trace.only(_by_rank(list(scores))[: 2 * PAGE_NUMBERS // _numbers(trace) + 1])


def trimmed(result: Result) -> Result:
    """When it ends: the heads that lead overall."""
    traces: list[Trace] = []
    for trace in result.traces:
        if not traces or ENOUGH_HEADS * sum(map(_numbers, [*traces, trace])) <= PAGE_NUMBERS:
            traces.append(trace)
    if not (traces := traces[:MOST_ITEMS]):
        return result
    ranked = _by_rank([scores.values for scores in result.values()])
    room = max(1, PAGE_NUMBERS // sum(map(_numbers, traces)))
    ordered = [trace.only(ranked) for trace in traces]
    return replace(result, traces=tuple(trace.only(trace.heads[:room]) for trace in ordered))


def _numbers(trace: Trace) -> int:
    """What one head of this trace costs."""
    return len(trace.tokens) * len(trace.views)


def _by_rank(maps: list[Tensor]) -> list[Head]:
    """Every head that exists: each detector's first, then each one's second, and so on."""
    tops = [leading(values, values.numel()) for values in maps]
    turns = [head for turn in zip_longest(*tops) for head in turn if head is not None]
    size = (torch.stack(maps).abs() + 1).nansum(dim=0)
    return list(dict.fromkeys(turns + leading(size, maps[0].numel())))
