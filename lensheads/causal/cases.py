"""What an intervention is tested on, whether it is an item, a list of digits or plain text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lensheads.engine.plan import Job, plan
from lensheads.engine.prefill import Prefiller
from lensheads.engine.prefix import PrefixCache
from lensheads.errors import LensheadsError
from lensheads.inputs import digits
from lensheads.inputs.items import as_items
from lensheads.inputs.prompt import PromptTemplate
from lensheads.models.adapter import ModelAdapter
from lensheads.results.trial import needle_digest


@dataclass(frozen=True)
class Case:
    ids: list[int]
    start: int  # where the context ends
    steps: list[int]  # the positions that predict `targets`
    targets: list[int]
    group: str | None = None
    needle: str | None = None


def cases_of(
    adapter: ModelAdapter, items: Any, template: str | None, *, answered: bool = True
) -> list[Case]:
    """Items for an LLM; for the max-digit model, lists of digits, whose context ends before ANS."""
    if digits.is_digit_model(adapter.model):
        tokens, at = digits.digit_tokens(items), digits.ANS_POSITION
        maxima = tokens[:, digits.DIGIT_POSITIONS].amax(dim=1).tolist()
        return [Case(row, at, [at], [m]) for row, m in zip(tokens.tolist(), maxima, strict=True)]
    prompt_template, cases = PromptTemplate.of(adapter.model, template), []
    for index, item in enumerate(as_items(items)):
        if answered and item.answer is None:
            raise LensheadsError(f"Item {item.id or index} has no answer to test the model on.")
        prompt = prompt_template.prompt(item)
        steps, targets = [i - 1 for i in prompt.answer], [prompt.ids[i] for i in prompt.answer]
        cases.append(
            Case(prompt.ids, prompt.start, steps, targets, item.group, needle_digest(item))
        )
    return cases


def batches_of(adapter: ModelAdapter, cases: Sequence[Case]) -> list[list[int]]:
    return plan(adapter, [Job(case.ids, case.start, len(case.ids)) for case in cases])


def prefilled(
    prefiller: Prefiller, cases: Sequence[Case]
) -> Iterator[tuple[list[int], PrefixCache]]:
    """Each batch of cases, with its contexts read."""
    for batch in batches_of(prefiller.adapter, cases):
        contexts = [cases[i].ids[: cases[i].start] for i in batch]
        yield batch, prefiller.prefill(contexts, longest=max(len(cases[i].ids) for i in batch))
