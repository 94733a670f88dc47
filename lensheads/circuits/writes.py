"""What a head writes when it attends to one token alone, as logits.

    "embedding":  W_E[token] · W_V · W_O · W_U, literally, with no norm or bias
    "residual":   the stream after block 0 of [BOS, token], through the head's input norm, W_V, b_V,
                  W_O and the final norm

A deep model's first MLP rewrites each token, so later heads never see the embedding, and the
literal formula misses GPT-2's name movers. The default is "embedding" only for layer 0.
"""

from typing import Any

import torch
from einops import einsum
from jaxtyping import Float
from torch import Tensor

from lensheads.errors import LensheadsError, check_choice
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.adapter import ModelAdapter
from lensheads.models.projection import OutputProjection
from lensheads.models.recorder import not_finite

MAX_SOURCES = 5000


class Writer:
    """The writes of any head of one model, for one list of source tokens."""

    def __init__(self, adapter: ModelAdapter, sources: Any, state: str | None) -> None:
        if state is not None:
            check_choice("state", state, ("embedding", "residual"))
        vocabulary = Vocabulary(adapter.model)
        self.adapter, self.vocabulary, self._state = adapter, vocabulary, state
        self.sources = vocabulary.default_sources() if sources is None else vocabulary.many(sources)
        if len(self.sources) > MAX_SOURCES:
            raise LensheadsError(f"Got {len(self.sources):,} tokens; the limit is {MAX_SOURCES:,}.")
        self._residual: Tensor | None = None

    def state(self, layer: int) -> str:
        return self._state or ("residual" if layer else "embedding")

    def writes(self, layer: int, heads: list[int]) -> Float[Tensor, "head source d_model"]:
        """What each head adds to the stream for each source, before the final norm."""
        if self.state(layer) == "embedding":
            return self.literal(layer, heads, self.adapter.model.W_E[self.sources])
        attention, projection = (
            self.adapter.attention(layer),
            OutputProjection.of(self.adapter, layer),
        )
        states = self._after_block_0().to(projection.W_O.device)
        if norm := self.adapter.norm(layer, self.adapter.norm_names(layer)[0]):
            states = norm.module(states[None])[0]
        values = self._values(layer, heads, states)
        if attention.b_V is not None:
            values = values + attention.b_V[self._groups(attention.b_V, heads), None]
        if (clip := self.adapter.value_clip) is not None:
            values = values.clamp(-clip, clip)
        return self._finite(projection.finish(values @ projection.W_O[heads].float()))

    def literal(
        self, layer: int, heads: list[int], states: Float[Tensor, "source d_model"]
    ) -> Float[Tensor, "head source d_model"]:
        W_O = OutputProjection.of(self.adapter, layer).W_O[heads].float()
        return self._finite(self._values(layer, heads, states) @ W_O)

    def final(self, layer: int, writes: Tensor) -> Tensor:
        """Writes as the unembedding receives them."""
        norm, writes = self.adapter.final_norm, writes.to(self.adapter.device)
        if self.state(layer) == "embedding" or norm is None:
            return writes
        return norm.module(writes.reshape(1, -1, writes.shape[-1])).reshape(writes.shape).float()

    def logits(self, layer: int, final: Tensor, outputs: list[int] | slice) -> Tensor:
        logits = torch.nn.functional.linear(final, self.adapter.W_U.T[outputs].float())
        if self.state(layer) == "embedding":
            return logits
        return logits.add_(self.adapter.b_U[outputs]).mul_(self.adapter.logit_scale)

    def _values(self, layer: int, heads: list[int], states: Tensor) -> Tensor:
        W_V = self.adapter.attention(layer).W_V
        W_V = W_V[self._groups(W_V, heads)].float()
        return einsum(states.to(W_V), W_V, "source m, head m d -> head source d")

    def _groups(self, by_group: Tensor, heads: list[int]) -> list[int]:
        return [head * len(by_group) // self.adapter.n_heads for head in heads]

    def _finite(self, writes: Tensor) -> Tensor:
        if not writes.sum().isfinite():
            raise not_finite(self.adapter, "as a head's write")
        return writes

    def _after_block_0(self) -> Float[Tensor, "source d_model"]:
        if self._residual is None:
            adapter, seen, bos = self.adapter, list[Tensor](), self.vocabulary.bos()
            tokens = torch.tensor(
                [[*bos, source] for source in self.sources], device=adapter.device
            )
            with adapter.running([adapter.hook(0, "output", seen.append)]):
                adapter.forward(tokens, depth=1)
            self._residual = seen[0][:, -1]
        return self._residual
