"""Run the detectors on one batch of prompts whose contexts are prefilled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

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
from lensheads.models.recorder import AttentionRecorder, LayerAttention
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


class _Reader(NamedTuple):
    """Some detectors and views, on the items' own prompts or on those with "N/A"."""

    prompts: Sequence[Prompt]
    detectors: list[Detector]
    views: list[Detector]
    final_norm: bool


def measure(
    prefix: PrefixCache, prompts: Sequence[Prompt], method: Method, traced: Sequence[int] = ()
) -> Measured:
    adapter = prefix.adapter
    answered = all(prompts[row].answer for row in traced)
    real_views, null_view = views(
        next((d.at for d in method.nulled), "question"), answered=answered
    )

    readers = [_Reader(prompts, method.probed, real_views, method.final_norm)]
    if method.nulled or traced:
        readers.append(_Reader([p.null for p in prompts], method.nulled, [null_view], False))
    # A run of a few tokens costs mostly the reading of the weights, so a lone prompt shares one.
    together = len(prompts) == 1 and adapter.pads and prefix.cache is not None
    runs = [_run(prefix, some, traced) for some in ([readers] if together else zip(readers))]
    (real, *nulls), logits = [sums for found, _ in runs for sums in found], runs[0][1]
    null = nulls[0] if nulls else None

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
        written, start = prompt.source.pieces(), prompt.start
        generated = prompt.ids != prompt.source.ids
        tokens, rest = written[:start], pieces(prompt.ids[start:]) if generated else written[start:]
        traces[row] = Trace(heads, tokens, ordered, prompt.context[0], prompt.fact, rest=rest)
    return Measured(terms, fact_terms, grades, traces)


def _run(
    prefix: PrefixCache, readers: Sequence[_Reader], traced: Sequence[int]
) -> tuple[list[CreditSums], Tensor | None]:
    """One run for these readers: each one's sums, and the logits at the first one's answers."""
    count, prompts = len(prefix.lengths), [p for reader in readers for p in reader.prompts]
    last = []
    for reader in readers:
        kinds = {"question", "reply", *(d.at for d in reader.detectors + reader.views)}
        last += [max(step for at in kinds for step in STEPS[at](p)) for p in reader.prompts]
    run = SuffixRun(
        prefix.fork([*range(count)] * len(readers)), [p.ids for p in prompts], last=last
    )
    layout = replace(run.layout, shift=prefix.padding)
    sums = [
        CreditSums(
            prefix.adapter, own, layout, detectors, views=kept, detailed=traced, final_norm=norm
        )
        for own, detectors, kept, norm in readers
    ]

    def read(seen: LayerAttention) -> None:
        for index, own in enumerate(sums):
            own.read(seen.rows(slice(index * count, (index + 1) * count)))

    steps = [STEPS["answer"](prompt) for prompt in prompts]
    asked = [[prompt.question[-1], *own] for prompt, own in zip(prompts, steps, strict=True)]
    final_norm = readers[0].final_norm
    recorder = AttentionRecorder(
        prefix.adapter, read, checked=run.layout.queries(asked)[0], final_scale=final_norm
    )
    if any(steps) or final_norm:
        return sums, run.logits(steps, recorder=recorder)[:count]
    run.run(recorder=recorder)
    return sums, None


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
