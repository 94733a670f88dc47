"""Probes in which a gate scales what the heads read from the fact, and their gradients.

    z_t → z_t − (1 − gate) · a_t · Σ_{j in F} α_tj v_j        for every t after the context

a_t = Σ_{j in F} α_tj is the share of the head's attention that is on the fact.
The context's keys and values do not change, so every setting of the gates shares one prefill.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import torch
from einops import reduce
from jaxtyping import Float
from torch import Tensor

from lensheads.detectors.detector import STEPS, Detector
from lensheads.detectors.recipe import CreditSums, Terms
from lensheads.engine.budget import Budget
from lensheads.engine.prefix import PrefixCache
from lensheads.engine.suffix import SuffixRun, padded
from lensheads.inputs.prompt import Prompt
from lensheads.models.recorder import AttentionRecorder, LayerAttention

Detail = dict[int, Tensor]  # for each traced row, [layer, head, source]


def integrate(
    detector: Detector,
    prefix: PrefixCache,
    prompts: Sequence[Prompt],
    traced: Sequence[int],
    *,
    midpoints: int,
) -> tuple[Terms, Detail]:
    """A credit, averaged over gates from 0 to 1. Each prompt and gate is one row of a batch."""
    terms = torch.zeros(2, len(prompts), *prefix.adapter.shape)
    detail: Detail = {row: torch.zeros(()) for row in traced}
    answered = [row for row, prompt in enumerate(prompts) if prompt.answer]
    points = list(product(answered, ((n + 0.5) / midpoints for n in range(midpoints))))
    # A backward pass keeps every layer's activations, so its batches are smaller.
    longest = max(len(prompt.ids) for prompt in prompts)
    size = max(1, Budget.of(prefix.adapter).rows(prefix.width, longest) // 2)

    for first in range(0, len(points), size):
        rows, gates = map(list, zip(*points[first : first + size], strict=True))
        detailed = [i for i, row in enumerate(rows) if row in traced]
        batch = [prompts[row] for row in rows]
        sums = _gated_run(detector, prefix.fork(rows), batch, torch.tensor(gates), detailed)
        terms.index_add_(1, torch.tensor(rows), sums.terms(detector) / midpoints)
        for i in detailed:
            detail[rows[i]] = detail[rows[i]] + sums.detail(detector, i) / midpoints
    return terms, detail


def log_odds(
    logits: Float[Tensor, "batch step vocab"], prompts: Sequence[Prompt]
) -> Float[Tensor, " batch"]:
    """m: an answer token's logit minus the log-sum-exp of all others, averaged over the answer."""
    answers, real = padded([[p.ids[i] for i in p.answer] for p in prompts], logits.device)
    own = logits.take_along_dim(answers[..., None], dim=-1)[..., 0]
    others = logits.scatter(-1, answers[..., None], -torch.inf).logsumexp(dim=-1)
    return ((own - others) * real).sum(dim=1) / real.sum(dim=1)


def _gated_run(
    detector: Detector,
    prefix: PrefixCache,
    prompts: Sequence[Prompt],
    gates: Float[Tensor, " batch"],
    detailed: Sequence[int],
) -> CreditSums:
    adapter, suffix = (
        prefix.adapter,
        SuffixRun(prefix, [prompt.ids[: prompt.answer[-1]] for prompt in prompts]),
    )
    layout = suffix.layout
    fact, real = layout.columns([prompt.fact for prompt in prompts])
    after = layout.mask([STEPS["probe"](prompt) for prompt in prompts])[:, layout.first :]
    views, nudges = list[LayerAttention](), list[Tensor]()

    def gate(view: LayerAttention, z: Tensor) -> Tensor:
        seen = view.among(fact)
        on_fact = seen.pattern * real[:, None, None].to(z.device)
        from_fact = view.projection.gated(seen.read(on_fact))
        share = reduce(on_fact, "b head t j -> b t head 1", "sum").to(z)
        shut = (after.to(z) * (1 - gates[:, None]).to(z))[:, :, None, None]
        views.append(view)
        nudges.append(torch.zeros_like(z, requires_grad=True))  # its gradient is a_t · ∂m/∂z_t
        return z + share * (nudges[-1] - shut * from_fact)

    steps = [STEPS["answer"](prompt) for prompt in prompts]
    with torch.enable_grad():
        logits = suffix.logits(steps, recorder=AttentionRecorder(adapter, edit_z=gate), grad=True)
        gradients = torch.autograd.grad(log_odds(logits, prompts).sum(), nudges)

    sums = CreditSums(
        adapter, prompts, layout, [detector], views=[detector], detailed=detailed, fact_only=True
    )
    for view, gradient in zip(views, gradients, strict=True):
        sums.read(replace(view, gradient=view.projection.gated(gradient)))
    return sums
