"""`lh.needle_grid`: needles by lengths by depths, inserted at sentence boundaries.

Every trial starts with the same haystack, so the engine reads that beginning once. Needles that
share a haystack share the whole context, so it reads all of that once.
"""

import os
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, repeat
from typing import Any

import numpy as np

from lensheads.aliases import Count, Model, TemplateLike
from lensheads.errors import LensheadsError, check_count, plain
from lensheads.formats.needles import read_haystack
from lensheads.inputs.items import MAX_ITEMS, Item, Needle
from lensheads.inputs.prompt import PromptTemplate
from lensheads.sweeps.haystack import Haystack
from lensheads.sweeps.needles import builtin_needles

MAX_TOKENS = 500_000_000  # in a whole grid, whose text is held in memory

_FILE_NAME = re.compile(r".*\.(txt|text|md|json|jsonl|csv)|[\w.~:-]*[/\\][\w./\\-]*", re.I)


def needle_grid(
    model: Model,
    needles: Any = None,
    haystack: Any = None,
    *,
    lengths: Any = (256, 512),
    depths: Any = 4,
    per_haystack: Count = 1,
    split: str = "detection",
    seed: Count = 0,
    template: TemplateLike = None,
) -> list[Item]:
    """One item for each needle, length and depth.

    needles: `Needle`s; by default `builtin_needles(split=split, seed=seed)`.
    haystack: text, one text for each needle, or a path for `read_haystack`; by default filler.
    lengths: tokens in the whole prompt. It is filled with as many whole sentences as fit.
    depths: fractions from 0 (first) to 1 (last), or a count of evenly spaced ones.
    per_haystack: the most needles in one context, each at its own depth. Their trials share one
        reading of it, which is faster, and the task is harder. Items get a tag `haystack`.
    """
    prompt_template, seed = PromptTemplate.of(model, template), plain(seed)
    needles = _named(builtin_needles(split=split, seed=seed) if needles is None else needles)
    lengths, depths = checked_lengths(lengths, prompt_template.window), checked_depths(depths)
    trials = len(needles) * len(lengths) * len(depths)
    if trials > MAX_ITEMS or len(needles) * sum(lengths) * len(depths) > MAX_TOKENS:
        raise LensheadsError(
            f"This grid has {trials:,} trials of up to {max(lengths):,} tokens. The limits are "
            f"{MAX_ITEMS:,} trials and {MAX_TOKENS:,} tokens in all."
        )
    texts = _texts(haystack, len(needles))
    per_haystack = checked_per_haystack(per_haystack, depths)
    if per_haystack > 1 and len(set(texts)) > 1:
        raise LensheadsError("Each needle has its own haystack here, so per_haystack must be 1.")
    stacks = {
        text: Haystack(prompt_template, text, max(lengths), split, seed) for text in set(texts)
    }

    items: list[Item] = []
    for number, (sharing, text) in enumerate(zip(_sets(needles, per_haystack), cycle(texts))):
        for length in lengths:
            name = f"{number}/{length}" if per_haystack > 1 else None
            items += _trials(stacks[text], sharing, length, depths, name)
    return items


def checked_lengths(lengths: Any, window: int | None = None) -> list[int]:
    checked = list(dict.fromkeys(check_count("A length", n, 1) for n in _listed(lengths)))
    if not checked:
        raise LensheadsError("Give at least one length.")
    if window and max(checked) > window:
        raise LensheadsError(f"The length {max(checked)} is over the model's window of {window}.")
    return checked


def checked_depths(depths: Any) -> list[float]:
    depths = plain(depths)
    if isinstance(depths, int):
        count = check_count("The number of depths", depths, 1, MAX_ITEMS)
        return np.linspace(0, 1, count).round(6).tolist() if count > 1 else [0.5]
    if depths == 1.0:
        raise LensheadsError(
            "depths=1.0 could be a depth or a count. Write [1.0] for the end of the context, "
            "or 1 for one depth, in the middle."
        )
    listed = _listed(depths)
    if not listed or not all(type(depth) in (int, float) and 0 <= depth <= 1 for depth in listed):
        raise LensheadsError(f"Depths are fractions from 0 to 1, or a count; got {depths!r}.")
    return list(dict.fromkeys(map(float, listed)))


