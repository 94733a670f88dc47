"""A quick way to tell, within one process, whether a model still computes what it did."""

from typing import Any

import torch

from lensheads.models.adapter import ModelAdapter


@torch.no_grad()
def snapshot(adapter: ModelAdapter, depth: int | None = None) -> list[Any]:
    """Equal for two calls if the edits, and all that lies below layer `depth`, are the same.

    A change through `.data` leaves no mark on a weight, so each is read once. A product with a
    fixed uneven vector does that at the speed of memory, and unlike a sum, it sees a swap.
    """
    blocks = list(adapter.model.blocks)
    later = [*blocks[depth or len(blocks) :], adapter.model.unembed]
    unused = {module for part in later for module in part.modules()}
    state: list[Any] = [adapter.edits]
    for module in (module for module in adapter.modules.values() if module not in unused):
        settings = vars(module)
        if "scaling" in settings:  # attention's, or a LoRA adapter's
            names = ("scaling", "_active_adapter", "_disable_adapters")
            state.append(repr([settings.get(name) for name in names]))
        state += [_mixed(weight) for weight in module._parameters.values() if weight is not None]
    return state


def _mixed(weight: torch.Tensor) -> bytes:
    rows = weight.reshape(-1, weight.shape[-1] if weight.ndim > 1 else 1)
    if rows.dtype.itemsize < 4 and rows.shape[1] % 2 == 0 and rows.is_contiguous():
        mixed = rows.view(torch.int32).sum(dim=1, dtype=torch.int32)  # halves would round it away
    else:
        mixed = rows @ torch.linspace(1, 2, rows.shape[1]).to(rows)
    return bytes(mixed.cpu().view(torch.uint8).numpy())
