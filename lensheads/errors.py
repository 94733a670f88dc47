"""The errors that a user's mistake raises."""

from collections.abc import Collection
from typing import Any


class LensheadsError(Exception):
    """Something that the user can put right. The message names the cause."""


class ModelError(LensheadsError):
    """A model that cannot be loaded, or on which the numbers would be wrong."""


class FileError(LensheadsError):
    """A file or folder that cannot be read, or must not be written."""


def check_choice(what: str, value: object, valid: Collection[str]) -> None:
    if not isinstance(value, str) or value not in valid:
        raise LensheadsError(f"Unknown {what} {value!r}. Choose from: {', '.join(valid)}.")


def plain(value: Any) -> Any:
    """A NumPy, pandas or torch scalar or array as Python numbers and lists. Others pass."""
    return value.tolist() if hasattr(value, "tolist") else value


def check_count(what: str, value: Any, least: int = 0, most: int | None = None) -> int:
    """Return `value` as an int, if it is a whole number within the bounds."""
    value = plain(value)
    whole = isinstance(value, int) and not isinstance(value, bool)
    if whole and least <= value and (most is None or value <= most):
        return value
    bounds = f"of {least:,} or more" if most is None else f"from {least:,} to {most:,}"
    raise LensheadsError(f"{what} must be a whole number {bounds}, not {value!r}.")
