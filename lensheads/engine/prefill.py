"""Phase one: read the contexts, reusing whatever beginning they share with the last ones read."""

import os
from collections.abc import Sequence

from lensheads.engine.budget import Budget
from lensheads.engine.past import Past
from lensheads.models.seam import Seam

_ONE_PASS = 2048  # up to this length, a user's hooks see each prompt whole, as they expect


class Prefiller:
    """Holds one context's cache at a time. Layers from `depth` up are never run."""

    def __init__(self, seam: Seam, *, depth: int | None = None) -> None:
        self.seam, self.depth, self.budget = seam, depth, Budget.of(seam)
        self._held: tuple[list[int], Past] | None = None

    def prefill(self, contexts: Sequence[list[int]], *, longest: int) -> Past:
        """A past with one row for each context. `longest` is the length that probes will reach."""
        seam = self.seam
        switched = seam.rope_switch is not None and longest > seam.rope_switch
        if switched and len(contexts[0]) > (seam.rope_switch or 0):
            past = Past.empty(seam)  # only a single chunk is rotated as the probe will be
            past.extend(contexts, at_once=True, depth=self.depth)
            return past
        if switched or not seam.keeps_cache or (seam.hooked and longest <= _ONE_PASS):
            return Past(seam, None, [0] * len(contexts))

        shared = common_beginning(contexts)
        trunk = self._take(shared)
        trunk.extend([shared[trunk.width :]], depth=self.depth)
        self._held = shared, trunk
        past = trunk.fork([0] * len(contexts))
        past.extend([row[len(shared) :] for row in contexts], depth=self.depth)
        return past

    def forget(self) -> None:
        self._held = None

    def _take(self, tokens: list[int]) -> Past:
        """The held past, cut back to what it shares with `tokens`. A failure then leaves none."""
        held, self._held = self._held, None
        keep = len(common_beginning([held[0], tokens])) if held else 0
        if not held or not keep or (self.seam.hybrid and keep < len(held[0])):
            return Past.empty(self.seam)
        held[1].crop(keep)
        return held[1]


def common_beginning(rows: Sequence[list[int]]) -> list[int]:
    return list(os.path.commonprefix(list(rows)))  # noqa: RUF071 - these are not paths
