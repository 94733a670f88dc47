"""Where a head's output or query can be replaced, and a test that the edit takes effect."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float
from torch import Tensor

from lensheads.errors import ModelError
from lensheads.models.seam import Hook, Seam

Heads = Float[Tensor, "batch pos head d_head"]

_WORKING: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


def head_hook(seam: Seam, layer: int, site: str, edit: Callable[[Heads], Heads | None]) -> Hook:
    """A hook on "z", on the "query" before any norm or rotation, or on the "final query"."""
    if site == "final query":  # after OLMo 2's norm, which would pass an edit on to other heads
        normed = getattr(seam.attention(layer), "q_norm", None) is not None
        site = "rotated query" if normed and seam.site(layer, "rotated query") else "query"

    def by_head(tensor: Tensor) -> Tensor | None:
        # Qwen3.5 keeps each head's gate behind its query.
        heads = tensor.reshape(*tensor.shape[:2], seam.n_heads, -1)
        edited = edit(heads[..., : seam.d_head])
        if edited is None:
            return None
        return torch.cat([edited, heads[..., seam.d_head :]], dim=-1).reshape(tensor.shape)

    return seam.hook(layer, site, by_head)


def require_effect(seam: Seam, site: str) -> None:
    """Refuse a site whose edits the model drops: a NaN written there must reach the output."""
    # A HookedTransformer's hooks all work, and it would turn a NaN pattern into zeros.
    if not seam.is_bridge or site in _WORKING.setdefault(seam.model, set()):
        return
    layer, seen = seam.layers[0], list[Tensor]()
    poison = head_hook(seam, layer, site, lambda heads: heads * torch.nan)
    with seam.running([poison, seam.hook(layer, "attention", seen.append)]):
        seam.forward(torch.arange(2, device=seam.device)[None], depth=layer + 1)
    if not seen[0].isnan().any():
        raise ModelError(f"{seam.name} ignores edits to the {site}, so this mode would do nothing.")
    _WORKING[seam.model].add(site)
