"""`lh.force`: tell heads where to look from the last token, and see what the model says.

The head's output becomes Σ_j row_j v_j. That is written at `hook_z`, which takes effect on every
family, while OPT and GPT-J drop edits to `hook_pattern`.
"""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from lensheads.engine.prefill import Prefiller
from lensheads.engine.suffix import SuffixRun
from lensheads.errors import LensheadsError, check_count
from lensheads.inputs import digits
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.check import open_model
from lensheads.models.edits import require_effect
from lensheads.models.recorder import AttentionRecorder, LayerAttention
from lensheads.results.head import as_heads
from lensheads.results.interventions import Forced


def force(model: Any, tokens: Any, patterns: Mapping[Any, Any]) -> Forced:
    """The next token when each head in `patterns` attends as it is told.

    tokens: one input, as digits, text, a Prompt, an Item (up to its answer) or token ids.
    patterns: for each head, a position to attend to, or a row with a weight for every position.
        On the max-digit model, the digits are at positions 1, 3, 5, 7 and 9.
    """
    adapter = open_model(model)
    require_effect(adapter, "z")
    vocabulary = Vocabulary(model)
    ids, *others = vocabulary.inputs(tokens)
    if others or not isinstance(patterns, Mapping):
        raise LensheadsError("Give one input, and patterns such as {(layer, head): position}.")
    rows = {
        as_heads([head], adapter.shape, adapter.layers)[0]: _row(pattern, len(ids))
        for head, pattern in patterns.items()
    }

    def attend(view: LayerAttention, z: Tensor) -> Tensor:
        z = z.clone()
        for head in (head for head in rows if head.layer == view.layer):
            told = view.read(rows[head].to(view.pattern).expand_as(view.pattern))
            z[:, -1, head.head] = view.projection.gated(told)[:, -1, head.head]
        return z

    suffix = SuffixRun(Prefiller(adapter).prefill([ids[:-1]], longest=len(ids)), [ids])
    recorders = (None, AttentionRecorder(adapter, edit_z=attend))
    intact, forced = (
        suffix.logits([[len(ids) - 1]], recorder=recorder)[0, 0].cpu() for recorder in recorders
    )
    likely = torch.cat([forced.topk(min(5, len(forced))).indices, intact.topk(5).indices])
    shown = range(10) if digits.is_digit_model(model) else dict.fromkeys(likely.tolist())
    tops = int(forced.argmax()), int(intact.argmax())
    return Forced(list(rows), forced, intact, {i: vocabulary.label(i) for i in (*shown, *tops)})


def _row(pattern: Any, length: int) -> Tensor:
    if isinstance(pattern, Integral):
        position = check_count("A position", pattern, -length, length - 1)
        return (torch.arange(length) == position % length).float()
    try:
        row = torch.as_tensor(pattern, dtype=torch.float32)
    except (TypeError, ValueError):
        row = torch.empty(0)
    if row.shape != (length,) or not (row >= 0).all() or abs(float(row.sum()) - 1) > 1e-2:
        raise LensheadsError(
            f"A forced row needs {length} weights, one for each position, "
            "that are zero or more and add up to 1."
        )
    return row
