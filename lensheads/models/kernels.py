"""Faster float32 linear layers on x86 processors.

PyTorch sends them to MKL, which runs at half speed on AMD processors. oneDNN ships in the same
build, does the same float32 arithmetic, and uses the full vector width.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_LARGE = 1 << 16  # weights below this size gain nothing


class _OneDnnLinear(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.nn.functional.linear and not kwargs and _suits(*args[:2]):
            return torch.ops.aten.mkldnn_linear(args[0].to_mkldnn(), *args[1:]).to_dense()
        return func(*args, **(kwargs or {}))


def _suits(x: Tensor, weight: Tensor) -> bool:
    plain = all(t.is_cpu and t.dtype == torch.float32 and t.numel() for t in (x, weight))
    return plain and weight.numel() >= _LARGE and weight.is_contiguous()


def fast_linear(weight: Tensor) -> AbstractContextManager[Any]:
    """A context for running the model that owns `weight`. `torch.backends.mkldnn` can veto it."""
    backends = torch.backends
    x86 = backends.mkl.is_available() and backends.mkldnn.is_available() and backends.mkldnn.enabled
    return (
        _OneDnnLinear()
        if x86 and weight.is_cpu and weight.dtype == torch.float32
        else nullcontext()
    )
