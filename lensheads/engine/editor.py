"""Edits as hooks: the one place that finds a prompt's positions in chunks and padded rows."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from lensheads.engine.edits import Edit
from lensheads.errors import LensheadsError
from lensheads.models.adapter import Hook, ModelAdapter
from lensheads.models.sites import Activation, site_hooks


class Editor:
    """The edits of one pass: those of all rows (by default the model's), and then each row's.

    The pass starts at column `first`, and row i has `shift[i]` columns of padding on its left.
    """

    def __init__(
        self,
        adapter: ModelAdapter,
        shift: Sequence[int],
        first: int,
        by_row: Sequence[Sequence[Edit]] = (),
        shared: Sequence[Edit] | None = None,
    ) -> None:
        self.adapter, self.shift, self.first = adapter, shift, first
        self._shared = _by_site(adapter.edits if shared is None else shared)
        distinct = {edits: _by_site(edits) for edits in set(map(tuple, by_row))}
        self._own = [distinct[tuple(edits)] for edits in by_row]
        self.sites = sorted(set(self._shared).union(*distinct.values()))

    def hooks(self) -> list[Hook]:
        hooks = []
        for layer, site in self.sites:
            change = partial(self.edited, layer, site)
            hooks += site_hooks(self.adapter, layer, site, change, lambda: len(self.shift))
        return hooks

    def edited(self, layer: int, site: str, activation: Activation) -> Activation:
        """Rows with the same edits and padding are edited together."""
        shared, groups = self._shared.get((layer, site), ()), defaultdict(list)
        for row, shift in enumerate(self.shift):
            own = self._own[row].get((layer, site), ()) if self._own else ()
            groups[shared + own, shift if shared or own else 0].append(row)
        order = [row for rows in groups.values() for row in rows]
        blocks = list(activation[_index(order)].split(list(map(len, groups.values()))))
        for index, (edits, shift) in enumerate(groups):
            for edit in edits:
                blocks[index] = _applied(edit, layer, blocks[index], self.first - shift)
        joined = blocks[0] if len(blocks) == 1 else torch.cat(blocks)
        return joined[_index(sorted(range(len(order)), key=order.__getitem__))]

    def output_edits(self, layer: int, zeros: Activation) -> tuple[Tensor, Tensor] | None:
        """What the edits multiply the heads' outputs by, and what they add."""
        if (key := (layer, "output")) not in self.sites:
            return None
        for edits in (self._shared, *self._own):
            if unknown := [edit for edit in edits.get(key, ()) if callable(edit.to)]:
                raise LensheadsError(
                    f"Under {unknown[0]} a head's output cannot be split by source. "
                    "Use numbers for to=, scale= or add=, or edit the pattern or the values."
                )
        added = self.edited(*key, zeros)
        wide = zeros.float()  # in half precision, the difference would lose the scale
        return (self.edited(*key, wide + 1) - self.edited(*key, wide)).to(zeros), added


def _by_site(edits: Sequence[Edit]) -> dict[tuple[int, str], tuple[Edit, ...]]:
    found: dict[tuple[int, str], tuple[Edit, ...]] = {}
    for edit in edits:
        for layer in edit.by_layer:
            found[layer, edit.site] = (*found.get((layer, edit.site), ()), edit)
    return found


def _applied(edit: Edit, layer: int, block: Activation, low: int) -> Activation:
    """`block` holds the positions from `low` on. Those below 0 are padding."""
    high = low + block.shape[1]
    positions, places = edit.within(low, high)
    if not positions:
        return block
    heads, head_places = edit.by_layer[layer]
    queries, columns = _index([p - low for p in positions]), _index(heads)
    if isinstance(queries, Tensor) and isinstance(columns, Tensor):
        queries = queries[:, None]
    old = block[:, queries, columns]
    # A pattern is shown with one source for each position, whatever the cache has kept.
    missing = high - block.shape[-1] if edit.site == "pattern" else 0
    old = pad(old, (missing, 0)) if missing else old

    def fitted(tensor: Tensor) -> Tensor:
        tensor = tensor[_index(places)] if len(tensor) > 1 else tensor
        tensor = tensor[:, head_places] if tensor.shape[1] > 1 else tensor
        if edit.site == "pattern" and tensor.shape[-1] > 1:
            tensor = pad(tensor, (0, high - tensor.shape[-1]))
        if tensor.shape[-1] not in (1, old.shape[-1]):
            raise LensheadsError(f"{edit} has a width of {tensor.shape[-1]}, not {old.shape[-1]}.")
        return tensor.to(old)

    if callable(edit.to):
        new = _called(edit, old)
    elif edit.to is not None:
        new = fitted(edit.to).expand_as(old)
    else:
        new = old if edit.scale is None else old * fitted(edit.scale)
        new = new if edit.add is None else new + fitted(edit.add)
    if edit.site == "pattern":
        later = torch.arange(high) > torch.tensor(list(positions))[:, None, None]
        new = new.masked_fill(later.to(new.device), 0)
        new = pad(new, (-missing, 0)) if missing else new
    if new.shape == block.shape and isinstance(queries, slice) and isinstance(columns, slice):
        return new.clone() if edit.to is not None and not callable(edit.to) else new
    block = block.clone()
    block[:, queries, columns] = new
    return block


def _called(edit: Edit, old: Tensor) -> Tensor:
    given = old[:, :, 0] if edit.site in ("mlp", "residual") else old
    new = edit.to(given.clone())  # the function may work in place
    if not isinstance(new, Tensor) or new.shape != given.shape:
        got = tuple(new.shape) if isinstance(new, Tensor) else new
        raise LensheadsError(
            f"The function of {edit} must return a tensor of the shape that it gets, "
            f"here {tuple(given.shape)}, not {got}."
        )
    return new.to(old).reshape(old.shape)


def _index(places: Sequence[int]) -> slice | Tensor:
    """A slice where one will do, since that copies nothing."""
    if list(places) == list(range(places[0], places[-1] + 1)):
        return slice(places[0], places[-1] + 1)
    return torch.tensor(places)
