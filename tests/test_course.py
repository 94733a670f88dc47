"""Every lesson runs, says only what its model bears out, and checks its exercises kindly."""

import ast
import html
import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import course_claims
import numpy as np
import pytest
import torch
from plotly.graph_objects import Figure

import lensheads as lh

COURSE = Path(__file__).parents[1] / "notebooks"
LESSONS = {int(path.name.split("-")[0]): path for path in COURSE.glob("*.ipynb")}
NO_DOWNLOAD = (1, 2, 3, 10)
CELL_WIDTH = 800


@pytest.fixture(autouse=True)
def checks(monkeypatch):
    monkeypatch.syspath_prepend(COURSE)
    return __import__("checks")


def cells_of(number):
    cells = json.loads(LESSONS[number].read_text())["cells"]
    return [SimpleNamespace(**cell, text="".join(cell["source"])) for cell in cells]


def solutions_of(number):
    """A lesson's solutions as code, and the remarks between them."""
    section = (COURSE / "solutions.md").read_text().split(f"## Lesson {number}\n")[1]
    parts = re.split(r"```(?:python)?", section.split("\n## ")[0])
    return parts[1::2], [remark for remark in parts[::2] if remark.strip()]


def run_cell(code, names):
    """As a notebook does: the value of a last expression is what the cell shows."""
    tree = ast.parse(code)
    last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, "<cell>", "exec"), names)
    return last and eval(compile(ast.Expression(last), "<cell>", "eval"), names)


def one_line(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    "number",
    [pytest.param(n, marks=() if n in NO_DOWNLOAD else pytest.mark.hub) for n in sorted(LESSONS)],
)
def test_a_lesson_runs_and_its_claims_hold(number, real, monkeypatch, capsys):
    models = {} if number in NO_DOWNLOAD else {name: real(name) for name in models_of(number)}
    monkeypatch.setattr(lh, "load", models.__getitem__)
    cells, names = cells_of(number), {}
    for cell in cells:
        shown = run_cell(cell.text, names) if cell.cell_type == "code" else None
        if isinstance(shown, Figure):
            assert (shown.layout.width or 0) <= CELL_WIDTH, cell.text
        else:
            assert " object at 0x" not in repr(shown), cell.text

    solutions, remarks = solutions_of(number)
    assert capsys.readouterr().out.count("not answered yet") == len(solutions) >= 2
    for code in solutions:
        exec(code, names)
        assert capsys.readouterr().out.endswith("right!\n"), code

    claims = dict(getattr(course_claims, f"lesson_{number}")(SimpleNamespace(**names)))
    assert [quote for quote, holds in claims.items() if not holds] == []
    prose = [cell.text for cell in cells if cell.cell_type == "markdown"] + remarks
    assert [quote for quote in claims if quote not in one_line(" ".join(prose))] == []
    findings = [text for text in prose if text.startswith("<details>")] + remarks
    assert [t for t in findings if not any(quote in one_line(t) for quote in claims)] == []


def models_of(number):
    code = "\n".join(cell.text for cell in cells_of(number) if cell.cell_type == "code")
    return re.findall(r'(?:lh\.load\(|MODEL = )"(.+?)"', code)


@pytest.mark.parametrize("number", sorted(LESSONS))
def test_the_answer_to_a_prediction_is_folded_away(number):
    predicting = False
    for cell in cells_of(number):
        if cell.cell_type == "markdown":
            assert cell.text.startswith("<details>") == predicting, cell.text
            predicting = "**Predict.**" in cell.text
        elif predicting:
            [output] = cell.outputs
            assert "".join(output["data"]["text/html"]).startswith("<details>")


@pytest.mark.parametrize("number", sorted(LESSONS))
def test_a_stored_lesson_has_pictures_and_is_small(number):
    stored = LESSONS[number].read_text()
    assert "image/png" in stored
    assert "vnd.jupyter.widget" not in stored
    assert LESSONS[number].stat().st_size < 1_000_000
    assert LESSONS[number].name in (COURSE / "README.md").read_text()
    for link in re.findall(r"\]\(([\w-]+\.\w+)\)", html.unescape(stored)):
        assert (COURSE / link).exists()


@pytest.mark.parametrize("number", sorted(LESSONS))
def test_solutions_use_only_what_their_lesson_shows(number):
    shown = set(re.findall(r"\w+", " ".join(cell.text for cell in cells_of(number))))
    nodes = [node for code in solutions_of(number)[0] for node in ast.walk(ast.parse(code))]
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    used |= {node.arg for node in nodes if isinstance(node, ast.keyword)}
    assert used - shown - set(dir(np.ndarray)) == set()


def test_a_lesson_runs_in_a_real_kernel(monkeypatch):
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    notebook = nbformat.read(LESSONS[1], as_version=4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": COURSE}}).execute()
    assert "1.2: not answered yet" in notebook.cells[-1].outputs[0].text


@pytest.mark.parametrize(
    ("exercise", "right", "wrong"),
    [
        ("1.1", [0.07 / 3, 0.02, "0.023", "2.3%", torch.tensor([0.0233])], [0, 0.03, 0.021, 0.2]),
        ("1.2", ["[other]", "other", " Other"], ["30", 30]),
        ("2.2", [4, "4", 4.0, [4], {4}, np.int64(4), torch.tensor(4)], [5, "5"]),
        ("3.1", [{f"L0H{h}": 7 for h in range(4)}, {(0, h): 7 for h in range(4)}], [{"L0H0": 1}]),
        (
            "3.2",
            [(1, 4), [1, 4], ("L0H1", 4), ((0, 1), "4"), {1: 4}, "L0H1, 4", torch.tensor([1, 4])],
            [(4, 1), ("L1H1", 4), (0, 8)],
        ),
        ("3.3", [4, "4", torch.tensor([4])], [5]),
        (
            "6.2",
            [
                ["L11H10", "L10H7"],
                {(10, 7), (11, 10)},
                "10.7 and 11.10",
                np.array([[10, 7], [11, 10]]),
            ],
            [["L10H7"], ["L10H7", "L9H9"]],
        ),
        ("8.1", ["L5H5", "5.5", 5.5, (5, 5), [5, 5], [lh.Head(5, 5)]], ["L5H1", (5, 0)]),
        ("9.1", [2, [2], "2", "The bakery on Mill Street sells rye bread."], [3]),
        ("10.1", [0.40951, 0.41, 0.4, "41%", 41], [0.1, 0.5, 0.59]),
    ],
)
def test_checks_take_any_natural_form(checks, exercise, right, wrong, capsys):
    for answers, verdict in [(right, "right!"), (wrong, checks.EXERCISES[exercise].hint)]:
        for answer in answers:
            checks.check(exercise, answer)
            assert verdict in capsys.readouterr().out, answer


def test_no_answer_gets_a_traceback(checks, capsys):
    for exercise in checks.EXERCISES:
        for answer in ["no idea", "", [], {}, -77, float("nan"), torch.ones(2, 3), sys, ..., [[]]]:
            checks.check(exercise, answer)
            assert capsys.readouterr().out.startswith(f"{exercise}: not yet. "), answer
