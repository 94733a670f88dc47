"""What a user asks about: a fact in a context, a question, and its answer."""

import heapq
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from difflib import SequenceMatcher
from itertools import islice
from numbers import Real
from typing import Any
from unicodedata import normalize

import regex

from lensheads.errors import LensheadsError, plain
from lensheads.inputs.text import Span, counted, loosely, sentence_spans, shorten

MAX_CHARACTERS = 10_000_000
MAX_ITEMS = 100_000


@dataclass(frozen=True, repr=False)
class Item:
    """A context, the fact in it that answers the question, and that answer.

    `fact` is text that occurs once in the context, a (start, end) character span, or a list of
    either. `answer_prefix` opens the model's reply. `answer` is the one that is supplied to the
    model, `aliases` are other right answers, and `against` is a wrong one to compare it with.
    `system` is a system prompt. Items with one `group` count as one in an interval, and `tags`
    (such as a length and a depth) are carried into the result's table of trials.
    """

    context: str
    fact: Any = field(hash=False)
    question: str
    answer: Any = None
    _: KW_ONLY
    answer_prefix: str | None = None
    aliases: Any = ()
    against: Any = None
    system: str | None = None
    id: Any = None
    group: Any = None
    tags: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        _tidy(self, required=("context", "question"), optional=("against", "system", "group"))
        object.__setattr__(self, "fact", _plain_fact(self.fact))
        if len(self.context) > MAX_CHARACTERS:
            raise LensheadsError(
                f"The context has {len(self.context):,} characters; "
                f"the limit is {MAX_CHARACTERS:,}."
            )
        edges = [0, *(edge for span in self.spans for edge in span), len(self.context)]
        if not any(self.context[a:b].strip() for a, b in zip(edges[::2], edges[1::2], strict=True)):
            raise LensheadsError(
                "The context is all fact, so there is nothing to compare the fact with. "
                "Add other sentences to the context."
            )

    @property
    def answers(self) -> tuple[str, ...]:
        """Every right answer: `answer`, and then its aliases."""
        return () if self.answer is None else (self.answer, *self.aliases)

    @property
    def fact_spans(self) -> list[Span]:
        """The character span of each fact, in the order given. They may overlap."""
        parts = self.fact if isinstance(self.fact, list) else [self.fact]
        if not parts:
            raise LensheadsError("The fact is empty.")
        return [_locate(self.context, part) for part in parts]

    @property
    def spans(self) -> list[Span]:
        """The fact's character spans in the context, in order, with overlaps merged."""
        merged: list[Span] = []
        for start, end in sorted(self.fact_spans):
            if merged and start < merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
            else:
                merged.append((start, end))
        return merged

    def __repr__(self) -> str:
        fact = " … ".join(self.context[start:end] for start, end in self.spans)
        return (
            f"Item(context={shorten(self.context)!r}, fact={shorten(fact)!r}, "
            f"question={shorten(self.question)!r}, answer={self.answer!r})"
        )


@dataclass(frozen=True)
class Needle:
    """A fact to hide in a haystack. `rivals` are sentences of its form about other subjects."""

    fact: str
    question: str
    answer: Any = None
    _: KW_ONLY
    answer_prefix: str | None = None
    aliases: Any = ()
    rivals: Any = ()
    id: Any = None
    tags: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        _tidy(self, required=("fact", "question"), optional=())
        object.__setattr__(self, "rivals", _texts("rival", self.rivals))


def as_items(items: Any) -> list[Item]:
    """One item or many, as a list."""
    many = isinstance(items, Iterable) and not isinstance(items, str | Mapping)
    listed = list(items) if many else [items]
    if not 0 < len(listed) <= MAX_ITEMS:
        raise LensheadsError(f"Got {counted(len(listed), 'item')}; give 1 to {MAX_ITEMS:,}.")
    for item in listed:
        if not isinstance(item, Item):
            raise LensheadsError(
                f"Expected lh.Item objects, got {shorten(repr(item))}. "
                "lh.read_items(path) reads them from a file."
            )
    return listed