def checked_per_haystack(per_haystack: Any, depths: Sequence[float]) -> int:
    count = check_count("per_haystack", per_haystack, 1)
    if count > len(depths):
        raise LensheadsError(
            f"Needles in one haystack each take a depth, so {count} of them need {count} depths "
            f"or more, not {len(depths)}."
        )
    return count


def _trials(
    haystack: Haystack, needles: list[Needle], length: int, depths: list[float], name: str | None
) -> Iterator[Item]:
    """The needles stand evenly apart, and move on by one depth from each context to the next."""
    starts = [place * len(depths) // len(needles) for place in range(len(needles))]
    turns = range(len(depths))
    layouts = [[depths[(start + turn) % len(depths)] for start in starts] for turn in turns]
    for turn, (context, spans) in enumerate(haystack.contexts(needles, length, layouts)):
        shared = {} if name is None else {"haystack": f"{name}/{turn}"}
        for needle, span, depth in zip(needles, spans, layouts[turn], strict=True):
            yield Item(
                context,
                span,
                needle.question,
                needle.answer,
                answer_prefix=needle.answer_prefix,
                aliases=needle.aliases,
                id=f"{needle.id}/{length}/{depth:g}",
                group=needle.id,
                tags={**needle.tags, "length": length, "depth": depth, **shared},
            )


def _sets(needles: list[Needle], most: int) -> list[list[Needle]]:
    """The needles that share each haystack, in sets of nearly even size."""
    fewest = -(-len(needles) // most)
    sizes = chain(map(len, np.array_split(range(len(needles)), fewest)), repeat(most))
    sets, waiting = [], deque(needles)
    while waiting:
        size, sharing, passed = next(sizes), list[Needle](), list[Needle]()
        while waiting and len(sharing) < size:
            needle = waiting.popleft()
            clash = any(_spoils(needle, other) or _spoils(other, needle) for other in sharing)
            (passed if clash else sharing).append(needle)
        sets.append(sharing)
        waiting.extendleft(reversed(passed))
    return sets


def _spoils(needle: Needle, other: Needle) -> bool:
    """Whether `needle` repeats the other's fact, or gives its question a second answer. A rival
    does if it has all the words that lead from that question to its fact.
    """
    cues = _words(other.question) & _words(other.fact)
    answers = any(cues and cues <= _words(rival) for rival in needle.rivals)
    return (
        answers or needle.question == other.question or other.fact in (needle.fact, *needle.rivals)
    )


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _named(needles: Any) -> list[Needle]:
    """The needles, each with an id of its own."""
    listed = _listed(needles)
    if not listed or not all(isinstance(needle, Needle) for needle in listed):
        raise LensheadsError("`needles` must be a list of lh.Needle; lh.read_needles reads a file.")
    uses = Counter(needle.id for needle in listed)
    return [
        needle if needle.id and uses[needle.id] == 1 else replace(needle, id=f"needle-{number}")
        for number, needle in enumerate(listed)
    ]


def _texts(haystack: Any, needles: int) -> list[str | None]:
    texts = []
    for given in _listed(haystack):
        texts += _listed(read_haystack(given)) if _is_path(given) else [given]
    if len(texts) not in (1, needles) or not all(isinstance(text, str | None) for text in texts):
        raise LensheadsError(f"Give one haystack as text, or one for each of {needles} needles.")
    return texts


def _is_path(haystack: Any) -> bool:
    if isinstance(haystack, str) and len(haystack) < 1000:
        return bool(_FILE_NAME.fullmatch(haystack)) or os.path.exists(haystack)  # noqa: PTH110
    return isinstance(haystack, os.PathLike)


def _listed(values: Any) -> list[Any]:
    values = plain(values)
    many = isinstance(values, Iterable) and not isinstance(values, str)
    return list(map(plain, values)) if many else [values]
