"""All that lensheads remembers about one model, and the lock that lets threads share it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from lensheads.errors import LensheadsError

PATIENCE = 10.0  # seconds for which a thread waits on another's idle `with lh.edited(...)` block


@dataclass(eq=False)
class Handle:
    """It holds no reference to the model, so the two are freed together."""

    fused: Any = None  # see fused.py
    # The weights of which the bridge has made copies, and their versions at that time.
    copied: list[tuple[Any, int]] = field(default_factory=list)
    typical: Any = None  # see circuits/typical.py
    checked: bool = False
    continues_cache: bool = True  # a cache that is continued gives what a whole pass gives
    skips_layers: bool = True  # a layer needs only the residual stream from those below it
    block_outputs: list[int] = field(default_factory=list)  # each one's tuple length, or 0
    editable: set[str] = field(default_factory=set)  # the sites whose edits are known to act

    edits: tuple[Any, ...] = ()  # those of the open `lh.edited` blocks
    own_hooks: set[int] = field(default_factory=set)  # the ids of the torch hooks that are ours
    runner: int | None = None  # the thread in which one of our passes is running
    activity: int = 0  # grows whenever the model runs
    _lock: Any = field(default_factory=threading.RLock)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Wait for the model. A block that is itself waiting for this thread would never end."""
        seen = self.activity
        while not self._lock.acquire(timeout=PATIENCE):
            if self.edits and self.runner is None and self.activity == seen:
                raise LensheadsError(
                    "Another thread holds this model in a `with lh.edited(...)` or "
                    "`with lh.removed(...)` block. Open the block in the thread that does the work."
                )
            seen = self.activity
        try:
            yield
        finally:
            self._lock.release()


_HANDLES: WeakKeyDictionary[Any, Handle] = WeakKeyDictionary()


def handle_of(model: Any) -> Handle:
    return _HANDLES.setdefault(model, Handle())
