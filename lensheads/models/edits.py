"""Where a head's output or query can be replaced, and a test that the edit takes effect."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float
from torch import Tensor

from lensheads.errors import ModelError
from lensheads.models.adapter import Hook, ModelAdapter

Heads = Float[Tensor, "batch pos head d_head"]

_WORKING: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


def head_hook(
    adapter: ModelAdapter, layer: int, site: str, edit: Callable[[Heads], Heads | None]
) -> Hook:
    """A hook on "z", on the "query" before any norm or rotation, or on the "final query"."""
    if site == "final query":  # after OLMo 2's norm, which would pass an edit on to other heads
        normed = getattr(adapter.attention(layer), "q_norm", None) is not None
        site = "rotated query" if normed and adapter.site(layer, "rotated query") else "query"

    def by_head(tensor: Tensor) -> Tensor | None:
        # Qwen3.5 keeps each head's gate behind its query.
        heads = tensor.reshape(*tensor.shape[:2], adapter.n_heads, -1)
        edited = edit(heads[..., : adapter.d_head])
        if edited is None:
            return None
        return torch.cat([edited, heads[..., adapter.d_head :]], dim=-1).reshape(tensor.shape)

    return adapter.hook(layer, site, by_head)


def require_effect(adapter: ModelAdapter, site: str) -> None:
    """Refuse a site whose edits the model drops: a NaN written there must reach the output."""
    # A HookedTransformer's hooks all work, and it would turn a NaN pattern into zeros.
    if not adapter.is_bridge or site in _WORKING.setdefault(adapter.model, set()):
        return
    layer, seen = adapter.layers[0], list[Tensor]()
    poison = head_hook(adapter, layer, site, lambda heads: heads * torch.nan)
    with adapter.running([poison, adapter.hook(layer, "attention", seen.append)]):
        adapter.forward(torch.arange(2, device=adapter.device)[None], depth=layer + 1)
    if not seen[0].isnan().any():
        raise ModelError(
            f"{adapter.name} ignores edits to the {site}, so this mode would do nothing."
        )
    _WORKING[adapter.model].add(site)
