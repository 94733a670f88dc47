"""Hooks that gather what each attention layer read and wrote, and check that it adds up."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from einops import einsum, rearrange
from jaxtyping import Float, Int
from torch import Tensor

from lensheads.errors import LensheadsError, ModelError
from lensheads.models.adapter import FINAL_SCALE, Hook, ModelAdapter
from lensheads.models.projection import OutputProjection


@dataclass(frozen=True)
class LayerAttention:
    """One layer's attention in one run. Query head h reads value group h // (heads per group)."""

    layer: int
    pattern: Float[Tensor, "batch head query source"]
    values: Float[Tensor, "batch group source d_head"]
    projection: OutputProjection
    final_scale: Tensor | None = None  # [batch, query, 1], for a tap that waits for it
    gradient: Tensor | None = None  # [batch, query, head, d_head], for a run that takes one

    def at(self, steps: Int[Tensor, "batch step"]) -> "LayerAttention":
        """Only these queries of each row."""
        steps = steps.to(self.pattern.device)
        rows = torch.arange(len(steps), device=steps.device)[:, None]
        final_scale, gradient = (
            None if t is None else t.to(steps.device)[rows, steps]
            for t in (self.final_scale, self.gradient)
        )
        pattern = rearrange(self.pattern[rows, :, steps], "b step head j -> b head step j")
        return LayerAttention(
            self.layer, pattern, self.values, self.projection.at(steps), final_scale, gradient
        )

    def among(self, sources: Int[Tensor, "batch source"]) -> "LayerAttention":
        """Only these sources of each row. No gradient flows into their values."""
        sources = sources.to(self.pattern.device)[:, None]
        pattern = self.pattern.take_along_dim(sources[:, :, None], dim=-1)
        values = self.values.detach().take_along_dim(sources[..., None], dim=2)
        return replace(self, pattern=pattern, values=values)

    def read(
        self, weights: Float[Tensor, "batch head query source"]
    ) -> Float[Tensor, "batch query head d_head"]:
        """Σ_j weights_j v_j. With the pattern as weights, that is each head's output."""
        grouped = rearrange(weights, "b (g h) q j -> b g h q j", g=self.values.shape[1])
        z = einsum(grouped.to(self.values.dtype), self.values, "b g h q j, b g j d -> b q g h d")
        return rearrange(z, "b q g h d -> b q (g h) d")

    def along(
        self, direction: Float[Tensor, "batch query head d_head"]
    ) -> Float[Tensor, "batch head query source"]:
        """direction · v_j for every source j, with no [head, source, d_model] tensor."""
        grouped = rearrange(direction.float(), "b q (g h) d -> b q g h d", g=self.values.shape[1])
        dots = einsum(grouped, self.values.float(), "b q g h d, b g j d -> b g h q j")
        return rearrange(dots, "b g h q j -> b (g h) q j")


