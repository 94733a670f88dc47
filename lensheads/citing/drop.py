"""The log-probability of each token of the answer, with one source hidden or deleted.

Hiding: no token after the sources attends to it. Every source shares one prefill.
Deleting: its tokens leave the prompt, and all that follows them runs again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import torch
from jaxtyping import Float
from torch import Tensor

from lensheads.causal.cases import Case, prefilled
from lensheads.engine.edits import Edit
from lensheads.engine.prefill import Prefiller
from lensheads.engine.reruns import Reruns, Variant
from lensheads.engine.suffix import SuffixRun
from lensheads.models.adapter import ModelAdapter

# For the whole prompt, as None, and then without each source, by its index.
Measured = Iterator[tuple[int | None, Float[Tensor, " step"]]]


def hidden(prefiller: Prefiller, case: Case, sources: dict[int, range]) -> Measured:
    edits = [[hiding(prefiller.adapter, source, case.start)] for source in sources.values()]
    reruns = Reruns(prefilled(prefiller, [case]), [case.ids], [case.steps[-1]], layers=())
    names = [None, *sources]
    for batch, run in reruns.runs([Variant(0, own) for own in [[], *edits]]):
        yield from zip([names[i] for i in batch], logprobs(run, case), strict=True)


def deleted(prefiller: Prefiller, case: Case, sources: dict[int, range]) -> Measured:
    """The last source goes first, so that each prompt begins as the one before it did."""
    for index in [None, *sorted(sources, key=lambda index: -sources[index].start)]:
        short = shortened(case, [] if index is None else [sources[index]])
        run = SuffixRun(prefilled(prefiller, [short]), [short.ids], last=[short.steps[-1]])
        yield index, logprobs(run, short)[0]


def shortened(case: Case, sources: Sequence[range]) -> Case:
    cut = {position for source in sources for position in source}
    ids = [token for position, token in enumerate(case.ids) if position not in cut]
    steps = range(case.steps.start - len(cut), case.steps.stop - len(cut))
    return replace(case, ids=ids, start=case.start - len(cut), steps=steps)


def logprobs(run: SuffixRun, case: Case) -> Float[Tensor, "batch step"]:
    logits = run.logits([case.steps] * len(run.tails))
    return (logits[:, range(len(case.steps)), case.targets] - logits.logsumexp(dim=-1)).cpu()


def hiding(adapter: ModelAdapter, source: range, start: int) -> Edit:
    """The attention that a mask over the source would give, from position `start` on.

    The prompt's first token stays. Idle heads rest on it whatever it says, so without it the model
    breaks, and any source that opens a prompt would seem to matter.
    """
    rounding = max(torch.finfo(adapter.dtype).eps, 1e-5)

    def hide(pattern: Tensor) -> Tensor:
        kept = pattern.to(torch.float32, copy=True)
        sink = 1 - kept.sum(dim=-1, keepdim=True)  # gpt-oss gives some attention to no token
        kept[..., max(source.start, 1) : source.stop] = 0
        # Not 1 − the hidden share, which is all rounding where a head reads little else.
        total = kept.sum(dim=-1, keepdim=True) + sink * (sink > rounding)
        return kept.div_(total.masked_fill(total == 0, 1))

    heads = list(product(adapter.layers, range(adapter.n_heads)))
    return Edit("pattern", heads, positions=slice(start, None), to=hide)
