"""The max-of-five-digits task: `BOS n SEP n SEP n SEP n SEP n ANS`, and then the maximum."""

from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from lensheads.errors import LensheadsError
from lensheads.inputs.text import shorten

BOS, SEP, ANS, EOS = 10, 11, 12, 13
LABELS = [*"0123456789", "BOS", "SEP", "ANS", "EOS"]
DIGIT_POSITIONS = [1, 3, 5, 7, 9]
ANS_POSITION = 10


def is_digit_model(model: Any) -> bool:
    cfg = model.cfg
    return model.tokenizer is None and cfg.d_vocab == len(LABELS) and cfg.n_ctx in (11, 12)


def digit_tokens(lists: Any) -> Int[Tensor, "list 11"]:
    """Token ids for five digits, as [3, 1, 4, 1, 5] or "31415", or for many such lists."""
    rows = as_rows(_spelled(lists))
    if rows.shape[1] == ANS_POSITION + 1:  # token ids already
        digits = rows[:, DIGIT_POSITIONS]
        if torch.equal(rows, tokens := digit_tokens(digits)):
            return tokens
    if rows.shape[1] != len(DIGIT_POSITIONS) or rows.min() < 0 or rows.max() > 9:
        raise LensheadsError(
            f"Give five digits from 0 to 9, such as [3, 1, 4, 1, 5], not {shorten(repr(lists))}."
        )
    tokens = torch.full((len(rows), ANS_POSITION + 1), SEP)
    tokens[:, 0], tokens[:, DIGIT_POSITIONS], tokens[:, ANS_POSITION] = BOS, rows, ANS
    return tokens


def all_lists() -> Int[Tensor, "100000 5"]:
    return torch.cartesian_prod(*[torch.arange(10)] * len(DIGIT_POSITIONS))


def as_rows(numbers: Any) -> Int[Tensor, "row number"]:
    """One row of whole numbers, or several of one length."""
    try:
        rows = torch.atleast_2d(torch.as_tensor(numbers))
    except (TypeError, ValueError, RuntimeError):
        rows = torch.empty(0)
    if rows.ndim != 2 or rows.is_floating_point() or not rows.numel():
        raise LensheadsError(
            f"Expected rows of whole numbers, all of one length, not {shorten(repr(numbers))}."
        )
    return rows.long().cpu()


def _spelled(lists: Any) -> Any:
    if isinstance(lists, str):
        return [int(c) if c.isdecimal() else -1 for c in lists if c not in " ,[]"]
    texts = isinstance(lists, list | tuple) and lists and all(isinstance(x, str) for x in lists)
    return list(map(_spelled, lists)) if texts else lists
