"""Chat messages as text, up to the very place where the model's template puts a reply.

That is not always the end of the generation prompt: Mistral adds a space, gpt-oss a channel, and
DeepSeek's opens a thought. So the template prints a marker as the reply, and is cut there.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from jinja2 import TemplateError

from lensheads.errors import LensheadsError
from lensheads.inputs.text import Span, shorten
from lensheads.inputs.tokens import control_tokens

# Some templates print today's date, which would move scores from one day to the next. Only plain
# data can be passed into a template, so a macro stands in for its function.
_CODES = [*(f"%{letter}" for letter in "aAbBdHImMpSyY"), "%F", "%T"]
_DATE = {code: date(2024, 7, 26).strftime(code) for code in _CODES} | {"%-d": "26", "%-m": "7"}
_FIXED_DATE = (
    "{% macro strftime_now(form) %}{% set now = namespace(text=form) %}"
    "{% for code, text in fixed_date.items() %}{% set now.text = now.text.replace(code, text) %}"
    "{% endfor %}{{ now.text }}{% endmacro %}{{ '' }}"
)
# Unicode keeps these noncharacters for a program's internal use.
_END, _OPEN, _CLOSE = "\ufdd0", "\ufdd1", "\ufdd2"
_HIDDEN = re.compile(rf"{_OPEN}(\d+){_CLOSE}")

Message = dict[str, Any]


@dataclass(frozen=True)
class Rendered:
    text: str
    plain: list[Span]  # control tokens that stood inside a message, and are to be spelled out
    gap: str  # a space that the template puts before the reply, and that joins its first token


def is_messages(given: Any) -> bool:
    listed = isinstance(given, list | tuple) and len(given) > 0
    return listed and all(isinstance(part, Mapping) and "input_ids" not in part for part in given)


def render(tokenizer: Any, messages: Sequence[Any], source: str | None = None) -> Rendered:
    """A last assistant message is continued. `source` is a Jinja template for the model's own."""
    if not (source := source or chat_source(tokenizer)):
        raise LensheadsError(
            "This model has no chat template. Give text, or template=lh.Template(chat=jinja_text)."
        )
    hidden: list[str] = []
    special = "|".join(map(re.escape, [*control_tokens(tokenizer), _END, _OPEN]))

    def hide(match: re.Match[str]) -> str:
        hidden.append(match[0])
        return f"{_OPEN}{len(hidden) - 1}{_CLOSE}"

    turns = [dict(m, content=re.sub(special, hide, _content(m))) for m in messages]
    if turns[-1]["role"] != "assistant":
        turns.append({"role": "assistant", "content": ""})
    reply = turns[-1]["content"]
    turns[-1]["content"] += _END
    text = printed(tokenizer, source, turns)
    if _END not in text:  # a template that prints no replies
        text = printed(tokenizer, source, turns[:-1], generation=True) + reply
    text = text.partition(_END)[0]
    gap = " " if not reply and text.endswith(" ") else ""

    whole, plain = "", []
    for index, part in enumerate(_HIDDEN.split(text.removesuffix(gap))):
        if index % 2:
            part = hidden[int(part)]
            plain.append((len(whole), len(whole) + len(part)))
        whole += part
    return Rendered(whole, plain, gap)


def chat_source(tokenizer: Any) -> str | None:
    return tokenizer.get_chat_template() if tokenizer.chat_template else None


def printed(tokenizer: Any, source: str, turns: list[Message], *, generation: bool = False) -> str:
    """Some multimodal templates print only content that is a list of parts."""
    as_parts = [dict(t, content=[{"type": "text", "text": t["content"]}]) for t in turns]
    asked = [t["content"].strip() for t in turns if t["role"] in ("system", "user")]
    causes = []
    for form in (turns, as_parts):
        try:
            text: str = tokenizer.apply_chat_template(
                form,
                chat_template=_FIXED_DATE + source,
                tokenize=False,
                add_generation_prompt=generation,
                enable_thinking=False,
                fixed_date=_DATE,
            )
        except (TemplateError, TypeError, ValueError, AttributeError) as error:
            causes.append(str(error))
            continue
        # A template may take its own switches, such as /no_think, out of a message.
        lost = [said for said in asked if not any(word in text for word in said.split() or [""])]
        if not lost and (form is turns or "'type': 'text'" not in text):
            return text
        causes.append(f"it leaves out {shorten(''.join(lost[:1]))!r}")
    raise LensheadsError(f"The chat template cannot print these messages: {causes[0]}")


def _content(message: Mapping[str, Any]) -> str:
    if not isinstance(message.get("role"), str) or "content" not in message:
        raise LensheadsError(f"A message needs a role and a content: {shorten(repr(message))}.")
    content = message["content"] or ""
    parts = [{"text": content}] if isinstance(content, str) else content
    texts = isinstance(parts, list) and all(isinstance(p, Mapping) and "text" in p for p in parts)
    if not texts:
        raise LensheadsError(f"A message can hold only text, not {shorten(repr(content))}.")
    return "".join(part["text"] for part in parts)
