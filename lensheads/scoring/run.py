"""`lh.score`: which heads carry the fact? The cost is about one forward pass for each item."""

import warnings
from contextlib import ExitStack
from typing import Any

import torch

from lensheads.aliases import Items, Model, TemplateLike
from lensheads.detectors import choose
from lensheads.engine.plan import plan
from lensheads.errors import LensheadsError, check_choice
from lensheads.files import PathLike
from lensheads.inputs.prompt import PromptTemplate, items_of
from lensheads.inputs.text import counted, shorten
from lensheads.models.check import open_model
from lensheads.progress import progress_bar
from lensheads.results.result import Result, joined
from lensheads.results.trial import OUT_OF_MEMORY
from lensheads.scoring import detail
from lensheads.scoring.journal import Journal
from lensheads.scoring.method import Method
from lensheads.scoring.processes import Processes
from lensheads.scoring.scorer import Scorer


@torch.inference_mode(False)
def score(
    model: Model,
    items: Items,
    *,
    detectors: Any = None,
    protocol: str = "default",
    answers: str = "supplied",
    template: TemplateLike = None,
    final_norm: bool = False,
    out: PathLike | None = None,
    overwrite: bool = False,
    page: bool = True,
    own_answers: bool = False,
    distributed: bool = False,
    progress: bool = True,
) -> Result:
    """Score every head of `model` on one item or many.

    detectors: names ("wu", "qrhead", "locos", "attention", "effect") or `Detector`s. By default
        the first four, or "qrhead" alone for items with no answer.
    protocol: "authors" switches to the papers' own scoring rules.
    answers: "generated" lets the model answer, and drops the trials that it gets wrong.
    template: the text around {context} and {question}.
    final_norm: take LOCOS's direction through the final norm, which gives true logit units.
    out: a folder to save into as the run goes. The same call continues an interrupted run.
    overwrite: let this run replace another in `out`.
    page: also write the explorer into `out`.
    own_answers: also decode and grade the model's own reply, for the few items kept in detail.
    distributed: share the items between the processes of `accelerate launch`.
    """
    items, template = items_of(items, template)
    check_choice("kind of answers", answers, ("supplied", "generated"))
    unanswered = [item.id or str(i) for i, item in enumerate(items) if item.answer is None]
    chosen = choose(detectors, protocol, answered=len(unanswered) < len(items))
    method = Method(chosen, protocol, answers, bool(final_norm))
    method.require_answers(unanswered)
    scorer = Scorer(
        open_model(model), PromptTemplate.of(model, template), items, method, own_answers
    )
    processes, journal = Processes(distributed), None
    processes.require_own_gpu(scorer.adapter.device)
    if out is not None:
        scorer.settings |= processes.first(lambda: method.digests(scorer.adapter))
        journal = Journal(out, scorer.settings, overwrite=overwrite, page=page)

    with ExitStack() as stack:
        done: list[Result] = []
        if journal:
            done = processes.first(lambda: stack.enter_context(journal.held()))
        parts = done + processes.each(
            lambda: _score_rest(scorer, done, processes, journal, progress)
        )
        result = joined(scorer.settings, parts)
        if not len(result):
            raise LensheadsError(_all_dropped(result))
        result = detail.trimmed(result)
        if journal:
            result = processes.first(lambda: journal.finish(result, items))
    if failed := result.dropped.get(OUT_OF_MEMORY):
        warnings.warn(f"{counted(failed, 'trial')} ran out of memory: see .trials.", stacklevel=3)
    return result


def _score_rest(
    scorer: Scorer,
    done: list[Result],
    processes: Processes,
    journal: Journal | None,
    progress: bool,
) -> list[Result]:
    seen = {trial.index for part in done for trial in part.records}
    planned = ([i for i in batch if i not in seen] for batch in plan(scorer.adapter, scorer.jobs))
    batches = [batch for batch in planned if batch]
    costs = [sum(scorer.jobs[i].length for i in batch) for batch in batches]
    mine, parts = processes.share(batches, costs), []
    shown = progress and processes.rank == 0
    with progress_bar("Scoring", sum(map(len, mine)), sum(costs), shown=shown) as bar:
        for batch in mine:
            parts.append(scorer(batch))
            if journal:
                journal.add(parts[-1])
            bar.update(len(batch))
    return parts


def _all_dropped(result: Result) -> str:
    reasons = "; ".join(f"{count:,} because {why}" for why, count in result.dropped.items())
    examples = [
        f"\n  wanted {shorten(str(trial.answer))!r}, got {shorten(trial.output)!r}"
        for trial in result.records
        if trial.output is not None
    ]
    advice = "\nAn answer_prefix or supplied answers may help." if examples else ""
    why = reasons or "the answer was located in no output"
    return f"Every trial was dropped: {why}.{''.join(examples[:3])}{advice}"
