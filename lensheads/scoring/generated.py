"""Let the model answer, and find the steps at which it wrote the gold answer."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lensheads.engine.decode import decode
from lensheads.engine.prefix import PrefixCache
from lensheads.inputs.prompt import Prompt
from lensheads.inputs.text import Span, find_answer
from lensheads.results.grading import rouge1_recall

MOST_TOKENS = 50  # as in Wu's script; a longer answer gets twice its own length


@dataclass(frozen=True)
class Reply:
    text: str
    prompt: Prompt  # with the model's own tokens in the answer's place
    dropped: str | None


def own_replies(
    prefix: PrefixCache,
    prompts: Sequence[Prompt],
    golds: Sequence[str | None],
    *,
    stop_at_gold: bool,
) -> list[tuple[list[int], list[int]]]:
    """For each prompt, its tokens up to the answer, and what the model writes after them."""
    template = prompts[0].template
    openings = [_opening(prompt, gold) for prompt, gold in zip(prompts, golds, strict=True)]

    def finished(row: int, ids: list[int]) -> bool:
        text = _text(prompts[row], ids)
        if not template.chat and "\n" in text.lstrip():  # a base model never stops by itself
            return True
        gold = golds[row] if stop_at_gold else None
        found = _first_answer(text, _answers(prompts[row], gold)) if gold else None
        # Two more characters tell "30" from "300" and "30.5", unless one is still half written.
        return found is not None and len(text.rstrip("\ufffd")) >= found[1] + 2

    most = [max(MOST_TOKENS, 2 * len(prompt.answer)) for prompt in prompts]
    return list(zip(openings, decode(prefix, openings, most=most, finished=finished), strict=True))


def own_answer(prefix: PrefixCache, prompt: Prompt, gold: str | None) -> str:
    [(_, ids)] = own_replies(prefix, [prompt], [gold], stop_at_gold=False)
    return _text(prompt, ids).strip()


def generate(
    prefix: PrefixCache, prompts: Sequence[Prompt], golds: Sequence[str], protocol: str
) -> list[Reply]:
    authors = protocol == "authors"
    written = own_replies(prefix, prompts, golds, stop_at_gold=not authors)
    replies = []
    for prompt, gold, (opening, ids) in zip(prompts, golds, written, strict=True):
        text, first = _text(prompt, ids), len(opening)
        found = _first_answer(text, answers := _answers(prompt, gold))
        answer = [first + step for step in _steps(prompt, ids, text, found)] if found else []
        reply = list(range(first, first + len(ids))) if authors else answer
        if authors:
            recall = max(rouge1_recall(answer, text) for answer in answers)
            dropped = None if recall > 0.5 else "ROUGE-1 recall is 0.5 or less"
        else:
            dropped = None if found else "the output does not hold the answer"
        own = replace(prompt, ids=opening + ids, answer=answer, reply=reply)
        replies.append(Reply(text.strip(), own, dropped))
    return replies


def _answers(prompt: Prompt, gold: str) -> tuple[str, ...]:
    return prompt.item.answers if prompt.item else (gold,)


def _first_answer(text: str, answers: Sequence[str]) -> Span | None:
    """Where the first of these answers stands; of two that start together, the longer."""
    spans = filter(None, (find_answer(text, answer) for answer in answers))
    return min(spans, key=lambda span: (span[0], -span[1]), default=None)


def _opening(prompt: Prompt, gold: str | None) -> list[int]:
    """The prompt less its answer and the space before it, which are the model's to write."""
    if gold is None:
        return prompt.ids
    before = prompt.text[: -len(gold)]
    end = len(before.removesuffix(" "))
    return prompt.ids[: prompt.source.within((end, len(prompt.text)))[0]]


def _text(prompt: Prompt, ids: list[int]) -> str:
    return prompt.template.tokenizer.decode(
        ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
    )


def _steps(prompt: Prompt, ids: list[int], text: str, span: tuple[int, int]) -> range:
    """The generated tokens that overlap a span of their text, even where one splits a character."""
    counts = range(1, len(ids) + 1)
    first = bisect_left(counts, True, key=lambda n: len(_text(prompt, ids[:n])) > span[0])
    last = bisect_left(
        counts, True, key=lambda n: _text(prompt, ids[:n]).startswith(text[: span[1]])
    )
    return range(first, last + 1)
