"""Pieces of a long intervention that are saved as they finish, so that it can continue."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor

from lensheads import files, identity
from lensheads.models.adapter import ModelAdapter
from lensheads.resumable import Run


class Checkpoints:
    """With no run, nothing is saved."""

    def __init__(self, run: Run | None = None) -> None:
        self._run, self._parts = run, run.parts() if run else {}

    def get(self, name: str, work: Callable[[], Tensor]) -> Tensor:
        if name in self._parts:
            return self._parts[name].tensors["values"]
        values = work()
        if self._run:
            self._run.save(name, tensors={"values": values})
        return values

    def finish(self, write: Callable[[Path], Any]) -> None:
        if self._run:
            with self._run.finishing() as draft:
                write(draft)


@contextmanager
def checkpoints(
    out: files.PathLike | None,
    kind: str,
    adapter: ModelAdapter,
    settings: dict[str, Any],
    overwrite: bool,
) -> Iterator[Checkpoints]:
    """Hold the folder `out`, if there is one, for the run that the model and `settings` decide."""
    if out is None:
        yield Checkpoints()
        return
    known = {name: identity.fingerprint(value) for name, value in settings.items()}
    with Run(out, kind, identity.of_model(adapter) | known, overwrite=overwrite).held() as run:
        yield Checkpoints(run)
