"""A toy on disk: `toy.json` and `toy.safetensors`. `lh.load(folder)` opens it.

A user's function is never saved as code. Its answer to every list is saved in its place, up to
six digits; past that, only its name.
"""

import hashlib
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from lensheads import files, folders
from lensheads.aliases import Model
from lensheads.errors import FileError, check_count
from lensheads.inputs import digits
from lensheads.models import native
from lensheads.toys.own import LONGEST, label, set_task

FORMAT_VERSION = 2
KIND, RECORD, WEIGHTS = "toy", "toy.json", "toy.safetensors"


@dataclass(frozen=True)
class SavedAnswers:
    """Stands in for a user's function: its answer to every list, in counting order."""

    table: bytes

    def __call__(self, given: list[int]) -> int:
        return self.table[int("".join(map(str, given)))]


def max_digit() -> Model:
    """The bundled model, from `train("max", seed=0)`. It gets all 100,000 lists right."""
    return read(Path(__file__).parent / "max-digit")


def save(model: Model, folder: files.PathLike, *, overwrite: bool = False) -> Path:
    """Save a toy with its task and labels. A folder with another is refused unless `overwrite`."""
    with folders.output(folder, KIND, overwrite=overwrite, writes=[RECORD, WEIGHTS]) as out:
        weights = native.weights_of(model)
        task, answers = _pack(digits.task_of(model))
        content = safetensors.torch.save(weights | answers)
        labels = digits.labels_of(model)
        record = {
            "format_version": FORMAT_VERSION,
            "name": model.cfg.model_name,
            "task": task,
            "labels": None if task and labels == digits.LABELS else labels,
            "sha256": hashlib.sha256(content).hexdigest(),
        }
        if not overwrite and out.written >= {RECORD, WEIGHTS} and record_in(out.path) == record:
            read(out.path)  # it is there already, in this format or an earlier one, and is whole
            return out.path
        with out.replacing() as draft:
            files.write(draft / WEIGHTS, content)
            files.write_json(draft / RECORD, record)
    return out.path


def read(folder: Path) -> Model:
    record = record_in(folder)
    with files.reading(folder / WEIGHTS):
        content = (folder / WEIGHTS).read_bytes()
        if hashlib.sha256(content).hexdigest() != record["sha256"]:
            raise FileError(f"{folder / WEIGHTS} is damaged: it does not match its digest.")
        tensors = safetensors.torch.load(content)
        weights = {key: tensors[key] for key in native.AXES}
    with files.reading(folder / RECORD):
        name, labels = record["name"], record["labels"]
        task = record["task"] and _unpack(record["task"], tensors)
    model = native.build(name, weights)
    if task:
        set_task(model, task)
    return label(model, labels) if labels else model


def record_in(folder: Path) -> dict[str, Any]:
    """A saved toy's record, in the present format."""
    record = files.read_json(folder / RECORD)
    with files.reading(folder / RECORD):
        version = record["format_version"]
        if version == 1:  # which knew one task
            task = {"name": "max", "length": 5, "answers": "ready"}
            record |= {"format_version": FORMAT_VERSION, "task": task, "labels": None}
        elif version != FORMAT_VERSION:
            raise FileError(
                f"{folder} has format version {version}, and this lensheads reads toys up to "
                f"version {FORMAT_VERSION}. Upgrade lensheads."
            )
        return {key: record[key] for key in ("format_version", "name", "task", "labels", "sha256")}


def _pack(task: digits.Task | None) -> tuple[dict[str, Any] | None, dict[str, Tensor]]:
    """What goes into JSON, and the tensors."""
    if task is None:
        return None, {}
    record = {"name": task.name, "length": task.length}
    if task.function is None:
        return record | {"answers": "ready" if task.name in digits.READY else "absent"}, {}
    if task.length > digits.LONGEST_LISTED:
        warnings.warn(
            f"Lists of {task.length} digits have too many answers to save, so only the name "
            f"{task.name!r} is saved. After loading, call lh.toys.set_task(toy, your_function).",
            stacklevel=3,
        )
        return record | {"answers": "absent"}, {}
    answers = task.answers(digits.all_lists(task.length))
    return record | {"answers": "saved"}, {"answers": answers.to(torch.uint8)}


def _unpack(record: dict[str, Any], tensors: dict[str, Tensor]) -> digits.Task:
    name, length = record["name"], check_count("A saved length", record["length"], 2, LONGEST)
    if record["answers"] == "saved":
        table = tensors["answers"].reshape([10] * length).numpy().tobytes()
        return digits.Task(name, length, SavedAnswers(table))
    return digits.Task(name, length)
