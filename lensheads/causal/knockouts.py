"""`lh.knockout`: remove the top k heads of each ranking, for growing k, with controls."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lensheads import files
from lensheads.aliases import Count, Counts, Model, Prompts, Rankings, Target, TemplateLike
from lensheads.causal import controls as control
from lensheads.causal.ablation import notes_on
from lensheads.causal.cases import metric_name
from lensheads.causal.checkpoints import checkpoints
from lensheads.causal.removal import Outcome, Removal
from lensheads.causal.scopes import Scope
from lensheads.errors import LensheadsError, check_count, plain
from lensheads.inputs.items import Item
from lensheads.inputs.reading import Tokenized
from lensheads.inputs.targets import read_targeted
from lensheads.inputs.text import counted
from lensheads.models.adapter import ModelAdapter
from lensheads.models.check import open_model
from lensheads.results.curves import Curve, Curves
from lensheads.results.head import Head, as_heads
from lensheads.results.scores import HeadScores
from lensheads.results.trial import needle_digest

KS = (0, 1, 2, 4, 8, 16, 32)

Sets = dict[str, list[list[Head]]]  # for each ranking, the heads to remove at each point


def knockout(
    model: Model,
    items: Prompts,
    rankings: Rankings,
    *,
    ks: Counts | None = None,
    target: Target | None = None,
    against: Target | None = None,
    mode: str = "mean",
    scope: str | None = None,
    start: Count | None = None,
    controls: bool = True,
    seeds: Count = 3,
    calibration: Prompts | None = None,
    baseline: Prompts | None = None,
    template: TemplateLike = None,
    out: files.PathLike | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Curves:
    """Accuracy and log-probability on held-out `items`, for each ranking and each k.

    rankings: a Result, one HeadScores, or {name: ranking}, where a ranking is anything with
        `.top(k)`, a [layer, head] tensor, or a list of heads, best first.
    ks: how many heads to remove; by default 0, 1, 2, 4, ... up to 32 or half of all heads.
    controls: also remove random heads from the same layers, with `seeds` seeds, and measure the
        loss on plain text and the recall of facts that need no context.
    out: a folder to save into as the run goes. The same call continues an interrupted run.
    The other options are those of `ablate`.
    """
    adapter, where = open_model(model), Scope(scope, start)
    counts = _counts(ks, len(adapter.layers) * adapter.n_heads)
    seeds = check_count("seeds", seeds, 1, 100) if controls else 0
    prompts = read_targeted(model, items, target, against, template)
    asked = [prompt.prompt.item if prompt.prompt else None for prompt in prompts]
    tops, notes = _tops(adapter, rankings, asked, max(counts))
    chosen = {name: [top[:k] for k in counts] for name, top in tops.items()}
    drawn = {
        name: [control.random_heads(adapter, top, seed) for seed in range(seeds) for top in sets]
        for name, sets in chosen.items()
    }
    options: dict[str, Any] = {"baseline": baseline, "template": template, "progress": progress}
    removal = Removal(adapter, prompts, mode, where, calibration=calibration, **options)
    settings = {
        "items": [(p.ids, p.start, p.target, p.against) for p in removal.prompts],
        "others": [
            [(p.ids, p.start) for p in given or []]
            for given in (removal.calibration, removal.baselines)
        ],
        "heads": [chosen, drawn],
        "options": [mode, where, template],
    }

    with checkpoints(out, "knockout", adapter, settings, overwrite) as removal.saved:
        every = (heads for plan in (chosen, drawn) for sets in plan.values() for heads in sets)
        removal.calibrate(head.layer for heads in every for head in heads)
        main, random, intact = _tested(removal, "Removing heads", [chosen, drawn, {"": [[]]}])
        text_loss: Curve = {}
        recall: Curve = {}
        if controls and (model.tokenizer is None or removal.baselines):
            why = "Plain text has no baseline" if removal.baselines else "This model reads no text"
            notes.append(f"{why}, so there is no text loss or recall.")
        elif controls:
            text_loss, recall = _side_effects(removal, chosen, template)
        curves = Curves(
            model=adapter.name,
            ks=counts,
            heads=tops,
            mode=mode,
            scope=where.label(prompts),
            metric=metric_name(prompts),
            right={name: found.right.float() for name, found in main.items()},
            logprobs={name: found.logprob for name, found in main.items()},
            logits={name: found.metric for name, found in main.items()},
            groups=[item and item.group for item in asked],
            haystacks=[item and item.tags.get("haystack") for item in asked],
            intact_accuracy=float(intact[""].right.float().mean()),
            random={
                name: torch.stack([t.float().mean(1).view(seeds, -1) for t in found])
                for name, found in random.items()
                if controls
            },
            text_loss=text_loss,
            recall=recall,
            notes=notes + notes_on(removal, intact[""].right),
            tokens=[removal.vocabulary.pieces(prompt.ids) for prompt in prompts],
            edits=list(map(repr, adapter.edits)),
        )
        removal.saved.finish(curves.write)
    return curves


def _counts(ks: Any, total: int) -> list[int]:
    ks = [k for k in KS if k <= max(1, total // 2)] if ks is None else plain(ks)
    if not (
        counts := [check_count("Each k", k) for k in (ks if isinstance(ks, Iterable) else [ks])]
    ):
        raise LensheadsError("Give at least one k.")
    return counts


def _tested(
    removal: Removal, label: str, plans: Sequence[Sets], controls: Sequence[Tokenized] = ()
) -> list[dict[str, Outcome]]:
    """For each plan and ranking, the outcome by set and prompt. Equal sets run once."""
    sets = (frozenset(heads) for plan in plans for curve in plan.values() for heads in curve)
    row = {heads: i for i, heads in enumerate(dict.fromkeys([frozenset(), *sets]))}
    outcome = removal.test(list(map(sorted, row)), label, controls)

    def of(curve: list[list[Head]]) -> Outcome:
        return Outcome(*(t[[row[frozenset(heads)] for heads in curve]] for t in outcome))

    return [{name: of(curve) for name, curve in plan.items()} for plan in plans]


def _side_effects(removal: Removal, chosen: Sets, template: Any) -> tuple[Curve, Curve]:
    """The loss on plain text, and the recall of facts that need no context."""
    passages = control.text_controls(removal.adapter.model)
    count = sum(len(passage.target) for passage in passages)
    [on_text] = _tested(removal, "Plain text", [chosen], passages)
    quiz = control.recall_controls(removal.adapter.model, template)
    [on_quiz] = _tested(removal, "Recall", [chosen], quiz)
    return (
        {name: (-found.logprob.sum(dim=1) / count).tolist() for name, found in on_text.items()},
        {name: found.right.float().mean(dim=1).tolist() for name, found in on_quiz.items()},
    )


def _tops(
    adapter: ModelAdapter, rankings: Any, items: Sequence[Item | None], most: int
) -> tuple[dict[str, list[Head]], list[str]]:
    """Each ranking's leading heads, and what a reader of the curves must be told."""
    if hasattr(rankings, "top"):
        rankings = {getattr(rankings, "name", "ranking"): rankings}
    if not isinstance(rankings, Mapping) or not rankings:
        raise LensheadsError("Give rankings as a result, scores, or {name: scores or heads}.")
    tops, notes, ranked_on = {}, [], set[str]()
    for name, ranking in rankings.items():
        if isinstance(ranking, Tensor) and ranking.is_floating_point() and ranking.ndim == 2:
            ranking = HeadScores(name, ranking.detach().float().cpu()[None])
        ranked_on |= {trial.needle for trial in getattr(ranking, "trials", ())}
        if isinstance(ranking, HeadScores):
            ranking = ranking.fitted(adapter.shape)
        ranking = ranking.top(most) if hasattr(ranking, "top") else ranking
        tops[name] = as_heads(ranking, adapter.shape, adapter.layers)[:most]
        if len(tops[name]) < most:
            has = counted(len(tops[name]), "top head")
            notes.append(f"{name} has only {has}, so larger k remove no more.")
    if same := sum(needle_digest(item) in ranked_on for item in items if item):
        notes.append(
            f"The heads were ranked on the same items: {same:,} of these {len(items):,} share "
            "their fact and question with one. That flatters the rankings; use held-out items."
        )
        warnings.warn(notes[-1], stacklevel=3)
    return tops, notes
