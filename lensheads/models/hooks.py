"""Attach our hooks to a model, and tell them from the user's."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import nn
from torch.nn.modules import module as every_module

from lensheads.models.handle import Handle

_KINDS = ("_forward_pre_hooks", "_forward_hooks", "_backward_hooks")
_LIBRARIES = ("transformer_lens", "transformers", "accelerate", "peft")


def in_this_thread(function: Callable[..., Any]) -> Callable[..., Any]:
    """A hook that ignores the passes that other threads make meanwhile."""
    thread = threading.get_ident()

    def hook(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs) if threading.get_ident() == thread else None

    return hook


@contextmanager
def attached(
    handle: Handle, module: Any, function: Callable[..., Any], when: str
) -> Iterator[None]:
    """A hook of ours: on a HookPoint ("point"), or "before" or "after" any module."""
    if when == "point":
        module.add_hook(function, is_permanent=True)  # so that reset_hooks() leaves it
        entry = module.fwd_hooks[-1]
        removable = entry.hook
    elif when == "before":
        removable = module.register_forward_pre_hook(function, with_kwargs=True)
    else:
        removable = module.register_forward_hook(function, always_call=when == "finally")
    handle.own_hooks.add(removable.id)
    try:
        yield
    finally:
        removable.remove()
        handle.own_hooks.discard(removable.id)
        if when == "point":
            module.fwd_hooks[:] = [other for other in module.fwd_hooks if other is not entry]


def user_hooks(
    handle: Handle, modules: Iterable[tuple[str, nn.Module]]
) -> Iterator[tuple[str, dict[int, Any], int]]:
    """Each hook of the user's: its place, the table in which torch keeps it, and its key there."""
    for kind in _KINDS:
        table = getattr(every_module, f"_global{kind}")
        yield from ((f"every module{kind}", table, key) for key in table)
    for name, module in modules:
        state = vars(module)
        for kind in _KINDS:
            for key, function in state[kind].items():
                if key not in handle.own_hooks and not _is_plumbing(state, key, function):
                    yield f"{name}{kind}", state[kind], key


def _is_plumbing(state: dict[str, Any], key: int, function: Any) -> bool:
    """Whether a library put the hook there for the model to work. A hook point wraps its hooks."""
    for entry in (*state.get("fwd_hooks", ()), *state.get("bwd_hooks", ())):
        if entry.hook.id == key:
            origin = getattr(getattr(entry, "user_hook", None), "__module__", "")
            return bool(entry.is_permanent) and str(origin).endswith("component_setup")
    function = function.func if isinstance(function, partial) else function
    return str(getattr(function, "__module__", "")).partition(".")[0] in _LIBRARIES


@contextmanager
def suspended(hooks: Iterable[tuple[str, dict[int, Any], int]]) -> Iterator[None]:
    """Switch these hooks off, keeping their order."""
    saved = [(table, key, table[key]) for _, table, key in hooks]
    for table, key, _ in saved:
        table[key] = lambda *args, **kwargs: None
    try:
        yield
    finally:
        for table, key, function in saved:
            table[key] = function
