"""A digest of code and of the values that it reaches, so that a run notices an edit to either.

A user's functions, classes and modules are followed through their code, closures, defaults and
globals. A few libraries are taken by name. Whatever else could change a number unseen (a file, a
clock, random numbers, an object with no visible state) raises `Opaque`.
"""

import dis
import hashlib
import inspect
import json
import re
import sys
from collections import deque
from collections.abc import Mapping, Set
from enum import Enum
from functools import cached_property, partial
from numbers import Number
from types import CellType, CodeType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

_DEPTH = 60  # of references followed
_TRUSTED = {
    *("lensheads", "transformer_lens", "transformers", "torch", "einops", "numpy", "pandas"),
    *("jaxtyping", "beartype", "builtins", "math", "operator", "_operator", "functools"),
    *("itertools", "contextlib", "collections", "dataclasses", "abc", "types", "typing", "re"),
}
# Names through which even those libraries reach what no digest can see.
_UNSEEN = re.compile(
    r"rand(n|int|perm|om)?(_like|_)?|normal_?|uniform_|bernoulli_?|multinomial|poisson|dropout"
    r"|Dropout|r?sample|load|loadtxt|fromfile|from_file|memmap|read_(csv|json|parquet|pickle|scores"
    r"|result|items)|open|input|eval|exec|globals|__import__"
)
_PLAIN = Number | str | bytes | range | slice | torch.dtype | torch.device | np.dtype | re.Pattern


class Opaque(Exception):
    """Its message names what could not be followed."""


def digest(content: Any) -> str:
    """Of JSON data."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def tensor_digest(tensor: Tensor) -> str:
    """Of every byte, and the same on any device."""
    flat = tensor.detach().cpu().contiguous().view(-1)
    content = hashlib.sha256(flat.view(torch.uint8).numpy().data).hexdigest()
    return f"{tensor.dtype} {list(tensor.shape)} {content}"


def fingerprint(value: Any) -> str:
    """Of any value, functions included. It is the same in every process."""
    return digest(_content(value, {}, _DEPTH))


def _content(value: Any, seen: dict[int, Any], depth: int) -> Any:
    if value is None or value is Ellipsis or isinstance(value, _PLAIN | np.bool_):
        return repr(value)
    if not depth:
        raise Opaque("values that are nested too deeply")
    if isinstance(value, Set):
        return sorted(digest(_content(member, {}, depth - 1)) for member in value)
    if id(value) not in seen:
        entry = seen[id(value)] = [value, None]  # holding the value keeps its id from being reused
        parts = [_content(part, seen, depth - 1) for part in _parts(value)]
        entry[1] = digest([type(value).__name__, parts])
    return seen[id(value)][1]


def _parts(value: Any) -> list[Any]:
    """What a value's behaviour depends on."""
    if isinstance(value, CodeType):
        return _of_code(value)
    if inspect.isfunction(value):
        return _of_function(value)
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, cached_property):
        return [value.func]
    if inspect.isclass(value) and _is_users(value.__module__):
        return [value.__name__, value.__bases__, _members(value)]
    if inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value):
        return _by_name(value)
    return _of_object(value)


def _of_object(value: Any) -> list[Any]:
    if isinstance(value, Tensor):
        return [tensor_digest(value)]
    if isinstance(value, np.ndarray):
        content = value.tolist() if value.dtype == object else value.tobytes().hex()
        return [value.shape, value.dtype, content]
    if isinstance(value, pd.DataFrame | pd.Series | pd.Index):
        return [value.to_numpy(), [axis.tolist() for axis in getattr(value, "axes", [])]]
    if isinstance(value, Enum):
        return [value.name, value.value]
    if isinstance(value, nn.Module) and not _is_users(type(value).__module__):
        layers = [(type(layer), layer.extra_repr()) for layer in value.modules()]
        return [layers, list(value.parameters()), list(value.buffers())]
    if isinstance(value, list | tuple | deque | Mapping):
        members = list(value.items() if isinstance(value, Mapping) else value)
        return [*members, type(value), _state(value)]
    if hasattr(value, "__dict__") or type(value) is object:
        return [type(value), _state(value)]
    raise Opaque(f"a {type(value).__name__}")


