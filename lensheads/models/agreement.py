"""Short runs that show whether two routes through a model give the same logits.

The engine has shortcuts: it continues a cache, fills that cache with the fused copy, and skips the
layers below an edit. It takes each one only on a model where it changes nothing.
"""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from lensheads.models.adapter import ModelAdapter

_LENGTH, _CACHED = 8, 5
Logits = Float[Tensor, "position vocab"]


def sample_tokens(device: torch.device, vocabulary: int) -> Int[Tensor, "1 position"]:
    return torch.arange(1, _LENGTH + 1, device=device)[None] * 29 % vocabulary


def distance(ours: Logits, theirs: Logits) -> float:
    """Relative to the logits' spread, since their mean can be large and means nothing."""
    ours, theirs = (x.float().cpu() for x in (ours, theirs))
    return float((ours - theirs).std(dim=-1).mean() / (theirs.std(dim=-1).mean() + 1e-12))


def tolerance(dtype: torch.dtype) -> float:
    return 2e-3 if dtype.itemsize > 2 else 0.25


class Routes:
    """The logits of one whole pass, to hold each shortcut against."""

    def __init__(self, adapter: ModelAdapter) -> None:
        self.adapter, self._top = adapter, adapter.n_layers - 1
        self.tokens = sample_tokens(adapter.device, adapter.W_U.shape[1])[:, : adapter.window]
        streams: list[Tensor] = []
        with adapter.inspecting([adapter.hook(self._top, "residual", streams.append)]):
            self.logits = adapter.model(self.tokens)[0]
        self._stream = streams[0]

    def continues_cache(self, filler: Any = None) -> bool:
        """Whether the bridge can go on from a cache that it, or the fused copy, has filled."""
        from transformers import DynamicCache

        def continued() -> Tensor:
            cache = {"past_key_values": DynamicCache(config=self.adapter.config), "use_cache": True}
            (filler or self.adapter.model)(self.tokens[:, :_CACHED], logits_to_keep=1, **cache)
            return self.adapter.model(self.tokens[:, _CACHED:], **cache)[0]

        return self._agrees(continued)

    def skips_layers(self) -> bool:
        """Whether the last layer needs nothing from the others but the stream."""
        every = torch.arange(self.tokens.shape[1], device=self.tokens.device)[None]

        def resumed() -> Any:
            resume = self._top, self._stream
            return self.adapter.forward(self.tokens, logits_at=every, resume=resume)

        return self._agrees(lambda: resumed()[0])

    def _agrees(self, route: Callable[[], Tensor]) -> bool:
        """A route that fails, in whatever way the model's own code does, is one not to take."""
        try:
            with self.adapter.inspecting():
                logits = route()
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            return False
        return distance(logits, self.logits[-len(logits) :]) <= tolerance(self.adapter.dtype)
