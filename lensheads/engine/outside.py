"""Edits in the passes that the user makes, such as `model(tokens)` and `model.generate(...)`.

The engine knows where its own passes stand in a prompt. For these, that is read off the cache and
the attention mask that each pass is given.
"""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from lensheads.engine.editor import Editor
from lensheads.engine.edits import Edit
from lensheads.models.adapter import Hook, ModelAdapter
from lensheads.models.sites import site_hooks


def outside_hooks(adapter: ModelAdapter, edits: Sequence[Edit]) -> list[Hook]:
    handle, current = adapter.handle, threading.local()

    def begin(module: Any, args: Any, kwargs: dict[str, Any]) -> None:
        handle.activity += 1
        if handle.runner != threading.get_ident():
            current.editor = Editor(adapter, *_place(args, kwargs), shared=edits)

    def change(layer: int, site: str, activation: Tensor) -> Tensor | None:
        if handle.runner == threading.get_ident():
            return None
        return current.editor.edited(layer, site, activation)

    def rows() -> int:
        return 1 if handle.runner == threading.get_ident() else len(current.editor.shift)

    entry = adapter.model.original_model if adapter.is_bridge else adapter.model.blocks[0]
    hooks: list[Hook] = [((entry, "before"), begin)]
    for layer, site in Editor(adapter, [], 0, shared=edits).sites:
        hooks += site_hooks(adapter, layer, site, partial(change, layer, site), rows)
    return hooks


def _place(args: Any, kwargs: dict[str, Any]) -> tuple[list[int], int]:
    """Each row's left padding, and how many columns are cached."""
    given = (*args[:1], kwargs.get("input_ids"), kwargs.get("inputs_embeds"))
    rows = len(next(tensor for tensor in given if tensor is not None))
    first = 0
    if (cache := kwargs.get("past_key_values")) is not None:
        first = int(cache.get_seq_length())
    elif (entry := kwargs.get("past_kv_cache_entry")) is not None:  # a HookedTransformer's
        first = entry.past_keys.shape[1]
    mask = kwargs.get("attention_mask")
    if isinstance(mask, Tensor) and mask.ndim == 2:
        return (mask.cumsum(dim=1) == 0).sum(dim=1).tolist(), first
    return [0] * rows, first
