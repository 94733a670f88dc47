"""`lh.trace`: what a few heads read and write, token by token."""

import torch

from lensheads.aliases import Heads, Items, Model, TemplateLike
from lensheads.detectors import choose
from lensheads.engine.prefill import Prefiller
from lensheads.errors import LensheadsError
from lensheads.inputs.prompt import Prompt
from lensheads.models.check import open_model
from lensheads.results.head import as_heads
from lensheads.results.trace import Trace
from lensheads.scoring.measure import measure
from lensheads.scoring.method import Method


@torch.inference_mode(False)
def trace(
    model: Model,
    item: Items,
    heads: Heads,
    *,
    template: TemplateLike = None,
    final_norm: bool = False,
    effect: bool = False,
) -> Trace:
    """For each source token: attention from the question, from "N/A" and at the answer step, the
    full-strength write, the delivered push and, with `effect=True`, that detector's credit.
    """
    adapter = open_model(model)
    if not (heads := as_heads(heads, adapter.shape, adapter.layers)):
        raise LensheadsError("There are no heads to trace.")
    prompt = Prompt.build(model, item, template=template)
    detectors = choose("effect", "default", answered=True) if effect else []
    method = Method(detectors, final_norm=final_norm)
    method.require_answers([] if prompt.answer else ["0"])
    prefix = Prefiller(adapter).prefill([prompt.ids[: prompt.start]], longest=len(prompt.ids))
    return measure(prefix, [prompt], method, traced=[0]).traces[0].only(heads)
