"""Records from JSON Lines, a JSON list, CSV or TSV, as people save them."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from lensheads import files
from lensheads.errors import FileError, LensheadsError
from lensheads.inputs.items import MAX_CHARACTERS, MAX_ITEMS

T = TypeVar("T")
Record = dict[str, Any]

_SEPARATORS = ",;\t|"
_TITLE_LINES = 30  # the header must come within these
_NUMBER = re.compile(r"[-+.\deE\s]+")
_SPACE = re.compile(r"\s*")


class Number(str):
    """A JSON number, as it was typed."""


def read_records(
    path: files.PathLike,
    required: Sequence[str],
    build: Callable[[Record], list[T]],
    aliases: Mapping[str, str] | None = None,
) -> list[T]:
    """Build something from each record. An error names the file and the line.

    Field names are matched in any case, with spaces or hyphens for underscores. `required` are
    the columns by which a table's header is known.
    """

    def field(name: str) -> str:
        name = re.sub(r"[\s_-]+", "_", name.strip().casefold())
        return (aliases or {}).get(name, name)

    text = files.read_text(path)
    is_json = Path(path).suffix.lower() in (".json", ".jsonl", ".ndjson")
    built: list[T] = []
    for where, pairs in _json(path, text) if is_json else _table(path, text, required, field):
        with located(f"{path}, {where}"):
            record: Record = {}
            for name, value in pairs:
                blank = value is None or value != value or not str(value).strip()  # or pandas's NaN
                if not blank and name.strip() and record.setdefault(field(name), value) != value:
                    raise LensheadsError(f"The field {field(name)!r} is given twice.")
            built += build(record) if record else []
        if len(built) > MAX_ITEMS:
            raise FileError(f"{path} holds more than {MAX_ITEMS:,} entries, which is the limit.")
    if not built:
        raise FileError(f"{path} holds no entries.")
    return built


def need(record: Record, *names: str) -> dict[str, Any]:
    for name in names:
        if name not in record:
            raise LensheadsError(f"The field {name!r} is missing or empty.")
    return {name: record[name] for name in names}


def texts(record: Record, *names: str) -> dict[str, Any]:
    """These optional fields, with JSON numbers as plain text."""
    values = {name: record[name] for name in names if name in record}
    for name, value in values.items():
        if not isinstance(value, str):
            raise LensheadsError(f"The field {name!r} must be text or a number, not {value!r}.")
    return {name: str(value) for name, value in values.items()}


def fact_of(fact: Any) -> Any:
    """In JSON, a pair of whole numbers is a character span."""
    if not isinstance(fact, list):
        return str(fact) if isinstance(fact, Number) else fact
    if len(fact) == 2 and all(isinstance(edge, Number) and edge.isdecimal() for edge in fact):
        return tuple(map(int, fact))
    return list(map(fact_of, fact))


@contextmanager
def located(where: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        raise FileError(
            f"{where}, field {'.'.join(map(str, first['loc']))}: {first['msg']}."
        ) from None
    except LensheadsError as error:
        raise FileError(f"{where}: {error}") from None


def cells_of(text: str) -> list[tuple[int, list[str]]]:
    """A matrix's numbered lines, less empty ones and any title of one cell above it."""
    filled = [line for line in text.splitlines() if line.strip()]
    common = (s for s in "\t;," if 2 * sum(s in line for line in filled) >= len(filled))
    reader = csv.reader(io.StringIO(text), delimiter=next(common, " "))
    lines = [(reader.line_num, row) for row in reader if "".join(row).strip()]
    for _, row in lines:
        while not row[-1]:
            row.pop()
    first = next((i for i, (_, row) in enumerate(lines) if len(row) > 1), 0)
    numeric = any(_NUMBER.fullmatch(row[0]) for _, row in lines[:first])  # so not a title
    return lines if numeric else lines[first:]


def numbers_of(lines: Sequence[tuple[int, list[str]]]) -> list[list[float]]:
    rows: list[list[float]] = []
    for line, cells in lines:
        try:
            rows.append(list(map(float, cells)))
        except ValueError as error:
            raise LensheadsError(f"Line {line} must hold only numbers: {error}.") from None
        if len(cells) != len(rows[0]) or not all(map(math.isfinite, rows[-1])):
            raise LensheadsError(f"Line {line} must hold {len(rows[0])} finite numbers.")
    return rows


def _json(path: files.PathLike, text: str) -> Iterator[tuple[str, Any]]:
    decoder, end, line = json.JSONDecoder(parse_int=Number, parse_float=Number), 0, 1
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", end, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise FileError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
        listed = isinstance(value, list)
        for number, entry in enumerate(value if listed else [value], 1):
            where = f"entry {number}" if listed else f"line {line}"
            if not isinstance(entry, dict):
                raise FileError(f"{path}, {where}: expected an object with named fields.")
            yield where, entry.items()
        line += text.count("\n", start, end)


def _table(
    path: files.PathLike, text: str, required: Sequence[str], field: Callable[[str], str]
) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_CHARACTERS))
    stream = io.StringIO(text)
    guesses = [
        (number, separator, next(csv.reader([line[:100_000]], delimiter=separator), []))
        for number, line in enumerate(islice(stream, _TITLE_LINES), 1)
        for separator in _SEPARATORS
    ]

    def lacking(guess: tuple[int, str, list[str]]) -> list[str]:
        return [name for name in required if name not in map(field, guess[2])]

    header_line, separator, header = best = min(
        guesses or [(1, ",", [])], key=lambda g: len(lacking(g))
    )
    if lacking(best):
        raise FileError(
            f"{path}, line {header_line}: the header has no column {lacking(best)[0]!r}. "
            f"It needs: {', '.join(required)}."
        )
    stream.seek(0)
    body = islice(stream, header_line, None)
    rows = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for row in rows:
            if any(cell.strip() for cell in row[len(header) :]):
                raise csv.Error(
                    f"it has more cells than the header; quote any {separator!r} in text"
                )
            if any(row) and row != header:
                yield f"line {line}", zip(header, map(str.strip, row), strict=False)
            line = header_line + rows.line_num + 1
    except csv.Error as error:
        raise FileError(f"{path}, line {line}: cannot read this row ({error}).") from None
