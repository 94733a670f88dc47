"""Phase one: read the contexts, reusing whatever beginning they share with the last ones read."""

import os
from collections.abc import Sequence

from lensheads.engine.budget import Budget, require_room_for_whole_pass
from lensheads.engine.prefix import PrefixCache
from lensheads.models.adapter import ModelAdapter


class Prefiller:
    """Holds one context's cache at a time. Layers from `depth` up are never run."""

    def __init__(self, adapter: ModelAdapter, *, depth: int | None = None) -> None:
        self.adapter, self.depth, self.budget = adapter, depth, Budget.of(adapter)
        self._held: tuple[list[int], PrefixCache] | None = None

    def prefill(self, contexts: Sequence[list[int]], *, longest: int) -> PrefixCache:
        """A cache with one row for each context. Its prompts will reach the length `longest`."""
        adapter = self.adapter
        switched = adapter.rope_switch is not None and longest > adapter.rope_switch
        if switched and adapter.keeps_cache and len(contexts[0]) > (adapter.rope_switch or 0):
            prefix = PrefixCache.empty(adapter)  # only one chunk is rotated as the suffix will be
            prefix.extend(contexts, at_once=True, depth=self.depth)
            return prefix
        if switched or not adapter.keeps_cache:
            require_room_for_whole_pass(adapter, longest)
            return PrefixCache(adapter, None, [0] * len(contexts))

        shared = common_beginning(contexts)
        trunk = self._take(shared)
        trunk.extend([shared[trunk.width :]], depth=self.depth)
        self._held = shared, trunk
        prefix = trunk.fork([0] * len(contexts))
        prefix.extend([row[len(shared) :] for row in contexts], depth=self.depth)
        return prefix

    def forget(self) -> None:
        self._held = None

    def _take(self, tokens: list[int]) -> PrefixCache:
        """The held cache, cut back to what it shares with `tokens`. A failure then leaves none."""
        held, self._held = self._held, None
        keep = len(common_beginning([held[0], tokens])) if held else 0
        if not held or not keep or (self.adapter.hybrid and keep < len(held[0])):
            return PrefixCache.empty(self.adapter)
        held[1].crop(keep)
        return held[1]


def common_beginning(rows: Sequence[list[int]]) -> list[int]:
    return list(os.path.commonprefix(list(rows)))  # noqa: RUF071 - these are not paths
