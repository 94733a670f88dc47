"""Sweeps, and runs that survive."""

import errno
import os
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from filelock import FileLock
from samples import assert_close, assert_same_scores, items

import lensheads as lh
from lensheads import folders
from lensheads.inputs.text import find_answer
from lensheads.scoring import scorer
from lensheads.scoring.processes import Processes

MANY = items(3) + items(5, filler=7)
NEEDLE = lh.Needle(fact="The key is 7.", question="Key?", answer=7)
HAYSTACK = " ".join(f"Line {i} is here." for i in range(100))


@pytest.fixture(scope="module")
def model(loaded):
    return loaded("gemma3")


@pytest.fixture(scope="module")
def unbroken(model):
    return lh.score(model, MANY)


def watch(monkeypatch, fail=lambda count, prompts: None):
    """Record the items that get measured, and let a test fail some."""
    measured, measure = [], scorer.measure

    def watched(prefix, prompts, *args):
        fail(len(measured), prompts)
        measured.extend(prompt.item.id for prompt in prompts)
        return measure(prefix, prompts, *args)

    monkeypatch.setattr(scorer, "measure", watched)
    return measured


def test_grid(llama):
    grid = lh.needle_grid(llama, [NEEDLE], HAYSTACK, lengths=[300, 1024], depths=[0, 0.5, 1])
    assert [item.tags["length"] for item in grid] == [300] * 3 + [1024] * 3
    for item in grid:
        prompt, [(start, end)] = lh.Prompt.build(llama, item), item.spans
        assert 0 <= item.tags["length"] - len(prompt.ids) < 22
        assert HAYSTACK.startswith((item.context[:start] + item.context[end + 1 :]).strip())
        assert item.context[start:end] == NEEDLE.fact
        assert start == 0 or item.context[start - 2 : start] == ". "
        assert start / (len(item.context) - end + start) == pytest.approx(
            item.tags["depth"], abs=0.05
        )
    result = lh.score(llama, grid)
    assert result["locos"].grid((1, 2))["value"].tolist() == pytest.approx(
        result["locos"].per_item[:, 1, 2].tolist()
    )
    assert result.grid()["value"].tolist() == result.trials.correct.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lengths": [2000]}, "window of 1024"),
        ({"lengths": [30]}, "no room"),
        ({"depths": [50]}, "fractions"),
        ({"depths": 99_999}, "limits"),
        ({"haystack": " "}, "empty"),
        ({"haystack": ["a", "b"]}, "one for each"),
    ],
)
def test_bad_grids(llama, options, message):
    with pytest.raises(lh.LensheadsError, match=message):
        lh.needle_grid(llama, [NEEDLE], **options)


def test_builtin_needles(llama):
    detection, held_out = (
        lh.builtin_needles(count=120, split=s) for s in ("detection", "held-out")
    )
    assert detection == lh.builtin_needles(count=120) != lh.builtin_needles(count=120, seed=1)
    assert not {n.question for n in detection} & {n.question for n in held_out}
    for needle, item in zip(
        detection, lh.needle_grid(llama, detection, lengths=900, depths=1), strict=True
    ):
        assert all(rival in item.context for rival in needle.rivals)
        assert bool(find_answer(item.context, item.answer)) == (needle.tags["kind"] == "literal")


@pytest.mark.parametrize("cause", ["Ctrl-C", "full disk"])
def test_an_interrupted_run_continues(model, unbroken, tmp_path, monkeypatch, cause):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fail(count, prompts):
        if count >= 5 and cause == "Ctrl-C":
            raise KeyboardInterrupt
        if count >= 5:
            patch.setattr(os, "fsync", full)

    with monkeypatch.context() as patch:
        watch(patch, fail)
        with pytest.raises((KeyboardInterrupt, lh.LensheadsError)):
            lh.score(model, MANY, out=tmp_path)
    with pytest.raises(lh.LensheadsError, match="unfinished"):
        lh.read_result(tmp_path)
    measured = watch(monkeypatch)
    resumed = lh.score(model, MANY, out=tmp_path)
    assert len(measured) == 3
    for result in (resumed, lh.read_result(tmp_path), lh.score(model, MANY, out=tmp_path)):
        assert_same_scores(result, unbroken, 1e-5)
        assert_close(result["locos"].interval().low, unbroken["locos"].interval().low, 1e-5)
        assert [t.index for t in result.traces] == [t.index for t in unbroken.traces]
    assert len(measured) == 3