def _state(value: Any) -> dict[str, Any] | None:
    """An object's attributes, less those that it works out from the others when first asked."""
    return {
        name: attribute
        for name, attribute in getattr(value, "__dict__", {}).items()
        if not isinstance(getattr(type(value), name, None), cached_property)
    } or None


def _of_code(code: CodeType) -> list[Any]:
    if any(step.opname == "IMPORT_NAME" for step in dis.get_instructions(code)):
        raise Opaque(f"an import inside {code.co_name}")
    if unseen := next(filter(_UNSEEN.fullmatch, code.co_names), None):
        raise Opaque(f"`{unseen}`")
    return [code.co_code, code.co_names, code.co_consts]


def _of_function(function: Any) -> list[Any]:
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != CellType()]
    home = function.__globals__.get("__name__")
    if str(home).startswith(("jaxtyping", "beartype")) or "__beartype_wrapper" in vars(function):
        return [inspect.unwrap(function)]  # type checks change no number
    if not _is_users(home):
        _require_trusted(home)
        wrapped = getattr(function, "__wrapped__", None)
        own = [function.__code__.co_code, function.__defaults__] if wrapped is None else [wrapped]
        return [home, function.__qualname__, own, cells]
    names = _names(function.__code__)
    reached = [function.__globals__.get(name) for name in names if names[name]]
    values = [function.__defaults__, function.__kwdefaults__, vars(function), *cells, *reached]
    return [function.__code__, [_looked_up(value, names) for value in values]]


def _looked_up(value: Any, names: Mapping[str, bool]) -> Any:
    """Of a user's module, the attributes that the code names, such as `config.SCALE`."""
    if not (isinstance(value, ModuleType) and _is_users(value.__name__)):
        return value
    if "getattr" in names or "vars" in names or not (used := sorted(names.keys() & vars(value))):
        raise Opaque(f"the module {value.__name__}")
    return {name: vars(value)[name] for name in used}


def _names(code: CodeType) -> dict[str, bool]:
    """Each name in the code, and whether it is read as a global."""
    names = dict.fromkeys(code.co_names, False)
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            names[step.argval] = True
        elif isinstance(step.argval, CodeType):
            for name, is_global in _names(step.argval).items():
                names[name] = names.get(name, False) or is_global
    return names


def _members(kind: type) -> dict[str, Any]:
    """A class's methods and constants, less Python's own bookkeeping."""
    return {
        name: member
        for name, member in vars(kind).items()
        if inspect.isfunction(member) or not name.startswith(("__", "_abc_", "_field"))
        if name != "__repr__" and type(member).__name__ != "_tuplegetter"
    }


def _by_name(value: Any) -> list[Any]:
    owner = getattr(value, "__self__", None)  # as in `scales.get`, a built-in that is bound
    if owner is not None and not inspect.ismodule(owner):
        return [value.__name__, owner]
    home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    _require_trusted(home or "builtins")
    if _UNSEEN.fullmatch(name := getattr(value, "__name__", "").rpartition(".")[2]):
        raise Opaque(f"`{name}`")
    return [home, name, getattr(value, "__wrapped__", None)]


def _is_users(module: str | None) -> bool:
    """Whether a module is neither Python's own nor an installed library's."""
    package = str(module).partition(".")[0]
    installed = "-packages" in (getattr(sys.modules.get(package), "__file__", None) or "")
    return not (package in _TRUSTED or package in sys.stdlib_module_names or installed)


def _require_trusted(module: str) -> None:
    if module.partition(".")[0] not in _TRUSTED or "random" in module:
        raise Opaque(f"the module {module}")
