"""Remove sets of heads, many sets at once.

After the context, removing a head leaves the context's keys and values as they were. So all sets
share one prefill, and run as the rows of a batch over the few tokens that follow it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lensheads.causal.cases import Case, prefilled
from lensheads.engine.prefill import Prefiller
from lensheads.engine.suffix import SuffixRun, grade
from lensheads.errors import check_choice
from lensheads.models.adapter import Hook, ModelAdapter
from lensheads.models.edits import Heads, head_hook, require_effect
from lensheads.results.head import Head

# Each mode's site, and whether what stands there becomes its mean or zero.
MODES = {
    "mean": ("z", True),
    "zero": ("z", False),
    "query-zero": ("final query", False),
    "query-mean": ("query", True),
}
SCOPES = ("after-context", "everywhere")

Where = Callable[[Tensor], Tensor]  # from a run's heads to the [batch, pos] that are in scope


class Remover:
    def __init__(self, adapter: ModelAdapter, mode: str, scope: str) -> None:
        check_choice("mode", mode, MODES)
        check_choice("scope", scope, SCOPES)
        self.adapter, self.everywhere = adapter, scope == "everywhere"
        self.site, self.needs_mean = MODES[mode]
        require_effect(adapter, self.site)
        self._prefiller = Prefiller(adapter)
        self._stand_in = torch.zeros(*adapter.shape, adapter.d_head)

    def calibrate(self, cases: Sequence[Case], advance: Callable[[int], Any] = int) -> None:
        """Take each head's mean over the scope's positions in these cases."""
        sums: dict[int, Tensor] = defaultdict(lambda: torch.zeros((), dtype=torch.float64))

        def add(layer: int, where: Where, heads: Heads) -> None:
            sums[layer] = sums[layer] + heads[where(heads)].float().sum(dim=0).cpu()

        def hooks(where: Where) -> list[Hook]:
            adapter = self.adapter
            return [
                head_hook(adapter, n, self.site, partial(add, n, where)) for n in adapter.layers
            ]

        if self.everywhere:
            for case in cases:
                self._run_hooked(case, hooks(all_positions))
                advance(1)
        else:
            for batch, prefix in prefilled(self._prefiller, cases):
                chosen = [cases[i] for i in batch]
                suffix = SuffixRun(prefix, [case.ids for case in chosen])
                suffix.run(hooks(_after_context(suffix, chosen)))
                advance(len(batch))
        count = sum(len(case.ids) - (0 if self.everywhere else case.start) for case in cases)
        for layer, total in sums.items():
            self._stand_in[layer] = total / count

    def hooks(self, sets: Sequence[Sequence[Head]], where: Where) -> list[Hook]:
        """Hooks that remove `sets[i]` from row i of a batch. A single set goes for every row."""
        gone = torch.zeros(len(sets), *self.adapter.shape, dtype=torch.bool)
        places = [(row, *head) for row, heads in enumerate(sets) for head in heads]
        gone[torch.tensor(places, dtype=torch.long).view(-1, 3).unbind(1)] = True

        def replace(layer: int, heads: Heads) -> Heads:
            hit = where(heads)[:, :, None] & gone[:, None, layer].to(heads.device)
            return torch.where(hit[..., None], self._stand_in[layer].to(heads), heads)

        layers = sorted({head.layer for heads in sets for head in heads})
        return [
            head_hook(self.adapter, layer, self.site, partial(replace, layer)) for layer in layers
        ]

    def test(
        self, cases: Sequence[Case], sets: Sequence[Sequence[Head]], advance: Callable[[int], Any]
    ) -> tuple[Bool[Tensor, "set case"], Float[Tensor, "set case"]]:
        """Whether each answer stays right without each set of heads, and its log-probability."""
        right = torch.zeros(len(sets), len(cases), dtype=torch.bool)
        logprob = torch.zeros(len(sets), len(cases))

        def record(logits: Tensor, which: list[int], indices: list[int]) -> None:
            graded = grade(logits, [cases[i].targets for i in indices])
            right[which, indices], logprob[which, indices] = graded
            advance(len(indices))

        if self.everywhere:
            for s, i in product(range(len(sets)), range(len(cases))):
                hooks = self.hooks([sets[s]], all_positions)
                record(self._run_hooked(cases[i], hooks), [s], [i])
            return right, logprob

        for batch, prefix in prefilled(self._prefiller, cases):
            by_length = sorted(
                range(len(batch)), key=lambda r: len(cases[batch[r]].ids) - prefix.lengths[r]
            )
            pairs = list(product(by_length, range(len(sets))))
            size = self._prefiller.budget.rows(prefix.width, max(len(cases[i].ids) for i in batch))
            for first in range(0, len(pairs), size):
                rows, which = map(list, zip(*pairs[first : first + size], strict=True))
                chosen = [cases[batch[row]] for row in rows]
                suffix = SuffixRun(
                    prefix.fork(rows), [case.ids[: case.steps[-1] + 1] for case in chosen]
                )
                hooks = self.hooks([sets[s] for s in which], _after_context(suffix, chosen))
                logits = suffix.logits([case.steps for case in chosen], hooks)
                record(logits, which, [batch[row] for row in rows])
        return right, logprob

    def _run_hooked(self, case: Case, hooks: list[Hook]) -> Tensor:
        """One case with hooks on from its first token, so nothing is shared."""
        with self.adapter.running(hooks):
            prefix = Prefiller(self.adapter).prefill(
                [case.ids[: case.start]], longest=len(case.ids)
            )
            return SuffixRun(prefix, [case.ids]).logits([case.steps])


def all_positions(heads: Heads) -> Bool[Tensor, "batch pos"]:
    return torch.ones(heads.shape[:2], dtype=torch.bool, device=heads.device)


def _after_context(suffix: SuffixRun, cases: Sequence[Case]) -> Where:
    ends = [
        len(tail) + held for tail, held in zip(suffix.tails, suffix.prefix.lengths, strict=True)
    ]
    spans = [range(case.start, end) for case, end in zip(cases, ends, strict=True)]
    inside = suffix.layout.mask(spans)[:, suffix.layout.first :]
    return lambda heads: inside.to(heads.device)
