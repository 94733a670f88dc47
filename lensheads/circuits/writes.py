"""What a head writes when it attends to one token alone, and what that does to the logits.

    "embedding":  W_E[token] · W_V · W_O · W_U, literally, with no norm or bias
    "residual":   value(token) · W_O · norm · (W_U − its mean over the vocabulary)

The value is the one that the model's own layer computes from the token's state (sources.py), and
the norms have no bias and a frozen scale (typical.py). So a cell is a change in a logit, less the
shift that all logits share, which the softmax ignores. A layer costs its attention projections
on one row for each token.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from einops import einsum
from jaxtyping import Float
from torch import Tensor

from lensheads.circuits.sources import Seen, is_bare, run_layer, source_states
from lensheads.circuits.typical import Typical
from lensheads.models.adapter import ModelAdapter
from lensheads.models.projection import OutputProjection
from lensheads.models.recorder import AttentionRecorder, LayerAttention, not_finite

_CELLS = 1 << 24  # in one product


@dataclass(frozen=True)
class Writes:
    """The writes of some heads of one layer, in factors: a value, and the way out from there."""

    adapter: ModelAdapter
    values: Float[Tensor, "head source d_head"]
    projection: OutputProjection
    typical: Typical | None  # None for the literal formula

    @property
    def unit(self) -> str:
        """With its norms left out, a model's map has no real unit."""
        return "logits" if self.typical or is_bare(self.adapter) else "raw units"

    def of_heads(self, heads: slice | list[int]) -> "Writes":
        if heads == list(range(len(self.values))):  # spares a copy of W_O
            return self
        gate = self.projection.gate
        gate = None if gate is None else gate[:, :, heads]
        projection = replace(self.projection, W_O=self.projection.W_O[heads], gate=gate)
        return replace(self, values=self.values[heads], projection=projection)

    def of_sources(self, rows: slice | list[int]) -> "Writes":
        return replace(self, values=self.values[:, rows])

    def in_groups(self, cells: int) -> list["Writes"]:
        """A few heads at a time, if each will take that many numbers."""
        size = max(1, _CELLS // cells)
        return [self.of_heads(slice(h, h + size)) for h in range(0, len(self.values), size)]

    def vectors(self) -> Float[Tensor, "head source d_model"]:
        """What each head adds to the residual stream."""
        z = self.projection.gated(self.values.transpose(0, 1)[None])[0].transpose(0, 1)
        return self.projection.finish(z @ self.projection.W_O.float()).to(self.adapter.device)

    def logits(self, outputs: Sequence[int]) -> Float[Tensor, "head source output"]:
        """Each output's column is taken back into the head's own small space, and met there."""
        directions = self.adapter.W_U.T[list(outputs)].float()
        if self.typical:
            directions = directions - self.adapter.mean_unembedding
            directions = self.adapter.through_final_norm(directions, self.typical.final_scale)
        pulled = self.projection.pull(directions[None].to(self.values.device))[0]
        logits = einsum(self.values, pulled, "head source d, output head d -> head source output")
        if not logits.sum().isfinite():
            raise not_finite(self.adapter, "as a head's write")
        return logits.cpu()

    def all_logits(self) -> Float[Tensor, "head source vocab"]:
        """As `logits`, by the route that is shorter for few sources and the whole vocabulary."""
        final, norm = self.vectors(), self.adapter.final_norm
        if self.typical and self.typical.final_scale is not None and norm:
            final = norm.push(final) / self.typical.final_scale.to(final.device)
        logits = torch.cat([final @ W_U.float() for W_U in self.adapter.W_U.split(8192, 1)], -1)
        if self.typical:
            logits = (logits - logits.mean(dim=-1, keepdim=True)) * self.adapter.logit_scale
        return logits


class Writer:
    """The writes of any layer of one model, for one list of source tokens."""

    def __init__(self, adapter: ModelAdapter, sources: list[int]) -> None:
        self.adapter, self.sources = adapter, sources
        self._states: dict[int, Tensor] = {}
        self._typical: Typical | None = None

    def writes(self, layer: int, state: str) -> Writes:
        if state == "embedding":
            embeddings = source_states(self.adapter, self.sources, layer, state)
            return literal_writes(self.adapter, layer, embeddings)
        typical = self._typical = self._typical or Typical.of(self.adapter)
        attention = self._attention(layer)
        gate, scale = typical.gates.get(layer), typical.scales.get(layer)
        projection = replace(attention.projection, gate=gate, scale=scale)
        values = attention.values[:, :, 0].transpose(0, 1)
        return Writes(self.adapter, _for_each_head(self.adapter, values), projection, typical)

    def _attention(self, layer: int) -> LayerAttention:
        """The layer's attention, with each source as a sequence of its own."""
        if (kind := min(layer, 1)) not in self._states:
            self._states[kind] = source_states(self.adapter, self.sources, layer, "residual")
        seen: list[LayerAttention] = []

        def see(attention: LayerAttention) -> None:
            if attention.layer == layer:
                seen.append(attention)
                raise Seen

        hooks = AttentionRecorder(self.adapter, see).hooks(depth=layer + 1)
        tokens = torch.tensor(self.sources)[:, None]
        run_layer(self.adapter, layer, tokens, self._states[kind][:, None], hooks)
        return seen[0]


def literal_writes(
    adapter: ModelAdapter, layer: int, states: Float[Tensor, "source d_model"]
) -> Writes:
    W_V = adapter.W_V(layer).float()
    values = einsum(states.to(W_V), W_V, "source m, group m d -> group source d")
    bare = replace(OutputProjection.of(adapter, layer), norm=None, multiplier=1.0)
    return Writes(adapter, _for_each_head(adapter, values), bare, None)


def _for_each_head(
    adapter: ModelAdapter, values: Float[Tensor, "group source d_head"]
) -> Float[Tensor, "head source d_head"]:
    if not values.isfinite().all():
        raise not_finite(adapter, "as a head's value")
    return values.float().repeat_interleave(adapter.n_heads // len(values), dim=0)
