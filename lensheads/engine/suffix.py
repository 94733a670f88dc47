"""Phase two: run the tokens after the context through the hooked model, on a prefilled past."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from lensheads.engine.prefix import PrefixCache
from lensheads.models.adapter import Hook
from lensheads.models.recorder import AttentionRecorder, not_finite

Positions = Sequence[Sequence[int]]  # for each row of a batch


@dataclass(frozen=True)
class Layout:
    """Where a prompt's positions lie in the tensors that hooks see.

    Position p of row i is source column p + shift[i], and query p + shift[i] − first.
    """

    shift: list[int]
    first: int
    width: int
    device: torch.device

    def columns(self, positions: Positions) -> tuple[Int[Tensor, "b n"], Bool[Tensor, "b n"]]:
        """Source columns, padded with the last one, and which of them are real."""
        size = max(1, *map(len, positions))
        rows = [[p + shift for p in row] for row, shift in zip(positions, self.shift, strict=True)]
        columns = [row + (row[-1:] or [self.first]) * (size - len(row)) for row in rows]
        real = torch.arange(size) < torch.tensor([len(row) for row in rows])[:, None]
        return torch.tensor(columns, device=self.device), real.to(self.device)

    def queries(self, positions: Positions) -> tuple[Int[Tensor, "b n"], Bool[Tensor, "b n"]]:
        columns, real = self.columns(positions)
        return columns - self.first, real

    def mask(self, positions: Positions) -> Bool[Tensor, "batch source"]:
        columns, real = self.columns(positions)
        marks = torch.zeros(len(columns), self.width, device=self.device)
        return marks.scatter_add(1, columns, real.float()) > 0

    def spread(self, ids: Positions) -> Int[Tensor, "batch source"]:
        """Each row's token ids by column, and −1 where it has none."""
        rows = [[-1] * shift + list(row) for row, shift in zip(ids, self.shift, strict=True)]
        padded = [row[: self.width] + [-1] * (self.width - len(row)) for row in rows]
        return torch.tensor(padded, device=self.device)


class SuffixRun:
    """One run of whole `rows` of token ids, of which `past` already holds the beginnings."""

    def __init__(self, prefix: PrefixCache, rows: Positions) -> None:
        self.prefix, self.adapter = prefix, prefix.adapter
        self.tails = [row[length:] for row, length in zip(rows, prefix.lengths, strict=True)]
        width = prefix.width + max(map(len, self.tails))
        self.layout = Layout(prefix.padding, prefix.width, width, self.adapter.device)

    def run(
        self,
        hooks: Sequence[Hook] = (),
        *,
        recorder: AttentionRecorder | None = None,
        depth: int | None = None,
    ) -> None:
        """Run for the hooks' sake. The past is left as it was, so it can be probed again."""
        self._forward(hooks, recorder, None, depth, grad=False)

    def logits(
        self,
        steps: Positions,
        hooks: Sequence[Hook] = (),
        *,
        recorder: AttentionRecorder | None = None,
        grad: bool = False,
    ) -> Float[Tensor, "batch step vocab"]:
        """Run, and return the logits at these positions of each row."""
        logits = self._forward(hooks, recorder, self.layout.queries(steps)[0], None, grad)
        if not logits.isfinite().all():
            raise not_finite(self.adapter, "as logits")
        return logits

    def _forward(
        self,
        hooks: Sequence[Hook],
        recorder: AttentionRecorder | None,
        steps: Any,
        depth: int | None,
        grad: bool,
    ) -> Any:
        prefix = self.prefix.fork(grows=False, on_values=recorder.see_values if recorder else None)
        recording = recorder.hooks(cached=prefix.cache is not None, depth=depth) if recorder else []
        tokens, options = prefix.inputs(self.tails)
        with self.adapter.running([*hooks, *recording], grad=grad):
            logits = self.adapter.forward(tokens, logits_at=steps, depth=depth, **options)
        if recorder:
            recorder.confirm()
        return logits


def grade(
    logits: Float[Tensor, "batch step vocab"], answers: Positions
) -> tuple[Bool[Tensor, " batch"], Float[Tensor, " batch"]]:
    """Whether every answer token is the top choice, and the whole answer's log-probability."""
    targets, real = padded(answers, logits.device)
    logprobs = logits.log_softmax(dim=-1).take_along_dim(targets[..., None], dim=-1)[..., 0]
    right = (logits.argmax(dim=-1) == targets) | ~real
    return right.all(dim=-1).cpu(), (logprobs * real).sum(dim=-1).cpu()


def padded(rows: Positions, device: torch.device) -> tuple[Int[Tensor, "b n"], Bool[Tensor, "b n"]]:
    """Ragged rows of numbers as one tensor, and which of its entries are real."""
    return Layout([0] * len(rows), 0, 0, device).columns(rows)
