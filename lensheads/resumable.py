"""A run that saves each finished piece of work at once, so that the same call can continue it.

run = Run(path, "knockout", identity)
with run.held():
    done = run.parts()
    for name in wanted - done.keys():
        run.save(name, record, tensors)
    with run.finishing() as draft:
        ...  # write the product

unfinished/run.json                  the identity; a run with another is refused
unfinished/part-<digest>.safetensors one part, written atomically
"""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from lensheads import files, folders
from lensheads.errors import FileError
from lensheads.fingerprints import digest, tensor_digest

_INCIDENTAL = ("versions", "device")  # recorded, but a run may continue under others


class Part(NamedTuple):
    record: Any
    tensors: dict[str, Tensor]


class Run:
    """`identity` is JSON data with everything that decides the numbers."""

    def __init__(
        self, path: files.PathLike, kind: str, identity: dict[str, Any], *, overwrite: bool = False
    ) -> None:
        self.identity = json.loads(json.dumps(identity))  # as it will read back
        self._out = folders.Output(path, kind, overwrite)
        self.path = self._out.path

    @contextmanager
    def held(self, writes: Collection[str] = ()) -> Iterator["Run"]:
        """Lock the folder. Unless `overwrite` was given, one with another run is refused."""
        out = self._out
        with folders.output(self.path, out.kind, overwrite=out.overwrite, writes=writes):
            self._begin()
            try:
                yield self
            finally:
                if not out.parts:  # a run that saved nothing holds no claim
                    out.drop_unfinished()

    @property
    def finished(self) -> bool:
        """Whether the folder holds the product of a run with this identity."""
        theirs = self._out.identity
        return theirs is not None and not differences(self.identity, theirs)

    @property
    def has_parts(self) -> bool:
        return bool(self._out.parts)

    def parts(self) -> dict[str, Part]:
        """What has been saved, by name. A damaged part is left out, and so gets done again."""
        found = {}
        for path in self._out.parts:
            with suppress(FileError), files.reading(path):
                with safetensors.safe_open(path, "pt") as file:
                    tensors = {n: file.get_tensor(n).clone() for n in file.keys()}  # noqa: SIM118
                    text, checksum = file.metadata()["part"], file.metadata()["checksum"]
                if _checksum(text, tensors) == checksum:
                    name, record = json.loads(text)
                    found[name] = Part(record, tensors)
        return found

    def save(
        self, name: str, record: Any = None, tensors: Mapping[str, Tensor] | None = None
    ) -> None:
        """Keep JSON data and tensors under any name. While one process holds the run, all may."""
        text = json.dumps([name, record])
        own = {n: t.detach().cpu().contiguous().clone() for n, t in (tensors or {}).items()}
        content = safetensors.torch.save(own, {"part": text, "checksum": _checksum(text, own)})
        files.write(self.path / folders.UNFINISHED / f"part-{digest(name)}.safetensors", content)

    @contextmanager
    def finishing(self) -> Iterator[Path]:
        """A draft folder for the product. When the block ends it is swapped in, and parts go."""
        # `held` has checked that what is there is this run's, or may be replaced.
        with folders.Output(self.path, self._out.kind, True).replacing(self.identity) as draft:
            yield draft

    def _begin(self) -> None:
        out = self._out
        if out.written and not out.overwrite:
            if out.identity is None:
                raise out.refusal(f"holds a {out.kind} with no record of the run that made it")
            self._require_same(out.identity)
        if out.unfinished and differences(self.identity, out.unfinished):
            if out.parts and not out.overwrite:
                self._require_same(out.unfinished)
            out.drop_unfinished()
        if not out.unfinished:
            out.begin_unfinished(self.identity)

    def _require_same(self, theirs: dict[str, Any]) -> None:
        if changed := differences(self.identity, theirs):
            raise self._out.refusal(f"holds a run with other settings ({', '.join(changed)})")


def differences(ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
    """The settings in which two runs differ."""
    names = dict.fromkeys([*ours, *theirs])
    return [n for n in names if n not in _INCIDENTAL and ours.get(n) != theirs.get(n)]


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    return digest([text, {name: tensor_digest(tensor) for name, tensor in tensors.items()}])
