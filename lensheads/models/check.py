"""A short run, once for each model, that tests what the seam assumes about it."""

from functools import partial
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor

from lensheads.errors import ModelError
from lensheads.models.adapter import ModelAdapter
from lensheads.models.recorder import AttentionRecorder, LayerAttention

_CHECKED: WeakSet[Any] = WeakSet()


def open_model(model: Any) -> ModelAdapter:
    """The seam of a model whose attention is causal and whose writes add up."""
    adapter = ModelAdapter(model)
    if model not in _CHECKED and not adapter.hooked:  # hooks may edit the stream on purpose
        try:
            _check(adapter)
        except (RuntimeError, KeyError, AttributeError) as error:
            raise ModelError(
                f"{adapter.name} is not built as lensheads expects: {error}"
            ) from error
        _CHECKED.add(model)
    return adapter


def _check(adapter: ModelAdapter) -> None:
    unseen = set(adapter.layers)

    def look_back_only(view: LayerAttention) -> None:
        unseen.discard(view.layer)
        if view.pattern.triu(diagonal=1).gt(1e-6).any():
            raise ModelError(f"{adapter.name} attends to later tokens: it is not a causal model.")

    tokens = torch.arange(3, device=adapter.device)[None]
    recorder = AttentionRecorder(adapter, look_back_only, checked=tokens)
    stream: dict[tuple[int, str], Tensor] = {}
    hooks = [
        adapter.hook(layer, site, partial(stream.__setitem__, (layer, site)))
        for layer in adapter.layers
        for site in ("input", "attention", "mlp", "output")
        if adapter.site(layer, site)
    ]
    with adapter.running(recorder.hooks() + hooks):
        adapter.forward(tokens)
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
