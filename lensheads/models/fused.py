"""An unwrapped copy of a Hugging Face model that shares the bridge's weights.

The bridge's attention is always eager and square; this copy's is fused. It stands in for the
bridge only while nothing has happened to the bridge that it would not see.
"""

import copy
from itertools import chain
from typing import Any

import torch
from torch import nn

from lensheads.models.handle import handle_of


def make_fused_copy(model: nn.Module) -> nn.Module:
    """Call this before the bridge wraps `model`, which it changes in place."""
    shared = {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
    return copy.deepcopy(model, shared)


def adopt(bridge: Any, fused: nn.Module) -> None:
    """Keep the copy for this bridge, if the two give the same logits."""
    tokens = torch.arange(1, 5, device=bridge.W_U.device)[None]
    with torch.no_grad():
        ours, theirs = fused(tokens).logits.float(), bridge(tokens).float()
    tolerance = 1e-3 if bridge.W_U.dtype.itemsize > 2 else 0.1
    if (ours - theirs).norm() <= tolerance * theirs.norm():
        handle_of(bridge).fused = fused, _state(bridge, fused)


def fused_copy_of(bridge: Any) -> nn.Module | None:
    fused, state = handle_of(bridge).fused or (None, None)
    return fused if fused is not None and state == _state(bridge, fused) else None


def modules_of(model: Any) -> dict[str, nn.Module]:
    """Every module by name, once: the bridge's, and those of the model that it wraps."""
    seen: set[nn.Module] = set()
    inner = getattr(model, "original_model", model)
    return dict(chain(model.named_modules(seen), inner.named_modules(seen, "original_model")))


def _state(bridge: Any, fused: nn.Module) -> list[Any]:
    """Changes when modules or weights are processed, replaced or moved."""
    inner = bridge.original_model
    shared = {id(weight) for weight in fused.parameters()}
    return [
        bridge.compatibility_mode,
        list(map(id, inner.modules())),
        [(id(weight), weight.data_ptr()) for weight in inner.parameters()],
        # The bridge splits a fused QKV matrix into copies. An edit to those reaches it alone,
        # and through `.data` leaves no other mark.
        [
            (weight._version, float(weight.detach().sum(dtype=torch.float32)))
            for weight in inner.parameters()
            if id(weight) not in shared
        ],
    ]
