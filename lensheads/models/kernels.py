"""Two faster routes to the same float32 arithmetic on a CPU.

- PyTorch sends linear layers to MKL. oneDNN ships in the same build, and is twice as fast on some
  processors and slower on others. So each size of product is timed both ways when it first occurs.
- A prefill that continues a cache gets an explicit mask, so attention computes the masked half too.
  The cached keys need no mask and the new ones are plainly causal, so the two parts run apart.

Both use operators that PyTorch does not promise to keep, so each is first tried against the public
one. `torch.backends.mkldnn.enabled = False` switches the first off.
"""

import timeit
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

_LARGE = 1 << 16  # weights below this size gain nothing
_ROWS = (4, 16, 64, 256, 1024)  # the sizes of product that are timed
_MARGIN = 0.8  # oneDNN must take less than this share of the time, so that noise cannot choose it

_wins: dict[tuple[int, ...], bool] = {}


def fast_kernels(weight: Tensor, *, continued: bool = False) -> AbstractContextManager[Any]:
    """A context for the model that owns `weight`. `continued`: it will continue a cache."""
    if not _plain(weight):
        return nullcontext()
    onednn = bool(torch.backends.mkldnn.enabled) and _onednn_works()
    two_parts = continued and _two_parts_work()
    return _Kernels(onednn, two_parts) if onednn or two_parts else nullcontext()


class _Kernels(TorchFunctionMode):
    def __init__(self, onednn: bool, two_parts: bool) -> None:
        super().__init__()
        self.onednn, self.two_parts = onednn, two_parts
        self._mask: Tensor | None = None  # every layer gets the same one, so it is examined once
        self._causal = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is linear and self.onednn and not kwargs and onednn_wins(*args[:2]):
            return onednn_linear(*args)
        if func is scaled_dot_product_attention and self._continues(args, kwargs.get("attn_mask")):
            return in_two_parts(*args, scale=kwargs.get("scale"))
        return func(*args, **kwargs)

    def _continues(self, qkv: Any, mask: Tensor | None) -> bool:
        if not self.two_parts or mask is None or mask.dtype != torch.bool:
            return False
        if len(qkv) != 3 or not _plain(*qkv):
            return False
        (_, heads, new, size), (_, groups, total, value_size) = qkv[0].shape, qkv[2].shape
        if mask is not self._mask:
            self._mask, self._causal = mask, mask.equal(torch.ones_like(mask).tril(total - new))
        alike = (heads, size) == (groups, value_size) and mask.shape[-2:] == (new, total)
        return self._causal and alike and 1 < new < total and not torch.is_grad_enabled()


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.aten.mkldnn_linear(x.to_mkldnn(), weight, bias).to_dense()


def onednn_wins(x: Tensor, weight: Tensor) -> bool:
    """Whether oneDNN is clearly the faster for a product of about this size."""
    if weight.numel() < _LARGE or not _plain(x, weight) or not weight.is_contiguous():
        return False
    count = x.numel() // x.shape[-1]
    rows = max((size for size in _ROWS if size <= count), default=1)
    key = rows, *weight.shape, torch.get_num_threads()
    if key not in _wins:
        sample, part = torch.ones(rows, weight.shape[1]), weight.detach()[:8192]

        def seconds(route: Callable[..., Tensor]) -> float:
            return timeit.timeit(lambda: route(sample, part), number=1)

        turns = [(seconds(onednn_linear), seconds(linear)) for _ in range(3)]
        ours, stock = map(min, zip(*turns, strict=True))
        _wins[key] = ours < _MARGIN * stock
    return _wins[key]


def in_two_parts(q: Tensor, k: Tensor, v: Tensor, *, scale: float | None = None) -> Tensor:
    attend, new = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu, q.shape[2]
    old, old_log_weight = attend(q, k[:, :, :-new], v[:, :, :-new], scale=scale)
    own, own_log_weight = attend(q, k[:, :, -new:], v[:, :, -new:], is_causal=True, scale=scale)
    return own.lerp(old, (old_log_weight - own_log_weight).sigmoid()[..., None])


@cache
@torch.inference_mode(False)
@torch.enable_grad()
def _onednn_works() -> bool:
    def both_ways(route: Callable[..., Tensor]) -> Tensor:
        x = _sample(2, 5, 24).requires_grad_()
        y = route(x, _sample(7, 24), _sample(7))
        return torch.cat([y.flatten(), torch.autograd.grad(y.square().sum(), x)[0].flatten()])

    return _agrees(lambda: both_ways(onednn_linear), both_ways(linear))


@cache
def _two_parts_work() -> bool:
    q, (k, v) = _sample(1, 2, 5, 8), _sample(2, 1, 2, 12, 8)
    mask = torch.ones(5, 12, dtype=torch.bool).tril(7)
    return _agrees(lambda: in_two_parts(q, k, v), scaled_dot_product_attention(q, k, v, mask))


def _agrees(private: Callable[[], Tensor], public: Tensor) -> bool:
    try:
        return torch.allclose(private(), public, rtol=1e-4, atol=1e-3)
    except (AttributeError, RuntimeError, TypeError, ValueError):  # it is absent, or has changed
        return False


def _sample(*shape: int) -> Tensor:
    generator = torch.Generator().manual_seed(len(shape))
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")


def _plain(*tensors: Tensor) -> bool:
    return all(t.is_cpu and t.dtype == torch.float32 and t.numel() for t in tensors)
