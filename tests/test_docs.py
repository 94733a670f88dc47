"""Every example in the manual runs."""

import re
import shlex
import sys
from pathlib import Path

import pytest

import lensheads as lh
from lensheads.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```" in p.read_text()]
REDUCED = {"sweep": "--count 4 --lengths 150 --depths 2", "knockout": "--ks 0,2 --detectors locos"}

pytestmark = pytest.mark.hub


def blocks(text):
    return re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    """Commands run on a smaller model and fewer trials. A value given in a comment is checked."""
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in blocks(page.read_text()):
        if language == "python":
            exec(code, names)
            for expression, value in re.findall(r"^(\S[^=#\n]*)  # (\[L.*\]|'.*')$", code, re.M):
                assert repr(eval(expression, names)) == value
        for line in re.findall(r"(?:^|-m )lensheads (.*)", code, re.M) if language == "sh" else []:
            line = re.sub(r"HuggingFaceTB/\S+", "EleutherAI/pythia-70m", line)
            words = shlex.split(f"{line} {REDUCED.get(line.split()[0], '')}")
            monkeypatch.setattr(sys, "argv", ["lensheads", *words])
            with pytest.raises(SystemExit) as stop:
                main()
            assert stop.value.code == 0


def test_the_api_page_names_everything():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in lh.__all__ if not re.search(rf"`(lh\.)?{name}`", page)] == []
