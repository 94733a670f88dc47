"""Plain text: where its sentences end, and where an answer stands in it."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise

import regex
import sentencex

Span = tuple[int, int]

_LONGEST_SENTENCE = 1000  # characters; a longer one is cut, between words where it has any
_WINDOW = 4000  # characters that sentencex sees at once, since on Chinese it takes quadratic time
_STOP = regex.compile(
    r"""(?r)(?:[\p{Sentence_Terminal}:…—]|--)(?:\[\d+\]|[\p{Pe}\p{Pf}"'*_\s])*\Z"""
)
_PLAIN_STOP = regex.compile(r"""(?<=\w{4})[.!?]["'”’)]*\s+(?=["“]?\p{Lu})|[。！？]+[”」]?\s*""")
_LINE_BREAK = regex.compile(r"\n\s*(?=(\S+))")
_SPACES = regex.compile(r"\s*")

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


def sentence_spans(text: str, *, longest: int = _LONGEST_SENTENCE, piece: int = 500) -> list[Span]:
    """Spans that tile `text`, each a sentence with the white space after it.

    A stretch of more than `longest` characters is cut into pieces of at most `piece`.
    """
    spans = list(pairwise([0, *_sentence_ends(text)]))

    def cut(ends: Callable[[int, int], list[int]], over: int) -> list[Span]:
        """The spans so far, with those of more than `over` characters cut at these `ends`."""
        edges = [0]
        for start, end in spans:
            inside = ends(start, end) if len(text[start:end].rstrip()) > over else []
            edges += [*(at for at in inside if at < end), end]
        return list(pairwise(edges))

    # sentencex keeps a quotation whole, however many sentences it has.
    spans = cut(lambda *span: [stop.end() for stop in _PLAIN_STOP.finditer(text, *span)], longest)
    spans = cut(lambda *span: _line_ends(text, *span), 0)
    return cut(lambda start, end: piece_ends(text, start, end, piece), longest)


def piece_ends(text: str, start: int, end: int, most: int) -> list[int]:
    """Where to cut a span into pieces of at most `most` characters and their white space: after a
    full stop if there is one, or else after a line or a word.
    """
    up_to = rf".{{1,{most}}}"
    ways = (r"\Z", r"(?<=[.!?])\s+", r"\n\s*", r"\s+", "")
    pieces = regex.compile("|".join(up_to + way for way in ways), regex.S)
    return [match.end() for match in pieces.finditer(text, start, end)]


def _sentence_ends(text: str) -> Iterator[int]:
    start = 0
    while start < len(text):
        window = text[start : start + _WINDOW].encode(errors="replace").decode()
        found = sentencex.get_sentence_boundaries("en", window)
        ends = [start + part["end_index"] for part in found if part["text"].strip()]
        # The last sentence may go on past the window, so the next window starts with it.
        if start + _WINDOW >= len(text):
            ends = [*ends[:-1], len(text)]
        else:
            ends = ends[:-1] or piece_ends(text, start, start + _WINDOW, _WINDOW // 2)[:1]
        for end in ends:
            if end > start:
                start = _SPACES.match(text, end).end()
                yield start


def _line_ends(text: str, start: int, end: int) -> list[int]:
    """The line breaks in a sentence that are not wrapping: after a heading, or in a list or log.

    Wrapped prose ends in a stop, and its lines are too full to take the next word.
    """
    first = _SPACES.match(text, start, end).end()
    breaks = list(_LINE_BREAK.finditer(text, first, end))
    if not breaks or not _STOP.match(text, start, end):
        return [match.end() for match in breaks]
    around = max(start - _LONGEST_SENTENCE, 0)
    opening = max(text.rfind("\n", around, first), around)
    closing = len(text[end - 1 : end + _LONGEST_SENTENCE].partition("\n")[0]) + end - 1
    edges = [opening, *(match.start() for match in breaks), closing]
    widths = [len(text[a:b].strip()) for a, b in pairwise(edges)]
    full = 0.7 * max(widths)  # some programs wrap by the letters' widths, not their number
    return [m.end() for m, width in zip(breaks, widths, strict=False) if width + len(m[1]) < full]


def bare_sentence_spans(text: str) -> list[Span]:
    """Each sentence without the white space after it."""
    spans = ((start, start + len(text[start:end].rstrip())) for start, end in sentence_spans(text))
    return [(start, end) for start, end in spans if end > start]


def find_answer(text: str, answer: str) -> Span | None:
    """The first place where `answer` stands as whole words, in any case: "30" is not in "300"."""
    bare = answer.strip().removesuffix(".") or answer
    stop = r"\.?" if answer.strip().endswith(".") else ""
    match = regex.search(_BOUNDARY + loosely(bare) + _BOUNDARY + stop, text, regex.I | regex.V1)
    return match.span() if match else None


def loosely(text: str) -> str:
    """A pattern for `text` with any white space for its own, and with each accent either composed
    with its letter or not, since the two look alike.
    """

    def either(letter: str) -> str:
        forms = {letter, *(unicodedata.normalize(form, letter) for form in ("NFC", "NFD"))}
        pattern = "|".join(map(regex.escape, sorted(forms)))
        return f"(?:{pattern})" if len(forms) > 1 else pattern

    return r"\s+".join("".join(map(either, regex.findall(r"\X", word))) for word in text.split())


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
