"""A run's folder, in which each finished batch is saved at once, so that the run can continue.

    unfinished/run.json         the settings; others are refused
    unfinished/<n>.safetensors  the batch that starts with item n, written atomically

The lock is the operating system's, so a killed run leaves none behind.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from filelock import FileLock, Timeout

from lensheads import files
from lensheads.errors import FileError
from lensheads.results import store
from lensheads.results.result import Result, read_result
from lensheads.results.trial import OUT_OF_MEMORY


class Journal:
    def __init__(self, folder: files.PathLike) -> None:
        self.folder = Path(folder).expanduser()
        self._parts = self.folder / store.UNFINISHED
        self._run = self._parts / "run.json"

    def check_usable(self) -> Any:
        """The settings of the run in the folder, if any. A folder with other files is refused."""
        begun = any(self._parts.glob("*.safetensors"))  # a run that saved nothing holds no claim
        for record in [self._run] * begun + [self.folder / store.RECORD]:
            if record.exists():
                with files.reading(record):
                    return dict(files.read_json(record)["settings"])
        if not self._parts.is_dir():
            files.claim(self.folder, store.RECORD, None, overwrite=False)
        return None

    @contextmanager
    def held(self, settings: dict[str, Any]) -> Iterator[list[Result]]:
        """Lock the folder for this run, and give the parts that are already done."""
        self.check_usable()
        lock = FileLock(self.folder / ".lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise FileError(f"{self.folder} is in use by another run.") from None
        except OSError as error:
            raise FileError(f"Cannot write to {self.folder}: {error.strerror}.") from error
        try:
            yield self._open(settings)
        finally:
            lock.release()

    def add(self, part: Result) -> None:
        if (done := _completed(part)) is not None:
            record, tensors = store.pack(done.settings, done.records, done.terms, done.traces)
            content = safetensors.torch.save(tensors, metadata={"record": json.dumps(record)})
            files.write(self._parts / f"{done.records[0].index}.safetensors", content)

    def finish(self, result: Result) -> None:
        result.write(self.folder)
        # Moved aside first, so that a kill never leaves some parts without their settings.
        if self._parts.exists():
            spent = self.folder / ".spent"
            shutil.rmtree(spent, ignore_errors=True)
            shutil.rmtree(self._parts.rename(spent))

    def _open(self, settings: dict[str, Any]) -> list[Result]:
        theirs = self.check_usable()
        if theirs is not None and (changed := store.differences(settings, theirs)):
            raise FileError(
                f"{self.folder} holds a run with other settings ({', '.join(changed)}), "
                "and is left as it is. Choose another folder."
            )
        files.write_json(self._run, {"format_version": store.FORMAT_VERSION, "settings": settings})
        parts = [_read(path) for path in sorted(self._parts.glob("*.safetensors"))]
        if (self.folder / store.RECORD).exists():
            parts.insert(0, read_result(self.folder))
        done, seen = [], set[int]()
        for part in parts:
            if part is not None and (new := _completed(part, seen)) is not None:
                done.append(new)
                seen |= {trial.index for trial in new.records}
        return done


def _completed(part: Result, seen: Any = ()) -> Result | None:
    """The trials that are done and new. One that ran out of memory is to be tried again."""
    rows = [
        row
        for row, trial in enumerate(part.records)
        if trial.dropped != OUT_OF_MEMORY and trial.index not in seen
    ]
    return part.take(rows) if rows else None


def _read(path: Path) -> Result | None:
    """A damaged part is simply scored again."""
    try:
        with files.reading(path), safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            return Result(*store.unpack(json.loads(file.metadata()["record"]), tensors))
    except FileError:
        return None
