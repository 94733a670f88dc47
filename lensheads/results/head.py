"""The name of an attention head."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from lensheads.errors import LensheadsError, plain
from lensheads.inputs.text import shorten

_NAME = re.compile(r"\s*L?(\d+)\s*[H.-]\s*(\d+)\s*", re.IGNORECASE)


class Head(NamedTuple):
    layer: int
    head: int

    def __repr__(self) -> str:
        return f"L{self.layer}H{self.head}"


class Group(Head):
    """A key-value group, which several query heads share."""

    def __repr__(self) -> str:
        return f"L{self.layer}G{self.head}"


def as_head(head: Any) -> Head:
    """From a (layer, head) pair, or from "L20H13", "20-13" or "20.13"."""
    if isinstance(head, Group):
        raise LensheadsError(
            f"{head} is a key-value group, not a head. lh.read_scores(path, model=model), or "
            "scores.fitted((layers, heads)), gives each group's score to its heads."
        )
    if isinstance(head, str) and (match := _NAME.fullmatch(head)):
        return Head(int(match[1]), int(match[2]))
    if _is_pair(head := plain(head)):
        return Head(int(head[0]), int(head[1]))
    raise LensheadsError(
        f"A head is a (layer, head) pair or a name such as 'L3H1', not {shorten(repr(head))}."
    )


def listed_heads(heads: Any) -> list[Head]:
    """One head or many, each once."""
    if isinstance(heads, Mapping) or hasattr(heads, "top"):
        raise LensheadsError("Choose heads from the scores, as in result['qrhead'].top(16).")
    heads = plain(heads)
    one = isinstance(heads, str) or _is_pair(heads) or not isinstance(heads, Iterable)
    return list(dict.fromkeys(map(as_head, [heads] if one else heads)))


def as_heads(heads: Any, shape: tuple[int, int], layers: Collection[int]) -> list[Head]:
    """Likewise, for a model of this shape whose `layers` have attention."""
    listed = listed_heads(heads)
    for head in listed:
        if not (0 <= head.layer < shape[0] and 0 <= head.head < shape[1]):
            raise LensheadsError(
                f"There is no head {head}: layers run from 0 to {shape[0] - 1}, "
                f"and heads from 0 to {shape[1] - 1}."
            )
        if head.layer not in layers:
            raise LensheadsError(f"There is no head {head}: that layer has no attention pattern.")
    return listed


def _is_pair(head: Any) -> bool:
    pair = isinstance(head, tuple | list) and len(head) == 2
    return pair and all(type(plain(number)) is int for number in head)
