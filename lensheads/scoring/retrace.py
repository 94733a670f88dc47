"""Run a saved result's items again, to get token detail for heads that it has none for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from lensheads import identity
from lensheads.detectors import PROTOCOLS, choose
from lensheads.errors import LensheadsError
from lensheads.inputs.items import Item
from lensheads.inputs.prompt import PromptTemplate
from lensheads.inputs.template import Template
from lensheads.models.adapter import ModelAdapter
from lensheads.results.head import Head
from lensheads.results.result import Result
from lensheads.results.trial import Trial, needle_digest
from lensheads.scoring.method import Method
from lensheads.scoring.scorer import Scorer

# How far an item's scores may move, as a share of the largest, when it is run in another batch.
# Rounding alone moves Pythia's last layers by 2% in float32.
_ROUNDING = {"float32": 0.1, "float64": 0.1}
_HALF_ROUNDING = 0.25


def items_for(result: Result, rows: Sequence[int], items: Sequence[Item]) -> list[Item]:
    """The items behind these rows, from the list that the run was given. No model is needed."""
    if result.conditions:
        raise LensheadsError(f"{result.conditions}: call lh.trace under the same, in Python.")
    found = []
    for trial in (result.records[row] for row in rows):
        if trial.dropped:
            raise LensheadsError(f"Item {trial.id} has no scores, because {trial.dropped}.")
        if trial.index >= len(items) or needle_digest(items[trial.index]) != trial.needle:
            raise LensheadsError(f"These are not the items that were scored: see item {trial.id}.")
        found.append(items[trial.index])
    return found


@torch.inference_mode(False)
def retraced(
    adapter: ModelAdapter,
    result: Result,
    rows: Sequence[int],
    items: Sequence[Item],
    heads: Sequence[Head],
) -> Result:
    """`result` with detail for these heads on these rows, in front of the heads that it had."""
    settings = result.settings
    weights = settings["weights_digest"] if "configuration_digest" in settings else None
    if adapter.shape != result.terms.shape[-2:] or (
        weights and weights != identity.weights(adapter)
    ):
        raise LensheadsError(
            f"This result comes from other weights: {settings['model']}, in {settings['dtype']}."
        )
    built_in = [name for name in settings["detectors"] if _is_built_in(name, settings)]
    detectors = choose(built_in, settings["protocol"], answered=True) if built_in else []
    method = Method(detectors, settings["protocol"], settings["answers"], settings["final_norm"])
    template = PromptTemplate.of(adapter.model, _template(adapter, settings))

    traces = {trace.index: trace for trace in result.traces}
    for row, item in zip(rows, items, strict=True):
        trial = result.records[row]
        had = traces[trial.index].heads if trial.index in traces else []
        wanted = list(dict.fromkeys([*heads, *had]))
        own_answers = trial.output is not None
        again = Scorer(adapter, template, [item], method, own_answers, heads=wanted)([0])
        _require_same(again, result.take(row), trial)
        traces[trial.index] = replace(again.traces[0], index=trial.index)
    return replace(result, traces=tuple(traces[index] for index in sorted(traces)))


def _is_built_in(name: str, settings: dict[str, Any]) -> bool:
    known = [detector.name for detector in PROTOCOLS[settings["protocol"]]]
    return name in known and name not in settings.get("own_detectors", {})


def _template(adapter: ModelAdapter, settings: dict[str, Any]) -> Template:
    """Format version 1 kept only the text that a template came to."""
    if "template_options" in settings:
        return Template(**settings["template_options"])
    is_default = PromptTemplate.of(adapter.model).text == settings["template"]
    return Template(None if is_default else settings["template"])


def _require_same(again: Result, saved: Result, trial: Trial) -> None:
    """Detail must belong to the scores that it is shown beside."""
    tolerance = _ROUNDING.get(saved.settings["dtype"], _HALF_ROUNDING)
    [new] = again.records
    same = not new.dropped and new.tokens == trial.tokens
    if same and trial.logprob is not None and new.logprob is not None:
        same = abs(new.logprob - trial.logprob) <= tolerance * (1 + abs(trial.logprob))
    for name in again:
        if not saved.settings["detector_notes"][name]["copies"]:  # rounding can move a top key
            old = saved[name].values.nan_to_num()
            moved = (again[name].values.nan_to_num() - old).abs().max()
            same = same and bool(moved <= tolerance * old.abs().max() + 1e-6)
    if not same:
        why = new.dropped or "the model, its dtype, the item or a detector's definition differs"
        raise LensheadsError(f"Item {trial.id} does not give its saved scores again: {why}.")
