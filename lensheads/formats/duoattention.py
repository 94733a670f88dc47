"""DuoAttention's table: a gate from 0 to 1 for each layer and key-value head."""

from itertools import islice
from pathlib import Path

import numpy as np
import torch

from lensheads import files
from lensheads.errors import FileError, LensheadsError
from lensheads.formats.matrix import Row, numbers_of, rows_of
from lensheads.results.scores import HeadScores

GATES_FILE = "full_attention_heads.tsv"

_GATE = "gate"  # the unit of scores that were read from such a table
# What a streaming head keeps, in tokens. All of DuoAttention's published tables use these.
_CONFIG = {"sink_size": 128, "recent_size": 256}


def read_gates(file: Path, most: int) -> HeadScores:
    """Training leaves some gates just outside 0 to 1. They are clipped, as its own loader does."""
    gates = numbers_of(_without_numbering(list(islice(rows_of(file), most + 2))))
    if max(gates.shape) > most or not (np.abs(gates - 0.5) < 0.6).all():
        raise LensheadsError(
            "Expected DuoAttention's table: layers by key-value heads, from 0 to 1, with no labels."
        )
    values = torch.from_numpy(gates.clip(0, 1))[None]
    return HeadScores(file.stem, values, unit=_GATE, n_groups=gates.shape[1], grouped=True)


def write_gates(scores: HeadScores, path: Path, overwrite: bool) -> Path:
    """The folder that DuoAttention loads, or the table alone if `path` names another file."""
    table = _to_table(scores)
    if path.suffix.lower() in (".tsv", ".csv", ".txt") and path.name != GATES_FILE:
        return files.write_new(path, table, overwrite)
    folder = path.parent if path.name == GATES_FILE else path
    config = folder / "config.json"
    if config.exists() and not set(_CONFIG) <= set(files.read_json(config)):
        raise FileError(f"{config} is not DuoAttention's, and is left as it is. Use a new folder.")
    files.write_new(folder / GATES_FILE, table, overwrite)
    if not config.exists():
        files.write_json(config, _CONFIG)
    return path


def _without_numbering(rows: list[Row]) -> list[Row]:
    """Take off pandas's numbers for the columns, and under an empty corner, those for the rows."""
    if not rows:
        return rows
    (line, first), *rest = rows
    indexed = not first[0].strip()
    names = [cell.strip() for cell in first[indexed:]]
    if names != list(map(str, range(len(names)))):
        return rows
    if not indexed and len(names) < 3:
        raise LensheadsError(
            f"Line {line} could be a layer's gates or pandas's column numbers. Write the gates "
            "with decimals, and no header."
        )
    return [(line, cells[indexed:]) for line, cells in rest]


def _to_table(scores: HeadScores) -> str:
    """Each group's best query head, rescaled so that the lowest group is 0 and the highest 1."""
    values = scores.by_group("max").values
    if scores.unit != _GATE:
        low, high = values[values.isfinite()].aminmax()
        if low == high:
            raise LensheadsError(
                f"Every group of {scores.name} has the same score, so DuoAttention would choose "
                "among them at random. Export another detector."
            )
        values = (values.double() - low) / (high.double() - low)
    return "".join(
        "\t".join(f"{v:.8e}" for v in row) + "\n" for row in values.nan_to_num().tolist()
    )
