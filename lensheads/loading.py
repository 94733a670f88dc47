"""`lh.load`: one door for hub models, folders, models in memory, puzzle checkpoints and toys."""

import os
from pathlib import Path
from typing import Any

import torch

from lensheads import files, toys
from lensheads.aliases import Model
from lensheads.errors import LensheadsError, ModelError
from lensheads.formats.puzzle import read_puzzle
from lensheads.models import lora, pretrained
from lensheads.models.adapter import require_bridge
from lensheads.models.checkpoint import Checkpoint
from lensheads.models.placement import checked_device, checked_dtype
from lensheads.toys import storage

_BUNDLED = {"max-digit": toys.max_digit, "three-heads": toys.three_heads}


def load(
    name: files.PathLike | torch.nn.Module,
    *,
    tokenizer: Any = None,
    device: str | int | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    device_map: str | dict[str, Any] | None = None,
    revision: str | None = None,
) -> Model:
    """A raw TransformerBridge. Nothing is installed, and no downloaded code is run.

    name: a Hugging Face model, a PEFT adapter or a Bau Lab puzzle checkpoint, by hub name or
        folder; the folder of a saved toy; "max-digit" or "three-heads"; or a Hugging Face or PEFT
        model in memory, which shares its weights with the bridge and keeps working.
    tokenizer: needed with a model in memory. It takes the place of a checkpoint's own.
    device, dtype: by default an LLM goes to the GPU in bfloat16, or else to the CPU in float32,
        and a model in memory stays as it is. Pythia gets float32 everywhere.
    device_map: spreads an LLM over several GPUs, as in `from_pretrained`.
    """
    require_bridge("lh.load")
    if device is not None and device_map is not None:
        raise LensheadsError("Give device= or device_map=, not both.")
    device = None if device is None else checked_device(device)
    dtype = None if dtype is None else checked_dtype(dtype)
    if not isinstance(name, str | os.PathLike):
        if device_map is not None or revision is not None:
            raise LensheadsError("device_map= and revision= are not for a model in memory.")
        return pretrained.load_in_memory(name, tokenizer, device=device, dtype=dtype)

    name, folder = str(name), Path(name).expanduser()
    placement = {"device": device, "dtype": dtype, "device_map": device_map}
    if (folder / storage.RECORD).exists():
        toy = storage.read(folder)
    elif name in _BUNDLED:
        toy = _BUNDLED[name]()
    else:
        checkpoint = _checkpoint(name, folder, revision)
        if checkpoint.has(lora.CONFIG):
            return pretrained.load_adapter(checkpoint, tokenizer, **placement)
        if not _is_puzzle(config := files.read_json(checkpoint.fetch("config.json"))):
            return pretrained.load_pretrained(checkpoint, tokenizer, **placement)
        toy = read_puzzle(folder.name, config, checkpoint.fetch("model.pt"))
    toy = toy.to(device or "cpu", print_details=False)
    return toy.to(dtype or torch.float32, print_details=False)


def _checkpoint(name: str, folder: Path, revision: str | None) -> Checkpoint:
    if folder.is_dir():
        return Checkpoint(str(folder))
    if folder.exists() or name.startswith((".", "/", "~")):
        raise ModelError(f"Cannot load the model {name!r}: there is no such folder.")
    return Checkpoint(pretrained.official_name(name), revision)


def _is_puzzle(config: Any) -> bool:
    return isinstance(config, dict) and "model" in config and "model_type" not in config
