"""Records from JSON Lines, a JSON list, CSV or TSV, and errors that say where a fault is."""

import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from lensheads.errors import FileError, LensheadsError
from lensheads.files import PathLike
from lensheads.formats.stream import entries_of
from lensheads.formats.tables import rows_of
from lensheads.inputs.items import MAX_ITEMS

T = TypeVar("T")
Record = dict[str, Any]

MAX_MEMORY = 3_000_000_000  # bytes of text kept from one file


@dataclass(frozen=True)
class Skipped:
    """A sound entry that is of no use here, such as a question with no answer."""

    reason: str


def read_records(
    path: PathLike,
    required: Sequence[str],
    build: Callable[[Record], Iterable[T | Skipped]],
    aliases: Mapping[str, str] | None = None,
    *,
    exact: bool = False,
) -> list[T]:
    """Build something from each record. An error names the file and the line.

    Field names are matched in any case, with spaces or hyphens for underscores. `required` are
    the columns by which a table's header is known. With `exact`, white space counts as text.
    """

    def field(name: str) -> str:
        name = re.sub(r"[\s_-]+", "_", name.strip(' "\t\xa0').casefold())
        return (aliases or {}).get(name, name)

    built: list[T] = []
    skipped, memory = Counter[str](), 0
    source = _objects(path) if is_json(path) else rows_of(path, required, field, exact=exact)
    for where, pairs in source:
        with located(f"{path}, {where}"):
            record: Record = {}
            for name, value in pairs:
                if _is_blank(value, exact) or not name.strip():
                    continue
                if record.setdefault(field(name), value) != value:
                    raise LensheadsError(f"The field {field(name)!r} is given twice.")
            for made in build(record) if record else []:
                if isinstance(made, Skipped):
                    skipped[made.reason] += 1
                else:
                    built.append(made)
                    memory += _size(list(vars(made).values()))
                _check_limits(len(built), memory)
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())
    if not built:
        raise FileError(f"{path} holds no entries{f' but {reasons}' if skipped else ''}.")
    if skipped:
        total = len(built) + skipped.total()
        warnings.warn(f"{path}: of {total:,} entries, skipped {reasons}.", stacklevel=3)
    return built


def is_json(path: PathLike) -> bool:
    return Path(path).suffix.lower() in (".json", ".jsonl", ".ndjson")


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
        named = str(error).startswith(where)
        raise FileError(str(error) if named else f"{where}: {error}") from None


def _objects(path: PathLike) -> Iterator[tuple[str, Iterable[tuple[str, Any]]]]:
    for where, entry in entries_of(path):
        if not isinstance(entry, dict):
            raise FileError(f"{path}, {where}: expected an object with named fields.")
        yield where, entry.items()


def _is_blank(value: Any, exact: bool) -> bool:
    if isinstance(value, str):
        return not value or (value.isspace() and not exact)
    return value is None or value != value  # pandas writes NaN for an empty cell


def _size(value: Any) -> int:
    parts = value.values() if isinstance(value, dict) else value
    many = isinstance(value, list | tuple | dict)
    return sys.getsizeof(value) + (sum(map(_size, parts)) if many else 0)


def _check_limits(entries: int, memory: int) -> None:
    if entries > MAX_ITEMS:
        raise LensheadsError(f"The limit for one file is {MAX_ITEMS:,} entries.")
    if memory > MAX_MEMORY:
        raise LensheadsError(
            f"The entries up to here take {MAX_MEMORY / 1e9:g} GB of memory, which is the limit "
            "for one file. Split it."
        )