def _tidy(owner: Item | Needle, required: tuple[str, ...], optional: tuple[str, ...]) -> None:
    """Check the fields that items and needles share, and those named, and store them plainly."""
    fields: dict[str, Any] = {name: _text(name, getattr(owner, name)) for name in required}
    for name in ("answer", "id", *optional):
        if (value := getattr(owner, name)) is not None:
            fields[name] = _text(name, _spelled(value))
    for name in {"answer", "against"} & set(fields):
        fields[name] = fields[name].strip()
    if (prefix := owner.answer_prefix) is not None:
        blank = isinstance(prefix, str) and not prefix.strip()
        fields["answer_prefix"] = None if blank else _text("answer_prefix", prefix).strip()

    aliases = dict.fromkeys(alias.strip() for alias in _texts("alias", owner.aliases))
    if aliases and owner.answer is None:
        raise LensheadsError("Aliases are other right answers, so give an answer too.")
    fields["aliases"] = tuple(alias for alias in aliases if alias != fields["answer"])
    if "against" in fields and fields["against"] in (fields.get("answer"), *aliases):
        raise LensheadsError(f"against={fields['against']!r} is a right answer. Give a wrong one.")
    fields["tags"] = _tags(owner.tags)
    for name, value in fields.items():
        object.__setattr__(owner, name, value)


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise LensheadsError(f"The {name} must be text, not {shorten(repr(value))}.")
    if not value.strip():
        raise LensheadsError(f"The {name} is empty.")
    return str(value)


def _texts(name: str, values: Any) -> tuple[str, ...]:
    """None, one text or several, as a tuple."""
    values = () if values is None else plain(values)
    many = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    return tuple(_text(name, _spelled(value)) for value in (values if many else [values]))


def _spelled(value: Any) -> Any:
    """A number as its text. NaN, which is how pandas marks an empty cell, is left to be refused."""
    number = value if isinstance(value, Real) else plain(value)
    return str(number) if isinstance(number, Real) and number == number else value


def _tags(tags: Mapping[str, Any]) -> dict[str, Any]:
    checked = {name: plain(value) for name, value in tags.items()}
    for name, value in checked.items():
        if not isinstance(name, str) or not isinstance(value, str | int | float):
            raise LensheadsError(f"A tag is a name with text or a number, not {name}={value!r}.")
    return checked


def _plain_fact(fact: Any) -> Any:
    """A span as a tuple of two ints, and several facts as a list."""
    fact = plain(fact)
    if not isinstance(fact, list | tuple):
        return fact
    parts = [_plain_fact(part) for part in fact]
    return tuple(parts) if _is_span(parts) else parts


def _is_span(fact: Any) -> bool:
    pair = isinstance(fact, list | tuple) and len(fact) == 2
    return pair and all(type(edge) is int for edge in fact)


def _locate(context: str, fact: Any) -> Span:
    if _is_span(fact):
        start, end = fact
        if not 0 <= start <= end <= len(context):
            raise LensheadsError(
                f"The fact's span ({start}, {end}) does not lie inside the context, "
                f"which has {len(context):,} characters."
            )
    elif isinstance(fact, str):
        start, end = _find(context, fact.strip())
    else:
        raise LensheadsError(
            f"The fact must be text, a (start, end) span or a list of those, not {fact!r}."
        )
    if not context[start:end].strip():
        raise LensheadsError("The fact is empty.")
    return start, end


def _find(context: str, fact: str) -> Span:
    forms = dict.fromkeys([fact, normalize("NFC", fact), normalize("NFD", fact)])
    places = []
    for form in forms:
        first = context.find(form)
        places += [(at, at + len(form)) for at in (first, context.find(form, first + 1)) if at >= 0]
    if not places:
        places = [match.span() for match in islice(regex.finditer(loosely(fact), context), 2)]
    if not places:
        raise LensheadsError(
            f"The fact {shorten(fact)!r} is not in the context. "
            f"The nearest passage is {shorten(_nearest(context, fact), 160)!r}."
        )
    if fact and len(places) > 1:
        raise LensheadsError(
            f"The fact {shorten(fact)!r} occurs more than once, at characters {places[0][0]} and "
            f"{places[1][0]}. Give a character span instead, such as fact={places[0]}."
        )
    return places[0]


def _nearest(context: str, fact: str) -> str:
    words = set(fact.lower().split())
    sentences = (context[start:end].strip() for start, end in sentence_spans(context))
    likely = heapq.nlargest(20, sentences, key=lambda s: len(words & set(s.lower().split())))
    return max(likely, key=lambda s: SequenceMatcher(None, fact[:500], s).ratio())
