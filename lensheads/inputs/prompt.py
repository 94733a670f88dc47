"""An item as the model sees it: tokens, and the positions of each part."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from lensheads.aliases import Items, Model, TemplateLike
from lensheads.errors import LensheadsError
from lensheads.inputs.items import Item, as_items
from lensheads.inputs.template import FixedText, Template, fixed_text
from lensheads.inputs.text import Span, find_answer, gap
from lensheads.inputs.tokens import Tokens, encode_within, text_opening, tokenizer_of

NULL_QUESTION = "N/A"


@dataclass(frozen=True)
class PromptTemplate:
    """A Template on one model."""

    tokenizer: Any
    window: int
    device: Any
    template: Template
    opening: str  # what the model puts before plain text
    _by_system: dict[str, "PromptTemplate"] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, model: Any, template: Any = None) -> "PromptTemplate":
        sizes = int(model.cfg.n_ctx), model.W_U.device
        made = cls(tokenizer_of(model), *sizes, Template.of(template), text_opening(model))
        assert made.fixed  # a template that cannot be printed fails here, before any work
        return made

    @cached_property
    def fixed(self) -> FixedText:
        return fixed_text(self.tokenizer, self.template, self.opening)

    @property
    def chat(self) -> bool:
        return bool(self.template.chat_source(self.tokenizer))

    @property
    def text(self) -> str:
        fixed = self.fixed
        return (
            f"{fixed.opening}{{context}}{fixed.middle}{{question}}{fixed.closing}{fixed.gap or ''}"
        )

    def prompt(self, item: Item) -> "Prompt":
        texts = item.context, item.spans, item.question, item.answer_prefix, item.answer
        return replace(self._with_system(item.system).fill(*texts), item=item)

    def fill(
        self,
        context: str,
        spans: Sequence[Span],
        question: str,
        prefix: str | None = None,
        answer: str | None = None,
    ) -> "Prompt":
        """The prompt for these texts. `spans` mark the fact in the context."""
        fixed, reply = self.fixed, prefix or answer or ""
        before_reply = gap(fixed.closing or question, reply) if fixed.gap is None else fixed.gap
        parts = [fixed.opening, context, fixed.middle, question, fixed.closing]
        parts += [before_reply * bool(reply), prefix or ""]
        parts += [gap(prefix or "", answer or ""), answer or ""]
        edges = list(pairwise(accumulate(map(len, parts), initial=0)))
        in_context, in_question, in_answer = edges[1], edges[3], edges[8]
        in_reply = (edges[5][0], in_answer[1])
        spelled = [*fixed.plain, in_context, in_question, in_reply]
        tokens = encode_within(self.tokenizer, "".join(parts), spelled, self.window)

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

    def _with_system(self, system: str | None) -> "PromptTemplate":
        if system and system not in self._by_system:
            template = replace(self.template, system=system)
            self._by_system[system] = replace(self, template=template, _by_system={})
        return self._by_system[system] if system else self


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
    def build(cls, model: Model, item: Items, *, template: TemplateLike = None) -> "Prompt":
        items, template = items_of(item, template)
        if len(items) > 1:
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

    @property
    def against(self) -> list[int]:
        """The tokens that the item's `against` would have in the answer's place."""
        item = self.item
        if item is None or item.against is None or not self.answer:
            return []
        rival = self.template.fill(
            item.context, [], item.question, item.answer_prefix, item.against
        )
        if rival.ids[: rival.answer[0]] != self.ids[: self.answer[0]]:
            raise LensheadsError(
                f"The answer {item.answer!r} and its rival {item.against!r} join the text before "
                "them differently. End the answer_prefix at the end of a word."
            )
        return rival.ids[rival.answer[0] :]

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


def items_of(given: Any, template: Any) -> tuple[list[Item], Any]:
    """Items, from Items or Prompts; and the template, which Prompts bring along."""
    listed = list(given) if isinstance(given, list | tuple) else [given]
    built_with = {part.template.template for part in listed if isinstance(part, Prompt)}
    if not built_with:
        return as_items(given), template
    items = as_items([part.item if isinstance(part, Prompt) else part for part in listed])
    if any(item.system for item in items):  # those went into their templates
        own = {item.system for item in items}
        built_with = {replace(t, system=None) if t.system in own else t for t in built_with}
    if len(built_with | ({Template.of(template)} if template else set())) > 1:
        raise LensheadsError("These Prompts have different templates. Give their items instead.")
    return items, built_with.pop()
