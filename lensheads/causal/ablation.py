"""`lh.ablate`: remove some heads, and see whether the answers survive."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from lensheads.causal.cases import Case, cases_of
from lensheads.causal.remover import Remover
from lensheads.engine.plan import progress_bar
from lensheads.inputs import digits
from lensheads.models.adapter import ModelAdapter
from lensheads.models.check import open_model
from lensheads.results.head import as_heads
from lensheads.results.interventions import Ablation


def ablate(
    model: Any,
    items: Any,
    heads: Any,
    *,
    mode: str = "mean",
    scope: str = "after-context",
    calibration: Any = None,
    template: str | None = None,
    progress: bool = True,
) -> Ablation:
    """Accuracy and answer log-probability without `heads`, beside the intact model's.

    items: items with answers; on the max-digit model, lists of digits.
    mode: the head's output becomes its "mean" or "zero"; or its query does: "query-mean",
        "query-zero" (it then attends evenly).
    scope: "after-context" (on the max-digit model, ANS) or "everywhere".
    calibration: the items over which means are taken; by default `items`. A single list of
        digits would be its own mean, so it gets a thousand evenly spaced lists.
    """
    adapter = open_model(model)
    heads = as_heads(heads, adapter.shape, adapter.layers)
    cases = cases_of(adapter, items, template)
    remover = calibrated(adapter, mode, scope, cases, calibration, template, progress)
    with bar_for("Ablating", cases, 2, progress) as bar:
        right, logprob = remover.test(cases, [[], heads], bar.update)
    return Ablation(
        heads, mode, scope, right, logprob, notes_on(cases, remover, calibration, right[0])
    )


def calibrated(
    adapter: ModelAdapter,
    mode: str,
    scope: str,
    cases: Sequence[Case],
    calibration: Any,
    template: str | None,
    progress: bool,
) -> Remover:
    remover = Remover(adapter, mode, scope)
    if remover.needs_mean:
        if calibration is None and digits.is_digit_model(adapter.model) and _alike(cases):
            calibration = digits.all_lists()[::101]
        if calibration is not None:
            cases = cases_of(adapter, calibration, template, answered=False)
        with bar_for("Taking means", cases, 1, progress) as bar:
            remover.calibrate(cases, bar.update)
    return remover


def notes_on(
    cases: Sequence[Case], remover: Remover, calibration: Any, intact: Tensor
) -> list[str]:
    """What would make an ablation look harmless when it is not."""
    notes, reads_text = [], remover.adapter.model.tokenizer is not None
    if reads_text and not intact.any():
        notes.append(
            "The intact model gets no item right, so accuracy cannot fall. "
            "An answer_prefix that leads up to the answer often helps."
        )
    if reads_text and remover.needs_mean and calibration is None and _alike(cases):
        notes.append(
            "The mean of one item keeps what a head reads at all its positions. "
            "Other items as calibration=, or mode='zero', remove that too."
        )
    return notes


def _alike(cases: Sequence[Case]) -> bool:
    return all(case.ids == cases[0].ids for case in cases)


def bar_for(label: str, cases: Sequence[Case], conditions: int, shown: bool) -> Any:
    tokens = sum(case.start + conditions * (len(case.ids) - case.start) for case in cases)
    return progress_bar(label, len(cases) * conditions, tokens, shown=shown)
