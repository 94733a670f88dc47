"""`lh.load`: one door for hub models, folders, puzzle checkpoints and toys."""

from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from lensheads import files, toys
from lensheads.errors import ModelError
from lensheads.formats.puzzle import read_puzzle
from lensheads.models.adapter import require_bridge
from lensheads.models.pretrained import explained, load_pretrained, official_name, placement
from lensheads.toys import storage

_BUNDLED = {"max-digit": toys.max_digit, "three-heads": toys.three_heads}


def load(
    name: files.PathLike,
    *,
    device: Any = None,
    dtype: Any = None,
    device_map: Any = None,
    revision: str | None = None,
) -> Any:
    """A raw TransformerBridge. No downloaded code is run.

    name: a Hugging Face model or a Bau Lab puzzle checkpoint, by hub name or folder; the folder of
        a saved toy; or "max-digit" or "three-heads".
    device, dtype: by default an LLM goes to the GPU in bfloat16, or else to the CPU in float32.
    device_map: spreads an LLM over several GPUs, as in `from_pretrained`.
    """
    require_bridge("lh.load")
    name, folder = str(name), Path(name).expanduser()

    def fetch(file: str) -> Path:
        if folder.is_dir():
            return folder / file
        with explained(str(name)):
            return Path(hf_hub_download(str(name), file, revision=revision))

    if name not in _BUNDLED and not folder.exists():
        name = official_name(name)
    if name in _BUNDLED and not (folder / storage.RECORD).exists():
        toy = _BUNDLED[name]()
    elif (folder / storage.RECORD).exists():
        toy = storage.read(folder)
    elif not folder.is_dir() and (folder.exists() or name.startswith((".", "/", "~"))):
        raise ModelError(f"Cannot load the model {name!r}: there is no such folder.")
    elif _is_puzzle(config := files.read_json(fetch("config.json"))):
        toy = read_puzzle(folder.name, config, fetch("model.pt"))
    else:
        source = str(folder) if folder.is_dir() else name
        options = {"device": device, "dtype": dtype, "device_map": device_map, "revision": revision}
        return load_pretrained(source, **options)
    device, dtype = placement(device, dtype, large=False)
    return toy.to(device, print_details=False).to(dtype, print_details=False)


def _is_puzzle(config: Any) -> bool:
    return isinstance(config, dict) and "model" in config and "model_type" not in config
