"""The places at which an activation can be read or replaced, with one shape on every family:

    [batch, position, head, width]

A site that belongs to a whole layer has one "head". A pattern's width is its sources.
"""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lensheads.errors import ModelError
from lensheads.models.adapter import Hook, ModelAdapter

Activation = Float[Tensor, "batch position head width"]
Change = Callable[[Tensor], Tensor | None]

HEAD_SITES = ("output", "query", "final query", "key", "value", "pattern")
LAYER_SITES = ("attention", "mlp", "per-layer input", "residual", "block output")


def heads_at(adapter: ModelAdapter, site: str, layer: int | None = None) -> int:
    """How many heads a site has in one layer, or at most in any."""
    if site in LAYER_SITES:
        return 1
    if site not in ("key", "value"):
        return adapter.n_heads
    return max(adapter.groups) if layer is None else adapter.groups[layer]


def site_hooks(
    adapter: ModelAdapter, layer: int, site: str, change: Change, batch: Callable[[], int]
) -> list[Hook]:
    """Hooks that show a site to `change`, and put what it returns, if anything, in its place.

    The residual stream of layer `n_layers` is what the last layer leaves. `batch` gives the
    number of rows, which OPT's MLP does not show.
    """
    if site == "pattern":
        return _pattern_hooks(adapter, layer, change)
    heads, name = heads_at(adapter, site, layer), site
    if site == "final query":  # after OLMo 2's norm, which would pass an edit on to other heads
        normed = getattr(adapter.attention(layer), "q_norm", None) is not None
        name = "rotated query" if normed and adapter.site(layer, "rotated query") else "query"
    if site == "residual" and layer == adapter.n_layers:
        layer, name = layer - 1, "block output"
    gated = name == "query" and adapter.site(layer, "gate") is not None

    def by_head(tensor: Tensor) -> Tensor | None:
        if site in LAYER_SITES:
            whole = tensor.reshape(batch(), -1, 1, tensor.shape[-1])
        else:
            whole = tensor.reshape(*tensor.shape[:2], heads, -1)
        width = adapter.d_head if gated else whole.shape[-1]  # a gate stands behind its query
        if (changed := change(whole[..., :width])) is None:
            return None
        if width < whole.shape[-1]:
            changed = torch.cat([changed, whole[..., width:]], dim=-1)
        return changed.reshape(tensor.shape)

    return [adapter.hook(layer, name, by_head)]


def require_editable(adapter: ModelAdapter, site: str) -> None:
    """Refuse a site whose edits the model drops: a NaN written there must reach the stream."""
    # A HookedTransformer's hooks all work, and it would turn a NaN pattern into zeros.
    if not adapter.is_bridge or site in adapter.handle.editable:
        return
    layer, seen = adapter.layers[0], list[Tensor]()
    poison = site_hooks(adapter, layer, site, lambda activation: activation * torch.nan, lambda: 1)
    with adapter.inspecting([*poison, adapter.hook(layer, "block output", seen.append)]):
        adapter.forward(torch.arange(2, device=adapter.device)[None], depth=layer + 1)
    if not seen[0].isnan().any():
        raise ModelError(f"{adapter.name} ignores edits to the {site}, so this would do nothing.")
    adapter.handle.editable.add(site)


def _pattern_hooks(adapter: ModelAdapter, layer: int, change: Change) -> list[Hook]:
    def by_position(pattern: Tensor) -> Tensor | None:
        changed = change(pattern.transpose(1, 2))
        return None if changed is None else changed.transpose(1, 2)

    if (module := adapter.opaque_attention(layer)) is None:
        return [adapter.hook(layer, "pattern", by_position)]
    modes: list[_AfterSoftmax] = []

    def enter(*_: Any) -> None:
        modes.append(_AfterSoftmax(by_position).__enter__())

    def leave(*_: Any) -> None:
        if modes:
            modes.pop().__exit__(None, None, None)

    return [((module, "before"), enter), ((module, "finally"), leave)]


class _AfterSoftmax(TorchFunctionMode):
    """Where `hook_pattern` fires only once attention is over, the softmax itself is hooked."""

    def __init__(self, change: Change) -> None:
        super().__init__()
        self.change = change

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        changed = self.change(result) if getattr(func, "__name__", "") == "softmax" else None
        return result if changed is None else changed
