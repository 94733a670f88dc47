"""Which files in a folder did lensheads write? Its hidden manifest lists them, by product."""

from pathlib import Path
from typing import Any

from lensheads import files
from lensheads.errors import FileError

MANIFEST = ".lensheads.json"

_RESULT = [
    *("result.json", f"tensors-{'?' * 16}.safetensors", "scores.csv", "trials.csv"),
    *("report.html", "sweep.html"),
]
_OV = [
    *("metadata.json", "figures.html", "diagonal_summary.csv", "token_only.csv"),
    *("position_only.csv", "token_position.csv", "position_mean.csv"),
    *(f"{name}.{ending}" for name in ("maps", "margins") for ending in ("png", "svg", "pdf")),
]
_OVS = ["heads.json", "report.html", *(f"L[0-9]*H[0-9]*/{name}" for name in _OV)]
# Folders of format version 1 have no manifest. For each kind: its record, which comes first among
# its files, and keys that tell the record from a user's file of that name.
_WITHOUT_MANIFEST = [
    ("result", {"format_version", "tensors", "trials"}, _RESULT),
    ("toy", {"format_version", "sha256"}, ["toy.json", "toy.safetensors"]),
    ("knockout", {"format_version", "ks"}, ["knockout.json", "knockout.csv", "knockout.html"]),
    ("ov", {"format_version", "verdict"}, [*_OV, "report.html"]),
    ("ov", {"model", "verdicts"}, _OVS),
    ("demo", {"about"}, ["demo.json", "report.html", "heatmaps.html"]),
]


def products(folder: Path) -> dict[str, dict[str, Any]]:
    """For each kind of product in a folder, its files and its run's identity."""
    known = dict((record_in(folder / MANIFEST, {"products"}) or {}).get("products", {}))
    for kind, keys, patterns in _WITHOUT_MANIFEST:
        if kind not in known and record_in(folder / patterns[0], keys):
            found = [path for pattern in patterns for path in folder.glob(pattern)]
            names = [path.relative_to(folder).as_posix() for path in found]
            known[kind] = {"files": names + _others_of_version_1(folder, kind)}
    return known


def _others_of_version_1(folder: Path, kind: str) -> list[str]:
    """The files that a name alone does not show to be ours."""
    if kind == "result" and (held_out := folder / "held-out.jsonl").is_file():
        from_a_sweep = (folder / "sweep.html").exists() and b"held-out" in held_out.read_bytes()
        return [held_out.name] if from_a_sweep else []
    if kind == "demo":
        parts = [p for p in folder.iterdir() if p.name == "max-digit" or _is_demo_result(p)]
        entries = [(part.name, entry) for part in parts for entry in products(part).values()]
        return [f"{part}/{name}" for part, entry in entries for name in entry["files"]]
    return []


def _is_demo_result(folder: Path) -> bool:
    record = record_in(folder / "result.json", {"trials"}) or {"trials": []}
    return [trial.get("id") for trial in record["trials"]] == ["inferred", "copied"]


def listed(folder: Path, kind: str) -> set[str]:
    """A product's files, with those of products that were saved inside it."""
    with files.reading(folder / MANIFEST):
        names = set(inside(folder, products(folder).get(kind, {}).get("files", [])))
        for inner in [Path(name).parent for name in names if name.endswith(f"/{MANIFEST}")]:
            for entry in products(folder / inner).values():
                names.update(inside(folder, [(inner / n).as_posix() for n in entry["files"]]))
    return names


def inside(folder: Path, names: list[str]) -> list[str]:
    """Folders get shared, so a manifest has no say over what lies outside its own."""
    root = folder.resolve()
    return [name for name in names if (root / name).parent.resolve().is_relative_to(root)]


def record_in(path: Path, keys: set[str]) -> dict[str, Any] | None:
    """A JSON file's content, if it is an object with these keys."""
    try:
        record = files.read_json(path)
    except FileError:
        return None
    return record if isinstance(record, dict) and keys <= record.keys() else None
