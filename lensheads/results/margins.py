"""Margins, and the verdict that follows from them.

    margin(source) = logit(expected token) − the largest logit among the other compared tokens

For copying, a source expects itself, and the sources are compared. For a relation, it expects its
partner, and all sources and partners are compared, the source itself included.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from lensheads.results.table import number

_RANK_ONE = 0.99  # of the squared singular values, in the first
_FAINT = 0.1  # logits: a change of a tenth in a token's odds


def margins_of(
    logits: Float[Tensor, "*any source output"], expected: Sequence[int], compared: Sequence[int]
) -> Float[Tensor, "*any source"]:
    """`expected` holds a column for each source. `compared` holds all those, and perhaps more."""
    rows = torch.arange(len(expected), device=logits.device)
    place = {column: i for i, column in enumerate(compared)}
    columns = torch.tensor([place[column] for column in expected], device=logits.device)
    is_expected = columns[:, None] == torch.arange(len(compared), device=logits.device)
    among = logits[..., list(compared)]
    return among[..., rows, columns] - among.masked_fill(is_expected, -torch.inf).amax(dim=-1)


def copy_verdict(square: Float[Tensor, "*position source source"], where: str, unit: str) -> str:
    """Whether a map among the sources copies them, and how strongly. `where` names the map."""
    if not square.any():
        return f"Not a copy circuit: the head writes nothing for these tokens in {where}."
    diagonal = range(square.shape[-1])
    margins, negated = (margins_of(side, diagonal, diagonal) for side in (square, -square))
    total, copied, suppressed = margins.numel(), _positive(margins), _positive(negated)
    count = f"{copied} of {total} diagonal margins are positive in {where}"
    own = f"own token {_signed(square.diagonal(dim1=-2, dim2=-1))}"
    strength = _strength(margins, own, square, unit)
    if copied == total:
        return f"A copy circuit for these tokens: {count} ({strength})."
    if 2 * copied > total:
        return f"Mostly a copy circuit for these tokens: {count} ({strength})."
    if 2 * suppressed > total:
        lowest = f"{suppressed} sources push their own token lowest"
        strength = _strength(negated, own, square, unit, "negated margin")
        return f"A suppressor: {count}, and {lowest} ({strength})."
    if square.ndim == 2 and len(square) > 2 and _nearly_rank_one(square):
        strength += "; the map is nearly rank one, which leaves room for about two"
    return f"Not a copy circuit: {count} ({strength})."


def relation_verdict(
    among: Float[Tensor, "*position source token"],
    partners: Sequence[int],
    relation: str,
    where: str,
    unit: str,
) -> str:
    """Whether a map among a relation's tokens takes sources to their partners, and how strongly."""
    margins = margins_of(among, partners, range(among.shape[-1]))
    total, found = margins.numel(), _positive(margins)
    does = "Implements" if found == total else "Mostly implements"
    if 2 * found <= total:
        does = "Partly implements" if 4 * found > total else "Does not implement"
    count = f"{found} of {total} partners' margins are positive in {where}"
    push = f"partner {_signed(among[..., torch.arange(len(partners)), list(partners)])}"
    return f"{does} {relation}: {count} ({_strength(margins, push, among, unit)})."


def _positive(margins: Tensor) -> int:
    return int((margins > 0).sum())


def _signed(values: Tensor) -> str:
    mean = float(values.mean())
    return "+" * (mean > 0) + number(mean)


def _strength(margins: Tensor, push: str, logits: Tensor, unit: str, name: str = "margin") -> str:
    mean, largest = float(margins.mean()), float(logits.abs().max())
    faint = f"; a faint head, with no cell beyond {number(largest)}" if largest < _FAINT else ""
    return f"on average, {push} {unit} and {name} {number(mean)}{faint}"


def _nearly_rank_one(square: Tensor) -> bool:
    """By power iteration, which settles at once on such a map. An SVD of 5,000 rows is slow."""
    square = square / square.abs().max()
    direction = square[square.norm(dim=1).argmax()]
    for _ in range(4):
        direction = torch.nn.functional.normalize(square @ direction @ square, dim=0)
    return bool((square @ direction).square().sum() >= _RANK_ONE * square.square().sum())
