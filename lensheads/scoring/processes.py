"""Share a run between the processes of `accelerate launch`."""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch

from lensheads.errors import LensheadsError

T = TypeVar("T")


def launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


class Processes:
    """The processes of a run. Without a launcher it is this one alone."""

    def __init__(self, distributed: bool) -> None:
        self.rank, self.size, self.device = 0, 1, None
        if distributed and launched():
            from accelerate import PartialState

            # One process may finish hours before another.
            state = PartialState(cpu=not torch.cuda.is_available(), timeout=timedelta(days=7))
            self.rank, self.size, self.device = (
                state.process_index,
                state.num_processes,
                state.device,
            )

    def require_own_gpu(self, device: torch.device) -> None:
        """Refuse a model that is on another process's GPU, while this one's stands idle."""

        def check() -> list[None]:
            own = self.device
            if own is not None and own.type == device.type == "cuda" and own != device:
                raise LensheadsError(
                    f"Process {self.rank} has its model on {device}, but its own GPU is {own}. "
                    "Leave the device out when you load it, and each process takes its own."
                )
            return []

        self.each(check)

    def share(self, batches: list[list[int]], costs: list[int]) -> list[list[int]]:
        """This process's stretch of the batches, so that neighbours stay together."""
        total, before, mine = sum(costs), 0, []
        for batch, cost in zip(batches, costs, strict=True):
            if int((before + cost / 2) * self.size / total) == self.rank:
                mine.append(batch)
            before += cost
        return mine

    def each(self, work: Callable[[], list[T]]) -> list[T]:
        """Every process's list, joined. A user's error in one is raised in all."""
        if self.size == 1:
            return work()
        from accelerate.utils import gather_object

        try:
            mine: list[Any] = work()
        except LensheadsError as error:
            mine = [error]
        gathered = gather_object(mine)
        for entry in gathered:
            if isinstance(entry, LensheadsError):
                raise entry
        return gathered

    def first(self, work: Callable[[], T]) -> T:
        """The first process does the work, and all get its outcome."""
        return self.each(lambda: [work()] if self.rank == 0 else [])[0]
