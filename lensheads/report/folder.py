"""A result folder's report, which also shows the knockouts that tested the result's rankings."""

import json
from html import unescape
from pathlib import Path
from typing import Any

import pandas as pd

from lensheads import files, folders
from lensheads.fingerprints import tensor_digest
from lensheads.plots.interventions import knockout_curves
from lensheads.report.explorer import explorer
from lensheads.report.sections import Section
from lensheads.results.curves import Curves
from lensheads.results.result import Result, read_result
from lensheads.results.store import KIND, PAGE

KNOCKOUTS = "knockouts.json"
_SHOWN = {
    "ranking": "Ranking",
    "removed": "Heads removed",
    "accuracy": "Accuracy",
    "random_accuracy": "With random heads",
    "text_loss": "Loss on plain text",
}


def write_report(result: Result, folder: files.PathLike) -> Path:
    """Write the report of a result that is saved in `folder`."""
    with folders.output(folder, KIND) as out, out.adding() as draft:
        with files.reading(out.path / KNOCKOUTS):
            knockouts = _knockouts(result, out.path)
            sections = [_section(knockouts)] if knockouts else []
        files.write(draft / PAGE, explorer(result, sections=sections, in_folder=True).html)
    return out.path / PAGE


def add_knockout(folder: files.PathLike, curves: Curves) -> Path:
    """Keep the curves with a saved result, and rebuild its report. They replace earlier curves of
    the same setting and rankings.
    """
    title, rankings = str(curves.plot().layout.title.text), list(curves.heads)
    title = unescape(title.replace("<br>", " "))
    rows = json.loads(curves.to_frame().to_json(orient="records"))
    entry = {"title": title, "rankings": rankings, "notes": curves.notes, "rows": rows}
    with folders.output(folder, KIND) as out:
        result = read_result(folder)
        with files.reading(out.path / KNOCKOUTS):
            earlier = _knockouts(result, out.path)
            kept = [k for k in earlier if (k["title"], k["rankings"]) != (title, rankings)]
        record = {"format_version": 1, "scores": tensor_digest(result.terms)}
        with out.adding() as draft:
            files.write_json(draft / KNOCKOUTS, record | {"knockouts": [*kept, entry]})
        return write_report(result, folder)


def _knockouts(result: Result, folder: Path) -> list[dict[str, Any]]:
    """Those that tested these very scores. A run that was continued may rank other heads."""
    if not (folder / KNOCKOUTS).exists():
        return []
    record = files.read_json(folder / KNOCKOUTS)
    return record["knockouts"] if record["scores"] == tensor_digest(result.terms) else []


def _section(knockouts: list[dict[str, Any]]) -> Section:
    parts: list[Any] = [
        "Each ranking’s top heads are removed, and the model answers other items. "
        "The filter above does not apply here."
    ]
    for knockout in knockouts:
        frame = pd.DataFrame(knockout["rows"])
        table = frame.filter(list(_SHOWN)).rename(columns=_SHOWN)
        parts += [knockout_curves(frame, knockout["title"]), *knockout["notes"], table]
    return Section("Knockout curves", parts)
