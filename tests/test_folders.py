"""Outputs are locked, swapped whole, and never cost a user a file."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest
import torch

import lensheads as lh
from lensheads import files, folders
from lensheads.resumable import Run

VERSION_1 = Path(__file__).parent / "data" / "version-1"
OLD = {"a.json": "1", "b.csv": "old", "L0H0/c.csv": "old", "page.html": "old"}
NEW = {"a.json": "2", "b.csv": "new", "L1H1/c.csv": "new"}


def save(folder, content, kind="thing", **options):
    with folders.replacing(folder, kind, **options) as draft:
        for name, text in content.items():
            files.write(draft / name, text)


def held_in(folder):
    """Every file but the manifest, hidden ones too."""
    paths = [path for path in folder.rglob("*") if path.is_file()]
    names = {path.relative_to(folder).as_posix(): path for path in paths}
    return {n: p.read_text("latin-1") for n, p in names.items() if p.name != ".lensheads.json"}


def test_overwriting_takes_away_the_old_product_and_nothing_else(tmp_path):
    save(tmp_path, OLD)
    mine = {"notes.txt": "mine", "unfinished/thesis.tex": "mine", ".lock": "mine"}
    for name, text in mine.items():
        files.write(tmp_path / name, text)
    with pytest.raises(lh.LensheadsError, match="another thing"):
        save(tmp_path, NEW)
    assert held_in(tmp_path) == OLD | mine
    save(tmp_path, NEW, overwrite=True)
    assert held_in(tmp_path) == NEW | mine
    assert not (tmp_path / "L0H0").exists()


@pytest.mark.parametrize("name", ["L1H1/c.csv", "L1H1"])
def test_a_users_file_is_never_replaced(tmp_path, name):
    save(tmp_path, OLD)
    files.write(tmp_path / name, "mine")
    with pytest.raises(lh.LensheadsError, match="in the way"):
        save(tmp_path, NEW, overwrite=True)
    with (
        pytest.raises(lh.LensheadsError, match="in the way"),
        folders.output(tmp_path, "thing", overwrite=True, writes=NEW),
    ):
        pytest.fail("the work began")
    assert held_in(tmp_path) == OLD | {name: "mine"}


def test_an_equal_product_only_gains_files(tmp_path):
    save(tmp_path, OLD)
    save(tmp_path, {"a.json": "1", "page.html": "redrawn", "figure.png": "new"})
    assert held_in(tmp_path) == OLD | {"figure.png": "new"}


def test_another_kind_of_product_is_kept(tmp_path):
    save(tmp_path, OLD)
    with pytest.raises(lh.LensheadsError, match="something else"):
        save(tmp_path, {"z.json": "1"}, "other")
    save(tmp_path, {"z.json": "1"}, "other", overwrite=True)
    save(tmp_path, NEW, overwrite=True)
    assert held_in(tmp_path) == NEW | {"z.json": "1"}


def test_products_inside_a_product(tmp_path):
    with folders.replacing(tmp_path, "outer") as draft:
        save(draft / "inner", OLD)
    save(tmp_path / "inner", NEW, overwrite=True)
    save(tmp_path, {"z.json": "1"}, "outer", overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".lensheads.json", "z.json"]


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("call", "error"),
    [("fsync", OSError(errno.ENOSPC, "No space")), ("replace", Killed()), ("unlink", Killed())],
)
def test_a_failure_at_any_step_leaves_one_whole_product(tmp_path, monkeypatch, call, error):
    real = getattr(os, call)
    for step in count():
        folder, calls = tmp_path / str(step), count()
        save(folder, OLD)

        def failing(path, *args, step=step, calls=calls, **options):
            if ".lock" not in str(path) and next(calls) == step:
                raise error
            return real(path, *args, **options)

        with monkeypatch.context() as patch:
            patch.setattr(os, call, failing)
            try:
                save(folder, NEW, overwrite=True)
                break
            except (lh.LensheadsError, Killed):
                pass
        if call == "fsync":
            assert held_in(folder) == OLD
        with folders.output(folder, "thing") as out:
            assert held_in(folder).keys() - {folders.LOCK} == out.written
        assert held_in(folder) in (OLD, NEW)
    assert step > 3


def test_drafts_of_a_killed_command_go(tmp_path):
    save(tmp_path, OLD)
    files.write(tmp_path / ".lensheads-draft" / "b.csv", "half")
    files.write(tmp_path / f".{'a' * 32}.tmp", "half")
    save(tmp_path, OLD)
    assert held_in(tmp_path) == OLD


def test_outputs_are_locked_and_leave_nothing_behind(tmp_path):
    folder, file = tmp_path / "a" / "b", tmp_path / "c" / "ranks.csv"
    with (
        folders.output(folder, "thing"),
        files.output(file, overwrite=True),
        ThreadPoolExecutor() as other,
    ):
        for work in (
            other.submit(save, folder, OLD),
            other.submit(files.write_new, file, "", True),
        ):
            with pytest.raises(lh.LensheadsError, match="in use"):
                work.result()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["result", "toy"])
def test_folders_of_version_1_are_ours(tmp_path, kind):
    shutil.copytree(VERSION_1 / kind, tmp_path, dirs_exist_ok=True)
    files.write(tmp_path / "held-out.jsonl", "mine")
    save(tmp_path, NEW, kind, overwrite=True)
    assert held_in(tmp_path) == NEW | {"held-out.jsonl": "mine"}


def test_a_users_file_with_a_records_name_is_not_ours(tmp_path):
    files.write_json(tmp_path / "result.json", {"loss": 1})
    with pytest.raises(lh.LensheadsError, match="in the way"):
        save(tmp_path, {"result.json": "2"}, "result", overwrite=True)


def test_a_manifest_has_no_say_outside_its_folder(tmp_path):
    files.write(tmp_path / "thesis.tex", "mine")
    listing = {"products": {"thing": {"files": ["../thesis.tex", str(tmp_path / "thesis.tex")]}}}
    files.write(tmp_path / "run" / ".lensheads.json", json.dumps(listing))
    save(tmp_path / "run", NEW, overwrite=True)
    assert (tmp_path / "thesis.tex").exists()


def test_a_run_continues_and_finishes(tmp_path):
    identity, values = {"ks": (0, 1), "device": "cpu"}, torch.arange(6.0).view(2, 3).bfloat16()
    with Run(tmp_path, "thing", identity).held() as run:
        run.save("locos/k=1", {"right": [True]}, {"values": values.T, "one": values[0, 1]})
        run.save("damaged", None, {"values": values})
    [path] = [path for path in tmp_path.glob("unfinished/part*") if b"damaged" in path.read_bytes()]
    path.write_bytes(path.read_bytes()[:-1] + b"\1")
    with pytest.raises(lh.LensheadsError, match=r"other settings \(ks\)"):
        Run(tmp_path, "thing", {"ks": [0]}).held().__enter__()
    with pytest.raises(lh.LensheadsError, match="left as it is"):
        save(tmp_path, NEW)

    with Run(tmp_path, "thing", identity | {"device": "cuda"}).held() as run:
        [(name, part)] = run.parts().items()
        assert (name, part.record, run.finished) == ("locos/k=1", {"right": [True]}, False)
        assert part.tensors["values"].equal(values.T)
        with run.finishing() as draft:
            files.write(draft / "a.json", "1")
    assert held_in(tmp_path) == {"a.json": "1"}
    with Run(tmp_path, "thing", identity).held() as run:
        assert run.finished
    with Run(tmp_path, "thing", {"ks": [0]}, overwrite=True).held() as run:
        assert not run.finished
    assert held_in(tmp_path) == {"a.json": "1"}


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_users_unfinished_folder_is_not_touched(tmp_path, overwrite):
    mine = {"unfinished/run.json": "{}", "unfinished/1.safetensors": "mine"}
    for name, text in mine.items():
        files.write(tmp_path / name, text)
    with pytest.raises(lh.LensheadsError, match="left as it is"):
        Run(tmp_path, "thing", {}, overwrite=overwrite).held().__enter__()
    assert held_in(tmp_path) == mine
