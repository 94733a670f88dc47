"""Toys for any task: training, the task that a model carries, saving, and `lensheads train`."""

import json
import shutil
import statistics
from pathlib import Path

import pytest
import torch
import typer
from typer.testing import CliRunner

import lensheads as lh
from lensheads.cli.train import train as train_command
from lensheads.inputs.digits import Task, labels_of, settle_task
from lensheads.models import native
from lensheads.toys import task_of, training

VERSION_1 = Path(__file__).parent / "data" / "version-1" / "toy"


def untrained(task, **options):
    return lh.toys.train(task, steps=1, progress=False, **options)


def second_largest(digits):
    return sorted(digits)[-2]


@pytest.fixture
def bare_minimum(toy):
    """A perfect min-of-five model that carries no task: the bundled one, with d renamed 9 − d."""
    weights, mirrored = native.weights_of(toy), [*range(9, -1, -1), 10, 11, 12, 13]
    weights["W_E"], weights["W_U"] = weights["W_E"][mirrored], weights["W_U"][:, mirrored]
    return native.build("mine", weights)


@pytest.fixture
def bare_random():
    return native.build("random", native.weights_of(untrained("max")))


@pytest.mark.parametrize("length", [2, 5, 8])
@pytest.mark.parametrize(
    ("name", "function"), [("max", max), ("min", min), ("median", statistics.median_low)]
)
def test_ready_answers(name, function, length):
    task = Task(name, length)
    lists = task.typical(100)
    assert task.answers(lists).tolist() == list(map(function, lists.tolist()))
    assert torch.equal(task.answers(task.tokens(lists)), task.answers(lists))


def test_tokens_of_any_length():
    task = Task("min", 3)
    for spelling in ("314", "3, 1, 4", [3, 1, 4], [10, 3, 11, 1, 11, 4, 12]):
        assert task.tokens(spelling).tolist() == [[10, 3, 11, 1, 11, 4, 12]]
    for wrong in ("31415", [3, 1, 10], [10, 3, 11, 1, 11, 4, 13]):
        with pytest.raises(lh.LensheadsError, match="Give 3 digits"):
            task.tokens(wrong)


@pytest.mark.parametrize("length", [3, 4, 5, 9])
def test_typical_lists_hold_every_digit_in_every_place(length):
    counts = torch.stack([place.bincount() for place in Task("max", length).typical().T])
    assert (counts - 100).abs().max() <= (5 if length <= 5 else 35)


@pytest.mark.parametrize(
    ("task", "function"),
    [("median", statistics.median), (lambda digits: digits[1], lambda digits: digits[1])],
)
def test_training_learns_and_reports(task, function, capsys):
    model, lists = lh.toys.train(task, length=3), lh.toys.all_lists(3)
    said = model(lh.toys.digit_tokens(lists, length=3))[:, -1].argmax(dim=-1)
    right = (said == torch.tensor(list(map(function, lists.tolist())))).sum().item()
    assert right >= 990
    assert f"gets {right / 10:g}% of all 1,000 lists right" in capsys.readouterr().out


def test_a_toy_that_does_not_learn_says_so(monkeypatch):
    monkeypatch.setattr(training, "ROUNDS", (2, 3))
    with pytest.warns(UserWarning, match="lists right .* Try layers=2"):
        lh.toys.train(lambda digits: sum(digits) % 10, length=3, progress=False)


def test_accuracy_is_by_answer():
    model, lists = untrained("min", length=3, layers=2), lh.toys.all_lists(3)
    right = lh.toys.predict(model, lists) == lists.amin(dim=1)
    table = lh.toys.accuracy(model).to_frame()
    assert table.lists.tolist() == [(10 - m) ** 3 - (9 - m) ** 3 for m in range(10)]
    expected = [right[lists.amin(dim=1) == m].float().mean().item() for m in range(10)]
    assert table.accuracy.tolist() == pytest.approx(expected)
    assert model.cfg.n_layers == 2
    with pytest.raises(lh.LensheadsError, match="task is min"):
        lh.toys.accuracy_by_maximum(model)


def test_a_model_without_a_task_has_the_one_that_it_answers(bare_minimum, bare_random):
    assert task_of(bare_minimum) == Task("min")
    assert lh.ablate(bare_minimum, ["31415", "97886"], "L0H0", mode="zero").intact_accuracy == 1
    assert task_of(bare_random) is None

    with torch.no_grad():
        for learner, learned in zip(
            bare_random.parameters(), bare_minimum.parameters(), strict=True
        ):
            learner.copy_(learned)
        bare_minimum.W_U.zero_()
    assert task_of(bare_random) == task_of(bare_minimum) == Task("min")


def test_hooks_and_edits_do_not_change_a_task(bare_minimum):
    seen = []
    bare_minimum.add_hook("blocks.0.attn.hook_z", lambda z, hook: seen.append(z) or -z)
    with lh.edited(bare_minimum, lh.Edit("output", ["L0H0", "L0H1", "L0H3"], scale=-3)):
        seen.clear()
        assert task_of(bare_minimum) == Task("min")
        assert not seen
    assert lh.toys.predict(bare_minimum, "31415") != 1


