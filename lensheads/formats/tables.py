"""Rows under a header, from CSV or TSV as people save them."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise

from lensheads.errors import FileError
from lensheads.files import PathLike
from lensheads.formats.stream import lines_of
from lensheads.inputs.text import shorten

TITLE_LINES = 30  # the header must come within these

_SEPARATORS = ",;\t|"
_UNFINISHED = re.compile(r"[^.!?:。！？؟\s]")


def rows_of(
    path: PathLike, required: Sequence[str], field: Callable[[str], str], *, exact: bool
) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Each row's place, and its cells with their columns' names.

    The header is the line with the `required` columns, as `field` names them. Cells lose the white
    space around them unless `exact`.
    """
    header_line, separator, header = _header(path, required, field)
    if exact and all(name.startswith(" ") for name in header[1:] if name):
        raise FileError(
            f"{path}, line {header_line}: a space follows each {separator!r}, so it is unclear "
            "which spaces are part of the text. Remove those that are not."
        )
    typed: list[str] = []  # the lines of the current row

    def remembered() -> Iterator[str]:
        for text in islice(lines_of(path), header_line, None):
            typed.append(text)
            yield text

    shifts, line = _Shifts(path, separator), header_line + 1
    try:
        for row in csv.reader(
            remembered(), delimiter=separator, skipinitialspace=not exact, strict=True
        ):
            if _is_header(row, required, field):  # of a second file, joined to the first
                header = row
            elif any(map(str.strip, row)):
                shifts.watch(line, row, len(header), "".join(typed))
                cells = row if exact else map(str.strip, row)
                yield f"line {line}", list(zip(header, cells, strict=False))
            line += len(typed)
            typed.clear()
    except csv.Error as error:
        raise FileError(f"{path}, line {line}: cannot read this row ({error}).") from None
    shifts.conclude()


def _header(
    path: PathLike, required: Sequence[str], field: Callable[[str], str]
) -> tuple[int, str, list[str]]:
    """Its line, its separator and its cells."""
    closest = 1, list(required)
    for number, line in enumerate(islice(lines_of(path), TITLE_LINES), 1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:100_000]], delimiter=separator), [])
            names = set(map(field, cells))
            if not (lacking := [name for name in required if name not in names]):
                return number, separator, cells
            if len(lacking) < len(closest[1]):
                closest = number, lacking
    raise FileError(
        f"{path}, line {closest[0]}: the header has no column {closest[1][0]!r}. "
        f"It needs: {', '.join(required)}."
    )


def _is_header(row: list[str], required: Sequence[str], field: Callable[[str], str]) -> bool:
    return {field(cell) for cell in row if len(cell) < 100}.issuperset(required)


class _Shifts:
    """Refuses a row in which an unquoted separator has pushed the later cells along.

    Such a row is wider than the rest, unless rows leave out their empty last cells. Then the sign
    is a comma that reads as part of the text: "Paris, France" or "1,000".
    """

    def __init__(self, path: PathLike, separator: str) -> None:
        self._path, self._separator = path, separator
        self._first_line: dict[int, int] = {}  # for each number of cells beyond the header's
        self._suspect: FileError | None = None

    def watch(self, line: int, row: list[str], columns: int, typed: str) -> None:
        if any(map(str.strip, row[columns:])):
            raise self._too_wide(line)
        self._first_line.setdefault(len(row) - columns, line)
        for text in _cut_at_a_comma(row, typed) if self._separator == "," else ():
            error = FileError(
                f"{self._path}, line {line}: the comma in {shorten(text)!r} may be text, or may "
                "end a cell. Put the cell's text in quotes."
            )
            if text.endswith("?"):  # the rest of a question, whatever the other rows are like
                raise error
            self._suspect = self._suspect or error

    def conclude(self) -> None:
        beyond = self._first_line
        if len(beyond) > 1 and max(beyond) > 0:
            raise self._too_wide(beyond[max(beyond)])
        if self._suspect and set(beyond) != {0}:
            raise self._suspect

    def _too_wide(self, line: int) -> FileError:
        return FileError(
            f"{self._path}, line {line}: this row has more cells than the header. "
            f"Put quotes around any text that holds a {self._separator!r}."
        )


def _cut_at_a_comma(row: list[str], typed: str) -> Iterator[str]:
    """Neighbouring cells that read as one text, as they were typed."""
    neighbours = [(before[-30:], after) for before, after in pairwise(row) if before and after]
    unquoted = typed.replace('"', "")
    spaces_count = any(f"{before},{after}" in unquoted for before, after in neighbours)
    for before, after in neighbours:
        words, digits = f"{before}, {after}", f"{before},{after}"
        if spaces_count and _UNFINISHED.match(before[-1]) and words in typed:
            yield words
        elif before[-1].isdigit() and re.match(r"\d{3}\b", after) and digits in typed:
            yield digits
