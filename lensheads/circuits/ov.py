"""`lh.ov_map`: one head's map from source tokens to output logits. It costs no forward pass
beyond block 0, and never forms more than the rows and columns asked for.
"""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from lensheads.circuits.writes import MAX_SOURCES, Writer
from lensheads.errors import LensheadsError, check_count
from lensheads.inputs import digits
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.check import open_model
from lensheads.results.head import as_heads
from lensheads.results.ov import LogitMap, OVMap

MAX_CELLS = 100_000_000


@torch.no_grad()
def ov_map(
    model: Any,
    layer: int,
    head: int,
    *,
    sources: Any = None,
    outputs: Any = None,
    positions: Any = None,
    state: str | None = None,
) -> OVMap:
    """The token-only, position-only and token + position maps of a head.

    sources, outputs: tokens as text or ids, or a ready set: "digits", "letters" or "names".
        On the max-digit model they default to the digits and to all tokens; on an LLM, to "names".
    positions: for learned position embeddings; by default the digits' five, or the first five.
    state: "embedding" or "residual". See `circuits/writes.py`.
    """
    adapter = open_model(model)
    [name] = as_heads([(layer, head)], adapter.shape, adapter.layers)
    vocabulary = Vocabulary(model)
    writer = Writer(adapter, sources, state)
    if outputs is not None:
        outputs = vocabulary.many(outputs)
    else:
        outputs = list(range(vocabulary.size)) if vocabulary.digit_model else writer.sources
    column = {token: i for i, token in enumerate(outputs)}
    own = [column[token] for token in writer.sources if token in column]
    rows, columns = (list(map(vocabulary.label, ids)) for ids in (writer.sources, outputs))

    absent = None
    if writer.state(layer) == "residual":
        absent = 'the residual state already holds a position; state="embedding" separates the two'
    elif adapter.W_pos is None:
        absent = "this model's positions are not learned embeddings"
    if absent and positions is not None:
        raise LensheadsError(f"There are no maps by position: {absent}.")
    if positions is None:
        positions = (
            digits.DIGIT_POSITIONS if vocabulary.digit_model else range(min(5, adapter.window))
        )
    positions = [check_count("A position", p, 0, adapter.window - 1) for p in positions]
    if not 0 < len(positions) * len(rows) * len(columns) <= MAX_CELLS:
        raise LensheadsError(f"Positions × sources × outputs must be 1 to {MAX_CELLS:,}.")

    def mapped(writes: Tensor) -> Tensor:
        return writer.logits(layer, writer.final(layer, writes[0]), outputs).cpu()

    by_token = LogitMap("token-only", mapped(writer.writes(layer, [head])), rows, columns, own)
    by_position = None
    if not absent and adapter.W_pos is not None:
        values = mapped(writer.literal(layer, [head], adapter.W_pos[positions]))
        labels = list(map(str, positions))
        by_position = LogitMap("position-only", values, labels, columns, own, by="position")
    return OVMap(adapter.name, name, writer.state(layer), by_token, by_position, absent)


@torch.no_grad()
def top_tokens(
    model: Any, layer: int, head: int, *, sources: Any = None, k: int = 5, state: str | None = None
) -> pd.DataFrame:
    """Each source's k most promoted and most suppressed tokens, in the whole vocabulary."""
    adapter = open_model(model)
    as_heads([(layer, head)], adapter.shape, adapter.layers)
    vocabulary = Vocabulary(model)
    writer, label = Writer(adapter, sources, state), vocabulary.label
    k = check_count("k", k, 1, min(vocabulary.size, MAX_SOURCES))
    rows, sources = [], iter(writer.sources)
    for final in writer.final(layer, writer.writes(layer, [head])[0]).split(256):
        for logits in writer.logits(layer, final, slice(None)):
            source = label(next(sources))
            ends = [
                t.tolist() for largest in (True, False) for t in logits.topk(k, largest=largest)
            ]
            for rank, (high, up, low, down) in enumerate(zip(*ends, strict=True), 1):
                rows.append((source, rank, label(up), high, label(down), low))
    names = ["source", "rank", "promoted", "promoted_logit", "suppressed", "suppressed_logit"]
    return pd.DataFrame(rows, columns=names)
