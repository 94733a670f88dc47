"""A short run, once for each model, that tests what the adapter assumes about it."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from lensheads.errors import LensheadsError, ModelError
from lensheads.models.adapter import ModelAdapter
from lensheads.models.recorder import AttentionRecorder, LayerAttention


def open_model(model: Any, *, analysis: bool = True) -> ModelAdapter:
    """The adapter of a model whose attention is causal and whose writes add up."""
    adapter = ModelAdapter(model)
    kind = adapter.device.type
    if analysis and torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
        raise LensheadsError(
            "torch.autocast would round the sums that lensheads takes in float32. Call it outside "
            "that block, and for speed, load the model with dtype='bfloat16'."
        )
    if not adapter.handle.checked:
        try:
            _check(adapter)
        except (RuntimeError, KeyError, AttributeError) as error:
            raise ModelError(
                f"{adapter.name} is not built as lensheads expects: {error}"
            ) from error
        adapter.handle.checked = True
    return adapter


def _check(adapter: ModelAdapter) -> None:
    unseen = set(adapter.layers)

    def look_back_only(seen: LayerAttention) -> None:
        unseen.discard(seen.layer)
        if seen.pattern.triu(diagonal=1).gt(1e-6).any():
            raise ModelError(f"{adapter.name} attends to later tokens: it is not a causal model.")

    tokens = torch.arange(3, device=adapter.device)[None]
    recorder = AttentionRecorder(adapter, look_back_only, checked=tokens)
    stream: dict[tuple[int, str], Tensor] = {}
    hooks = [
        adapter.hook(layer, site, partial(stream.__setitem__, (layer, site)))
        for layer in adapter.layers
        for site in ("residual", "attention", "mlp", "block output")
        if adapter.site(layer, site)
    ]
    sizes: list[int] = []

    def see_output(block: Any, args: Any, output: Any) -> None:
        sizes.append(0 if isinstance(output, Tensor) else len(output))

    hooks += [((block, "after"), see_output) for block in adapter.model.blocks]
    with adapter.inspecting(recorder.hooks() + hooks):
        adapter.forward(tokens)
    adapter.handle.block_outputs = sizes
    recorder.confirm()
    if unseen:
        raise ModelError(f"Layer {min(unseen)} of {adapter.name} shows no attention pattern.")
    for layer in adapter.layers:
        parts = [t.float().flatten().cpu() for (at, _), t in stream.items() if at == layer]
        output = parts.pop()
        if (sum(parts) - output).norm() > 0.03 * max(part.norm() for part in parts):
            raise ModelError(
                f"Layer {layer} of {adapter.name} does not add its attention and MLP outputs to "
                "the residual stream, so a head's credits do not add up to what reaches the logits."
            )
