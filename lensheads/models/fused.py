"""An unwrapped copy of a Hugging Face model that shares the bridge's weights.

The bridge's attention is always eager and square; this copy's is fused. It stands in for the
bridge only while nothing has happened to the bridge that it would not see.
"""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from lensheads.models.handle import handle_of


def make_fused_copy(model: nn.Module) -> nn.Module:
    """Call this before the bridge wraps `model`, which it changes in place."""
    shared = {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
    fused: Any = copy.deepcopy(model, shared)
    capped = getattr(fused.config, "attn_logit_softcapping", None)  # which sdpa would skip
    if fused._supports_sdpa and not capped:
        fused.set_attn_implementation("sdpa")
    return fused


def adopt(bridge: Any, fused: nn.Module) -> None:
    """Keep the copy for this bridge, once it is known that the two can share a cache."""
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


def linear_memory(device: torch.device) -> AbstractContextManager[Any]:
    """A context in which a GPU's fused attention never falls back to its square kernel."""
    return nullcontext() if device.type == "cpu" else _RepeatedGroups()


class _RepeatedGroups(TorchFunctionMode):
    """Of CUDA's kernels that take linear memory, only flash attention reads grouped keys, and it
    needs half precision and a recent card. Elsewhere each head gets a copy of its group's keys.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if (
            func is scaled_dot_product_attention
            and kwargs.get("enable_gqa")
            and not _flash(*args[:3])
        ):
            query, *shared = args[:3]
            repeated = (x.repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in shared)
            return func(query, *repeated, *args[3:], **kwargs | {"enable_gqa": False})
        return func(*args, **kwargs)


def _flash(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> bool:
    cuda = torch.backends.cuda
    if not query.is_cuda:
        return False
    return cuda.can_use_flash_attention(cuda.SDPAParams(query, key, value, None, 0.0, False, True))
