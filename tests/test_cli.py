"""The commands, from end to end."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from samples import assert_close, assert_same_scores, items

import lensheads as lh
from lensheads import files, folders
from lensheads.cli import main
from lensheads.scoring import detail

JINJA = "{% for message in messages %}[{{ message.role }}]{{ message.content }}{% endfor %}"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a command in a scratch folder, and return what it printed or its error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "160")

    def command(*words):
        monkeypatch.setattr(sys, "argv", ["lensheads", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or capsys.readouterr().out

    return command


def test_help_and_import_load_nothing_heavy():
    code = "import sys, lensheads.cli; print({'torch', 'pandas', 'plotly'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
        == "set()\n"
    )


def test_every_public_name_exists():
    assert all(getattr(lh, name) for name in lh.__all__)


def test_demo(run, folder_of, tmp_path):
    printed = run("demo", "--out", "demo", "--model", "./nowhere")
    assert "L0H1 0.9" in printed
    assert "This part is missing. Cannot load the model './nowhere'" in printed
    assert (tmp_path / "demo" / "max-digit" / "L0H3" / "token_only.csv").exists()
    assert (
        "Between the two versions"
        in run("demo", "--out", "demo", "--model", folder_of("llama")).split("3. A real")[1]
    )
    assert "heads carry the fact in llama" in (tmp_path / "demo" / "report.html").read_text()


def test_score_report_and_export(run, folder_of, llama, tmp_path):
    lh.write_items(items(3), "items.jsonl")
    printed = run("score", folder_of("llama"), "items.jsonl", "--out", "my run", "--device", "cpu")
    expected = lh.score(llama, items(3))
    assert_same_scores(lh.read_result("my run"), expected)
    assert str(expected["locos"].top(1)[0]) in printed
    page = (tmp_path / "my run" / "report.html").read_text()
    (tmp_path / "my run" / "report.html").unlink()
    assert run("report", "my run") == printed
    assert (tmp_path / "my run" / "report.html").read_text() == page
    run("export", "my run", "--detector", "locos", "--format", "qrhead", "--out", "heads.json")
    assert lh.read_scores("heads.json").top(5) == expected["locos"].top(5)


def test_sweep_knockout_and_rank(run, folder_of, tmp_path):
    model = folder_of("llama")
    printed = run(
        "sweep", model, "--out", "run", "--lengths", "500,600", "--depths", "2", "--count", "4"
    )
    assert "inferred needles" in printed
    assert len(lh.read_result("run").records) == 16
    assert len(lh.read_items("run/items.jsonl")) == 16
    options = "--scores", "run", "--detectors", "locos", "--ks", "0,2", "--out", "knockout"
    assert "same items" not in run("knockout", model, "run/held-out.jsonl", *options)
    assert pd.read_csv("knockout/knockout.csv").removed.tolist() == [0, 2]
    assert "recall@1" in run(
        "rank", model, "run/held-out.jsonl", "--heads", "run", "--out", "ranks.csv"
    )
    assert pd.read_csv("ranks.csv").gold.sum() == 8


def test_train_and_ov(run, tmp_path):
    run("train", "--seed", 1, "--out", "mine")
    model = lh.load("mine")
    assert lh.toys.accuracy_by_maximum(model).accuracy.min() > 0.99
    assert lh.ov_map(model, 0, 3).verdict in run(
        "ov", "mine", "--layer", 0, "--head", 3, "--out", "ov"
    )
    assert (tmp_path / "ov" / "figures.html").exists()


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ("a b,c,Q,A", ["./nowhere"], "items.csv, line 2: The fact 'c' is not in"),
        ("a b b,b,Q,A", ["./nowhere"], "more than once"),
        ("a b,,Q,A", ["./nowhere"], "'fact' is missing or empty"),
        ("a b,a b,Q,A", ["./nowhere"], "all fact"),
        ("a b,b,Q,A", ["./nowhere", "--detectors", "lotus"], "Unknown detector 'lotus'"),
        ("a b,b,Q,A", ["./nowhere"], "Cannot load the model"),
        ("a b,b,Q,A", ["three-heads", "--dtype", "int3"], "Unknown dtype"),
        ("a " * 300 + "b,b,Q,A", ["three-heads"], "window is 256"),
    ],
)
def test_mistakes_get_one_line(run, tmp_path, row, options, message):
    (tmp_path / "items.csv").write_text(f"context,fact,question,answer\n{row}")
    error = run("score", options[0], "items.csv", "--out", "run", *options[1:])
    assert error.startswith("Error: ")
    assert message in error
    assert "\n" not in error
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("command", ["score", "sweep", "rank", "demo", "report", "trace"])
def test_a_locked_output_is_refused_before_a_model_loads(run, three, tmp_path, command):
    lh.write_items([lh.toys.COPIED], "items.jsonl")
    lh.score(three, lh.toys.COPIED, out="run", page=False)
    words = {
        "score": "./nowhere items.jsonl --out run",
        "sweep": "./nowhere --out run",
        "rank": "./nowhere items.jsonl --heads run --out ranks.csv",
        "demo": "--out run",
        "report": "run",
        "trace": "./nowhere run --heads L0H0",
    }
    with (
        folders.output("run", "result"),
        files.output("ranks.csv", overwrite=False),
        ThreadPoolExecutor() as elsewhere,
    ):
        assert "in use" in elsewhere.submit(run, command, *words[command].split()).result()


def test_overwriting_a_sweep(run, folder_of, tmp_path):
    options = "--out", "run", "--lengths", "900", "--count", "2", "--per-haystack", "2"
    run("sweep", folder_of("llama"), *options, "--depths", "2", "--detectors", "locos")
    assert lh.read_result("run").trials.haystack.value_counts().tolist() == [2, 2]
    lh.write_items([lh.toys.COPIED], "run/mine.jsonl")
    command = "score", "three-heads", "run/mine.jsonl", "--out", "run"
    assert "other settings" in run(*command)
    assert "own reply holds the answer on 1 of 1" in run(*command, "--overwrite")
    assert {path.name for path in tmp_path.glob("run/*.jsonl")} == {"items.jsonl", "mine.jsonl"}


@pytest.mark.parametrize(
    ("options", "template"),
    [
        (["--system", r"Be\nbrief."], lh.Template(system="Be\nbrief.")),
        (["--chat-template", "off"], lh.Template(chat=False)),
        (["--chat-template", "chat.jinja", "--system", "Hi"], lh.Template(chat=JINJA, system="Hi")),
    ],
)
def test_templates_and_tracing(run, folder_of, llama, tmp_path, monkeypatch, options, template):
    monkeypatch.setattr(detail, "PAGE_NUMBERS", 1)  # so that one head of one item is kept
    asked, model = items(3), folder_of("llama")
    lh.write_items(asked, "items.jsonl")
    (tmp_path / "chat.jinja").write_text(JINJA)
    command = "score", model, "items.jsonl", "--out", "run", *options
    printed, before = run(*command), lh.read_result("run")
    assert_same_scores(before, lh.score(llama, asked, template=template))

    said = run(
        "trace", model, "run", "--heads", "L0H1,L2H3", "--item", "item-2", "--item", "item-0"
    )
    assert "L2H3" in said
    page = (tmp_path / "run" / "report.html").read_text()
    assert run(*command) == printed
    assert (tmp_path / "run" / "report.html").read_text() == page
    after = lh.read_result("run")
    assert_same_scores(after, before, 0)
    assert after.traces[0].heads == list(dict.fromkeys([(0, 1), (2, 3), *before.traces[0].heads]))
    expected = lh.trace(llama, asked[2], ["L0H1", "L2H3"], template=template)
    assert_close(after.traces[1]["push"], expected["push"])
    assert len(list(tmp_path.glob("run/tensors-*"))) == 1


def test_tracing_needs_the_same_model_and_items(run, folder_of, tmp_path):
    shutil.copytree(Path(__file__).parent / "data" / "version-1" / "result", "old")
    command = "trace", "three-heads", "old", "--heads", "L0H2"
    assert "--items" in run(*command)
    other = replace(lh.toys.COPIED, answer="minute")
    for name, second in {"moved": lh.toys.INFERRED, "other": other, "same": lh.toys.COPIED}.items():
        lh.write_items([lh.toys.INFERRED, replace(second, id="2")], f"{name}.jsonl")
    assert "not the items" in run(*command, "--items", "moved.jsonl")
    assert "saved scores again" in run(*command, "--items", "other.jsonl")
    assert "other weights" in run(
        "trace", folder_of("llama"), *command[2:], "--items", "same.jsonl"
    )
    assert "Explorer" in run(*command, "--items", "same.jsonl")
    assert lh.read_result("old").traces[0].heads[0] == (0, 2)
