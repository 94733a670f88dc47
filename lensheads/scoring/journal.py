"""A scoring run's folder, in which each finished batch is saved at once. See resumable.py."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lensheads import files, resumable
from lensheads.errors import FileError
from lensheads.formats.items import write_items
from lensheads.inputs.items import Item
from lensheads.results import store
from lensheads.results.result import Result, read_result
from lensheads.results.trial import OUT_OF_MEMORY


class Journal:
    def __init__(
        self, folder: files.PathLike, settings: dict[str, Any], *, overwrite: bool, page: bool
    ) -> None:
        identity = {name: value for name, value in settings.items() if name != "detector_notes"}
        self._run = resumable.Run(folder, store.KIND, identity, overwrite=overwrite)
        self._overwrite, self._page = overwrite, page

    @contextmanager
    def held(self) -> Iterator[list[Result]]:
        """Lock the folder for this run, and give the trials that are already done."""
        with self._run.held(writes=[*store.NAMES, store.ITEMS, *[store.PAGE] * self._page]) as run:
            parts = [Result(**store.unpack(*part)) for part in run.parts().values()]
            done, seen = [], set[int]()
            for part in self._finished() + parts:
                if (new := _completed(part, seen)) is not None:
                    done.append(new)
                    seen |= {trial.index for trial in new.records}
            yield done

    def add(self, part: Result) -> None:
        if (done := _completed(part)) is not None:
            self._run.save(str(done.records[0].index), *store.pack(done))

    def finish(self, result: Result, items: Sequence[Item]) -> Result:
        """What the folder now holds. A complete one stays as it is, with any detail added since."""
        if not self._run.has_parts and (saved := self._finished()):
            return saved[0]
        with self._run.finishing() as draft:
            result.save(draft, page=self._page)
            write_items(items, draft / store.ITEMS)
        return result

    def _finished(self) -> list[Result]:
        try:
            return [read_result(self._run.path)] if self._run.finished else []
        except FileError:
            if not self._overwrite:
                raise
            return []


def _completed(part: Result, seen: Container[int] = ()) -> Result | None:
    """The trials that are done and new. One that ran out of memory is to be tried again."""
    new = [trial.dropped != OUT_OF_MEMORY and trial.index not in seen for trial in part.records]
    return part.take(new) if any(new) else None
