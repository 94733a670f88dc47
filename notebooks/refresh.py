"""Run the lessons again, and store their plots as pictures, which GitHub can show.

python notebooks/refresh.py [NOTEBOOK ...]

The outputs that answer a "Predict" are stored folded. Running the cell replaces the fold.
"""

import html
import os
import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).parent
FOLD = "Stored result: predict first, then run the cell or open this"


def as_html(output):
    data = output.get("data", {})
    if "image/png" in data:
        picture = "".join(data["image/png"].split())
        return f'<img alt="The figure that this cell draws" src="data:image/png;base64,{picture}">'
    text = output.get("text") or data["text/plain"]
    return data.get("text/html") or f"<pre>{html.escape(text)}</pre>"


def folded(outputs):
    inside = "".join(map(as_html, outputs))
    page = f"<details><summary>{FOLD}</summary>{inside}</details>"
    return [nbformat.v4.new_output("display_data", {"text/html": page, "text/plain": FOLD})]


def is_worth_keeping(output):
    """Warnings belong to one machine, and a finished progress bar is an empty line."""
    return output.get("name") != "stderr" and output.get("data") != {"text/plain": ""}


def tidy(notebook):
    predicting = False
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            predicting = "**Predict.**" in cell.source
            continue
        cell.outputs = list(filter(is_worth_keeping, cell.outputs))
        if "interactive" in cell.metadata.get("tags", []):  # GitHub would show nothing of these
            cell.outputs = []
        if predicting and cell.outputs:
            cell.outputs = folded(cell.outputs)


os.environ |= {"PLOTLY_RENDERER": "png"}
for path in map(Path, sys.argv[1:] or sorted(HERE.glob("*.ipynb"))):
    notebook, start = nbformat.read(path, as_version=4), time.perf_counter()
    options = {"record_timing": False, "store_widget_state": False, "coalesce_streams": True}
    NotebookClient(notebook, resources={"metadata": {"path": HERE}}, **options).execute()
    tidy(notebook)
    nbformat.write(notebook, path)
    print(f"{path.name}: {time.perf_counter() - start:.0f} s, {path.stat().st_size / 1e6:.2f} MB")
