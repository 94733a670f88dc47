"""`lh.needle_grid`: needles by lengths by depths, inserted at sentence boundaries.

Every trial starts with the same haystack, so the engine reads that beginning once.
"""

import random
import warnings
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, cycle
from numbers import Integral, Real
from typing import Any

import numpy as np

from lensheads.errors import LensheadsError, check_count
from lensheads.inputs.items import MAX_ITEMS, Item, Needle
from lensheads.inputs.prompt import PromptTemplate
from lensheads.inputs.text import sentence_spans, shorten
from lensheads.inputs.tokens import encode
from lensheads.sweeps.needles import builtin_needles, filler

MAX_TOKENS = 500_000_000  # in a whole grid, whose text is held in memory


def needle_grid(
    model: Any,
    needles: Any = None,
    haystack: Any = None,
    *,
    lengths: Any = (256, 512),
    depths: Any = 4,
    split: str = "detection",
    seed: int = 0,
    template: str | None = None,
) -> list[Item]:
    """One item for each needle, length and depth.

    needles: `Needle`s; by default `builtin_needles(split=split, seed=seed)`.
    haystack: text, or one text for each needle; by default seeded filler.
    lengths: tokens in the whole prompt. It is filled with as many whole sentences as fit.
    depths: fractions from 0 (first) to 1 (last), or a count of evenly spaced ones.
    """
    prompt_template = PromptTemplate.of(model, template)
    needles = builtin_needles(split=split, seed=seed) if needles is None else _listed(needles)
    if not needles or not all(isinstance(needle, Needle) for needle in needles):
        raise LensheadsError("`needles` must be a list of lh.Needle; lh.read_needles reads a file.")
    lengths, depths = checked_lengths(lengths, prompt_template.window), checked_depths(depths)
    trials = len(needles) * len(lengths) * len(depths)
    if trials > MAX_ITEMS or len(needles) * sum(lengths) * len(depths) > MAX_TOKENS:
        raise LensheadsError(
            f"This grid has {trials:,} trials of up to {max(lengths):,} tokens. The limits are "
            f"{MAX_ITEMS:,} trials and {MAX_TOKENS:,} tokens in all."
        )
    texts = _listed(haystack)
    if len(texts) not in (1, len(needles)) or not all(isinstance(t, str | None) for t in texts):
        raise LensheadsError(
            f"Give one haystack as text, or one for each of {len(needles)} needles."
        )
    most = 100 * max(lengths)  # characters, far more than any trial can use
    stacks = {
        text: _Haystack(
            prompt_template, _sentences(text and text[:most], split, seed), max(lengths)
        )
        for text in set(texts)
    }

    items, named = [], Counter(needle.id for needle in needles)
    for number, (needle, text) in enumerate(zip(needles, cycle(texts))):
        name = needle.id if needle.id and named[needle.id] == 1 else f"needle-{number}"
        for length in lengths:
            items += stacks[text].trials(needle, name, length, depths, seed)
    return items


def checked_lengths(lengths: Any, window: int | None = None) -> list[int]:
    checked = list(dict.fromkeys(check_count("A length", n, 1) for n in _listed(lengths)))
    if not checked:
        raise LensheadsError("Give at least one length.")
    if window and max(checked) > window:
        raise LensheadsError(f"The length {max(checked)} is over the model's window of {window}.")
    return checked


def checked_depths(depths: Any) -> list[float]:
    if isinstance(depths, Integral):
        count = check_count("The number of depths", depths, 1, MAX_ITEMS)
        return np.linspace(0, 1, count).round(6).tolist() if count > 1 else [0.5]
    listed = _listed(depths)
    if not listed or not all(isinstance(d, Real) and 0 <= float(d) <= 1 for d in listed):
        raise LensheadsError(f"Depths are fractions from 0 to 1, or a count; got {depths!r}.")
    return list(dict.fromkeys(map(float, listed)))


class _Haystack:
    """Enough sentences for the longest trial, and the number of tokens before each."""

    def __init__(
        self, prompt_template: PromptTemplate, sentences: Iterator[str], longest: int
    ) -> None:
        self.template, self.sentences = prompt_template, list[str]()
        characters, ends = 0, list[int]()
        while len(ends) < longest:
            goal = characters + 3 * (longest - len(ends)) + 200
            while characters < goal:
                self.sentences.append(next(sentences))
                characters += len(self.sentences[-1])
            text = "".join(self.sentences)
            ends = [
                end for _, end in encode(prompt_template.tokenizer, text, [(0, len(text))]).offsets
            ]
        starts = accumulate(map(len, self.sentences), initial=0)
        self.before = [bisect_right(ends, start) for start in starts]

    def trials(
        self, needle: Needle, name: str, length: int, depths: Sequence[float], seed: int
    ) -> list[Item]:
        alone = " ".join([needle.fact, *needle.rivals])
        asked = needle.question, needle.answer_prefix, needle.answer
        fixed = len(self.template.fill(alone, [], *asked).ids)
        # Tokens can merge differently where the needle goes in, so a few are left spare.
        count = bisect_right(self.before, length - fixed - 2 * (1 + len(needle.rivals))) - 1
        if count < 1:
            raise LensheadsError(
                f"A length of {length} leaves no room for a haystack: the needle "
                f"{shorten(needle.fact, 40)!r} and its question take {fixed} tokens, and the "
                f"haystack's first sentence takes {self.before[1]}."
            )
        slots = [""] * (count + 1)  # what stands before each sentence, and after the last
        draw = random.Random(f"{needle.fact} {seed}")
        for rival in needle.rivals:
            slots[self._boundary(draw.random(), count)] += rival + " "
        pieces = list(map(str.__add__, slots, [*self.sentences[:count], ""]))

        items = []
        for depth in depths:
            at = self._boundary(depth, count)
            cut = sum(map(len, pieces[:at])) + (len(slots[at]) if depth > 0.5 else 0)
            text = "".join(pieces)
            item = Item(
                f"{text[:cut]}{needle.fact} {text[cut:]}".rstrip(),
                (cut, cut + len(needle.fact.rstrip())),
                needle.question,
                needle.answer,
                answer_prefix=needle.answer_prefix,
                id=f"{name}/{length}/{depth:g}",
                group=name,
                tags={**needle.tags, "length": length, "depth": depth},
            )
            items.append(item)
        return items

    def _boundary(self, depth: float, count: int) -> int:
        """The sentence boundary nearest to this share of the first `count` sentences' tokens."""
        goal = depth * self.before[count]
        after = bisect_left(self.before, goal, hi=count)
        return min({max(after - 1, 0), after}, key=lambda i: abs(self.before[i] - goal))


def _sentences(text: str | None, split: str, seed: int) -> Iterator[str]:
    if text is None:
        yield from (sentence + " " for sentence in filler(split, seed))
        return
    if not text.strip():
        raise LensheadsError("The haystack is empty.")
    text = text.strip() + " "
    sentences = [text[start:end] for start, end in sentence_spans(text)]
    yield from sentences
    warnings.warn("The haystack is short for these lengths, so it repeats.", stacklevel=4)
    yield from cycle(sentences)


def _listed(values: Any) -> list[Any]:
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
