"""An OV map from a CSV file: a header of output tokens, and a row for each source."""

import io

import pandas as pd
import torch

from lensheads import files
from lensheads.results.ov import LogitMap


def read_map(path: files.PathLike) -> LogitMap:
    """Read a token-only matrix, as `OVMap.save` writes it, to get its margins and verdict."""
    text = files.read_text(path)
    with files.reading(path):
        separator = next((s for s in "\t;" if s in text.partition("\n")[0]), ",")
        table = pd.read_csv(
            io.StringIO(text), sep=separator, header=None, dtype=str, na_filter=False
        )
        table = table[table.ne("").any(axis=1)]
        rows, columns = (
            list(map(files.unguard, s)) for s in (table.iloc[1:, 0], table.iloc[0, 1:])
        )
        values = torch.tensor(table.iloc[1:, 1:].to_numpy(dtype="float32"))
        if not values.numel() or not values.isfinite().all():
            raise ValueError("it needs a header, and rows of a label and finite numbers")
    own = [columns.index(row) for row in rows if row in columns]
    return LogitMap("token-only", values, rows, columns, own)
