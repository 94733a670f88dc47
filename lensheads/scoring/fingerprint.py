"""A digest of a user's detector, so that a run does not resume across an edit to it."""

import dis
import hashlib
import inspect
import re
from collections.abc import Mapping, Set
from functools import partial
from numbers import Number
from types import CellType, CodeType
from typing import Any

import numpy as np
import torch

from lensheads.detectors.detector import Detector
from lensheads.results.trial import digest

_DEPTH = 20  # of references followed


def fingerprint(detector: Detector) -> str:
    """Covers its code, and the values that the code reaches by name."""
    return digest(_content(detector, {}, _DEPTH))


def _content(value: Any, seen: dict[int, Any], depth: int) -> Any:
    """`value` as plain data, which is the same in every process."""
    if value is None or isinstance(value, Number | str | bytes):
        return repr(value)
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.ndarray) and value.dtype != object:
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, Set):
        return sorted(digest(_content(member, {}, depth)) for member in value)
    if depth and id(value) not in seen:
        entry = seen[id(value)] = [value, None]  # holding the value keeps its id from being reused
        entry[1] = digest([_content(part, seen, depth - 1) for part in _parts(value)])
    return seen.get(id(value), [None])[-1]


def _parts(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, torch.nn.Module):
        return [float(weight.detach().sum(dtype=torch.float32)) for weight in value.parameters()]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if inspect.isfunction(value) and not _in_a_library(value):
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
        used = [value.__globals__.get(name) for name in _globals(value.__code__)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]
    if inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value):
        return [getattr(value, "__name__", None)]
    if hasattr(value, "__array__"):
        return np.asarray(value).ravel().tolist()
    if hasattr(value, "__dict__"):
        return [vars(value), type(value).__call__]
    return [re.sub(r"0x[0-9a-f]+", "", repr(value))]  # less its address


def _globals(code: CodeType) -> list[str]:
    own = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return own + [name for part in inner for name in _globals(part)]


def _in_a_library(function: Any) -> bool:
    return str(function.__module__).partition(".")[0] in ("lensheads", "torch", "einops", "numpy")
