"""Run the detectors on one batch of prompts whose contexts are prefilled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from lensheads.detectors.detector import STEPS, Detector
from lensheads.detectors.effect import Effect
from lensheads.detectors.recipe import CreditSums
from lensheads.detectors.views import views
from lensheads.engine.prefix import PrefixCache
from lensheads.engine.suffix import SuffixRun, grade
from lensheads.inputs.prompt import Prompt
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.results.head import Head
from lensheads.results.trace import VIEWS, Trace
from lensheads.scoring.gates import integrate
from lensheads.scoring.method import Method


@dataclass(frozen=True)
class Measured:
    terms: Float[Tensor, "2 detector item layer head"]
    fact_terms: dict[int, Tensor]  # by row, with several facts: [2, detector, fact, layer, head]
    grades: list[dict[str, bool | float]]  # `correct` and `logprob`, for prompts with an answer
    traces: dict[int, Trace]  # by row, with every head


def measure(
    prefix: PrefixCache, prompts: Sequence[Prompt], method: Method, traced: Sequence[int] = ()
) -> Measured:
    adapter = prefix.adapter
    answered = all(prompts[row].answer for row in traced)
    real_views, null_view = views(
        next((d.at for d in method.nulled), "question"), answered=answered
    )

    def summed(
        batch: Sequence[Prompt], detectors: list[Detector], kept: list[Detector], graded: bool
    ) -> tuple[CreditSums, Tensor | None]:
        kinds = {"question", "reply", *(d.at for d in detectors + kept)}
        last = [max(step for at in kinds for step in STEPS[at](prompt)) for prompt in batch]
        suffix = SuffixRun(prefix, [prompt.ids for prompt in batch], last=last)
        options: dict[str, Any] = {"views": kept, "final_norm": method.final_norm and graded}
        sums = CreditSums(adapter, batch, suffix.layout, detectors, detailed=traced, **options)
        recorder = sums.recorder() if sums.steps else None
        if graded:
            return sums, suffix.logits(
                [STEPS["answer"](prompt) for prompt in batch], recorder=recorder
            )
        suffix.run(recorder=recorder)
        return sums, None

    graded = method.final_norm or any(prompt.answer for prompt in prompts)
    real, logits = summed(prompts, method.probed, real_views, graded)
    null = None
    if method.nulled or traced:
        null, _ = summed([p.null for p in prompts], method.nulled, [null_view], False)

    detail = {row: {v.name: real.detail(v, row) for v in real_views} for row in traced}
    terms = torch.empty(2, len(method.detectors), len(prompts), *adapter.shape)
    facts = {row: each for row, p in enumerate(prompts) if len(each := _tokens_by_fact(p)) > 1}
    fact_terms = {row: terms[:, :, [0] * len(each)] for row, each in facts.items()}
    for number, detector in enumerate(method.detectors):
        if isinstance(detector, Effect):
            by_token, own_detail = integrate(detector, prefix, prompts, traced)
            for row in traced:
                detail[row][detector.name] = own_detail[row]
        else:
            by_token = real.by_token(detector, null)
        for row, (prompt, own) in enumerate(zip(prompts, by_token, strict=True)):
            own = own if STEPS[detector.at](prompt) else own * torch.nan
            terms[:, number, row] = own.sum(dim=-1)
            for fact, places in enumerate(facts.get(row, [])):
                fact_terms[row][:, number, fact] = own[..., places].sum(dim=-1)

    grades: list[dict[str, bool | float]] = [{} for _ in prompts]
    if logits is not None:
        correct, logprob = grade(logits, [[p.ids[i] for i in p.answer] for p in prompts])
        for row in (row for row, prompt in enumerate(prompts) if prompt.answer):
            grades[row] = {"correct": bool(correct[row]), "logprob": float(logprob[row])}

    heads = [
        Head(layer, head) for layer in range(adapter.n_layers) for head in range(adapter.n_heads)
    ]
    traces, pieces = {}, Vocabulary(adapter.model).pieces
    for row in traced:
        assert null
        seen, prompt = detail.pop(row) | {"null": null.detail(null_view, row)}, prompts[row]
        ordered = {name: seen[name].flatten(0, 1) for name in VIEWS if name in seen}
        tokens, rest = prompt.source.pieces()[: prompt.start], pieces(prompt.ids[prompt.start :])
        traces[row] = Trace(heads, tokens, ordered, prompt.context[0], prompt.fact, rest=rest)
    return Measured(terms, fact_terms, grades, traces)


def against_logprobs(prefix: PrefixCache, prompts: Sequence[Prompt]) -> dict[int, float]:
    """By row: the log-probability of an item's `against`, put in its answer's place."""
    rivals = {row: ids for row, prompt in enumerate(prompts) if (ids := prompt.against)}
    if not rivals:
        return {}
    rows = [prompts[row].ids[: prompts[row].answer[0]] + ids for row, ids in rivals.items()]
    steps = [
        range(prompts[r].answer[0] - 1, len(ids) - 1) for r, ids in zip(rivals, rows, strict=True)
    ]
    logits = SuffixRun(prefix.fork(list(rivals)), rows).logits(steps)
    return dict(zip(rivals, grade(logits, list(rivals.values()))[1].tolist(), strict=True))


def _tokens_by_fact(prompt: Prompt) -> list[list[int]]:
    """For each of the item's facts, the places of its tokens in `prompt.fact`."""
    if prompt.item is None or not isinstance(prompt.item.fact, list):
        return []
    first, places = len(prompt.template.fixed.opening), {p: i for i, p in enumerate(prompt.fact)}
    spans = [(first + start, first + end) for start, end in prompt.item.fact_spans]
    return [[places[position] for position in prompt.source.within(span)] for span in spans]
