"""`lh.Template`, and the fixed text that it comes to on one model."""

import re
from dataclasses import KW_ONLY, dataclass
from typing import Any

from lensheads.errors import LensheadsError
from lensheads.inputs import chat
from lensheads.inputs.text import Span, shorten
from lensheads.inputs.tokens import control_tokens

CHAT_TEXT = "{context}\n\nQuestion: {question}"
PLAIN_TEXT = CHAT_TEXT + "\nAnswer:"

_PLACEHOLDER = re.compile(r"\{(?:context|question)\}")
_SLOT = "\ufdd3"  # stands for a placeholder, since a system prompt may hold braces of its own


@dataclass(frozen=True)
class Template:
    """How an item becomes a prompt. Text alone will do wherever one of these is taken.

    text: holds {context} and then {question}. On a chat model it is the user's turn, unless it is
        a whole chat already.
    chat: False switches the model's chat template off, and Jinja text replaces it.
    system: the system prompt of the items that have none.
    """

    text: str | None = None
    _: KW_ONLY
    chat: Any = True
    system: str | None = None

    def __post_init__(self) -> None:
        if self.text is not None and _PLACEHOLDER.findall(self.text) != ["{context}", "{question}"]:
            raise LensheadsError(
                "A template holds {context} once and then {question} once, since a question can "
                f"only attend to what comes before it. Got {shorten(self.text)!r}."
            )
        if not isinstance(self.chat, bool) and "messages" not in str(self.chat):
            raise LensheadsError(
                "chat= is True, False or the text of a Jinja chat template, "
                f"not {shorten(repr(self.chat))}."
            )

    @classmethod
    def of(cls, given: Any) -> "Template":
        if not isinstance(given, Template | str | None):
            raise LensheadsError(
                f"template= is text or an lh.Template, not {shorten(repr(given))}."
            )
        return given if isinstance(given, Template) else cls(given)

    def chat_source(self, tokenizer: Any) -> str | None:
        """The Jinja template in force, if any."""
        return chat.chat_source(tokenizer) if self.chat is True else self.chat or None


@dataclass(frozen=True)
class FixedText:
    """What stands before the context, before the question and before the reply."""

    opening: str
    middle: str
    closing: str
    gap: str | None  # between the closing and the reply, where a chat template decides that
    plain: list[Span]  # the parts of the opening that are a user's text


def fixed_text(tokenizer: Any, template: Template, opening: str) -> FixedText:
    """`opening` is what the model puts before plain text."""
    source = template.chat_source(tokenizer)
    text = _PLACEHOLDER.sub(_SLOT, template.text or (CHAT_TEXT if source else PLAIN_TEXT))
    if source and _is_whole_chat(tokenizer, source, text):
        if template.system:
            raise LensheadsError("This template is a whole chat, so it takes no system prompt.")
        return _from_whole_chat(tokenizer, source, opening + text.removeprefix(opening))
    if source:
        system = [{"role": "system", "content": template.system}] if template.system else []
        rendered = chat.render(tokenizer, [*system, {"role": "user", "content": text}], source)
        return _split(rendered.text, rendered.gap, rendered.plain)
    system_text = f"{template.system}\n\n" if template.system else ""
    whole = opening + system_text + text.removeprefix(opening)
    return _split(whole, None, [(len(opening), len(opening + system_text))])


def _is_whole_chat(tokenizer: Any, source: str, text: str) -> bool:
    before, _, after = _empty_chat(tokenizer, source).partition(_SLOT)
    marks = [token for token in control_tokens(tokenizer) if token in before + after]
    opens_alike = bool(before.strip()) and text.startswith(before)
    return opens_alike or any(mark in text for mark in marks)


def _from_whole_chat(tokenizer: Any, source: str, text: str) -> FixedText:
    """One that ends in the generation prompt gets its reply where the template puts one."""
    generation = _empty_chat(tokenizer, source).partition(_SLOT)[2]
    if not text.endswith(generation):
        return _split(text, None, [])
    reply = chat.render(tokenizer, [{"role": "user", "content": _SLOT}], source)
    return _split(text.removesuffix(generation) + reply.text.partition(_SLOT)[2], reply.gap, [])


def _empty_chat(tokenizer: Any, source: str) -> str:
    return chat.printed(tokenizer, source, [{"role": "user", "content": _SLOT}], generation=True)


def _split(text: str, gap: str | None, plain: list[Span]) -> FixedText:
    if len(parts := text.split(_SLOT)) != 3:
        raise LensheadsError("This chat template does not print the user's turn once.")
    return FixedText(parts[0], parts[1], parts[2], gap, plain)
