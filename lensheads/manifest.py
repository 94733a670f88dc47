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
            if kind == "result" and _has_held_out_items(folder):
                names.append("held-out.jsonl")
            known[kind] = {"files": names}
    return known


def _has_held_out_items(folder: Path) -> bool:
    """A sweep wrote them only with built-in needles, and their ids end in a depth of theirs."""
    path = folder / "held-out.jsonl"
    return (folder / "sweep.html").exists() and path.is_file() and b'/0.25"' in path.read_bytes()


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
