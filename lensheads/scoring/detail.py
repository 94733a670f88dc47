"""Which token-by-token detail a result keeps, so that its page stays small."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from lensheads.inputs.items import Item
from lensheads.results.head import Head
from lensheads.results.result import Result
from lensheads.results.scores import leading
from lensheads.results.trace import Trace

T = TypeVar("T")

MOST_ITEMS = 4
PAGE_NUMBERS = 1_400_000  # 7.5 MB in a page
ENOUGH_HEADS = 24  # fewer items are kept, rather than fewer heads than this


def candidates(items: Sequence[Item], answers: str) -> set[int]:
    """Items spread over each kind. Generated answers need spares, since some will be dropped."""
    wanted = MOST_ITEMS * (3 if answers == "generated" else 1)
    kinds = _by_kind(range(len(items)), [item.tags for item in items])[:wanted]
    spreads = []
    for kind in kinds:
        places = np.linspace(0, len(kind) - 1, min(len(kind), -(-wanted // len(kinds))))
        spreads.append([kind[round(place)] for place in places])
    return set(_in_turns(spreads)[:wanted])


def shortlisted(trace: Trace, scores: Float[Tensor, "detector layer head"]) -> Trace:
    """While the run goes on: the heads that lead on this item, with room to spare."""
    return trace.only(_by_rank(list(scores))[: 2 * PAGE_NUMBERS // _numbers(trace) + 1])


def trimmed(result: Result) -> Result:
    """When it ends: the heads that lead overall."""
    traces: list[Trace] = []
    tags = {trial.index: trial.tags for trial in result.records}
    for trace in _in_turns(_by_kind(result.traces, [tags[t.index] for t in result.traces])):
        if not traces or ENOUGH_HEADS * sum(map(_numbers, [*traces, trace])) <= PAGE_NUMBERS:
            traces.append(trace)
    if not (traces := sorted(traces[:MOST_ITEMS], key=lambda trace: trace.index)):
        return result
    ranked = _by_rank([scores.values for scores in result.values()])
    room = max(1, PAGE_NUMBERS // sum(map(_numbers, traces)))
    ordered = [trace.only(ranked) for trace in traces]
    return replace(result, traces=tuple(trace.only(trace.heads[:room]) for trace in ordered))


def _by_kind(things: Sequence[T], tags: Sequence[Mapping[str, Any]]) -> list[list[T]]:
    kinds = defaultdict(list)
    for thing, its_tags in zip(things, tags, strict=True):
        kinds[its_tags.get("kind")].append(thing)
    return list(kinds.values())


def _in_turns(lists: Sequence[Sequence[T]]) -> list[T]:
    """Each list's first, then each one's second, and so on."""
    return [entry for turn in zip_longest(*lists) for entry in turn if entry is not None]


def _numbers(trace: Trace) -> int:
    """What one head of this trace costs."""
    return len(trace.tokens) * len(trace.views)


def _by_rank(maps: list[Tensor]) -> list[Head]:
    """Every head that exists, with the detectors' leaders first."""
    turns = _in_turns([leading(values, values.numel()) for values in maps])
    size = (torch.stack(maps).abs() + 1).nansum(dim=0)
    return list(dict.fromkeys(turns + leading(size, maps[0].numel())))
