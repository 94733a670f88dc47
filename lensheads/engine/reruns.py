"""Run the same prompts under many edits, computing only what each edit can change.

The tokens before the first edited position are in a prefix that all runs share. The layers below
the first edited one are skipped: the intact run's residual stream stands in for them.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from lensheads.engine.budget import Budget
from lensheads.engine.edits import Edit, first_layer, first_position
from lensheads.engine.layout import Positions
from lensheads.engine.prefix import PrefixCache
from lensheads.engine.suffix import SuffixRun


class Variant(NamedTuple):
    row: int
    edits: Sequence[Edit]


class Reruns:
    """Run `intact` first, and then `runs`. `layers` are those at which variants may begin.

    `base` are edits that each row has in every run, the intact one too.
    """

    def __init__(
        self,
        prefix: PrefixCache,
        rows: Positions,
        last: Sequence[int],
        layers: Collection[int],
        base: Sequence[Sequence[Edit]] = (),
    ) -> None:
        self._base = base or [[]] * len(rows)
        self.prefix, self.adapter, self.rows, self.last = prefix, prefix.adapter, rows, last
        top = self.adapter.n_layers - 1
        starts = {min(layer, top) for layer in layers} if self.adapter.skips_layers else set()
        self._layers = sorted(starts - {0})
        self.intact = SuffixRun(prefix, rows, base, last=last)
        self.intact.keep([(layer - 1, "block output") for layer in self._layers])

    def runs(self, variants: Sequence[Variant]) -> Iterator[tuple[list[int], SuffixRun]]:
        """Batches of the variants, by index, each ready to run."""
        for batch, layer in self._batches(variants):
            rows = [variants[i].row for i in batch]
            edits = [[*self._base[variants[i].row], *variants[i].edits] for i in batch]
            held = [self.prefix.lengths[row] for row in rows]
            assert all(map(int.__le__, held, map(first_position, edits)))
            ids, last = [self.rows[row] for row in rows], [self.last[row] for row in rows]
            run = SuffixRun(self.prefix.fork(rows), ids, edits, last=last)
            if layer:
                run.resume = layer, self._stream(layer)[rows, : run.size]
            yield batch, run

    def _stream(self, layer: int) -> Tensor:
        return self.intact.kept(layer - 1, "block output")[:, :, 0]

    def _batches(self, variants: Sequence[Variant]) -> Iterator[tuple[list[int], int]]:
        """Variants that begin at one layer stay together, unless they are too few to fill a run."""

        def layer_of(variant: Variant) -> int:
            first = first_layer(variant.edits, self.adapter.n_layers)
            return max((layer for layer in self._layers if layer <= first), default=0)

        layers = list(map(layer_of, variants))
        lengths = [len(self.intact.tails[variant.row]) for variant in variants]
        size = Budget.of(self.adapter).rows(self.prefix.width, self.intact.layout.width)
        size = 1 if self.adapter.hooked else size
        batch: list[int] = []
        for index in sorted(range(len(variants)), key=lambda i: (layers[i], lengths[i])):
            enough = size if batch and layers[index] == layers[batch[-1]] else size / 4
            if batch and len(batch) >= enough:
                yield batch, layers[batch[0]]
                batch = []
            batch.append(index)
        if batch:
            yield batch, layers[batch[0]]
