"""An OV map from a CSV file: a header of output tokens, and a row for each source."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch

from lensheads import files
from lensheads.errors import LensheadsError
from lensheads.formats.matrix import Row, is_number, numbers_of, rows_of
from lensheads.formats.records import located
from lensheads.results.logit_map import LogitMap

_AXES = ("position", "source")
_NO_LABELS = "It needs a header of outputs, and a source's label at the start of each row."


def read_map(path: files.PathLike) -> LogitMap:
    """Read any matrix that `OVMap.save` writes, or your own, to get its margins and verdict.

    The `metadata.json` of a saved map gives its unit and, for a relation, each source's partner.
    """
    with located(str(path)):
        axes, labels, columns, values = _table(path)
        rows, positions = [label[-1] for label in labels], None
        if len(axes) == 2:
            positions = list(dict.fromkeys(label[0] for label in labels))
            rows = rows[: len(rows) // len(positions)]
            if labels != [[position, row] for position in positions for row in rows]:
                raise LensheadsError("Every position needs the same sources, in the same order.")
            values = values.view(len(positions), len(rows), -1)
        by = "position" if axes == ["position"] else "token"
        saved = _metadata(path, rows, columns)
        own = _places(rows if by == "token" else saved.get("sources", []), columns)
        if not saved and len(own) == len(columns) == len(rows) - 1 and rows[-1] not in columns:
            raise LensheadsError(f"The last row, {rows[-1]!r}, is not among the outputs.")
    name = (
        "position-only" if by == "position" else "token + position" if positions else "token-only"
    )
    if saved and Path(path).stem == "position_mean":
        name = "token + mean position"
    partners = [columns.index(partner) for partner in saved.get("partners") or []]
    relation, unit = saved.get("relation") or "this relation", saved.get("unit", "logits")
    return LogitMap(
        name, values, rows, columns, own, by, positions, partners or None, relation, unit
    )


def _table(path: files.PathLike) -> tuple[list[str], list[list[str]], list[str], torch.Tensor]:
    """The names of the label columns, each row's labels, the outputs, and the numbers."""
    lines = rows_of(path)
    opening = list(islice(lines, 2))
    if len(opening) < 2 or len(header := opening[0][1]) < 2:
        raise LensheadsError(_NO_LABELS)
    if all(cell.startswith(" ") for _, cells in opening for cell in cells[1:]):
        header = [cell.removeprefix(" ") for cell in header]  # else a token's spaces count
    names = [cell.strip().casefold() for cell in header[:3]]
    skip = int(names[0] in ("", "unnamed: 0") and names[1] in _AXES)  # pandas's row numbers
    both = tuple(names[skip : skip + 2]) == _AXES and Path(path).stem != "position_only"
    axes = list(_AXES) if both else [names[skip]]
    first, labels = skip + len(axes), list[list[str]]()

    def numbers() -> Iterator[Row]:
        for line, cells in chain(opening[1:], lines):
            labels.append(list(map(files.unguard, cells[skip:first])))
            yield line, cells[first:]

    values = torch.from_numpy(numbers_of(numbers()))
    rows, columns = {label[-1] for label in labels}, header[first:]
    if values.shape[1] == len(header) and rows <= set(header):
        columns, axes = header, ["source"]  # as R writes it, with nothing above the labels
    if values.shape[1] == len(columns) + 1 and ("" in rows or axes == ["position"]):
        columns.append("")  # a token that prints as nothing
    columns = [_as_in(rows, files.unguard(column)) for column in columns]
    if rows == {""}:
        raise LensheadsError(_NO_LABELS)
    unlabelled = all(map(is_number, rows)) and not rows <= set(columns)
    if is_number(axes[0]) or (unlabelled and axes[0] not in ("", "token", *_AXES)):
        raise LensheadsError(f"Its first row or column holds numbers, not labels. {_NO_LABELS}")
    if values.shape[1] != len(columns):
        raise LensheadsError(f"It has {len(columns)} outputs, but rows of {values.shape[1]}.")
    return axes, labels, columns, values


def _as_in(rows: set[str], column: str) -> str:
    """A spreadsheet may have turned the label 7 into 7.0."""
    whole = re.sub(r"(?<=\d)([.,]0+|E\+00)$", "", column)
    return whole if column not in rows and whole in rows else column


def _places(sources: list[str], columns: list[str]) -> list[int]:
    """The column of each source that has one. Tokens that print alike pair off in order."""
    free = defaultdict[str, deque[int]](deque)
    for place, column in enumerate(columns):
        free[column].append(place)
    return [free[source].popleft() for source in sources if free[source]]


def _metadata(path: files.PathLike, rows: list[str], columns: list[str]) -> dict[str, Any]:
    """What `OVMap.save` wrote beside this file, if it describes this matrix."""
    file = Path(path).expanduser().with_name("metadata.json")
    saved = files.read_json(file) if file.is_file() else None
    if not isinstance(saved, dict) or saved.get("outputs") != columns:
        return {}
    return saved if rows in (saved.get("sources"), saved.get("positions")) else {}
