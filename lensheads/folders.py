"""Output folders: checked and locked before the work, and written whole or not at all.

    with folders.output(path, "toy", overwrite=False) as out:
        ...  # the work
        with out.replacing() as draft:
            files.write(draft / "toy.json", ...)

A hidden manifest lists the files that lensheads wrote, by kind of product. No other file is ever
replaced or deleted. New files are written in a hidden draft folder, which is renamed when it is
complete. Only renames follow, and if a kill stops them, the next command to come finishes them.
"""

import filecmp
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from lensheads import files, manifest
from lensheads.errors import FileError
from lensheads.manifest import MANIFEST

LOCK = ".lensheads.lock"
UNFINISHED = "unfinished"  # holds the parts of a run: see resumable.py
RUN = f"{UNFINISHED}/run.json"
_DRAFT, _READY = ".lensheads-draft", ".lensheads-ready"
_DATA = (".json", ".jsonl", ".csv", ".safetensors")  # the files that decide if products are equal


@contextmanager
def output(
    path: files.PathLike, kind: str, *, overwrite: bool = False, writes: Collection[str] = ()
) -> Iterator["Output"]:
    """Check and lock a folder for a product of this `kind`, such as "toy". Calls can be nested.

    Without `overwrite`, the folder must be new, empty or hold that kind of product. `writes` names
    files to come, so that a user's own file of such a name is found before the work.
    """
    out = Output(path, kind, overwrite)
    if out.path.is_file():
        raise FileError(f"{path} is a file, not a folder.")
    with files.locked(out.path / LOCK, path) as outermost:
        if outermost:
            out.recover()
        if not (overwrite or out.written or out.unfinished or out.is_empty):
            raise out.refusal("already holds something else")
        out.check_free(writes)
        yield out


@contextmanager
def replacing(path: files.PathLike, kind: str, *, overwrite: bool = False) -> Iterator[Path]:
    """`output` and `Output.replacing` in one, for a product that is ready to be saved."""
    with output(path, kind, overwrite=overwrite) as out, out.replacing() as draft:
        yield draft


