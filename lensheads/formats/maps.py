"""An OV map from a CSV file: a header of output tokens, and a row for each source."""

import torch

from lensheads import files
from lensheads.errors import LensheadsError
from lensheads.formats.records import cells_of, located, numbers_of
from lensheads.results.ov import LogitMap


def read_map(path: files.PathLike) -> LogitMap:
    """Read a token-only matrix, as `OVMap.save` writes it, to get its margins and verdict."""
    lines = cells_of(files.read_text(path))
    with located(str(path)):
        if len(lines) < 2 or len(lines[0][1]) < 2:
            raise LensheadsError("It needs a header of outputs, and a row for each source.")
        (_, header), *body = lines
        values = torch.tensor(numbers_of([(line, cells[1:]) for line, cells in body]))
        rows, columns = [cells[0] for _, cells in body], header[1:]
        if not set(rows) & set(columns):  # a token's spaces count, unless they follow each comma
            columns = [column.removeprefix(" ") for column in columns]
        stray = [row for row in rows if row not in columns]
        if values.shape[1] != len(columns) or not all(rows + columns):
            raise LensheadsError("Every row and every column of numbers needs a label.")
        if stray and len(stray) < len(rows):
            raise LensheadsError(f"The source {stray[0]!r} is not among the outputs.")
    own = [] if stray else list(map(columns.index, rows))
    labels = (list(map(files.unguard, side)) for side in (rows, columns))
    return LogitMap("token-only", values, next(labels), next(labels), own)
