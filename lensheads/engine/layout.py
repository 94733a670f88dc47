"""Where the positions of a batch of prompts lie in the tensors that hooks see."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Int
from torch import Tensor

Positions = Sequence[Sequence[int]]  # for each row of a batch


@dataclass(frozen=True)
class Layout:
    """Position p of row i is source column p + shift[i], and query p + shift[i] − first."""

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


def padded(rows: Positions, device: torch.device) -> tuple[Int[Tensor, "b n"], Bool[Tensor, "b n"]]:
    """Ragged rows of numbers as one tensor, and which of its entries are real."""
    return Layout([0] * len(rows), 0, 0, device).columns(rows)
