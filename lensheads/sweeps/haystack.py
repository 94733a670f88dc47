"""A haystack cut to a length, with needles put in between its sentences."""

import math
import random
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, cycle

from lensheads.errors import LensheadsError
from lensheads.inputs.items import Needle
from lensheads.inputs.prompt import PromptTemplate
from lensheads.inputs.text import Span, counted, gap, piece_ends, sentence_spans, shorten
from lensheads.inputs.tokens import encode
from lensheads.sweeps.needles import filler

_LONGEST_SENTENCE = 500  # characters; a needle may go inside a longer stretch
_PIECE = 24  # characters between the places where it may then go


class Haystack:
    """Enough text for the longest trial. With no `text`, it is seeded filler."""

    def __init__(
        self, template: PromptTemplate, text: str | None, longest: int, split: str, seed: int
    ) -> None:
        self._template, self._seed = template, seed
        self._repeats_after = len(text) + 1 if text else math.inf
        most = 100 * longest  # characters, far more than any trial can use
        source = _sentences(text and text[:most], split, seed)
        sentences, characters, token_ends = list[str](), 0, list[int]()
        while len(token_ends) < longest:
            goal = characters + 3 * (longest - len(token_ends)) + 200
            while characters < goal:
                sentences.append(next(source))
                characters += len(sentences[-1])
            self._text = "".join(sentences)
            tokens = encode(template.tokenizer, self._text, [(0, characters)])
            token_ends = [end for _, end in tokens.offsets]
        self._token_ends = token_ends
        self._sentence_edges = list(accumulate(map(len, sentences), initial=0))

    def contexts(
        self, needles: Sequence[Needle], length: int, layouts: Sequence[Sequence[float]]
    ) -> Iterator[tuple[str, list[Span]]]:
        """For each layout, which gives every needle a depth: a context, and each fact's span."""
        places = self._places(needles, length)
        if places[-1] > self._repeats_after:
            warnings.warn("The haystack is short for these lengths, so it repeats.", stacklevel=4)
        rivals = []
        for needle in needles:
            draw = random.Random(f"{needle.fact} {self._seed}")
            rivals += [(self._nearest(places, draw.random()), 0.5, r, -1) for r in needle.rivals]
        for depths in layouts:
            facts = [
                (self._nearest(places, depth), depth, needle.fact, number)
                for number, (needle, depth) in enumerate(zip(needles, depths, strict=True))
            ]
            context, taken, spans = "", 0, {}
            for place, _, sentence, number in sorted(facts + rivals, key=lambda put: put[:2]):
                context = _joined(context, self._text[taken:place])
                context, taken = _joined(context, sentence), place
                start = len(context) - len(sentence)
                spans[number] = start, start + len(sentence.rstrip())
            context = _joined(context, self._text[taken : places[-1]]).rstrip()
            yield context, [spans[number] for number in range(len(needles))]

    def _places(self, needles: Sequence[Needle], length: int) -> list[int]:
        """The characters at which a needle may go. The haystack ends at the last of them."""
        sentences = [text for needle in needles for text in (needle.fact, *needle.rivals)]
        fixed = max(self._prompt_length(" ".join(sentences), needle) for needle in needles)
        # Tokens can merge differently where a sentence goes in, so a few are left spare.
        room = length - fixed - 2 * len(sentences)

        def fitting(places: list[int]) -> list[int]:
            return places[: max(bisect_right(places, room, key=self._tokens_before), 1)]

        places = fitting(self._sentence_edges)
        unused = room - self._tokens_before(places[-1])
        if len(places) < 2 or unused > length / 2:  # the next sentence is too long to leave out
            end = self._sentence_edges[min(len(places), len(self._sentence_edges) - 1)]
            for most in (_PIECE, 1):
                if len(cut := fitting(places + piece_ends(self._text, places[-1], end, most))) > 1:
                    break
            places = cut
        if len(places) < 2:
            first = shorten(needles[0].fact, 40)
            raise LensheadsError(
                f"A length of {length} leaves no room for a haystack: the prompt takes "
                f"{length - room} tokens with only {counted(len(needles), 'needle')} ({first!r}) "
                f"and {counted(len(sentences) - len(needles), 'rival')} in it. Give a longer one."
            )
        return places

    def _prompt_length(self, context: str, needle: Needle) -> int:
        asked = needle.question, needle.answer_prefix, needle.answer
        return len(self._template.fill(context, [], *asked).ids)

    def _tokens_before(self, character: int) -> int:
        return bisect_right(self._token_ends, character)

    def _nearest(self, places: list[int], depth: float) -> int:
        """The place nearest to this share of the haystack's tokens."""
        goal = depth * self._tokens_before(places[-1])
        after = bisect_left(places, goal, hi=len(places) - 1, key=self._tokens_before)
        around = places[max(after - 1, 0) : after + 1]
        return min(around, key=lambda place: abs(self._tokens_before(place) - goal))


def _joined(before: str, after: str) -> str:
    return before + gap(before, after) + after


def _sentences(text: str | None, split: str, seed: int) -> Iterator[str]:
    if text is None:
        yield from (sentence + " " for sentence in filler(split, seed))
        return
    if not (text := text.strip()):
        raise LensheadsError("The haystack is empty.")
    text += gap(text, text)
    spans = sentence_spans(text, longest=_LONGEST_SENTENCE, piece=_PIECE)
    yield from cycle(text[start:end] for start, end in spans)
