"""`lh.knockout`: remove the top k heads of each ranking, for growing k, with controls."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from lensheads.causal import controls as control
from lensheads.causal.ablation import bar_for, calibrated, notes_on
from lensheads.causal.cases import Case, cases_of
from lensheads.errors import LensheadsError, check_count
from lensheads.inputs.text import counted
from lensheads.models.adapter import ModelAdapter
from lensheads.models.check import open_model
from lensheads.results.curves import Curves
from lensheads.results.head import Head, as_heads
from lensheads.results.scores import HeadScores

KS = (0, 1, 2, 4, 8, 16, 32)


def knockout(
    model: Any,
    items: Any,
    rankings: Any,
    *,
    ks: Any = None,
    mode: str = "mean",
    scope: str = "after-context",
    controls: bool = True,
    seeds: int = 3,
    calibration: Any = None,
    template: str | None = None,
    progress: bool = True,
) -> Curves:
    """Accuracy and answer log-probability on held-out `items`, for each ranking and each k.

    rankings: a Result, one HeadScores, or {name: ranking}, where a ranking is HeadScores, a
        [layer, head] tensor, or a list of heads, best first.
    ks: how many heads to remove; by default 0, 1, 2, 4, ... up to 32 or half of all heads.
    controls: also remove random heads from the same layers, with `seeds` seeds, and measure the
        loss on plain text and the recall of facts that need no context.
    The other options are those of `ablate`.
    """
    adapter = open_model(model)
    total = len(adapter.layers) * adapter.n_heads
    ks = [k for k in KS if k <= max(1, total // 2)] if ks is None else ks
    ks = [check_count("Each k", k) for k in ([ks] if isinstance(ks, int) else ks)]
    if not ks:
        raise LensheadsError("Give at least one k.")
    seeds = check_count("seeds", seeds, 1, 100) if controls else 0
    cases = cases_of(adapter, items, template)
    tops, notes = _tops(adapter, rankings, cases, max(ks))

    chosen = {name: [top[:k] for k in ks] for name, top in tops.items()}
    drawn = {
        name: [
            control.random_heads(adapter, heads, seed) for seed in range(seeds) for heads in sets
        ]
        for name, sets in chosen.items()
    }
    remover = calibrated(adapter, mode, scope, cases, calibration, template, progress)

    def test(label: str, cases: Sequence[Case], *plans: dict[str, list[list[Head]]]) -> Any:
        """For each plan and ranking, [right, logprob] by set and case. Equal sets run once."""
        sets = [frozenset(heads) for plan in plans for curve in plan.values() for heads in curve]
        row = {heads: i for i, heads in enumerate(dict.fromkeys([frozenset(), *sets]))}
        with bar_for(label, cases, len(row), progress) as bar:
            outcome = remover.test(cases, list(map(sorted, row)), bar.update)

        def rows(curve: list[list[Head]]) -> list[Tensor]:
            return [t[[row[frozenset(heads)] for heads in curve]].float() for t in outcome]

        return [{name: rows(curve) for name, curve in plan.items()} for plan in plans]

    main, random, intact = test("Removing heads", cases, chosen, drawn, {"": [[]]})
    notes += notes_on(cases, remover, calibration, intact[""][0])
    text_loss, recall = {}, {}
    if controls and model.tokenizer is None:
        notes.append("This model reads no text, so there is no text loss or recall.")
    elif controls:
        passages = control.text_cases(model.tokenizer, adapter.window)
        count = sum(len(case.targets) for case in passages)
        [on_text] = test("Plain text", passages, chosen)
        text_loss = {n: (-logprob.sum(1) / count).tolist() for n, (_, logprob) in on_text.items()}
        [on_recall] = test("Recall", control.recall_cases(adapter, template), chosen)
        recall = {name: right.mean(1).tolist() for name, (right, _) in on_recall.items()}

    return Curves(
        ks=ks,
        heads=tops,
        mode=mode,
        scope=scope,
        right={name: right for name, (right, _) in main.items()},
        logprobs={name: logprob for name, (_, logprob) in main.items()},
        groups=[case.group for case in cases],
        intact_accuracy=float(intact[""][0].mean()),
        random={
            name: [t.mean(1).view(seeds, len(ks)) for t in outcome]
            for name, outcome in random.items()
            if controls
        },
        text_loss=text_loss,
        recall=recall,
        notes=notes,
    )


def _tops(
    adapter: ModelAdapter, rankings: Any, cases: Sequence[Case], most: int
) -> tuple[dict[str, list[Head]], list[str]]:
    """Each ranking's leading heads, and what a reader of the curves must be told."""
    if isinstance(rankings, HeadScores):
        rankings = {rankings.name: rankings}
    if not isinstance(rankings, Mapping) or not rankings:
        raise LensheadsError("Give rankings as a result, scores, or {name: scores or heads}.")
    tops, notes, ranked_on = {}, [], set[str]()
    for name, ranking in rankings.items():
        if isinstance(ranking, Tensor) and ranking.is_floating_point() and ranking.ndim == 2:
            ranking = HeadScores(name, ranking.detach().float().cpu()[None])
        if isinstance(ranking, HeadScores):
            ranked_on |= {trial.needle for trial in ranking.trials}
            ranking = ranking.fitted(adapter.shape).top(most)
        tops[name] = as_heads(ranking, adapter.shape, adapter.layers)[:most]
        if len(tops[name]) < most:
            has = counted(len(tops[name]), "top head")
            notes.append(f"{name} has only {has}, so larger k remove no more.")
    if same := sum(case.needle in ranked_on for case in cases):
        notes.append(
            f"The heads were ranked on the same items: {same:,} of these {len(cases):,} share "
            "their fact and question with one. That flatters the rankings; use held-out items."
        )
        warnings.warn(notes[-1], stacklevel=3)
    return tops, notes
