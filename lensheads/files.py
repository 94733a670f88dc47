"""Reading and writing files: whole or not at all, with errors that name the file."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout
from safetensors import SafetensorError

from lensheads.errors import FileError

PathLike = str | os.PathLike[str]
MAX_BYTES = 500_000_000  # as a string, such a file can take four times that

_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")  # with apostrophes, so that `unguard` is exact
_HELD: ContextVar[frozenset[Path]] = ContextVar("locks held", default=frozenset())


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn whatever a missing or damaged file raises into one clear error."""
    try:
        yield
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeError as error:
        advice = "Save it again as UTF-8, or from a spreadsheet as 'CSV UTF-8'."
        raise FileError(f"{path} is not UTF-8 text. {advice}") from error
    except KeyError as error:
        raise FileError(f"{path} is damaged or of another format: it lacks {error}.") from error
    except (ValueError, TypeError, IndexError, AttributeError, SafetensorError) as error:
        raise FileError(f"{path} is damaged or of another format: {error}") from error


def read_text(path: PathLike) -> str:
    with reading(path):
        file = Path(path).expanduser()
        if (size := file.stat().st_size) > MAX_BYTES:
            raise FileError(f"{path} has {size:,} bytes; the limit is {MAX_BYTES:,}.")
        text = file.read_text(encoding="utf-8-sig")
        if "\0" in text[:4096]:  # UTF-16 with no byte-order mark passes for UTF-8
            raise UnicodeError
        return text


def read_json(path: PathLike) -> Any:
    with reading(path):
        return json.loads(read_text(path))


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Turn a full disk or a missing permission into one clear error."""
    try:
        yield
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from error


def write(path: PathLike, content: str | bytes) -> Path:
    """Write atomically: a crash or a full disk leaves the old file as it was.

    The caller holds a lock. A file's draft always has one name, so that the next write takes away
    what a killed one left.
    """
    target = Path(path).expanduser()
    draft = _beside(target, "tmp")
    with writing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    return target


def write_new(path: PathLike, content: str | bytes, overwrite: bool) -> Path:
    """Write a file that the user named. One with other content is replaced only if they say so."""
    target = Path(path).expanduser()
    data = content.encode() if isinstance(content, str) else content
    with reading(path):
        allowed = overwrite or (target.is_file() and target.read_bytes() == data)
    with output(path, overwrite=allowed):
        return write(path, data)


@contextmanager
def output(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """Check and lock a file that the user named, before the work that fills it."""
    target = Path(path).expanduser()
    with locked(_beside(target, "lock"), path):
        if target.is_dir():
            raise FileError(f"{path} is a folder, and is left as it is. Give a file's name.")
        if target.exists() and not overwrite:
            raise FileError(
                f"{path} exists, and is left as it is. Choose another name, or overwrite."
            )
        yield target


@contextmanager
def locked(lock_file: Path, what: PathLike) -> Iterator[bool]:
    """Keep other processes and threads away from `what`. Gives False if this one had it already.

    The lock is the operating system's, so it ends with a killed process. Its file goes afterwards,
    and so do folders that were made for it and stayed empty.
    """
    lock_file = lock_file.resolve()
    if lock_file in _HELD.get():
        yield False
        return
    lock = FileLock(lock_file, blocking=False)
    with writing(what):
        made = [folder for folder in lock_file.parents if not folder.exists()]
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout):
            lock.acquire()
    if not (lock.is_locked and lock_file.exists()):  # its last holder may just have removed it
        lock.release()
        raise FileError(f"{what} is in use by another run.")
    before = _HELD.set(_HELD.get() | {lock_file})
    try:
        yield True
    finally:
        _HELD.reset(before)
        with suppress(OSError):
            lock_file.unlink()
        lock.release()
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


def _beside(target: Path, ending: str) -> Path:
    """A hidden file that belongs to `target`. Its name is short, however long the target's is."""
    name = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]
    return target.parent / f".lensheads-{name}.{ending}"


def write_json(path: PathLike, content: Any) -> Path:
    return write(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def write_csv(path: PathLike, frame: pd.DataFrame) -> Path:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def guard(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    # Only with RFC 4180's line ending does Python quote a cell that holds a carriage return.
    safe = frame.apply(lambda c: c if pd.api.types.is_numeric_dtype(c) else c.map(guard))
    return write(path, safe.rename(columns=guard).to_csv(index=False, lineterminator="\r\n"))


def unguard(cell: str) -> str:
    """A cell of `write_csv`, as it was."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell
