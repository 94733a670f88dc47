"""`lh.load`: one door for hub models, folders, puzzle checkpoints and the bundled toys."""

from pathlib import Path
from typing import Any

from lensheads.errors import ModelError
from lensheads.files import PathLike
from lensheads.models.pretrained import load_pretrained, placement
from lensheads.models.seam import require_bridge


def load(name, *, device=None, dtype=None, device_map=None, revision=None):
    return load_pretrained(str(name), device=device, dtype=dtype, device_map=device_map, revision=revision)
