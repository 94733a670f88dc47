"""An unwrapped copy of a Hugging Face model that shares the bridge's weights.

The bridge's attention is always eager and square; the twin's is fused. It stands in for the bridge
only while nothing has happened to the bridge that the twin would not see.
"""

import copy
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

_COPIES: WeakKeyDictionary[Any, tuple[nn.Module, list[Any]]] = WeakKeyDictionary()


def make_fused_copy(model: nn.Module) -> nn.Module:
    """Call this before the bridge wraps `model`, which it changes in place."""
    shared = {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
    return copy.deepcopy(model, shared)


def adopt(bridge: Any, fused: nn.Module) -> None:
    """Keep the twin for this bridge, if the two give the same logits."""
    tokens = torch.arange(1, 5, device=bridge.W_U.device)[None]
    with torch.no_grad():
        ours, theirs = fused(tokens).logits.float(), bridge(tokens).float()
    tolerance = 1e-3 if bridge.W_U.dtype.itemsize > 2 else 0.1
    if (ours - theirs).norm() <= tolerance * theirs.norm():
        _COPIES[bridge] = fused, _state(bridge, fused)


def fused_copy_of(bridge: Any) -> nn.Module | None:
    fused, state = _COPIES.get(bridge, (None, None))
    return fused if fused is not None and state == _state(bridge, fused) else None


def modules_of(model: Any) -> list[nn.Module]:
    return [*model.modules(), *getattr(model, "original_model", nn.Identity()).modules()]


def _state(bridge: Any, fused: nn.Module) -> list[Any]:
    """Changes when hooks are attached, or weights are processed, replaced or moved."""
    inner = bridge.original_model
    shared = {id(weight) for weight in fused.parameters()}
    return [
        bridge.compatibility_mode,
        [(id(m), len(m._forward_hooks), len(m._forward_pre_hooks)) for m in modules_of(bridge)],
        [(id(weight), weight.data_ptr()) for weight in inner.parameters()],
        # The bridge splits a fused QKV matrix into copies. An edit to those reaches it alone,
        # and through `.data` leaves no other mark.
        [
            (weight._version, float(weight.detach().sum(dtype=torch.float32)))
            for weight in inner.parameters()
            if id(weight) not in shared
        ],
    ]
