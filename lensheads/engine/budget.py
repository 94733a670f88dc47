"""How much to run at once."""

from dataclasses import dataclass

import psutil
import torch

from lensheads.errors import LensheadsError
from lensheads.models.adapter import ModelAdapter


@dataclass(frozen=True)
class Budget:
    """Sizes in tokens, which suit the device. They change speed and memory, never the scores."""

    chunk: int  # of a prefill step that continues a cache
    short: int  # the longest context that is batched with others
    batch: int  # rows times length, in one batch

    @classmethod
    def of(cls, adapter: ModelAdapter) -> "Budget":
        return cls(1024, 256, 4096) if adapter.device.type == "cpu" else cls(8192, 1024, 32768)

    def rows(self, held: int, length: int) -> int:
        """How many prompts of this length to run at once, on a cache of `held` tokens."""
        return max(1, min(self.batch // 4 // max(1, length - held), 2 * self.batch // length))


def require_room_for_whole_pass(adapter: ModelAdapter, length: int) -> None:
    """With no cache, a layer holds its square of attention three times over."""
    needed = 4 * length * (3 * adapter.n_heads * length + adapter.W_U.shape[1])
    if adapter.device.type == "cuda":
        free = torch.cuda.mem_get_info(adapter.device)[0]
        free += torch.cuda.memory_reserved(adapter.device)
        free -= torch.cuda.memory_allocated(adapter.device)
    else:
        free = psutil.virtual_memory().available
    if needed > free:
        why = (
            "Your hooks must see the whole prompt" if adapter.hooked else "This model must read it"
        )
        advice = ", or make the change with lh.Edit, which works in chunks" * adapter.hooked
        raise LensheadsError(
            f"A prompt of {length:,} tokens does not fit in memory. {why} in one pass, which takes "
            f"about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. Shorten it{advice}."
        )
