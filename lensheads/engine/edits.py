"""`lh.Edit`: a site, some heads, some positions of the prompt, and what to put there."""

import inspect
import sys
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lensheads.errors import LensheadsError, check_choice, check_count, plain
from lensheads.inputs.text import shorten
from lensheads.models.adapter import ModelAdapter
from lensheads.models.sites import HEAD_SITES, heads_at, require_editable
from lensheads.results.head import Head, as_heads, listed_heads

SITES = (*HEAD_SITES, "mlp", "residual")
END = sys.maxsize  # where an open range of positions stops


@dataclass(frozen=True, eq=False, repr=False)
class Edit:
    """The activation becomes `to`; or it is multiplied by `scale`, and then `add` is added.

    site, where: the "output", "query" or "pattern" of some heads, or the "key" or "value" of some
        key-value heads; or for some layers, the "mlp" output or the "residual" stream entering it.
        A query or key is taken before any norm or rotation, and the "final query" after the norm.
    positions: one of the prompt's, a list, a range or a slice, counting from 0. By default all.
    to, scale, add: a number, or a tensor that broadcasts to [position, head, width], whose axes
        follow `positions` and `where`. For "mlp" and "residual" it is [position, d_model].
        `to` can also be a function from that activation, with a batch axis in front, to a new one.
        It may be called with any few of the positions at a time.
    """

    site: str
    where: Any
    _: KW_ONLY
    positions: Any = None
    to: Any = None
    scale: Any = None
    add: Any = None

    def __post_init__(self) -> None:
        check_choice("site", self.site, SITES)
        if (self.to is None) == (self.scale is None and self.add is None):
            raise LensheadsError("An edit takes to=, or else scale= or add= or both.")
        where = listed_heads(self.where) if self.site in HEAD_SITES else _layers(self.where)
        object.__setattr__(self, "where", tuple(where))
        object.__setattr__(self, "positions", _positions(self.positions))
        for name in ("to", "scale", "add"):
            value = getattr(self, name)
            if value is not None and not (name == "to" and callable(value)):
                object.__setattr__(self, name, self._tensor(name, value))
        if callable(self.to) and not _takes_one_argument(self.to):
            raise LensheadsError("The function given as to= must take the activation alone.")

    @cached_property
    def by_layer(self) -> dict[int, tuple[list[int], list[int]]]:
        """For each layer: its edited heads, and their places on a tensor's head axis."""
        found: dict[int, tuple[list[int], list[int]]] = {}
        for place, entry in enumerate(self.where):
            layer, head = entry if self.site in HEAD_SITES else (entry, 0)
            heads, places = found.setdefault(layer, ([], []))
            heads.append(head)
            places.append(place)
        return found

    def within(self, low: int, high: int) -> tuple[Sequence[int], Sequence[int]]:
        """The edited positions from `low` up to `high`, and their places on a position axis."""
        listed = self.positions
        if isinstance(listed, range) and listed.step == 1:
            start, stop = max(low, listed.start), min(high, listed.stop)
            return range(start, stop), range(start - listed.start, stop - listed.start)
        inside = [
            p for p in (listed[:high] if isinstance(listed, range) else listed) if low <= p < high
        ]
        return inside, list(map(listed.index, inside))

    def check(self, adapter: ModelAdapter) -> None:
        """Refuse an edit that this model has no place for, or would ignore."""
        for layer in self.by_layer:
            check_count("A layer", layer, 0, adapter.n_layers - (self.site != "residual"))
        for head in self.where if self.site in HEAD_SITES else ():
            shape = adapter.n_layers, heads_at(adapter, self.site, head.layer)
            as_heads(head, shape, adapter.layers)
        require_editable(adapter, self.site)

    def _tensor(self, name: str, value: Any) -> Tensor:
        try:
            tensor = torch.as_tensor(value)
        except (TypeError, ValueError, RuntimeError):
            raise LensheadsError(f"{name}= takes numbers, not {shorten(repr(value))}.") from None
        given = tuple(tensor.shape)
        if self.site not in HEAD_SITES and tensor.ndim == 2:
            tensor = tensor[:, None]
        tensor = tensor[(None,) * (3 - tensor.ndim)]
        heads = len(self.where) if self.site in HEAD_SITES else 1
        fits = tensor.shape[0] in (1, len(self.positions)) and tensor.shape[1] in (1, heads)
        if tensor.ndim > 3 or not fits:
            axes = "[position, head, width]" if self.site in HEAD_SITES else "[position, d_model]"
            raise LensheadsError(
                f"{name}= has shape {given}, which does not broadcast to {axes} for the "
                f"{self.site} of {self._place}."
            )
        return tensor

    @property
    def _place(self) -> str:
        names = [str(w) if isinstance(w, Head) else f"layer {w}" for w in self.where]
        listed = self.positions
        if isinstance(listed, range) and listed.step == 1 and len(listed) > 1:
            end = "on" if listed.stop == END else f"to {listed.stop - 1}"
            at = "every position" if listed == range(END) else f"positions {listed.start} {end}"
        else:
            at = "positions " + shorten(", ".join(map(str, listed[:40])), 60)
        return f"{shorten(', '.join(names), 200)} at {at}"

    def __repr__(self) -> str:
        def told(value: Any) -> str:
            if callable(value):
                return getattr(value, "__name__", "a function")
            return f"{value.item():g}" if value.numel() == 1 else "a tensor"

        values = {"set to": self.to, "times": self.scale, "plus": self.add}
        change = " ".join(f"{verb} {told(v)}" for verb, v in values.items() if v is not None)
        return f"Edit({self.site} of {self._place}, {change})"


def first_position(edits: Iterable[Edit]) -> int:
    """The tokens before this position are as they would be with no edit."""
    listed = (edit.positions for edit in edits if edit.where and edit.positions)
    return min((p.start if isinstance(p, range) else min(p) for p in listed), default=END)


def first_layer(edits: Iterable[Edit], default: int) -> int:
    """Likewise the layers below this one."""
    return min((layer for edit in edits for layer in edit.by_layer), default=default)


def _takes_one_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except ValueError:  # torch's own functions do not say
        return True
    except TypeError:
        return False
    return True


def _layers(layers: Any) -> list[int]:
    layers = plain(layers)
    listed = layers if isinstance(layers, Iterable) and not isinstance(layers, str) else [layers]
    return list(dict.fromkeys(check_count("A layer", layer) for layer in listed))


def _positions(positions: Any) -> range | tuple[int, ...]:
    what = "A position, which counts from the prompt's first token,"
    positions = slice(None) if positions is None else plain(positions)
    if isinstance(positions, slice | range):
        start = check_count(what, 0 if positions.start is None else positions.start)
        stop = check_count(what, END if positions.stop is None else positions.stop)
        return range(start, stop, check_count("A step", positions.step or 1, 1))
    many = isinstance(positions, Iterable) and not isinstance(positions, str)
    listed = tuple(check_count(what, p) for p in (positions if many else [positions]))
    if len(set(listed)) < len(listed):
        raise LensheadsError(f"A position is given twice in {shorten(repr(listed))}.")
    return listed
