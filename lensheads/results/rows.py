"""The ways in which a user names some of a result's trials."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from lensheads.errors import LensheadsError, check_count, plain
from lensheads.inputs.items import Item
from lensheads.inputs.text import counted, shorten
from lensheads.results.trial import Trial, needle_digest


def rows_of(wanted: Any, count: int) -> list[int]:
    """Row numbers, from one or several of them, a slice or a mask."""
    if isinstance(wanted, slice):
        wanted = range(count)[wanted]
    if isinstance(wanted, pd.Series) and set(wanted.index) == set(range(count)):
        is_mask = pd.api.types.infer_dtype(wanted) == "boolean"
        wanted = wanted.sort_index() if is_mask else wanted  # a mask follows its labels
    wanted = plain(wanted)
    many = isinstance(wanted, Iterable) and not isinstance(wanted, str)
    rows = [plain(row) for row in wanted] if many else [wanted]
    if any(isinstance(row, bool) for row in rows):
        if len(rows) != count or not all(isinstance(row, bool) for row in rows):
            raise LensheadsError(
                f"A mask needs True or False for each of the {counted(count, 'trial')}, "
                f"dropped ones too. Got {shorten(repr(rows))}."
            )
        rows = [row for row, chosen in enumerate(rows) if chosen]
    if not rows:
        raise LensheadsError("That selects no trial.")
    return [check_count("A row", row, least=-count, most=count - 1) % count for row in rows]


def row_of(item: Any, trials: Sequence[Trial]) -> int:
    """The row of an `Item`, an id or a row number. None stands for a result's only item."""
    if item is None:
        rows = list(range(len(trials)))
    elif isinstance(item, Item):
        asked = needle_digest(item), item.answer
        rows = [
            row
            for row, trial in enumerate(trials)
            if (trial.needle, trial.answer) == asked and trial.id == (item.id or str(trial.index))
        ]
    elif isinstance(item, str):
        rows = [row for row, trial in enumerate(trials) if trial.id == item]
    else:
        rows = rows_of(item, len(trials))
    if len(rows) != 1:
        ids = shorten(", ".join(trial.id for trial in trials[:20]), 160)
        raise LensheadsError(
            f"Name one item, by its id or its row: {shorten(repr(item))} matches {len(rows):,}. "
            f"The ids are {ids}"
        )
    return rows[0]
