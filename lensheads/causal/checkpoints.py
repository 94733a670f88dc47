"""Pieces of a long intervention that are saved as they finish, so that it can continue."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from lensheads import files, identity
from lensheads.errors import FileError
from lensheads.fingerprints import digest
from lensheads.models.adapter import ModelAdapter
from lensheads.resumable import Run

_KEPT = "parts.safetensors"  # in the finished folder, so that the same call need not run again

Tensors = dict[str, Tensor]


class Checkpoints:
    """With no run, nothing is saved."""

    def __init__(self, run: Run | None = None) -> None:
        self._run, self._parts = run, dict[str, Tensors]()
        if run and run.finished:
            with suppress(FileError), files.reading(run.path):
                for key, tensor in safetensors.torch.load((run.path / _KEPT).read_bytes()).items():
                    name, _, own = key.partition(" ")
                    self._parts.setdefault(name, {})[own] = tensor
        if run:
            self._parts |= {name: part.tensors for name, part in run.parts().items()}

    def get(self, name: str, work: Callable[[], Tensor]) -> Tensor:
        return self.get_all(name, lambda: {"values": work()})["values"]

    def get_all(self, name: str, work: Callable[[], Tensors]) -> Tensors:
        if self._run is None:
            return work()
        if (key := digest(name)) not in self._parts:
            self._parts[key] = work()
            self._run.save(key, tensors=self._parts[key])
        return self._parts[key]

    def finish(self, write: Callable[[Path], Any]) -> None:
        if self._run is None:
            return
        kept = {
            f"{name} {own}": tensor.contiguous().clone()
            for name, tensors in self._parts.items()
            for own, tensor in tensors.items()
        }
        with self._run.finishing() as draft:
            write(draft)
            files.write(draft / _KEPT, safetensors.torch.save(kept))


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
