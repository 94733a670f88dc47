"""Progress bars leave nothing behind."""

import pytest

from lensheads.progress import progress_bar

CELL = """
from lensheads.progress import progress_bar
with progress_bar("Scoring", 3, 10_000) as bar:
    bar.update(2)
    bar.refresh()
"""


def test_a_terminal_gets_the_bar_on_stderr(capsys):
    for shown in (True, False):
        with progress_bar("Scoring", 3, 10_000, shown=shown) as bar:
            bar.update()
        printed = capsys.readouterr()
        assert (printed.out, "Scoring" in printed.err) == ("", shown)


def test_a_notebook_keeps_no_widget_and_no_text():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    lines = []

    class Watching(nbclient.NotebookClient):
        def process_message(self, message, *others):
            lines.append(message["content"].get("data", {}).get("text/plain", ""))
            return super().process_message(message, *others)

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)])
    Watching(notebook, timeout=60).execute()
    assert any("Scoring" in line and "2/3" in line for line in lines)
    assert [output.get("data") for output in notebook.cells[0].outputs] == [{"text/plain": ""}]
