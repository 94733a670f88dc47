"""A result on disk: `result.json`, and a safetensors file that is named after its own digest."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors.torch
from torch import Tensor

from lensheads import files, folders
from lensheads.errors import FileError
from lensheads.results.head import Head
from lensheads.results.migrations import from_version_1
from lensheads.results.trace import Trace
from lensheads.results.trial import Trial

if TYPE_CHECKING:
    from lensheads.results.result import Result
else:
    Result = Any

FORMAT_VERSION = 2
KIND = "result"
RECORD, PAGE, ITEMS = "result.json", "report.html", "items.jsonl"
TENSORS = "tensors-*.safetensors"
NAMES = (RECORD, "scores.csv", "trials.csv")


def check_version(record: Any, where: files.PathLike, supported: int) -> None:
    if record["format_version"] != supported:
        raise FileError(
            f"{where} has format version {record['format_version']}, and this lensheads reads "
            f"up to version {supported}. Upgrade lensheads."
        )


def pack(result: Result) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """What goes into JSON, and the tensors."""
    tensors = {"terms": result.terms}
    tensors |= {f"facts.{index}": terms for index, terms in result.fact_terms.items()}
    for trace in result.traces:
        tensors |= {f"trace.{trace.index}.{name}": view for name, view in trace.views.items()}
    record = {
        "format_version": FORMAT_VERSION,
        "settings": result.settings,
        "trials": [asdict(trial) for trial in result.records],
        "traces": [vars(trace) | {"views": list(trace.views)} for trace in result.traces],
        "by_fact": sorted(result.fact_terms),
    }
    return record, {name: tensor.contiguous() for name, tensor in tensors.items()}


def unpack(record: Any, tensors: dict[str, Tensor]) -> dict[str, Any]:
    """The fields of a `Result`."""
    traces = []
    for fields in record["traces"]:
        views = {name: tensors[f"trace.{fields['index']}.{name}"] for name in fields["views"]}
        heads = [Head(*head) for head in fields["heads"]]
        traces.append(Trace(**fields | {"views": views, "heads": heads}))
    return {
        "settings": record["settings"],
        "records": tuple(Trial(**fields) for fields in record["trials"]),
        "terms": tensors["terms"],
        "traces": tuple(traces),
        "fact_terms": {index: tensors[f"facts.{index}"] for index in record["by_fact"]},
    }


def write(result: Result, draft: Path) -> None:
    """Put a result's data into a draft folder."""
    write_record(result, draft)
    files.write_csv(draft / "scores.csv", result.to_frame())
    files.write_csv(draft / "trials.csv", result.trials)


def write_record(result: Result, draft: Path) -> None:
    """The two files that `read` needs."""
    record, tensors = pack(result)
    content = safetensors.torch.save(tensors)
    files.write(draft / _name(content), content)
    files.write_json(draft / RECORD, {"tensors": _name(content)} | record)


def require_record(folder: Path) -> None:
    if not (folder / RECORD).exists():
        if folders.Output(folder, KIND, overwrite=False).unfinished:
            raise FileError(f"The run in {folder} is unfinished. Repeat its command to continue.")
        raise FileError(f"{folder} is not a result folder: it has no {RECORD}.")


def read(folder: Path) -> dict[str, Any]:
    require_record(folder)
    record = files.read_json(folder / RECORD)
    if record["format_version"] == 1:
        record = from_version_1(record)
    check_version(record, folder, FORMAT_VERSION)
    path = folder / Path(record["tensors"]).name
    with files.reading(path):
        content = path.read_bytes()
    if _name(content) != path.name:
        raise FileError(f"{path} is damaged: its content does not match its digest.")
    return unpack(record, safetensors.torch.load(content))


def _name(content: bytes) -> str:
    return f"tensors-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
