"""A result on disk: `result.json`, and a safetensors file that is named after its own digest.

The record is replaced last, so a reader finds the old result or the new one, never a mixture.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from lensheads import files
from lensheads.errors import FileError
from lensheads.results.head import Head
from lensheads.results.trace import Trace
from lensheads.results.trial import Trial

FORMAT_VERSION = 1
RECORD = "result.json"
UNFINISHED = "unfinished"

Parts = tuple[dict[str, Any], tuple[Trial, ...], Tensor, tuple[Trace, ...]]

_INCIDENTAL = ("versions", "device")  # recorded, but a run may continue under others


def differences(ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
    """The settings in which two runs differ."""
    names = dict.fromkeys([*ours, *theirs])
    return [n for n in names if n not in _INCIDENTAL and ours.get(n) != theirs.get(n)]


def same_run(settings: dict[str, Any]) -> Callable[[Any], bool]:
    return lambda record: (
        isinstance(record, dict) and not differences(settings, record.get("settings", {}))
    )


def check_version(record: Any, where: files.PathLike, supported: int) -> None:
    if record["format_version"] != supported:
        raise FileError(
            f"{where} has format version {record['format_version']}, and this lensheads reads "
            f"version {supported}. Upgrade lensheads."
        )


def pack(
    settings: dict[str, Any], records: Sequence[Trial], terms: Tensor, traces: Sequence[Trace]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """What goes into JSON, and the tensors."""
    tensors = {"terms": terms.contiguous()}
    for trace in traces:
        tensors |= {f"trace.{trace.index}.{n}": t.contiguous() for n, t in trace.views.items()}
    record = {
        "format_version": FORMAT_VERSION,
        "settings": settings,
        "trials": [asdict(trial) for trial in records],
        "traces": [vars(trace) | {"views": list(trace.views)} for trace in traces],
    }
    return record, tensors


def unpack(record: Any, tensors: dict[str, Tensor]) -> Parts:
    traces = []
    for fields in record["traces"]:
        views = {name: tensors[f"trace.{fields['index']}.{name}"] for name in fields["views"]}
        heads = [Head(*head) for head in fields["heads"]]
        traces.append(Trace(**fields | {"views": views, "heads": heads}))
    trials = tuple(Trial(**fields) for fields in record["trials"])
    return record["settings"], trials, tensors["terms"], tuple(traces)


def write(folder: Path, *parts: Any) -> None:
    record, tensors = pack(*parts)
    content = safetensors.torch.save(tensors)
    kept = files.write(folder / _name(content), content)
    files.write_json(folder / RECORD, {"tensors": kept.name} | record)
    for old in folder.glob(f"tensors-{'?' * 16}.safetensors"):
        if old != kept:
            old.unlink()


def read(folder: Path) -> Parts:
    if not (folder / RECORD).exists():
        if (folder / UNFINISHED).exists():
            raise FileError(f"The run in {folder} is unfinished. Repeat its command to continue.")
        raise FileError(f"{folder} is not a result folder: it has no {RECORD}.")
    record = files.read_json(folder / RECORD)
    check_version(record, folder, FORMAT_VERSION)
    path = folder / Path(record["tensors"]).name
    with files.reading(path):
        content = path.read_bytes()
    if _name(content) != path.name:
        raise FileError(f"{path} is damaged: its content does not match its digest.")
    return unpack(record, safetensors.torch.load(content))


def _name(content: bytes) -> str:
    return f"tensors-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
