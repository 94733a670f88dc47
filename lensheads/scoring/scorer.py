"""Turn batches of items into partial results."""

import gc
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from lensheads import identity
from lensheads.engine.plan import Job
from lensheads.engine.prefill import Prefiller
from lensheads.errors import LensheadsError
from lensheads.inputs.items import Item
from lensheads.inputs.prompt import Prompt, PromptTemplate
from lensheads.models.adapter import ModelAdapter
from lensheads.results.grading import holds_answer
from lensheads.results.head import Head
from lensheads.results.result import Result, joined
from lensheads.results.trial import OUT_OF_MEMORY, Trial
from lensheads.scoring import detail
from lensheads.scoring.generated import generate, own_answer
from lensheads.scoring.measure import against_logprobs, measure
from lensheads.scoring.method import Method


class Scorer:
    """Checks every item first. Prompts are then rebuilt batch by batch, so that none piles up."""

    def __init__(
        self,
        adapter: ModelAdapter,
        template: PromptTemplate,
        items: Sequence[Item],
        method: Method,
        own_answers: bool,
        heads: Sequence[Head] | None = None,  # to keep in detail; by default, those that lead
    ) -> None:
        self.adapter, self.template, self.items, self.method = adapter, template, items, method
        self.own_answers, self.heads = own_answers, heads
        self.jobs = jobs_of(template, items)
        self.settings = method.settings(adapter, template, identity.of_items(items))
        self._prefiller = Prefiller(adapter)
        self._traced = detail.candidates(items, method.answers)

    def __call__(self, batch: Sequence[int]) -> Result:
        """A batch that runs out of memory is tried item by item, and then reported."""
        try:
            return self._score(batch)
        except (MemoryError, RuntimeError) as error:
            if not _out_of_memory(error):
                raise
        self._prefiller.forget()
        gc.collect()
        if len(batch) > 1:
            return joined(self.settings, [self([index]) for index in batch])
        [index] = batch
        trial = Trial.of(index, self.items[index], self.jobs[index].length, dropped=OUT_OF_MEMORY)
        return Result(self.settings, (trial,), self._unscored(1))

    def _score(self, batch: Sequence[int]) -> Result:
        items = [self.items[index] for index in batch]
        asked = [self.template.prompt(item) for item in items]
        prefix = self._prefiller.prefill(
            [prompt.ids[: prompt.start] for prompt in asked],
            longest=max(len(prompt.ids) for prompt in asked),
        )
        prompts, outcomes = asked, [dict[str, Any]() for _ in batch]
        for row, logprob in against_logprobs(prefix, asked).items():
            outcomes[row]["against_logprob"] = logprob
        if self.method.answers == "generated":
            replies = generate(prefix, asked, [item.answer for item in items], self.method.protocol)
            prompts = [reply.prompt for reply in replies]
            for outcome, reply in zip(outcomes, replies, strict=True):
                outcome |= {"output": reply.text, "dropped": reply.dropped}
                outcome["correct"] = not reply.dropped

        terms, traces, fact_terms = self._unscored(len(batch)), [], {}
        if kept := [row for row, outcome in enumerate(outcomes) if not outcome.get("dropped")]:
            traced = [i for i, row in enumerate(kept) if batch[row] in self._traced]
            measured = measure(
                prefix.fork(kept), [prompts[row] for row in kept], self.method, traced
            )
            terms[:, :, kept] = measured.terms
            fact_terms = {batch[kept[i]]: own for i, own in measured.fact_terms.items()}
            for row, grades in zip(kept, measured.grades, strict=True):
                outcomes[row] = grades | outcomes[row] | {"copyable": copyable(prompts[row])}
            for i, trace in measured.traces.items():
                row, said = kept[i], outcomes[kept[i]].get("output")
                if self.own_answers and said is None:
                    said = own_answer(prefix.fork([row]), asked[row], items[row].answer)
                    outcomes[row]["output"] = said
                scores = terms[0, :, row] - terms[1, :, row]
                trace = trace.only(self.heads) if self.heads else detail.shortlisted(trace, scores)
                traces.append(replace(trace, index=batch[row], own_answer=said))

        for item, outcome in zip(items, outcomes, strict=True):
            if item.answers and "output" in outcome:
                outcome["reply_correct"] = holds_answer(outcome["output"], item.answers)
        trials = [
            Trial.of(index, item, self.jobs[index].length, **outcome)
            for index, item, outcome in zip(batch, items, outcomes, strict=True)
        ]
        return Result(self.settings, tuple(trials), terms, tuple(traces), fact_terms)

    def _unscored(self, count: int) -> torch.Tensor:
        return torch.full((2, len(self.method.detectors), count, *self.adapter.shape), torch.nan)


def jobs_of(template: PromptTemplate, items: Sequence[Item]) -> list[Job]:
    """Each item's sizes. An item that does not fit is refused before any work is done."""
    jobs = []
    for index, item in enumerate(items):
        try:
            prompt = template.prompt(item)
        except LensheadsError as error:
            name = f"Item {item.id or index}: " if len(items) > 1 else ""
            raise LensheadsError(f"{name}{error}") from None
        jobs.append(Job(item.context, prompt.start, len(prompt.ids)))
    return jobs


def copyable(prompt: Prompt) -> bool:
    return not {prompt.ids[i] for i in prompt.reply}.isdisjoint(prompt.ids[i] for i in prompt.fact)


def _out_of_memory(error: BaseException) -> bool:
    said = str(error).lower()  # only CUDA's allocator has an exception of its own
    signs = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(s in said for s in signs)
