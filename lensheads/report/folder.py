"""A result folder's report, which also shows the knockouts that tested the result's rankings."""

import hashlib
import json
from pathlib import Path
from typing import Any

import pandas as pd

from lensheads import files, folders
from lensheads.plots.interventions import knockout_curves
from lensheads.report.explorer import explorer
from lensheads.report.sections import Section
from lensheads.results.curves import Curves
from lensheads.results.result import Result, read_result

REPORT, KNOCKOUTS = "report.html", "knockouts.json"
_SHOWN = {
    "ranking": "Ranking",
    "removed": "Heads removed",
    "accuracy": "Accuracy",
    "random_accuracy": "With random heads",
    "text_loss": "Loss on plain text",
}


def write_report(result: Result, folder: files.PathLike, *, draft: Path | None = None) -> Path:
    """Write the report of the result in `folder`, there or in a `draft` of that folder."""
    path, sections = Path(folder).expanduser(), []
    with files.reading(path / KNOCKOUTS):
        if knockouts := _knockouts(result, path):
            sections = [_section(knockouts)]
    page = explorer(result, sections=sections, in_folder=True)
    files.write((draft or path) / REPORT, page.html)
    return path / REPORT


def add_knockout(folder: files.PathLike, curves: Curves) -> Path:
    """Keep the curves with a saved result, and rebuild its report. They replace earlier curves of
    the same setting and rankings.
    """
    title = str(curves.plot().layout.title.text).replace("<br>", " ")
    rows = json.loads(curves.to_frame().to_json(orient="records"))
    entry = {"title": title, "rankings": list(curves.heads), "notes": curves.notes, "rows": rows}
    with folders.output(folder, "result") as out, out.adding() as draft:
        result = read_result(folder)
        with files.reading(out.path / KNOCKOUTS):
            earlier = _knockouts(result, out.path)
            kept = [k for k in earlier if (k["title"], k["rankings"]) != (title, entry["rankings"])]
        record = {"format_version": 1, "scores": _digest(result), "knockouts": [*kept, entry]}
        files.write_json(draft / KNOCKOUTS, record)
        write_report(result, draft)
    return out.path / REPORT


def _knockouts(result: Result, folder: Path) -> list[dict[str, Any]]:
    """Those that tested these very scores. A run that was continued may rank other heads."""
    if not (folder / KNOCKOUTS).exists():
        return []
    record = files.read_json(folder / KNOCKOUTS)
    return record["knockouts"] if record["scores"] == _digest(result) else []


def _digest(result: Result) -> str:
    return hashlib.sha256(result.terms.contiguous().numpy().tobytes()).hexdigest()[:16]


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
