"""A large file a line or a JSON entry at a time, so that it is never in memory whole."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from lensheads import files
from lensheads.errors import FileError

MAX_BYTES = 2_000_000_000
MAX_ENTRY = 64_000_000  # characters in a line, or in a JSON entry

_CHUNK = 1_000_000  # characters
_SPACE = re.compile(r"[\s\ufeff]*")  # a file that was joined to another keeps its byte-order mark


class Number(str):
    """A JSON number, as it was typed."""

    __slots__ = ()


JSON = json.JSONDecoder(parse_int=Number, parse_float=Number)


@contextmanager
def opened(path: files.PathLike, newline: str | None = None) -> Iterator[TextIO]:
    with files.reading(path):
        file = Path(path).expanduser()
        if (size := file.stat().st_size) > MAX_BYTES:
            raise FileError(f"{path} has {size:,} bytes; the limit is {MAX_BYTES:,}.")
        with file.open(encoding="utf-8-sig", newline=newline) as text:
            if "\0" in text.read(16):  # UTF-16 with no byte-order mark passes for UTF-8
                raise UnicodeError
            text.seek(0)
            yield text


def lines_of(path: files.PathLike, newline: str | None = None) -> Iterator[str]:
    """Lines for `csv.reader`, which is told to take cells as long as they are."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ENTRY))
    with opened(path, newline) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_ENTRY + 1), ""), 1):
            if len(line) > MAX_ENTRY:
                raise _too_long(path, number)
            yield line.removeprefix("\ufeff")


def entries_of(path: files.PathLike) -> Iterator[tuple[str, Any]]:
    """Each value of JSON Lines, or each entry of a JSON list, after the name of its place."""
    with opened(path) as file:
        cursor = _Cursor(path, file)
        while cursor.peek():
            if not cursor.take("["):
                yield f"line {cursor.line}", cursor.value()
                continue
            number = 0
            while not cursor.take("]"):
                if number and not cursor.take(","):
                    raise cursor.invalid("Expecting ',' or ']'")
                number += 1
                yield f"entry {number}", cursor.value()


class _Cursor:
    """A place in a JSON file, with the text around it."""

    def __init__(self, path: files.PathLike, file: TextIO) -> None:
        self._path, self._file = path, file
        self._text, self._at, self.line = "", 0, 1

    def peek(self) -> str:
        """The next character after any white space, or "" at the end."""
        while True:
            self._move(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = JSON.raw_decode(self._text, self._at)
            except RecursionError:
                raise self.invalid("It is nested too deeply") from None
            except json.JSONDecodeError as error:
                cut_off = error.msg.startswith("Unterminated") or len(self._text) - error.pos < 16
                if not (cut_off and self._read_more()):
                    self._move(error.pos)
                    raise self.invalid(error.msg) from None
            else:
                self._move(end)
                return value

    def invalid(self, reason: str) -> FileError:
        return FileError(f"{self._path}, line {self.line}: not valid JSON ({reason}).")

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held > MAX_ENTRY:
            raise _too_long(self._path, self.line)
        if more := self._file.read(min(max(_CHUNK, 3 * held), MAX_ENTRY + 1 - held)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def _too_long(path: files.PathLike, line: int) -> FileError:
    return FileError(f"{path}, line {line}: the limit for one entry is {MAX_ENTRY:,} characters.")
