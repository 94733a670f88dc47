"""A layer norm or RMS norm as an affine map, once its scale is known:

norm(x) = gain · (x − mean(x)) / scale + bias        (an RMS norm subtracts no mean)
"""

from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor


@dataclass(frozen=True)
class Norm:
    module: Any
    gain: Tensor | float
    bias: Tensor | None
    centred: bool

    @classmethod
    def of(cls, module: Any) -> "Norm | None":
        inner = getattr(module, "original_component", module)
        if inner is None or isinstance(inner, torch.nn.Identity):
            return None
        if inner is module:  # a HookedTransformer's
            gain, bias = getattr(module, "w", None), getattr(module, "b", None)
            centred, offset = "RMS" not in type(module).__name__, False
        else:
            gain, bias = getattr(inner, "weight", None), getattr(inner, "bias", None)
            centred = not module.uses_rms_norm
            everywhere = getattr(module.config, "rmsnorm_uses_offset", False)
            offset = getattr(module, "uses_weight_offset", everywhere)  # Gemma's gain is 1 + weight
        return cls(
            module,
            gain=1.0 if gain is None else gain.detach().float() + offset,
            bias=None if bias is None else bias.detach().float(),
            centred=centred,
        )

    def push(self, x: Float[Tensor, "*any d_model"]) -> Float[Tensor, "*any d_model"]:
        """The linear part, at scale 1."""
        return self._centre(x) * self._gain_beside(x)

    def pull(self, direction: Float[Tensor, "*any d_model"]) -> Float[Tensor, "*any d_model"]:
        """The transpose of `push`: direction · push(x) = pull(direction) · x."""
        return self._centre(direction * self._gain_beside(direction))

    def _gain_beside(self, x: Tensor) -> Tensor | float:
        """A tied unembedding is on the first device, and the final norm on the last."""
        return self.gain.to(x.device) if isinstance(self.gain, Tensor) else self.gain

    def _centre(self, x: Tensor) -> Tensor:
        return x - x.mean(dim=-1, keepdim=True) if self.centred else x
