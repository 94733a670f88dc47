"""A toy on disk: `toy.json` and `toy.safetensors`. `lh.load(folder)` opens it."""

import hashlib
from pathlib import Path
from typing import Any

import safetensors.torch

from lensheads import files
from lensheads.errors import FileError
from lensheads.inputs import digits
from lensheads.models import native
from lensheads.results.store import check_version

FORMAT_VERSION = 1
RECORD, WEIGHTS = "toy.json", "toy.safetensors"


def save(model: Any, folder: files.PathLike, *, overwrite: bool = False) -> Path:
    """Save a toy. A folder that holds another one is refused unless `overwrite`."""
    content = safetensors.torch.save(native.weights_of(model))
    record = {
        "format_version": FORMAT_VERSION,
        "name": model.cfg.model_name,
        "sha256": hashlib.sha256(content).hexdigest(),
    }
    path = files.claim(folder, RECORD, record.__eq__, overwrite)
    files.write_json(path / RECORD, record)
    files.write(path / WEIGHTS, content)
    return path


def read(folder: Path) -> Any:
    record = files.read_json(folder / RECORD)
    with files.reading(folder / WEIGHTS):
        check_version(record, folder, FORMAT_VERSION)
        content = (folder / WEIGHTS).read_bytes()
        if hashlib.sha256(content).hexdigest() != record["sha256"]:
            raise FileError(f"{folder / WEIGHTS} is damaged: it does not match its digest.")
        name, weights = record["name"], safetensors.torch.load(content)
    model = native.build(name, weights)
    digits.carry(model, task=digits.Task("max"))
    return model
