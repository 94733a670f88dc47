"""The one way in: every function that takes a prompt turns it into tokens here.

text            as written, control tokens too, after what the model puts first
chat messages   through the chat template; what is inside a message stays text
token ids       as given, less their padding; also a tokenizer's output
Item, Prompt    up to the answer, which is their target
digits          on a toy
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import takewhile
from typing import Any

from lensheads.errors import LensheadsError, plain
from lensheads.inputs import chat
from lensheads.inputs.items import MAX_ITEMS, Item
from lensheads.inputs.prompt import Prompt, PromptTemplate
from lensheads.inputs.template import Template
from lensheads.inputs.text import Span, counted, shorten
from lensheads.inputs.tokens import Tokens, encode_within, text_opening, tokenizer_of
from lensheads.inputs.vocabulary import Vocabulary


@dataclass(frozen=True)
class Tokenized:
    """One prompt as the model sees it, and what is to be measured after it."""

    ids: list[int]
    start: int = 0  # the first position after the context; 0 where there is no context
    target: list[int] = field(default_factory=list)
    against: list[int] = field(default_factory=list)
    source: Tokens | None = None  # the text and each token's characters, unless ids were given
    prompt: Prompt | None = None  # of an item
    gap: str = ""  # what the template puts before a reply


def read_prompts(model: Any, given: Any, template: Any = None) -> list[Tokenized]:
    """One prompt or many, in any spelling."""
    vocabulary = Vocabulary(model)
    if task := vocabulary.task:
        return [Tokenized(ids, task.ans_position) for ids in task.tokens(given).tolist()]
    reader = _Reader(vocabulary, template)
    prompts = reader.many(given)
    if not 0 < len(prompts) <= MAX_ITEMS:
        raise LensheadsError(f"Got {counted(len(prompts), 'prompt')}; give 1 to {MAX_ITEMS:,}.")
    for prompt in prompts:
        check_length(vocabulary, len(prompt.ids))
    return prompts


def read_prompt(model: Any, given: Any, template: Any = None) -> Tokenized:
    first, *others = read_prompts(model, given, template)
    if others:
        raise LensheadsError(f"Give one prompt here, not {1 + len(others):,}.")
    return first


def check_length(vocabulary: Vocabulary, length: int) -> None:
    if not length:
        raise LensheadsError("A prompt has no tokens.")
    if length > vocabulary.window:
        raise LensheadsError(
            f"A prompt has {length} tokens, but the model's window is {vocabulary.window}."
        )


class _Reader:
    def __init__(self, vocabulary: Vocabulary, template: Any) -> None:
        self.vocabulary, self.model = vocabulary, vocabulary.model
        self.template = Template.of(template)
        self._for_items = cache(lambda: PromptTemplate.of(self.model, self.template))

    def many(self, given: Any) -> list[Tokenized]:
        if hasattr(given, "ids") and hasattr(given, "attention_mask"):  # a tokenizers.Encoding
            given = {"input_ids": given.ids, "attention_mask": given.attention_mask}
        if isinstance(given, Mapping) and "input_ids" in given:
            return self._rows(plain(given["input_ids"]), plain(given.get("attention_mask")))
        if isinstance(given, str | Item | Prompt):
            return [self._one(given)]
        if isinstance(given, Mapping | bytes) or not isinstance(given := plain(given), Iterable):
            raise LensheadsError(
                "A prompt is text, a list of chat messages, token ids, a tokenizer's output, "
                f"an Item or a Prompt, not {shorten(repr(given))}."
            )
        listed = list(map(plain, given))
        if chat.is_messages(listed):
            return [self._messages(listed)]
        if listed and (_is_ids(listed) or all(map(_is_ids, listed))):
            return self._rows(listed, None)
        return [prompt for part in listed for prompt in self.many(part)]

    def _one(self, given: str | Item | Prompt) -> Tokenized:
        if isinstance(given, str):
            if not given:
                raise LensheadsError("A prompt is empty.")
            opening = text_opening(self.model)
            return self._text(opening + given.removeprefix(opening), [])
        prompt = self._for_items().prompt(given) if isinstance(given, Item) else given
        if prompt.template.tokenizer is not self.model.tokenizer:
            _require_same_tokens(self.model, prompt)
        end = prompt.answer[0] if prompt.answer else len(prompt.ids)
        ids, gap = prompt.ids[:end], prompt.template.fixed.gap or ""
        gap = gap if end == prompt.reply_start else ""
        return Tokenized(
            ids, prompt.start, prompt.ids[end:], prompt.against, prompt.source, prompt, gap
        )

    def _messages(self, messages: list[Any]) -> Tokenized:
        tokenizer = tokenizer_of(self.model)
        if self.template.chat is False:
            raise LensheadsError("Chat messages need a chat template, and it is switched off.")
        if self.template.system and messages[0].get("role") != "system":
            messages = [{"role": "system", "content": self.template.system}, *messages]
        rendered = chat.render(tokenizer, messages, self.template.chat_source(tokenizer))
        return replace(self._text(rendered.text, rendered.plain), gap=rendered.gap)

    def _text(self, text: str, spelled: list[Span]) -> Tokenized:
        tokens = encode_within(tokenizer_of(self.model), text, spelled, self.vocabulary.window)
        return Tokenized(tokens.ids, source=tokens)

    def _rows(self, ids: Any, mask: Any) -> list[Tokenized]:
        rows, masks = ([ids], [mask]) if _is_ids(ids) else (list(map(plain, ids)), mask)
        if mask is not None:
            rows = [_masked(row, plain(keep)) for row, keep in zip(rows, masks, strict=True)]
        elif len(set(map(len, rows))) == 1:
            rows = _unpadded(rows, getattr(self.model.tokenizer, "pad_token_id", None))
        return [Tokenized(self.vocabulary.checked(row)) for row in rows]


def _is_ids(given: Any) -> bool:
    return isinstance(given, list | tuple) and all(isinstance(i, int | float) for i in given)


def _masked(row: Any, mask: Any) -> list[Any]:
    kept = [position for position, keep in enumerate(mask) if keep]
    if len(mask) != len(row) or (kept and kept[-1] - kept[0] >= len(kept)):
        raise LensheadsError("An attention mask must fit its ids, and hide only their two ends.")
    return [row[position] for position in kept]


def _unpadded(rows: list[Any], pad: int | None) -> list[Any]:
    """The pad token is often the BOS or the end of a turn too, so what all rows share is kept."""

    def pads(tokens: Iterable[Any]) -> int:
        return sum(1 for _ in takewhile(lambda token: token == pad, tokens))

    left, right = [pads(row) for row in rows], [pads(reversed(row)) for row in rows]
    least_left, least_right = min(left), min(right)
    return [
        row[before - least_left : len(row) - (after - least_right)]
        for row, before, after in zip(rows, left, right, strict=True)
    ]


def _require_same_tokens(model: Any, prompt: Prompt) -> None:
    ours, theirs = tokenizer_of(model), prompt.template.tokenizer
    if ours.convert_ids_to_tokens(prompt.ids) != theirs.convert_ids_to_tokens(prompt.ids):
        raise LensheadsError("This Prompt was built for a model with another tokenizer.")
