"""A matrix of numbers from a text file, whichever way its separators and decimals are written."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np
from jaxtyping import Float32

from lensheads.errors import LensheadsError
from lensheads.files import PathLike
from lensheads.formats.stream import lines_of
from lensheads.formats.tables import TITLE_LINES

MAX_NUMBERS = 500_000_000

Row = tuple[int, list[str]]  # a line's number, and its cells

_SEPARATORS = "\t;|, "  # the comma comes late, since it may be a decimal one
_MINUS = "−–"
_NUMBER = re.compile(rf"\s*[-+{_MINUS}]?(\d+[.,]?|\.\d)\d*([eE][-+{_MINUS}]?\d+)?\s*")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def rows_of(path: PathLike) -> Iterator[Row]:
    """The rows, less empty ones, empty last cells and any title of one cell above them."""
    separator = max(_SEPARATORS, key=lambda separator: _numeric_rows(path, separator))
    rows = _split(path, separator)
    try:
        opening = list(islice(rows, TITLE_LINES))
        titles = (len(cells) == 1 and not is_number(cells[0]) for _, cells in opening)
        yield from chain(opening[[*titles, False].index(False) :], rows)
    except csv.Error as error:
        raise LensheadsError(f"It cannot be read as a table ({error}).") from None


def numbers_of(rows: Iterable[Row]) -> Float32[np.ndarray, "row column"]:
    numbers: list[np.ndarray] = []
    marks = set[str]()
    for line, cells in rows:
        text = "\0".join(cells)
        marks |= {mark for mark in ".," if mark in text}
        if len(marks) > 1:
            raise LensheadsError(
                f"Line {line}: the numbers hold both points and commas. Use one of them for "
                "decimals, and neither between thousands."
            )
        for written, read in ((",", "."), *((minus, "-") for minus in _MINUS)):
            text = text.replace(written, read)
        try:
            with np.errstate(over="ignore"):
                numbers.append(np.array(text.split("\0"), dtype=np.float32))
        except ValueError as error:
            raise LensheadsError(f"Line {line} must hold only numbers: {error}.") from None
        if len(cells) != len(numbers[0]) or not np.isfinite(numbers[-1]).all():
            raise LensheadsError(f"Line {line} must hold {len(numbers[0])} finite numbers.")
        if len(numbers) * max(len(cells), 100) > MAX_NUMBERS:
            raise LensheadsError(f"The limit for a matrix is {MAX_NUMBERS:,} numbers.")
    if not numbers:
        raise LensheadsError("It holds no rows of numbers.")
    return np.stack(numbers)


def _split(path: PathLike, separator: str) -> Iterator[Row]:
    lines = lines_of(path, newline="")  # a token may be a carriage return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator == " ")
    for cells in reader:
        while cells and not cells[-1]:
            cells.pop()
        if any(map(str.strip, cells)):
            yield reader.line_num, cells


def _numeric_rows(path: PathLike, separator: str) -> int:
    """How many of the first rows, cut at `separator`, have several cells and end in a number."""
    try:
        rows = islice(_split(path, separator), TITLE_LINES)
        return sum(len(cells) > 1 and is_number(cells[-1]) for _, cells in rows)
    except csv.Error:
        return 0
