"""Reading and writing files: whole or not at all, with errors that name the file."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import pandas as pd
from safetensors import SafetensorError

from lensheads.errors import FileError

PathLike = str | os.PathLike[str]
MAX_BYTES = 2_000_000_000

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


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
        return file.read_text(encoding="utf-8-sig")


def read_json(path: PathLike) -> Any:
    with reading(path):
        return json.loads(read_text(path))


def write(path: PathLike, content: str | bytes) -> Path:
    """Write atomically: a crash or a full disk leaves the old file as it was."""
    target = Path(path).expanduser()
    draft = target.parent / f".{uuid4().hex}.tmp"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from error
    return target


def write_new(path: PathLike, content: str | bytes, overwrite: bool) -> Path:
    """Write a file that the user named. One with other content is replaced only if they say so."""
    target, data = (
        Path(path).expanduser(),
        content.encode() if isinstance(content, str) else content,
    )
    if target.exists() and not overwrite and (target.is_dir() or target.read_bytes() != data):
        raise FileError(f"{path} exists, and is left as it is. Choose another name, or overwrite.")
    return write(path, data)


def write_json(path: PathLike, content: Any) -> Path:
    return write(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def write_csv(path: PathLike, frame: pd.DataFrame) -> Path:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def guard(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    safe = frame.apply(lambda c: c if pd.api.types.is_numeric_dtype(c) else c.map(guard))
    return write(path, safe.rename(columns=guard).to_csv(index=False, lineterminator="\n"))


def unguard(cell: str) -> str:
    """A cell of `write_csv`, as it was."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def claim(folder: PathLike, marker: str, same: Any, overwrite: bool) -> Path:
    """A folder to save into: new, empty, or one whose JSON `marker` file passes `same`."""
    path = Path(folder).expanduser()
    if path.is_file():
        raise FileError(f"{folder} is a file, not a folder.")
    if overwrite or not any(path.glob("[!.]*")):
        return path
    if (path / marker).exists() and same(read_json(path / marker)):
        return path
    raise FileError(
        f"{folder} already holds something else, and is left as it is. Choose another folder."
    )
