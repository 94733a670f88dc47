"""Where each source stands in a prompt."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import regex

from lensheads.errors import LensheadsError, plain
from lensheads.inputs.reading import Tokenized
from lensheads.inputs.text import Span, bare_sentence_spans, counted, loosely, shorten
from lensheads.inputs.tokens import Tokens
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.results.citation import joined

MAX_SOURCES = 5_000


class Source(NamedTuple):
    text: str
    positions: range


def find_sources(vocabulary: Vocabulary, prompt: Tokenized, passages: Any) -> list[Source]:
    """`passages` are texts in the prompt, or one to cut into sentences, or None for an item."""
    tokens, context = _tokens(vocabulary, prompt), _context(prompt)
    if passages is None:
        if context is None:
            raise LensheadsError(
                "Give the passages: a list of texts in the prompt, or one to cut into sentences."
            )
        return _sentences(tokens, context)
    texts = _texts([passages] if isinstance(passages, str) else passages)
    spans = _locate(tokens.text, texts, context or (0, len(tokens.text)))
    if isinstance(passages, str):
        return _sentences(tokens, spans[0])
    return [_source(tokens, text, span) for text, span in zip(texts, spans, strict=True)]


def _context(prompt: Tokenized) -> Span | None:
    if prompt.prompt is None:
        return None
    start = len(prompt.prompt.template.fixed.opening)
    return start, start + len(prompt.prompt.context_text)


def _tokens(vocabulary: Vocabulary, prompt: Tokenized) -> Tokens:
    """The prompt's text. Its last token predicts the answer, so it belongs to no source."""
    whole = prompt.source or joined(vocabulary.pieces(prompt.ids))
    offsets = whole.offsets[: len(prompt.ids)]
    return Tokens(whole.text[: offsets[-1][1]], prompt.ids[:-1], offsets[:-1])


def _texts(passages: Any) -> list[str]:
    listed = isinstance(passages := plain(passages), Iterable) and not isinstance(passages, Mapping)
    texts = list(passages) if listed else [passages]
    _check_number(len(texts))
    for index, text in enumerate(texts):
        if not isinstance(text, str) or not text.strip():
            raise LensheadsError(f"Passage {index} must be some text, not {shorten(repr(text))}.")
    return texts


def _check_number(count: int) -> None:
    if not 0 < count <= MAX_SOURCES:
        raise LensheadsError(f"Got {counted(count, 'source')}; give 1 to {MAX_SOURCES:,}.")


def _sentences(tokens: Tokens, span: Span) -> list[Source]:
    text, first = tokens.text[slice(*span)], span[0]
    spans = bare_sentence_spans(text)
    _check_number(len(spans))
    return [_source(tokens, text[a:b].strip(), (first + a, first + b)) for a, b in spans]


def _source(tokens: Tokens, text: str, span: Span) -> Source:
    if not (positions := tokens.within(span)):
        raise LensheadsError(
            f"The source {shorten(text)!r} is the prompt's last token. Put a question after it."
        )
    return Source(text, range(positions[0], positions[-1] + 1))


def _locate(prompt: str, passages: list[str], context: Span) -> list[Span]:
    """Passages with the same text take its places in order.

    Where a text has too many places, those in an item's context are preferred, then those outside
    longer passages, and then whole words: "Item 1" is not in "Item 12".
    """
    bare = [passage.strip() for passage in passages]  # as templates trim a message
    places: dict[str, list[Span]] = {}
    taken: list[Span] = []
    preferences: list[Callable[[Span], bool]] = [
        lambda span: _inside(span, context),
        lambda span: not any(_inside(span, longer) for longer in taken),
        lambda span: _whole_words(prompt, span),
    ]
    for text, count in sorted(Counter(bare).items(), key=lambda entry: -len(entry[0])):
        found = _occurrences(prompt, text)
        for preferred in preferences:
            if len(found) > count:
                found = list(filter(preferred, found)) or found
        if len(found) != count:
            raise _misplaced(bare.index(text), text, len(found), count)
        places[text] = found
        taken.extend(found)
    return [places[text].pop(0) for text in bare]


def _inside(span: Span, other: Span) -> bool:
    return other[0] <= span[0] and span[1] <= other[1]


def _occurrences(prompt: str, text: str) -> list[Span]:
    if len(text) > 2 * len(prompt):
        return []
    pattern = regex.escape(text) if text in prompt else loosely(text)
    return [match.span() for match in regex.finditer(pattern, prompt)]


def _whole_words(text: str, span: Span) -> bool:
    return not any(edge and regex.fullmatch(r"\w\w", text[edge - 1 : edge + 1]) for edge in span)


def _misplaced(index: int, text: str, found: int, listed: int) -> LensheadsError:
    name = f"Passage {index}, {shorten(text)!r},"
    if not found:
        return LensheadsError(
            f"{name} is not in the prompt. Passages are not inserted: give each as it stands there."
        )
    return LensheadsError(
        f"{name} occurs {counted(found, 'time')} in the prompt, and is listed "
        f"{counted(listed, 'time')}. List it once for each place, or add the words around it."
    )
