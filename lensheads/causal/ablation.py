"""`lh.ablate`: remove some heads, and see whether the answers survive."""

from torch import Tensor

from lensheads.aliases import Count, Heads, Model, Prompts, Target, TemplateLike
from lensheads.causal.cases import metric_name
from lensheads.causal.removal import Removal
from lensheads.causal.scopes import Scope
from lensheads.inputs.targets import read_targeted
from lensheads.models.check import open_model
from lensheads.results.head import as_heads
from lensheads.results.interventions import Ablation


def ablate(
    model: Model,
    items: Prompts,
    heads: Heads,
    *,
    target: Target | None = None,
    against: Target | None = None,
    mode: str = "mean",
    scope: str | None = None,
    start: Count | None = None,
    calibration: Prompts | None = None,
    baseline: Prompts | None = None,
    template: TemplateLike = None,
    progress: bool = True,
) -> Ablation:
    """Accuracy, log-probability and logit difference without `heads`, beside the intact model's.

    items: any prompts. Items and a toy's lists bring their own `target`.
    mode: a head's output becomes its "mean", "zero", or with "resample" its output on `baseline`;
        or its query does: "query-mean", "query-zero" (it then attends evenly).
    scope: "after-context" (on a toy, ANS), "everywhere", or the "ending" shared with the baseline.
        By default it is after the context, and everywhere in a prompt that has none.
    start: the first position at which they are removed, in place of `scope`. -1 is the last.
    calibration: the prompts over which means are taken. By default, for each prompt, the others
        whose answers differ from its own; and if there are none, bundled ones.
    """
    adapter, where = open_model(model), Scope(scope, start)
    heads = as_heads(heads, adapter.shape, adapter.layers)
    prompts = read_targeted(model, items, target, against, template)
    removal = Removal(
        adapter,
        prompts,
        mode,
        where,
        calibration=calibration,
        baseline=baseline,
        template=template,
        progress=progress,
    )
    removal.calibrate(head.layer for head in heads)
    outcome = removal.test([[], heads], "Ablating")
    return Ablation(
        heads=heads,
        mode=mode,
        scope=where.label(prompts),
        right=outcome.right,
        logprobs=outcome.logprob,
        logits=outcome.metric,
        metric=metric_name(prompts),
        notes=notes_on(removal, outcome.right[0]),
        tokens=[removal.vocabulary.pieces(prompt.ids) for prompt in prompts],
        edits=list(map(repr, adapter.edits)),
    )


def notes_on(removal: Removal, intact: Tensor) -> list[str]:
    """What would make an ablation look harmless when it is not."""
    if intact.any():
        return []
    note = "The target is never the intact model's top choice, so accuracy cannot fall."
    advice = " An answer_prefix that leads up to the answer often helps."
    return [note + advice * any(prompt.prompt for prompt in removal.prompts)]
