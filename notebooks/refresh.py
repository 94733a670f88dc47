"""Run the lessons again, and store their plots as pictures, which GitHub can show.

python notebooks/refresh.py [NOTEBOOK ...]
"""

import os
import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).parent
os.environ |= {"PLOTLY_RENDERER": "png", "TQDM_DISABLE": "1"}

for path in map(Path, sys.argv[1:] or sorted(HERE.glob("*.ipynb"))):
    notebook, start = nbformat.read(path, as_version=4), time.perf_counter()
    options = {"record_timing": False, "store_widget_state": False}
    NotebookClient(notebook, resources={"metadata": {"path": HERE}}, **options).execute()
    for cell in notebook.cells:
        if "interactive" in cell.metadata.get("tags", []):  # GitHub would show nothing of these
            cell.outputs = []
        elif cell.cell_type == "code":  # progress bars and warnings belong to one machine
            bars = "application/vnd.jupyter.widget-view+json"
            cell.outputs = [
                o
                for o in cell.outputs
                if o.get("name") != "stderr" and bars not in o.get("data", {})
            ]
    nbformat.write(notebook, path)
    print(f"{path.name}: {time.perf_counter() - start:.0f} s, {path.stat().st_size / 1e6:.2f} MB")
