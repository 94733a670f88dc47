"""The commands, from end to end."""

import subprocess
import sys

import pandas as pd
import pytest
from samples import assert_same_scores, items

import lensheads as lh
from lensheads.cli import main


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