def test_other_runs_are_refused(model, llama, tmp_path):
    lh.score(model, MANY[:2], out=tmp_path / "run")
    before = {path: path.read_bytes() for path in (tmp_path / "run").glob("[!.]*")}
    for other, changed in [
        ({"items": [MANY[0], replace(MANY[1], answer="q")]}, "items"),
        ({"protocol": "authors"}, "protocol"),
        ({"model": llama}, "model"),
    ]:
        with pytest.raises(lh.LensheadsError, match=f"other settings \\({changed}"):
            lh.score(**{"model": model, "items": MANY[:2]} | other, out=tmp_path / "run")
    with (
        FileLock(tmp_path / "run" / folders.LOCK),
        pytest.raises(lh.LensheadsError, match="in use"),
    ):
        lh.score(model, MANY[:2], out=tmp_path / "run")
    with pytest.raises(lh.LensheadsError, match="something else"):
        lh.score(model, MANY[:2], out=tmp_path)
    assert before == {path: path.read_bytes() for path in (tmp_path / "run").glob("[!.]*")}


def test_out_of_memory_is_reported_and_tried_again(model, unbroken, tmp_path, monkeypatch):
    def fail(count, prompts):
        if any(prompt.item is MANY[1] for prompt in prompts):
            raise torch.OutOfMemoryError("CUDA out of memory")

    with monkeypatch.context() as patch:
        watch(patch, fail)
        with pytest.warns(UserWarning, match="out of memory"):
            result = lh.score(model, MANY, out=tmp_path)
    assert result.dropped == {"it ran out of memory": 1}
    assert len(result["locos"].per_item) == len(MANY) - 1
    measured = watch(monkeypatch)
    assert_same_scores(lh.score(model, MANY, out=tmp_path), unbroken)
    assert measured == [MANY[1].id]


def test_a_killed_run_continues_in_two_processes(folder_of, unbroken, tmp_path):
    command = [
        "score",
        str(folder_of("gemma3")),
        str(lh.write_items(MANY, tmp_path / "items.jsonl")),
    ]
    command += ["--out", str(tmp_path / "run"), "--device", "cpu"]
    dying = (
        "import os; from lensheads.cli import main; from lensheads.scoring.journal import Journal\n"
        "add = Journal.add; Journal.add = lambda *a: (add(*a), os._exit(9)); main()"
    )
    assert (
        subprocess.run([sys.executable, "-c", dying, *command], capture_output=True).returncode == 9
    )
    assert len(list((tmp_path / "run" / "unfinished").glob("*.safetensors"))) == 1

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    launch = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--multi_gpu",
        "--num_processes",
        "2",
    ]
    launch += ["--main_process_ip", "127.0.0.1", "--main_process_port", port, "-m", "lensheads"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        launch + command, capture_output=True, text=True, env=environment, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Explorer:") == 1
    assert_same_scores(lh.read_result(tmp_path / "run"), unbroken)


def test_a_model_on_another_gpu_is_refused():
    processes = Processes(distributed=False)
    processes.device = torch.device("cuda:1")
    for device in ("cuda:1", "cpu"):
        processes.require_own_gpu(torch.device(device))
    with pytest.raises(lh.LensheadsError, match="its own GPU is cuda:1"):
        processes.require_own_gpu(torch.device("cuda:0"))