def test_a_checkpoint_of_an_unknown_task_is_never_graded(bare_random):
    settle_task(bare_random)
    assert len(lh.toys.predict(bare_random, "31415")) == 1
    with pytest.raises(lh.LensheadsError, match="set_task"):
        lh.ablate(bare_random, "31415", "L0H0")
    assert task_of(lh.toys.set_task(bare_random, "median")) == Task("median")


@pytest.mark.parametrize(
    "task", ["min", second_largest, statistics.median_high, lambda d: d[0] > 4]
)
def test_a_saved_toy_keeps_its_task(task, tmp_path):
    model, lists = untrained(task, length=4, layers=2), lh.toys.all_lists(4)
    again = lh.load(lh.toys.save(model, tmp_path))
    function = min if task == "min" else task
    assert task_of(again).answers(lists).tolist() == list(map(function, lists.tolist()))
    assert task_of(again).name == task_of(model).name
    tokens = task_of(model).tokens(lists[:5])
    assert torch.equal(again(tokens), model(tokens))
    lh.toys.save(again, tmp_path)  # the same toy, so it is not refused


def test_a_function_with_too_many_answers_is_saved_by_name(tmp_path):
    def median(digits):
        return digits[0]

    with pytest.warns(UserWarning, match="only the name"):
        again = lh.load(lh.toys.save(untrained(median, length=7), tmp_path))
    with pytest.raises(lh.LensheadsError, match="set_task"):
        lh.toys.accuracy(again)
    assert task_of(lh.toys.set_task(again, median)).answers("9123456").tolist() == [9]


def test_version_1_opens_as_max_of_five(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "toy")
    assert task_of(lh.load(folder)) == Task("max", 5)
    lh.toys.save(lh.load(folder), folder)
    assert (folder / "toy.json").read_text() == (VERSION_1 / "toy.json").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "Upgrade"),
        ({"task": {"name": "max"}}, "lacks 'length'"),
        ({"task": {"name": "f", "length": 5, "answers": "saved"}}, "lacks 'answers'"),
        ({"task": {"name": "max", "length": 9, "answers": "ready"}}, "window of 19"),
        ({"task": {"name": "max", "length": "5", "answers": "ready"}}, "whole number"),
    ],
)
def test_a_damaged_record(toy, tmp_path, change, message):
    record = lh.toys.save(toy, tmp_path) / "toy.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    with pytest.raises(lh.LensheadsError, match=message):
        lh.load(tmp_path)


def test_labels_are_saved(bare_random, tmp_path):
    again = lh.load(lh.toys.save(lh.toys.label(bare_random, "abcdefghijklmn"), tmp_path))
    assert (labels_of(again), task_of(again)) == (list("abcdefghijklmn"), None)


def test_a_model_that_its_weights_do_not_describe_is_not_saved(bare_minimum, tmp_path):
    bare_minimum.add_hook("blocks.0.attn.hook_z", lambda z, hook: z / 2)
    with pytest.raises(lh.LensheadsError, match="weights alone"):
        lh.toys.save(bare_minimum, tmp_path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda toy: untrained("mean"), "max, min, median"),
        (lambda toy: untrained("max", layers=3), "from 1 to 2"),
        (lambda toy: untrained("max", length=10**9), "from 2 to 20"),
        (lambda toy: untrained(sum), r"answer of 'sum' to \[.*from 0 to 9"),
        (lambda toy: untrained(sorted), "from 0 to 9"),
        (lambda toy: lh.toys.label(toy, "abc"), "14 tokens, but there are 3"),
        (lambda toy: lh.toys.label(toy, "aabcdefghijklm"), "label 'a'"),
        (lambda toy: lh.toys.label(toy, set(range(14))), "in the order"),
        (lambda toy: lh.toys.set_task(toy, "min", length=6), "window of 13"),
    ],
)
def test_mistakes(toy, call, message):
    with pytest.raises(lh.LensheadsError, match=message):
        call(toy)


def test_the_command_checks_its_folder_before_it_trains(tmp_path, monkeypatch):
    app = typer.Typer()
    app.command()(train_command)

    def run(*words):
        options = ["--out", str(tmp_path), "--length", "3", "--steps", "5", *words]
        return CliRunner().invoke(app, options, catch_exceptions=False).output

    assert "of all 1,000 lists right (task: min)" in run("--task", "min")
    (tmp_path / "notes.txt").write_text("mine")
    run("--task", "min")
    with monkeypatch.context() as patch:
        patch.setattr(training, "fit", lambda *args, **options: pytest.fail("it trained"))
        with pytest.raises(lh.LensheadsError, match="another toy"):
            run("--task", "median")
    run("--task", "median", "--overwrite")
    assert task_of(lh.load(tmp_path)) == Task("median", 3)
    assert (tmp_path / "notes.txt").read_text() == "mine"
