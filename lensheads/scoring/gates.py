"""The runs of the effect detector. Its gates edit only the patterns after the context, so every
setting of them shares one prefill. Each prompt and setting is one row of a batch.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product

import torch
from jaxtyping import Float
from torch import Tensor

from lensheads.detectors.detector import STEPS
from lensheads.detectors.effect import Effect, gated, log_odds
from lensheads.engine.budget import Budget
from lensheads.engine.edits import Edit
from lensheads.engine.prefix import PrefixCache
from lensheads.engine.suffix import SuffixRun
from lensheads.inputs.prompt import Prompt
from lensheads.models.recorder import not_finite
from lensheads.models.sites import require_editable


def integrate(
    detector: Effect, prefix: PrefixCache, prompts: Sequence[Prompt], traced: Sequence[int]
) -> tuple[list[Float[Tensor, "2 layer head _token"]], dict[int, Tensor]]:
    """Each row's terms by token of its fact, and each traced row's credit for every source."""
    adapter, count = prefix.adapter, detector.midpoints
    require_editable(adapter, "pattern")
    kept = [range(p.start) if row in traced else p.fact for row, p in enumerate(prompts)]
    credit = [torch.full((*adapter.shape, len(sources)), torch.nan) for sources in kept]
    answered = [row for row, prompt in enumerate(prompts) if prompt.answer]
    for row in answered:
        credit[row][adapter.layers] = 0

    points = list(product(answered, ((n + 0.5) / count for n in range(count))))
    # A backward pass keeps every layer's activations, so its batches are smaller.
    longest = max(len(prompt.ids) for prompt in prompts)
    size = 1 if adapter.hooked else max(1, Budget.of(adapter).rows(prefix.width, longest) // 2)
    for first in range(0, len(points), size):
        rows, levels = zip(*points[first : first + size], strict=True)
        slopes = _slopes(prefix.fork(rows), [prompts[row] for row in rows], levels)
        for row, slope in zip(rows, slopes, strict=True):
            credit[row][adapter.layers] += slope[..., list(kept[row])] / count

    terms = []
    for row, prompt in enumerate(prompts):
        on_fact = credit[row][..., prompt.fact] if row in traced else credit[row]
        terms.append(torch.stack([on_fact, on_fact * 0]))
    return terms, {row: credit[row] for row in traced}


@torch.enable_grad()
def _slopes(
    prefix: PrefixCache, prompts: Sequence[Prompt], levels: Sequence[float]
) -> list[Tensor]:
    """∂m/∂g for each row, as [layer, head, source], with the fact's gates at the row's level."""
    adapter, gates, edits = prefix.adapter, [], []
    for prompt, level in zip(prompts, levels, strict=True):
        fact = torch.tensor(prompt.fact)
        levels_by_source = torch.ones(prompt.start).index_fill(0, fact, level).to(adapter.device)
        gates.append(levels_by_source.repeat(len(adapter.layers), adapter.n_heads, 1))
        edits.append(
            [
                Edit(
                    "pattern",
                    [(layer, head) for head in range(adapter.n_heads)],
                    positions=STEPS["probe"](prompt),
                    to=partial(gated, fact, own),
                )
                for layer, own in zip(adapter.layers, gates[-1].requires_grad_(), strict=True)
            ]
        )
    steps = [STEPS["answer"](prompt) for prompt in prompts]
    run = SuffixRun(prefix, [p.ids for p in prompts], edits, last=[own[-1] for own in steps])
    logits = run.logits(steps, grad=True)
    answers = [torch.tensor([p.ids[i] for i in p.answer], device=logits.device) for p in prompts]
    odds = [log_odds(own[: len(ids)], ids) for own, ids in zip(logits, answers, strict=True)]
    slopes = [slope.cpu() for slope in torch.autograd.grad(torch.stack(odds).sum(), gates)]
    if not all(slope.isfinite().all() for slope in slopes):
        raise not_finite(adapter, "as gradients")
    return slopes
