"""Plain text: where its sentences end, and where an answer stands in it."""

import unicodedata
from collections.abc import Sequence
from itertools import accumulate, pairwise

import regex

Span = tuple[int, int]

_SENTENCE_END = regex.compile(
    r"""(?<!\b(?:Mrs?|Ms|Dr|St|Prof|vs|e\.g|i\.e))[.!?।؟]["'”’)\]]*\s+|[。！？]\s*|\n\s*"""
)
_LONGEST_SENTENCE = 500  # characters; text with no full stops is cut between words instead
_PIECE = regex.compile(rf"(?s).{{1,{_LONGEST_SENTENCE}}}(?:\s+|\Z)|.{{{_LONGEST_SENTENCE}}}")

# A letter or digit of a script that puts spaces between its words. Others have no boundaries.
_SPACED = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]]"
_BOUNDARY = rf"(?!(?<={_SPACED}){_SPACED})(?!(?<=\d)[.,]\d)(?!(?<=\d[.,])\d)"


def sentence_spans(text: str) -> list[Span]:
    """Spans that tile `text`, each a sentence with the white space after it."""
    ends = [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]
    return [piece.span() for span in pairwise(ends) for piece in _PIECE.finditer(text, *span)]


def bare_sentence_spans(text: str) -> list[Span]:
    """Each sentence without the white space after it."""
    spans = ((start, start + len(text[start:end].rstrip())) for start, end in sentence_spans(text))
    return [(start, end) for start, end in spans if end > start]


def find_answer(text: str, answer: str) -> Span | None:
    """The first place where `answer` stands as whole words, in any case: "30" is not in "300"."""
    bare = answer.strip().removesuffix(".") or answer
    forms = dict.fromkeys(unicodedata.normalize(form, bare) for form in ("NFC", "NFD"))
    words = "|".join(r"\s+".join(map(regex.escape, form.split())) for form in forms)
    stop = r"\.?" if answer.strip().endswith(".") else ""
    match = regex.search(f"{_BOUNDARY}(?:{words}){_BOUNDARY}{stop}", text, regex.I | regex.V1)
    return match.span() if match else None


def numbered(documents: Sequence[str]) -> tuple[str, list[Span]]:
    """Documents as one text, "[1] …", and the span of each."""
    labels = ["\n\n" * (n > 0) + f"[{n + 1}] " for n in range(len(documents))]
    parts = [part for pair in zip(labels, documents, strict=True) for part in pair]
    edges = list(accumulate(map(len, parts)))
    return "".join(parts), list(zip(edges[::2], edges[1::2], strict=True))


def shorten(text: str, most: int = 80) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def visible(token: str) -> str:
    """A token with its white space shown."""
    return token.translate(str.maketrans({" ": "·", "\n": "↵", "\t": "→", "\r": "␍"}))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
