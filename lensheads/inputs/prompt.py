"""An item as the model sees it: tokens, and the positions of each part."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from lensheads.errors import LensheadsError, ModelError
from lensheads.inputs.items import Item, as_items
from lensheads.inputs.text import Span, find_answer, shorten
from lensheads.inputs.tokens import Tokens, bos_of, encode, tokenizer_of

NULL_QUESTION = "N/A"
CHAT_TEMPLATE = "{context}\n\nQuestion: {question}"
PLAIN_TEMPLATE = CHAT_TEMPLATE + "\nAnswer:"

_PLACEHOLDER = re.compile(r"\{(?:context|question)\}")
_CHAT_DATE = date(2024, 7, 26)  # some chat templates print today's date, which would move scores
_GLANCE = 1_000_000  # characters that are tokenised before a huge prompt is refused


@dataclass(frozen=True)
class PromptTemplate:
    """One model's fixed text: before the context, before the question and before the reply."""

    tokenizer: Any
    window: int
    device: Any
    chat: bool
    opening: str
    middle: str
    closing: str

    @classmethod
    def of(cls, model: Any, template: str | None = None) -> "PromptTemplate":
        tokenizer = tokenizer_of(model)
        chat = bool(tokenizer.chat_template)
        if template is None:
            template = CHAT_TEMPLATE if chat else PLAIN_TEMPLATE
        if _PLACEHOLDER.findall(template) != ["{context}", "{question}"]:
            raise LensheadsError(
                "A template holds {context} once and then {question} once, since a question can "
                f"only attend to what comes before it. Got {shorten(template)!r}."
            )
        if chat:
            text = tokenizer.apply_chat_template(
                [{"role": "user", "content": template}],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
                strftime_now=_CHAT_DATE.strftime,
            )
        else:
            bos = bos_of(tokenizer)
            text = bos + template.removeprefix(bos)
        parts = _PLACEHOLDER.split(text)
        if len(parts) != 3:
            raise ModelError("This model's chat template does not print the user's turn once.")
        return cls(tokenizer, int(model.cfg.n_ctx), model.W_U.device, chat, *parts)

    @property
    def text(self) -> str:
        return f"{self.opening}{{context}}{self.middle}{{question}}{self.closing}"

    def prompt(self, item: Item) -> "Prompt":
        texts = item.context, item.spans, item.question, item.answer_prefix, item.answer
        return replace(self.fill(*texts), item=item)

    def fill(
        self,
        context: str,
        spans: Sequence[Span],
        question: str,
        prefix: str | None = None,
        answer: str | None = None,
    ) -> "Prompt":
        """The prompt for these texts. `spans` mark the fact in the context."""
        spaced = (prefix or answer) and not self.chat and not self.closing[-1:].isspace()
        parts = [self.opening, context, self.middle, question, self.closing]
        parts += [
            " " if spaced else "",
            prefix or "",
            " " if prefix and answer else "",
            answer or "",
        ]
        edges = list(pairwise(accumulate(map(len, parts), initial=0)))
        in_context, in_question, in_answer = edges[1], edges[3], edges[8]
        in_reply = (edges[5][0], in_answer[1])
        tokens = self._encode("".join(parts), [in_context, in_question, in_reply])

        in_fact = [(in_context[0] + start, in_context[0] + end) for start, end in spans]
        copied: list[int] = []
        for start, end in in_fact:
            if answer and not copied and (found := find_answer(tokens.text[start:end], answer)):
                copied = tokens.within((start + found[0], start + found[1]))
        answer_positions = tokens.within(in_answer) if answer else []
        prompt = Prompt(
            template=self,
            source=tokens,
            context_text=context,
            ids=tokens.ids,
            context=tokens.within(in_context),
            fact_parts=[tokens.within(span) for span in in_fact],
            question=tokens.within(in_question),
            reply_start=tokens.within(in_reply)[0] if prefix or answer else len(tokens.ids),
            answer=answer_positions,
            reply=answer_positions,
            answer_in_fact=copied,
        )
        if not prompt.question or not all(prompt.fact_parts) or (answer and not prompt.answer):
            raise LensheadsError("The tokenizer makes no tokens of the fact, question or answer.")
        if prompt.question[0] < prompt.start:
            raise LensheadsError(
                "The template runs the context and the question into one token. "
                "Put a line break between them."
            )
        return prompt

    def _encode(self, text: str, plain: list[Span]) -> Tokens:
        tokens = encode(self.tokenizer, text[:_GLANCE], plain)
        if len(text) > _GLANCE and len(tokens.ids) <= self.window:
            tokens = encode(self.tokenizer, text, plain)
        if len(tokens.ids) > self.window:
            over = "" if tokens.text == text else "over "
            raise LensheadsError(
                f"The prompt has {over}{len(tokens.ids)} tokens, but the model's window is "
                f"{self.window}. Shorten the context; nothing is cut silently."
            )
        return tokens


@dataclass(frozen=True, repr=False)
class Prompt:
    """`tokens`, and the positions of the `context`, `fact`, `question` and `answer` in them."""

    template: PromptTemplate
    source: Tokens
    context_text: str
    ids: list[int]
    context: list[int]
    fact_parts: list[list[int]]
    question: list[int]
    reply_start: int
    answer: list[int]
    reply: list[int]  # what the model wrote: the answer, or all that it generated
    answer_in_fact: list[int]
    item: Any = None

    @classmethod
    def build(cls, model: Any, item: Any, *, template: str | None = None) -> "Prompt":
        if len(items := as_items(item)) > 1:
            raise LensheadsError(f"Give one item here, not {len(items):,}.")
        return PromptTemplate.of(model, template).prompt(items[0])

    @property
    def tokens(self) -> Int[Tensor, "1 pos"]:
        return torch.tensor([self.ids], device=self.template.device)

    @property
    def text(self) -> str:
        return self.source.text

    @property
    def fact(self) -> list[int]:
        return sorted({position for part in self.fact_parts for position in part})

    @property
    def start(self) -> int:
        """The first position after the context."""
        return self.context[-1] + 1

    @cached_property
    def null(self) -> "Prompt":
        """The same context with the question "N/A", and no reply: QRHead's baseline."""
        null = self.template.fill(self.context_text, [], NULL_QUESTION)
        if null.ids[: null.start] != self.ids[: self.start]:
            raise LensheadsError(
                "With this template the context's tokens depend on the question. "
                "Put a word such as 'Question:' between them."
            )
        return replace(null, fact_parts=self.fact_parts)

    def __repr__(self) -> str:
        parts = ("context", "fact", "question", "answer")
        sizes = ", ".join(f"{part} {len(getattr(self, part))}" for part in parts)
        return f"Prompt({len(self.ids)} tokens: {sizes})"
