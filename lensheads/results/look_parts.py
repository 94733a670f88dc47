"""The small parts of a Look: goals, predictions, positions, and tables of tokens."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from lensheads.errors import check_count
from lensheads.inputs.text import visible
from lensheads.results.table import Table

_PREDICTIONS = 10
_TOKEN_COLUMNS = ("token", "promoted", "suppressed")


class Goal(NamedTuple):
    """What the pushes at one position are toward: a token's logit, less its rival's if any."""

    token: int
    rival: int | None = None


@dataclass(frozen=True, eq=False)
class Forecast:
    """Each kept position's likeliest next tokens, and its goal: the target, or else the first."""

    ids: Int[Tensor, "row rank"]
    probabilities: Float[Tensor, "row rank"]
    goals: list[Goal]
    goal_probabilities: list[float]

    @classmethod
    def of(cls, logprobs: Iterable[Tensor], targets: list[Goal | None]) -> "Forecast":
        best, goals, chances = [], [], []
        for row, target in zip(logprobs, targets, strict=True):
            best.append(row.topk(min(_PREDICTIONS, len(row))))
            goals.append(target or Goal(int(best[-1].indices[0])))
            chances.append(float(row[goals[-1].token].exp()))
        values, ids = (torch.stack(part).cpu() for part in zip(*best, strict=True))
        return cls(ids, values.exp(), goals, chances)


class TokenTable(Table):
    """Its cells hold tokens as they are, and it prints them with their white space shown."""

    def __repr__(self) -> str:
        return Table.__repr__(self._shown())

    def _repr_html_(self) -> str:
        return Table._repr_html_(self._shown())

    def _shown(self) -> Table:
        tokens = {name: self[name].map(visible) for name in _TOKEN_COLUMNS if name in self.frame}
        return replace(self, frame=self.frame.assign(**tokens))


def as_position(position: Any, length: int, total: int) -> int:
    """A negative one counts from the prompt's end, even if a target's tokens follow that."""
    position = check_count("A position", position, -length, total - 1)
    return position + length if position < 0 else position
