"""`lh.force`: tell heads where to look from the last token, and see what the model says."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lensheads.aliases import Model, OneHead, OnePrompt, Target, TemplateLike
from lensheads.causal.cases import by_prompt, cases_of, measured, metric_name, prefilled
from lensheads.engine.edits import Edit
from lensheads.engine.prefill import Prefiller
from lensheads.engine.suffix import SuffixRun
from lensheads.errors import LensheadsError, check_count, plain
from lensheads.inputs.reading import read_prompt
from lensheads.inputs.targets import target_label, with_targets
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.check import open_model
from lensheads.results.head import as_head
from lensheads.results.interventions import Forced


def force(
    model: Model,
    tokens: OnePrompt,
    patterns: Mapping[OneHead, Any],
    *,
    target: Target | None = None,
    against: Target | None = None,
    template: TemplateLike = None,
) -> Forced:
    """The next token when each head in `patterns` attends as it is told.

    patterns: for each head, a position to attend to, or a row with a weight for every position.
        A toy's digits are at positions 1, 3, 5 and so on.
    target, against: what `.logit` measures. By default an item's answer, or the intact model's.
    """
    adapter, vocabulary = open_model(model), Vocabulary(model)
    prompt = read_prompt(model, tokens, template)
    if not isinstance(patterns, Mapping):
        raise LensheadsError("Give patterns such as {(layer, head): position}.")
    last = len(prompt.ids) - 1
    edits = [
        Edit("pattern", as_head(head), positions=last, to=_row(pattern, last + 1))
        for head, pattern in patterns.items()
    ]
    for edit in edits:
        edit.check(adapter)

    prefiller = Prefiller(adapter)
    prefix = prefiller.prefill([prompt.ids[:-1]], longest=last + 1)
    runs = (SuffixRun(prefix, [prompt.ids], [own]) for own in ([], edits))
    intact, forced = (run.logits([[last]])[0, 0].cpu() for run in runs)
    if target is None and not prompt.target:
        target = int(intact.argmax())
    [prompt] = with_targets(model, [replace(prompt, start=last)], target, against)
    cases = cases_of([prompt])

    def metric(logits: Tensor, own: list[Edit]) -> float:
        if all(len(case.targets) == 1 for case in cases):
            logprobs = logits.log_softmax(dim=0)
            return float(logprobs[prompt.target].sum() - logprobs[prompt.against].sum())
        runs = (SuffixRun(prefilled(prefiller, [case]), [case.ids], [own]) for case in cases)
        found = [measured(run, [case]) for run, case in zip(runs, cases, strict=True)]
        return float(by_prompt(cases, torch.cat(found)))

    likely = torch.cat([t.topk(min(5, len(t))).indices for t in (forced, intact)]).tolist()
    shown = [*range(10), int(forced.argmax()), int(intact.argmax())] if vocabulary.task else likely
    return Forced(
        heads=[edit.where[0] for edit in edits],
        logits=forced,
        intact_logits=intact,
        labels={token: vocabulary.label(token) for token in shown},
        logit=metric(forced, edits),
        intact_logit=metric(intact, []),
        metric=f"{metric_name([prompt])} of {target_label(vocabulary, [prompt])}",
        tokens=vocabulary.pieces(prompt.ids),
        edits=list(map(repr, adapter.edits)),
    )


def _row(pattern: Any, length: int) -> Tensor:
    if isinstance(pattern := plain(pattern), int):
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