class Output:
    """A folder that is held for one kind of product."""

    def __init__(self, path: files.PathLike, kind: str, overwrite: bool) -> None:
        self.path, self.kind, self.overwrite = Path(path).expanduser(), kind, overwrite

    @property
    def written(self) -> set[str]:
        """The files of the product that is there now."""
        listed = manifest.listed(self.path, self.kind)
        return {name for name in listed if (self.path / name).is_file()}

    @property
    def identity(self) -> dict[str, Any] | None:
        """That of the run which made the product, if a resumable run did."""
        return (
            manifest.products(self.path).get(self.kind, {}).get("identity")
            if self.written
            else None
        )

    @property
    def unfinished(self) -> dict[str, Any] | None:
        """The identity of this kind's unfinished run, if there is one."""
        record = manifest.record_in(self.path / RUN, {"format_version", "settings"})
        return record["settings"] if record and record.get("kind", "result") == self.kind else None

    @property
    def parts(self) -> list[Path]:
        """The files in which the unfinished run saved its work."""
        patterns = ["part-*.safetensors", "[0-9]*.safetensors"] if self.unfinished else []
        return sorted(p for pattern in patterns for p in (self.path / UNFINISHED).glob(pattern))

    @property
    def is_empty(self) -> bool:
        return not any(path.is_file() for top in self.path.glob("[!.]*") for path in _under(top))

    def refusal(self, why: str) -> FileError:
        return FileError(
            f"{self.path} {why}, and is left as it is. Choose another folder, or overwrite."
        )

    def check_free(self, names: Collection[str]) -> None:
        """Refuse if a file that is not this product's stands where one of these would go."""
        ours = self.written
        for name in sorted(set(names) - ours):
            target = self.path / name
            above = [self.path / parent for parent in Path(name).parents]
            if target.exists() or target.is_symlink() or any(map(Path.is_file, above)):
                raise FileError(
                    f"{target} is in the way. It is no part of a saved {self.kind}, and is left "
                    "as it is. Move it, or choose another folder."
                )

    @contextmanager
    def replacing(self, identity: dict[str, Any] | None = None) -> Iterator[Path]:
        """A draft folder, whose files take the place of the whole product when the block ends.

        Without `overwrite`, an equal product only gains the files that it lacks, and another one
        is refused.
        """
        with self._draft() as draft:
            yield draft
            if self.overwrite or not (self.written or self.parts):
                self._commit(kept=set(), identity=identity)
                self.drop_unfinished()
                return
            both = self.written & _names(draft)
            data = [name for name in both if name.endswith(_DATA)]
            if not data or filecmp.cmpfiles(draft, self.path, data, shallow=False)[0] != data:
                raise self.refusal(f"already holds another {self.kind}")
            for name in both:
                (draft / name).unlink()
            self._commit(kept=self.written, identity=self.identity)

    @contextmanager
    def adding(self, dropping: str | None = None) -> Iterator[Path]:
        """A draft folder, whose files join the product.

        They replace their namesakes in it, and its files that match the pattern `dropping`.
        """
        with self._draft() as draft:
            yield draft
            kept = {name for name in self.written if not (dropping and fnmatch(name, dropping))}
            self._commit(kept=kept, identity=self.identity)

    def begin_unfinished(self, identity: dict[str, Any]) -> None:
        self.check_free([UNFINISHED])
        with self._draft() as draft, files.writing(self.path):
            record = {"format_version": 2, "kind": self.kind, "settings": identity}
            files.write_json(draft / RUN, record)
            (draft / UNFINISHED).rename(self.path / UNFINISHED)

    def drop_unfinished(self) -> None:
        if self.unfinished:
            folder = self.path / UNFINISHED
            with files.writing(folder):
                for path in [*self.parts, *folder.glob(".lensheads-*.tmp"), self.path / RUN]:
                    path.unlink()
            with suppress(OSError):  # the user has put something in it
                folder.rmdir()

    def recover(self) -> None:
        """Finish a swap that was cut short, and take away drafts."""
        with files.writing(self.path):
            if (self.path / _READY).exists():
                _swap(self.path)
            shutil.rmtree(self.path / _DRAFT, ignore_errors=True)
            if self.written:  # version 1 put its drafts beside the files
                for draft in self.path.glob(f".{'[0-9a-f]' * 32}.tmp"):
                    draft.unlink()

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        draft = self.path / _DRAFT
        with files.writing(self.path):
            draft.mkdir()
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _commit(self, kept: set[str], identity: dict[str, Any] | None) -> None:
        draft = self.path / _DRAFT
        new = _names(draft)
        self.check_free([name for name in new if Path(name).name != MANIFEST])
        entry: dict[str, Any] = {"files": sorted(new | kept), "identity": identity}
        entry["replaced"] = sorted(self.written - new - kept)
        products = manifest.products(self.path)
        for earlier in products.values():
            earlier["replaced"] = []
        files.write_json(draft / MANIFEST, {"products": products | {self.kind: entry}})
        with files.writing(self.path):
            draft.rename(self.path / _READY)
            try:
                _swap(self.path)
            except KeyboardInterrupt:
                self.recover()
                raise


def _swap(folder: Path) -> None:
    """Move a complete draft into place. It can be repeated from wherever it stopped."""
    ready = folder / _READY
    # A record goes after the tensors that it names.
    for name in sorted(_names(ready), key=lambda name: (name.endswith(".json"), name)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (ready / name).replace(folder / name)
    if (ready / MANIFEST).exists():
        for entry in files.read_json(ready / MANIFEST)["products"].values():
            for name in manifest.inside(folder, entry["replaced"]):
                (folder / name).unlink(missing_ok=True)
                with suppress(OSError):  # folders go if that left them empty
                    for parent in Path(name).parents[:-1]:
                        (folder / parent).rmdir()
        (ready / MANIFEST).replace(folder / MANIFEST)
    shutil.rmtree(ready)


def _names(folder: Path) -> set[str]:
    found = {path.relative_to(folder).as_posix() for path in _under(folder) if path.is_file()}
    return found - {MANIFEST}


def _under(path: Path) -> Iterator[Path]:
    yield path
    yield from path.rglob("*")
