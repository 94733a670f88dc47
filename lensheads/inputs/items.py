"""What a user asks about: a fact in a context, a question, and its answer."""

import heapq
import re
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from difflib import SequenceMatcher
from itertools import islice
from numbers import Integral, Real
from typing import Any

from lensheads.errors import LensheadsError
from lensheads.inputs.text import Span, counted, sentence_spans, shorten

MAX_CHARACTERS = 10_000_000
MAX_ITEMS = 100_000


@dataclass(frozen=True, repr=False)
class Item:
    """A context, the fact in it that answers the question, and that answer.

    `fact` is text that occurs once in the context, a (start, end) character span, or a list of
    either. `answer_prefix` opens the model's reply. Items with one `group` are resampled together,
    and `tags` (such as a length and a depth) are carried into the result's table of trials.
    """

    context: str
    fact: Any
    question: str
    answer: Any = None
    _: KW_ONLY
    answer_prefix: str | None = None
    id: Any = None
    group: Any = None
    tags: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        _tidy(self, required=("context", "question"), optional=("answer", "id", "group"))
        if len(self.context) > MAX_CHARACTERS:
            raise LensheadsError(
                f"The context has {len(self.context):,} characters; "
                f"the limit is {MAX_CHARACTERS:,}."
            )
        for key, value in self.tags.items():
            if not isinstance(key, str) or not isinstance(value, str | int | float):
                raise LensheadsError(f"A tag is a name with text or a number, not {key}={value!r}.")
        edges = [0, *(edge for span in self.spans for edge in span), len(self.context)]
        if not any(self.context[a:b].strip() for a, b in zip(edges[::2], edges[1::2], strict=True)):
            raise LensheadsError(
                "The context is all fact, so there is nothing to compare the fact with. "
                "Add other sentences to the context."
            )

    @property
    def spans(self) -> list[Span]:
        """The fact's character spans in the context, in order, with overlaps merged."""
        several = isinstance(self.fact, list | tuple) and not _is_span(self.fact)
        parts = self.fact if several else [self.fact]
        if not parts:
            raise LensheadsError("The fact is empty.")
        merged: list[Span] = []
        for start, end in sorted(_locate(self.context, part) for part in parts):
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
    rivals: Any = ()
    id: Any = None
    tags: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        _tidy(self, required=("fact", "question"), optional=("answer", "id"))
        rivals = (self.rivals,) if isinstance(self.rivals, str) else tuple(self.rivals)
        object.__setattr__(self, "rivals", rivals)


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
    """Check the text fields, and turn numbers into their text."""
    for name in (*required, *optional, "answer_prefix"):
        value = getattr(owner, name)
        if name == "answer_prefix" and isinstance(value, str):
            value = value.strip() or None
        if value is None and name not in required:
            pass
        elif isinstance(value, Real) and value == value and name in optional:
            value = str(value)
        elif not isinstance(value, str):
            raise LensheadsError(f"The {name} must be text, not {shorten(repr(value))}.")
        elif not value.strip():
            raise LensheadsError(f"The {name} is empty.")
        object.__setattr__(owner, name, value.strip() if value and name == "answer" else value)


def _is_span(fact: Any) -> bool:
    pair = isinstance(fact, list | tuple) and len(fact) == 2
    return pair and all(isinstance(edge, Integral) for edge in fact)


def _locate(context: str, fact: Any) -> Span:
    if _is_span(fact):
        start, end = map(int, fact)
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
    if (start := context.find(fact)) >= 0:
        places = [(at, at + len(fact)) for at in (start, context.find(fact, start + 1)) if at >= 0]
    else:  # a line break or a no-break space may stand for a space
        loose = re.finditer(r"\s+".join(map(re.escape, fact.split())), context)
        places = [match.span() for match in islice(loose, 2)]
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
