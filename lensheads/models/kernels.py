"""Two faster routes to the same float32 arithmetic, on x86 processors.

- PyTorch sends linear layers to MKL, which runs at half speed on AMD processors. oneDNN ships in
  the same build, and uses the full vector width.
- A prefill that continues a cache gets an explicit mask, so attention computes the masked half too.
  The cached keys need no mask and the new ones are plainly causal, so the two parts run apart.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

_LARGE = 1 << 16  # weights below this size gain nothing


class _Kernels(TorchFunctionMode):
    _mask: Tensor | None = None  # every layer gets the same one, so it is examined once
    _causal = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is linear and not kwargs and _plain(*args[:2]) and _large(args[1]):
            return torch.ops.aten.mkldnn_linear(args[0].to_mkldnn(), *args[1:]).to_dense()
        if func is scaled_dot_product_attention and self._continues(args, kwargs.get("attn_mask")):
            return _in_two_parts(*args, scale=kwargs.get("scale"))
        return func(*args, **kwargs)

    def _continues(self, qkv: Any, mask: Tensor | None) -> bool:
        if mask is None or mask.dtype != torch.bool or len(qkv) != 3 or not _plain(*qkv):
            return False
        (_, heads, new, size), (_, groups, total, value_size) = qkv[0].shape, qkv[2].shape
        if mask is not self._mask:
            self._mask, self._causal = mask, mask.equal(torch.ones_like(mask).tril(total - new))
        alike = (heads, size) == (groups, value_size) and mask.shape[-2:] == (new, total)
        return self._causal and alike and 1 < new < total and not torch.is_grad_enabled()


def _in_two_parts(q: Tensor, k: Tensor, v: Tensor, *, scale: float | None) -> Tensor:
    attend, new = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu, q.shape[2]
    old, old_log_weight = attend(q, k[:, :, :-new], v[:, :, :-new], scale=scale)
    own, own_log_weight = attend(q, k[:, :, -new:], v[:, :, -new:], is_causal=True, scale=scale)
    return own.lerp(old, (old_log_weight - own_log_weight).sigmoid()[..., None])


def _plain(*tensors: Tensor) -> bool:
    return all(t.is_cpu and t.dtype == torch.float32 and t.numel() for t in tensors)


def _large(weight: Tensor) -> bool:
    return weight.numel() >= _LARGE and weight.is_contiguous()


def fast_kernels(weight: Tensor) -> AbstractContextManager[Any]:
    """A context for the model that owns `weight`. `torch.backends.mkldnn.enabled` can veto it."""
    backends = torch.backends
    x86 = backends.mkl.is_available() and backends.mkldnn.is_available() and backends.mkldnn.enabled
    return _Kernels() if x86 and _plain(weight) else nullcontext()
