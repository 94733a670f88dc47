"""The way from a head's output z to the residual stream, at a run's observed gate and scale:

    write = multiplier · post_norm((gate · z + added) W_O)

Most families have only W_O. Qwen3.5 has the gate, Gemma and OLMo 2 the norm, and Granite the
multiplier. Gemma 4 shrinks the stream after each block, so its multiplier is what is left of a
write at the final norm. An edit to a head's output scales its gate, and gives what is added.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from einops import einsum, rearrange
from jaxtyping import Float, Int
from torch import Tensor

from lensheads.models.adapter import ModelAdapter
from lensheads.models.norms import Norm


@dataclass(frozen=True)
class OutputProjection:
    W_O: Float[Tensor, "head d_head d_model"]
    b_O: Tensor | None
    norm: Norm | None
    multiplier: float
    gate: Tensor | None = None  # [batch, step, head, d_head]
    scale: Tensor | None = None  # [batch, step, 1]
    added: Tensor | None = None  # [batch, step, head, d_head]

    @classmethod
    def of(cls, adapter: ModelAdapter, layer: int) -> "OutputProjection":
        multiplier = getattr(adapter.model.blocks[layer], "residual_contribution_scale", 1.0)
        norm = adapter.norm(layer, adapter.norm_names(layer)[1])
        return cls(*adapter.output_weights(layer), norm, multiplier * adapter.carried(layer))

    def observed(self, gate: Tensor | None, scale: Tensor | None) -> "OutputProjection":
        """With what the gate's hook and the post-norm's scale hook saw."""
        if gate is not None:
            gate = rearrange(gate.sigmoid(), "b s (head d) -> b s head d", head=len(self.W_O))
        return replace(self, gate=gate, scale=scale)

    def edited(self, scale: Tensor, added: Tensor) -> "OutputProjection":
        return replace(self, gate=self.gated(scale), added=added)

    def at(self, steps: Int[Tensor, "batch step"]) -> "OutputProjection":
        return self.indexed((torch.arange(len(steps), device=steps.device)[:, None], steps))

    def indexed(self, index: Any) -> "OutputProjection":
        """With this index into the batch and step axes of what was observed."""
        gate, scale, added = (
            None if t is None else t[index] for t in (self.gate, self.scale, self.added)
        )
        return replace(self, gate=gate, scale=scale, added=added)

    def gated(self, z: Tensor) -> Tensor:
        """What `hook_z` holds, given the attention-weighted values."""
        return z if self.gate is None else z * self.gate

    def finish(self, x: Float[Tensor, "*any d_model"]) -> Float[Tensor, "*any d_model"]:
        """From W_O's output to the residual stream, less the norm's bias."""
        x = x.float() * self.multiplier
        x = self.norm.push(x) if self.norm else x
        return x if self.scale is None else x / self.scale

    def write(
        self, z: Float[Tensor, "batch step head d_head"]
    ) -> Float[Tensor, "batch step d_model"]:
        """The whole layer's write, biases included."""
        stacked = rearrange(self.W_O, "head d_head d_model -> d_model (head d_head)")
        z = self.gated(z) if self.added is None else self.gated(z) + self.added
        x = self.finish(torch.nn.functional.linear(z.flatten(2), stacked, self.b_O))
        return x if self.norm is None or self.norm.bias is None else x + self.norm.bias

    def pull(
        self, direction: Float[Tensor, "batch step d_model"]
    ) -> Float[Tensor, "batch step head d_head"]:
        """A residual direction in each head's own space: direction · write = Σ pull · z."""
        direction = direction.to(self.W_O.device) * self.multiplier
        direction = self.norm.pull(direction) if self.norm else direction
        direction = direction if self.scale is None else direction / self.scale
        pulled = einsum(direction, self.W_O.float(), "b s d_model, head d d_model -> b s head d")
        return self.gated(pulled)
