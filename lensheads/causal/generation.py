"""`lh.removed`: a model without some of its heads, for as long as a `with` block lasts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from lensheads.causal.ablation import calibrated
from lensheads.causal.remover import all_positions
from lensheads.errors import LensheadsError, check_count
from lensheads.models.check import open_model
from lensheads.results.head import as_heads


@contextmanager
def removed(
    model: Any,
    heads: Any,
    *,
    mode: str | None = None,
    calibration: Any = None,
    start: int = 0,
    template: str | None = None,
) -> Iterator[Any]:
    """Run or generate with `heads` removed: `with lh.removed(model, heads): model.generate(...)`.

    mode: as for `ablate`. By default "mean" when `calibration` items are given, and else "zero".
    start: the first position at which they are removed. `prompt.start` spares the context.
    """
    adapter, start = open_model(model), check_count("start", start)
    heads = as_heads(heads, adapter.shape, adapter.layers)
    mode = mode or ("zero" if calibration is None else "mean")
    if mode in ("mean", "query-mean") and calibration is None:
        raise LensheadsError(f"The mode {mode!r} needs calibration= items to take the mean over.")
    scope = "after-context" if start else "everywhere"
    remover = calibrated(adapter, mode, scope, [], calibration, template, progress=True)

    def in_scope(states: Tensor) -> Tensor:
        count = states.shape[1]  # a run of one token is a decoding step, which follows the prompt
        late = torch.arange(count, device=states.device) >= (start if count > 1 else 0)
        return all_positions(states) & late

    with model.hooks(fwd_hooks=remover.hooks([heads], in_scope)):
        yield model
