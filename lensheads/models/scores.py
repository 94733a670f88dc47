"""A layer's queries, keys and scores, exactly as the model computes them.

Hook points do not give these on every family: some fire before a norm or a rotation, and on OPT,
GPT-J and native models `hook_attn_scores` holds the pattern. But every eager attention multiplies
its final queries by its final keys, and soon takes a softmax. We watch for those two calls.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lensheads.errors import ModelError
from lensheads.models.adapter import Hook, ModelAdapter

# For each product, where its two factors stand among the arguments.
_PRODUCTS = {
    "matmul": slice(0, 2),
    "__matmul__": slice(0, 2),
    "bmm": slice(0, 2),
    "baddbmm": slice(1, 3),
}


@dataclass(frozen=True)
class LayerScores:
    """Queries and keys are after every norm and rotation. Scores are what the softmax receives."""

    queries: Float[Tensor, "row head position d"]
    keys: Float[Tensor, "row head position d"]
    scores: Float[Tensor, "row head position position"]


def layer_scores(
    adapter: ModelAdapter,
    layer: int,
    run: Callable[[list[Hook]], Any],
    product: float | None = None,
) -> LayerScores:
    """Watch one layer while `run` makes a pass with some hooks. It ends at that layer's softmax.

    With `product`, every query · key is replaced by that number, which shows what follows it.
    """
    watch = _Watch(adapter.n_heads, product)

    def begin(*_: Any) -> None:
        watch.begun = True

    try:
        with watch:
            run([((adapter.attention(layer), "before"), begin)])
    except _Found as found:
        return found.args[0]
    raise ModelError(
        f"Layer {layer} of {adapter.name} does not take a softmax of queries times keys in a "
        "way that lensheads can follow, so it has no QK map."
    )


class _Found(Exception):
    pass


class _Watch(TorchFunctionMode):
    def __init__(self, n_heads: int, product: float | None) -> None:
        super().__init__()
        self.n_heads, self.product, self.begun = n_heads, product, False
        self._factors: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", "") if self.begun else "", kwargs or {}
        if name == "softmax" and self._factors:
            raise _Found(self._seen(args[0]))
        if name == "cat" and self._factors and args[0][-1].shape[-1] == 1:
            raise _Found(self._seen(args[0][0]))  # gpt-oss appends a sink, and then shifts the row
        if name in _PRODUCTS:
            named = [kwargs[key] for key in ("batch1", "batch2") if key in kwargs]
            factors = named or list(args[_PRODUCTS[name]])
            if min(f.ndim for f in factors) > 2 and factors[0].shape[-2] == factors[1].shape[-1]:
                self._factors = factors
                if self.product is not None:
                    return self._replaced(func, args, kwargs)
        return func(*args, **kwargs)

    def _replaced(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Tensor:
        """In float32, so that the steps after it lose nothing in half precision."""
        replaced = torch.full_like(func(*args, **kwargs), self.product or 0, dtype=torch.float32)
        if func.__name__ == "baddbmm":
            return replaced * kwargs.get("alpha", 1) + args[0].float() * kwargs.get("beta", 1)
        return replaced

    def _seen(self, scores: Tensor) -> LayerScores:
        queries, keys = self._factors
        length, size = queries.shape[-2:]
        queries, keys = torch.broadcast_tensors(queries, keys.mT)  # keys that heads share
        shape = -1, self.n_heads, length
        scores = scores.reshape(*shape, length)
        return LayerScores(queries.reshape(*shape, size), keys.reshape(*shape, size), scores)
