"""A short run, once for each model, that tests what the seam assumes about it."""

from functools import partial
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor

from lensheads.errors import ModelError
from lensheads.models.seam import Seam
from lensheads.models.tap import LayerView, Tap

_CHECKED: WeakSet[Any] = WeakSet()


def open_model(model: Any) -> Seam:
    """The seam of a model whose attention is causal and whose writes add up."""
    seam = Seam(model)
    if model not in _CHECKED and not seam.hooked:  # hooks may edit the stream on purpose
        try:
            _check(seam)
        except (RuntimeError, KeyError, AttributeError) as error:
            raise ModelError(f"{seam.name} is not built as lensheads expects: {error}") from error
        _CHECKED.add(model)
    return seam


def _check(seam: Seam) -> None:
    unseen = set(seam.layers)

    def look_back_only(view: LayerView) -> None:
        unseen.discard(view.layer)
        if view.pattern.triu(diagonal=1).gt(1e-6).any():
            raise ModelError(f"{seam.name} attends to later tokens: it is not a causal model.")

    tokens = torch.arange(3, device=seam.device)[None]
    tap = Tap(seam, look_back_only, checked=tokens)
    stream: dict[tuple[int, str], Tensor] = {}
    hooks = [
        seam.hook(layer, site, partial(stream.__setitem__, (layer, site)))
        for layer in seam.layers
        for site in ("input", "attention", "mlp", "output")
        if seam.site(layer, site)
    ]
    with seam.running(tap.hooks() + hooks):
        seam.forward(tokens)
    tap.confirm()
    if unseen:
        raise ModelError(f"Layer {min(unseen)} of {seam.name} shows no attention pattern.")
    for layer in seam.layers:
        parts = [t.float().flatten().cpu() for (at, _), t in stream.items() if at == layer]
        output = parts.pop()
        if (sum(parts) - output).norm() > 0.03 * max(part.norm() for part in parts):
            raise ModelError(
                f"Layer {layer} of {seam.name} does not add its attention and MLP outputs to the "
                "residual stream, so a head's credits do not add up to what reaches the logits."
            )
