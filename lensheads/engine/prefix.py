"""What a model holds after reading the first tokens of each row of a batch.

Every attention layer keeps all its keys and values, sliding windows too: the model's mask applies
the window, column j always means the same token, and the cache can be cut back to any length.
Rows of different lengths are padded on the left.
"""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer

from lensheads.engine.budget import Budget
from lensheads.engine.editor import Editor
from lensheads.engine.edits import first_position
from lensheads.models.adapter import ModelAdapter


class _Enough(Exception):
    """The last layer that matters has its keys and values, so the rest of the pass is waste."""


class _Layer(DynamicLayer):
    """A cache layer that copies share, since it never writes into a tensor."""

    keys: Tensor
    values: Tensor
    is_initialized: bool
    rows: list[int] | None = None  # the stored row that each batch row reads
    grows = True
    last = False
    held = 0  # the cache's width, which a layer that is skipped must report too
    on_values: Callable[[Tensor], None] | None = None

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> Any:
        if self.is_initialized:
            keys, values = self._after(self.keys, keys), self._after(self.values, values)
        if self.grows:
            self.keys, self.values, self.rows, self.is_initialized = keys, values, None, True
        if self.last:
            raise _Enough
        if self.on_values:
            self.on_values(values)
        return keys, values

    def get_seq_length(self) -> int:
        return self.held

    def _after(self, old: Tensor, new: Tensor) -> Tensor:
        if len(old) == 1:
            old = old.expand(len(new), -1, -1, -1)
        elif self.rows is not None:
            old = old[self.rows]
        return torch.cat([old, new], dim=2)


@dataclass
class PrefixCache:
    """`lengths[i]` tokens of row i are in `cache`. With no cache, whole rows are run."""

    adapter: ModelAdapter
    cache: Any
    lengths: list[int]
    width: int = 0

    @classmethod
    def empty(cls, adapter: ModelAdapter) -> "PrefixCache":
        cache = DynamicCache(config=adapter.config)
        for layer in adapter.layers:
            cache.layers[layer] = _Layer()
        return cls(adapter, cache, [0])

    @property
    def padding(self) -> list[int]:
        return [self.width - length for length in self.lengths]

    def fork(
        self,
        rows: Sequence[int] | None = None,
        *,
        grows: bool = True,
        on_values: Callable[[Tensor], None] | None = None,
    ) -> "PrefixCache":
        """An independent cache for these rows, which may repeat. No key or value is copied."""
        rows = list(range(len(self.lengths)) if rows is None else rows)
        cache = copy.copy(self.cache)
        if cache is not None:
            cache.layers = [_fork(layer, rows, grows, on_values) for layer in cache.layers]
        return PrefixCache(self.adapter, cache, [self.lengths[row] for row in rows], self.width)

    def crop(self, length: int) -> None:
        """Keep the first tokens of a single row. A hybrid's recurrent state cannot do this."""
        for layer in self._filled():
            layer.keys, layer.values = layer.keys[:, :, :length], layer.values[:, :, :length]
        self.lengths, self.width = [length], length

    def inputs(self, tails: Sequence[Sequence[int]]) -> tuple[Int[Tensor, "batch new"], Any]:
        """The next tokens, padded on the right, where no query looks; and the model's options."""
        device, size = self.adapter.device, max(map(len, tails))
        tokens = torch.tensor([[*tail, *[0] * (size - len(tail))] for tail in tails], device=device)
        if self.cache is None:
            return tokens, {}
        for layer in self.adapter.layers:
            self.cache.layers[layer].held = self.width
        options: dict[str, Any] = {"past_key_values": self.cache, "use_cache": True}
        if any(self.padding):
            columns = torch.arange(self.width + size, device=device)
            positions = columns - torch.tensor(self.padding, device=device)[:, None]
            options["attention_mask"] = (positions >= 0).long()
            options["position_ids"] = positions[:, self.width :].clamp(max=self.adapter.window - 1)
        return tokens, options

    def extend(
        self, tails: Sequence[Sequence[int]], *, depth: int | None = None, at_once: bool = False
    ) -> None:
        """Read more tokens, with no logits, as far up as layer `depth`."""
        if not (size := max(map(len, tails))):
            return
        before, budget = self.lengths, Budget.of(self.adapter)
        top = self.cache.layers[(depth or self.adapter.n_layers) - 1]
        top.last, done = True, 0
        while done < size:
            # Eager attention takes chunk × length for each head. With nothing cached, fused
            # attention needs no mask and is at its fastest.
            count = budget.short // 2
            if (free := self._unedited()) > 0 and self.adapter.fuses_attention:
                count = min(free, budget.chunk if self.width else budget.batch)
            end = size if at_once else done + count
            with suppress(_Enough):
                self.step([tail[done:end] for tail in tails])
            self.advance(min(end, size) - done)
            done = end
        top.last = False
        self.lengths = [length + len(tail) for length, tail in zip(before, tails, strict=True)]
        if any(spare := [size - len(tail) for tail in tails]):
            self._roll(spare)

    def step(self, tails: Sequence[Sequence[int]]) -> Float[Tensor, "batch vocab"]:
        """One pass over the next tokens, for the last one's logits. `advance` must follow it."""
        adapter, (tokens, options) = self.adapter, self.inputs(tails)
        if adapter.fused_copy is not None and self._unedited() >= tokens.shape[1]:
            with adapter.running(continued=self.width > 0):
                return adapter.fused_copy(tokens, logits_to_keep=1, **options).logits[:, -1]
        with adapter.running(Editor(adapter, self.padding, self.width).hooks()):
            return adapter.model(tokens, logits_to_keep=1, **options)[:, -1]

    def _unedited(self) -> int:
        """How many more tokens come before the first position of the model's edits."""
        return first_position(self.adapter.edits) - max(self.lengths)

    def advance(self, count: int) -> None:
        self.lengths, self.width = [n + count for n in self.lengths], self.width + count

    def _roll(self, spare: list[int]) -> None:
        """Move each row's padding from the right to the left. Keys keep their positions."""
        rows = torch.arange(len(spare))[:, None]
        columns = torch.arange(self.width) - torch.tensor(spare)[:, None]
        for layer in self._filled():
            layer.keys = layer.keys[rows, :, columns].transpose(1, 2)
            layer.values = layer.values[rows, :, columns].transpose(1, 2)

    def _filled(self) -> list[_Layer]:
        return [x for x in self.cache.layers if isinstance(x, _Layer) and x.is_initialized]


def _fork(layer: Any, rows: list[int], grows: bool, on_values: Any) -> Any:
    if not isinstance(layer, _Layer):  # a recurrent state, which the model updates in place
        layer = copy.deepcopy(layer)
        layer.reorder_cache(torch.tensor(rows))
        if not grows:  # nothing will read the new state, and autograd may need the old one
            layer.update_recurrent_state = lambda state, *args, **kwargs: state
        return layer
    layer = copy.copy(layer)
    stored = rows if layer.rows is None else [layer.rows[row] for row in rows]
    whole = layer.is_initialized and stored == list(range(len(layer.keys)))
    layer.rows, layer.grows, layer.on_values = None if whole else stored, grows, on_values
    return layer
