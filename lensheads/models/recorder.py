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
    final_scale: Tensor | None = None  # [batch, query, 1], for a recorder that waits for it

    def at(self, steps: Int[Tensor, "batch step"]) -> "LayerAttention":
        """Only these queries of each row."""
        steps = steps.to(self.pattern.device)
        rows = torch.arange(len(steps), device=steps.device)[:, None]
        scale = self.final_scale
        scale = None if scale is None else scale.to(steps.device)[rows, steps]
        heads = torch.arange(self.pattern.shape[1], device=steps.device)[:, None]
        pattern = self.pattern[rows[..., None], heads, steps[:, None]]
        return LayerAttention(self.layer, pattern, self.values, self.projection.at(steps), scale)

    def rows(self, rows: slice) -> "LayerAttention":
        """Only these rows of the batch."""
        scale = None if self.final_scale is None else self.final_scale[rows]
        projection = self.projection.indexed(rows)
        return LayerAttention(self.layer, self.pattern[rows], self.values[rows], projection, scale)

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


# For a layer, and zeros in the shape of its heads' outputs: how edits scale and shift those, if so.
OutputEdits = Callable[[int, Tensor], tuple[Tensor, Tensor] | None]


class AttentionRecorder:
    """Calls `on_layer` with each attention layer's LayerAttention, as the model runs.

    `checked` are the queries at which the credits must add up to the layer's real write.
    With `final_scale`, the calls wait until the final norm's scale is known.
    """

    def __init__(
        self,
        adapter: ModelAdapter,
        on_layer: Callable[[LayerAttention], None],
        *,
        checked: Tensor | None = None,
        final_scale: bool = False,
    ) -> None:
        self.adapter, self.on_layer, self.checked = adapter, on_layer, checked
        self.waits = final_scale and adapter.final_norm is not None
        self.output_edits: OutputEdits | None = None
        self._seen: dict[str, Any] = {}
        self._lenders = {
            adapter.key_value_layer(n) for n in adapter.layers if adapter.key_value_layer(n) != n
        }
        self._lent: dict[int, Tensor] = {}  # the values that later layers will read
        self._waiting: list[LayerAttention] = []
        self._errors: dict[int, Tensor] = {}

    def hooks(self, *, cached: bool = False, depth: int | None = None) -> list[Hook]:
        """With a key-value cache, `see_values` takes the place of hook_v."""
        adapter, hooks = self.adapter, []
        for layer in (layer for layer in adapter.layers if depth is None or layer < depth):
            if not cached and adapter.key_value_layer(layer) == layer:
                hooks.append(adapter.hook(layer, "value", self._see_new_values))
            for site in ("pattern", "gate") if adapter.site(layer, "gate") else ("pattern",):
                hooks.append(adapter.hook(layer, site, partial(self._see, layer, site)))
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
                    "A hook that edits z or the attention output would do that. Make the change "
                    "with lh.Edit, whose effect can be split by source."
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

    def _gathered(self, layer: int) -> LayerAttention:
        seen, self._seen = self._seen, {}
        if (lender := self.adapter.key_value_layer(layer)) != layer:
            seen["values"] = self._lent[lender].to(seen["pattern"].device)
        if not {"pattern", "values"} <= seen.keys():
            raise ModelError(f"Layer {layer} of {self.adapter.name} shows no attention pattern.")
        pattern, values = seen["pattern"], seen["values"]
        if layer in self._lenders:
            self._lent[layer] = values
        projection = OutputProjection.of(self.adapter, layer)
        projection = projection.observed(seen.get("gate"), seen.get("scale"))
        if self.output_edits:
            batch, heads, queries, _ = pattern.shape
            zeros = values.new_zeros(()).expand(batch, queries, heads, values.shape[-1])
            if edits := self.output_edits(layer, zeros):
                projection = projection.edited(*edits)
        return LayerAttention(layer, pattern, values, projection)

    @torch.no_grad()
    def _close(self, layer: int, written: Tensor | None) -> None:
        attention = self._gathered(layer)
        if written is not None and self.checked is not None:
            steps = self.checked.to(written.device).clamp(max=written.shape[1] - 1)
            part, real = (
                attention.at(steps),
                written.take_along_dim(steps[..., None], dim=1).float(),
            )
            real = real * self.adapter.carried(layer)
            error = (part.projection.write(part.read(part.pattern)) - real).norm(dim=-1)
            self._errors[layer] = (
                error / (real.norm(dim=-1) + 1e-6 * self.adapter.carried(layer))
            ).max()
        if self.waits:
            self._waiting.append(attention)
        else:
            self.on_layer(attention)

    @torch.no_grad()
    def _release(self, scale: Tensor, hook: Any) -> None:
        scale = scale.to(self.adapter.device, torch.float32)  # beside the unembedding
        while self._waiting:
            self.on_layer(replace(self._waiting.pop(0), final_scale=scale))


def not_finite(adapter: ModelAdapter, where: str) -> ModelError:
    advice = "Check its weights and hooks." if adapter.dtype.itemsize > 2 else "Load it in float32."
    return ModelError(f"{adapter.name} gave NaN or infinite values {where}. {advice}")