class AttentionRecorder:
    """Calls `on_layer` with a LayerView of each attention layer, as the model runs.

    `checked` are the queries at which the credits must add up to the layer's real write.
    With `edit_z`, `on_layer` is not called: each head's output is replaced by what that returns.
    """

    def __init__(
        self,
        adapter: ModelAdapter,
        on_layer: Callable[[LayerAttention], None] | None = None,
        *,
        checked: Tensor | None = None,
        final_scale: bool = False,
        edit_z: Callable[[LayerAttention, Tensor], Tensor] | None = None,
    ) -> None:
        self.adapter, self.on_layer, self.checked, self.edit_z = adapter, on_layer, checked, edit_z
        self.waits = final_scale and adapter.final_norm is not None
        self._seen: dict[str, Any] = {}
        self._waiting: list[LayerAttention] = []
        self._errors: dict[int, Tensor] = {}

    def hooks(self, *, cached: bool = False, depth: int | None = None) -> list[Hook]:
        """With a key-value cache, `see_values` takes the place of hook_v."""
        adapter, hooks = self.adapter, []
        for layer in (layer for layer in adapter.layers if depth is None or layer < depth):
            if not cached:
                hooks.append(adapter.hook(layer, "value", self._see_new_values))
            if self.edit_z and (module := adapter.opaque_attention(layer)):
                hooks.append(adapter.hook(layer, "z", partial(self._see, layer, "z")))
                hooks.append((module, partial(self._edit_afterwards, layer)))
                continue
            for site in ("pattern", "gate") if adapter.site(layer, "gate") else ("pattern",):
                hooks.append(adapter.hook(layer, site, partial(self._see, layer, site)))
            if self.edit_z:
                hooks.append(adapter.hook(layer, "z", partial(self._edit, layer)))
                continue
            if adapter.norm(layer, post := adapter.norm_names(layer)[1]):
                hooks.append((f"blocks.{layer}.{post}.hook_scale", self._see_scale))
            hooks.append(adapter.hook(layer, "attention", partial(self._see, layer, "written")))
        return [*hooks, (FINAL_SCALE, self._release)] if self.waits else hooks

    def replay(self, cache: Any) -> None:
        """Feed the same hooks from an ActivationCache."""
        for name, hook in self.hooks():
            tensor = self.adapter.cached(cache, name)
            if tensor is None and not name.endswith("hook_attn_out"):
                raise LensheadsError(f"The cache lacks {name}. Run with a wider names_filter.")
            hook(tensor, None)

    def see_values(self, values: Float[Tensor, "batch group source d_head"]) -> None:
        self._seen = {"values": values}  # the first thing that a layer shows

    def confirm(self) -> None:
        """After a run: refuse it if some layer's write was not the sum of its credits."""
        tolerance = 2e-3 if self.adapter.dtype.itemsize > 2 else 5e-2
        for layer, error in self._errors.items():
            if not error.isfinite():
                raise not_finite(self.adapter, f"in layer {layer}")
            if error > tolerance:
                cause = (
                    "A hook that edits z or the attention output, as lh.removed does, would do "
                    "that: remove it."
                    if self.adapter.hooked
                    else "Either a hook edited z in this run, or lensheads does not know how "
                    "this model family writes to the residual stream."
                )
                raise ModelError(
                    f"In layer {layer} of {self.adapter.name}, pattern · V · W_O does not add up "
                    f"to what attention wrote (off by {float(error):.1%}), so the numbers would be "
                    f"wrong. {cause}"
                )

    def _see_new_values(self, values: Tensor) -> None:
        if (clip := self.adapter.value_clip) is not None:
            values = values.clamp(-clip, clip)
        self.see_values(rearrange(values, "batch source group d -> batch group source d"))

    def _see(self, layer: int, what: str, tensor: Tensor | None) -> None:
        self._seen[what] = tensor
        if "pattern" in self._seen and "written" in self._seen:  # in either order
            self._close(layer, self._seen["written"])

    def _see_scale(self, scale: Tensor, hook: Any) -> None:
        self._seen["scale"] = scale.float()

    def _view(self, layer: int) -> LayerAttention:
        seen, self._seen = self._seen, {}
        if not {"pattern", "values"} <= seen.keys():
            raise ModelError(f"Layer {layer} of {self.adapter.name} shows no attention pattern.")
        projection = OutputProjection.of(self.adapter, layer).observed(
            seen.get("gate"), seen.get("scale")
        )
        return LayerAttention(layer, seen["pattern"], seen["values"], projection)

    def _edit(self, layer: int, z: Tensor) -> Tensor:
        assert self.edit_z
        return self.edit_z(self._view(layer), z)

    def _edit_afterwards(self, layer: int, module: Any, args: Any, output: Any) -> Any:
        """Where the pattern shows only once attention is over, W_O is applied a second time."""
        self._seen["pattern"] = output[1]
        z = self._edit(layer, self._seen["z"])
        return OutputProjection.of(self.adapter, layer).write(z).to(z.dtype), *output[1:]

    @torch.no_grad()
    def _close(self, layer: int, written: Tensor | None) -> None:
        view = self._view(layer)
        if written is not None and self.checked is not None:
            steps = self.checked.to(written.device).clamp(max=written.shape[1] - 1)
            part, real = view.at(steps), written.take_along_dim(steps[..., None], dim=1).float()
            error = (part.projection.write(part.read(part.pattern)) - real).norm(dim=-1)
            self._errors[layer] = (error / (real.norm(dim=-1) + 1e-6)).max()
        if self.waits:
            self._waiting.append(view)
        elif self.on_layer:
            self.on_layer(view)

    @torch.no_grad()
    def _release(self, scale: Tensor, hook: Any) -> None:
        while self._waiting and self.on_layer:
            self.on_layer(replace(self._waiting.pop(0), final_scale=scale.float()))


def not_finite(adapter: ModelAdapter, where: str) -> ModelError:
    advice = "Check its weights and hooks." if adapter.dtype.itemsize > 2 else "Load it in float32."
    return ModelError(f"{adapter.name} gave NaN or infinite values {where}. {advice}")
