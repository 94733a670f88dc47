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

# The scripts that put no spaces between their words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# A letter or digit of a word with boundaries. Korean has spaces, but joins particles to its words.
_SPACED = rf"[\w--[{_UNSPACED}\p{{Hangul}}]]"
_BOUNDARY = rf"(?!(?<={_SPACED}){_SPACED})(?!(?<=\d)[.,]\d)(?!(?<=\d[.,])\d)"

_WIDE_PUNCTUATION = r"[\p{P}&&[\p{East_Asian_Width=F}\p{East_Asian_Width=W}\p{East_Asian_Width=H}]]"
_TAKES_NO_SPACE_AFTER = regex.compile(
    rf"""(?rx) (?:
        \A | \s | {_WIDE_PUNCTUATION}
        | [{_UNSPACED}] [^\p{{L}}\s]*               # with any digits or marks that follow it
        | [\p{{Ps}}¿¡]                              # an opening bracket
        | (?<![^\s\p{{Ps}}:=]) [\p{{Pi}}"'`*]+      # an opening quote, or Markdown's
        | (?<!\d\s?) [\p{{Sc}}\#@]                  # $5 and #5, but 5 € each
        | \w [-/_] | ://                            # AB-12, and/or, an address
    ) \Z""",
    regex.V1,
)
_TAKES_NO_SPACE_BEFORE = regex.compile(
    rf"\Z|\s|{_WIDE_PUNCTUATION}|[\p{{Pe}}%]|[.,;:!?](?!\w)", regex.V1
)


def gap(before: str, after: str) -> str:
    """What a writer would put between two texts, such as a prefix and an answer: " " or "".

    The script of `before` decides, so there is none in "答案是30" and one in "It is 北京".
    """
    joined = _TAKES_NO_SPACE_AFTER.match(before) or _TAKES_NO_SPACE_BEFORE.match(after)
    return "" if joined else " "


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
