"""`lh.needed_heads`: a ranking found by trying removals, one head at a time.

Each round removes the candidate that lowers the answers' log-odds most, given those removed so far.
The candidates are the detectors' leaders, and the heads whose removal the gradient now says would
hurt most, which brings up backups. All are tried on a third of the items, and the best on the rest.
A head is passed over if the model would then predict plain text much worse.

A round costs about fifteen passes over the tokens after each context.
"""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from lensheads.aliases import Count, Model, Prompts, Target, TemplateLike
from lensheads.causal.cases import batches_of, by_prompt, cases_of, measured
from lensheads.causal.controls import GUARD_PASSAGES, text_controls
from lensheads.causal.removal import Batch, Removal
from lensheads.causal.scopes import Scope
from lensheads.engine.edits import Edit
from lensheads.errors import check_count
from lensheads.inputs.reading import Tokenized
from lensheads.inputs.targets import read_targeted
from lensheads.models.check import open_model
from lensheads.progress import progress_bar
from lensheads.results.head import Head
from lensheads.results.needed import NeededHeads
from lensheads.results.scores import leading
from lensheads.results.trial import Trial
from lensheads.scoring.run import score

DETECTORS = ("qrhead", "locos", "effect")
FROM_EACH = 6  # candidates from each detector, and from the gradient
FINALISTS = 5
MOST_DAMAGE = 0.06  # the rise in loss on plain text that the removed heads may cause together


@torch.inference_mode(False)
def needed_heads(
    model: Model,
    items: Prompts,
    *,
    k: Count = 8,
    target: Target | None = None,
    against: Target | None = None,
    calibration: Prompts | None = None,
    template: TemplateLike = None,
    progress: bool = True,
) -> NeededHeads:
    """Up to `k` heads whose mean ablation after the context costs the answers most, in order.

    About two dozen items will do; all their caches are held at once. Test the ranking on other
    items, with `lh.knockout`. The options are those of `lh.ablate`.
    """
    adapter, k = open_model(model), check_count("k", k, 1)
    prompts = read_targeted(model, items, target, against, template)
    options: dict[str, Any] = {"template": template, "progress": progress}
    removal = Removal(adapter, prompts, "mean", Scope(), calibration=calibration, **options)
    removal.calibrate(adapter.layers)
    asked = [prompt.prompt for prompt in prompts if prompt.prompt and target is None]
    rankings = []
    if len(asked) == len(prompts):
        rankings = list(score(model, asked, detectors=DETECTORS, progress=progress).values())

    search, chosen = _Search(removal), list[Head]()
    steps = [search.standing()]
    with progress_bar("Searching", k, sum(len(p.ids) for p in prompts) * k, shown=progress) as bar:
        while len(chosen) < k:
            leaders = [ranking.top(FROM_EACH + len(chosen)) for ranking in rankings]
            leaders += [
                leading(search.estimated(), FROM_EACH * (1 if rankings else 3) + len(chosen))
            ]
            pool = dict.fromkeys(head for heads in leaders for head in heads if head not in chosen)
            if (best := search.best(list(pool))) is None:
                break
            chosen.append(best)
            search.remove(chosen)
            steps.append(search.standing())
            bar.update()
    accuracy, log_odds, text_loss = map(list, zip(*steps, strict=True))
    return NeededHeads(
        model=adapter.name,
        shape=adapter.shape,
        heads=chosen,
        accuracy=accuracy,
        log_odds=log_odds,
        text_loss=text_loss,
        trials=tuple(Trial.of(i, p.item, len(p.ids)) for i, p in enumerate(asked)),
        tokens=[removal.vocabulary.pieces(prompt.ids) for prompt in prompts],
        edits=list(map(repr, adapter.edits)),
    )


class _Prompts:
    """Some prompts, held ready for one more head to be removed."""

    def __init__(self, removal: Removal, prompts: Sequence[Tokenized], control: bool) -> None:
        self.prompts, self.cases = prompts, cases_of(prompts)
        layers = set(removal.adapter.layers)
        self.batches = [
            (rows, Batch(removal, prompts, [self.cases[i] for i in rows], layers, control))
            for rows in batches_of(removal.adapter, self.cases)
        ]

    def without(self, sets: Sequence[Sequence[Head]]) -> Float[Tensor, "3 set prompt"]:
        """Whether each answer is right, its log-probability, and its log-odds."""
        found = torch.zeros(3, len(sets), len(self.cases))
        for rows, batch in self.batches:
            found[..., rows] = batch.without(sets)
        right, logprob = found[:2, :, [case.sign > 0 for case in self.cases]]
        rivalled = torch.tensor([bool(prompt.against) for prompt in self.prompts])
        odds = by_prompt(self.cases, found[2].T).T.where(rivalled, _log_odds(logprob))
        return torch.stack([right, logprob, odds])

    def total_log_odds(self, heads: Sequence[Head]) -> Float[Tensor, " set"]:
        """As things stand, and then without each of these heads."""
        return self.without([[], *([head] for head in heads)])[2].sum(dim=1)


class _Search:
    def __init__(self, removal: Removal) -> None:
        self.removal, self.adapter, prompts = removal, removal.adapter, removal.prompts
        thirds = [prompts[::3], [prompt for i, prompt in enumerate(prompts) if i % 3]]
        self.first, *self.rest = (_Prompts(removal, part, False) for part in thirds if part)
        self.text: _Prompts | None = None
        if self.adapter.model.tokenizer is not None:
            self.text = _Prompts(removal, text_controls(self.adapter.model, GUARD_PASSAGES), True)
        self._intact_loss, self._harmful = self._text_loss([]), set[Head]()

    def remove(self, heads: Sequence[Head]) -> None:
        for part in filter(None, (self.first, *self.rest, self.text)):
            for _, batch in part.batches:
                batch.remove(heads)

    def standing(self) -> tuple[float, float, float]:
        found = torch.cat([part.without([[]]) for part in (self.first, *self.rest)], dim=2)
        return float(found[0].mean()), float(found[2].mean()), self._text_loss([])

    def best(self, pool: Sequence[Head]) -> Head | None:
        """The candidate that does the answers most harm and the model little, if any does."""
        pool = [head for head in pool if head not in self._harmful]
        left = self.first.total_log_odds(pool)
        ranked = [pool[i] for i in left[1:].argsort().tolist()]
        while ranked:
            finalists, ranked = ranked[:FINALISTS], ranked[FINALISTS:]
            totals = left[[0, *(1 + pool.index(head) for head in finalists)]]
            for part in self.rest:
                totals = totals + part.total_log_odds(finalists)
            for index in totals[1:].argsort().tolist():
                head = finalists[index]
                if self._text_loss([head]) > (1 + MOST_DAMAGE) * self._intact_loss:
                    self._harmful.add(head)
                elif totals[1 + index] < totals[0]:
                    return head
        return None

    @torch.enable_grad()
    def estimated(self) -> Float[Tensor, "layer head"]:
        """To first order, how much moving each head to its mean would lower the log-odds."""
        adapter, slopes = self.adapter, torch.zeros(self.adapter.shape)
        for _, batch in self.first.batches:
            shares = torch.zeros(*adapter.shape, 1, device=adapter.device, requires_grad=True)
            edits = [self._toward_means(batch, row, shares) for row in range(len(batch.cases))]
            metric = measured(batch.run(edits), batch.cases, grad=True)
            alone = torch.tensor([not self.first.prompts[c.prompt].against for c in batch.cases])
            odds = torch.where(alone, _log_odds(metric.clamp(max=0)), metric)
            signs = torch.tensor([case.sign for case in batch.cases])
            slopes -= torch.autograd.grad((odds * signs).sum(), shares)[0][..., 0].cpu()
        for head in self._harmful:
            slopes[head] = 0
        return slopes

    def _toward_means(self, batch: Batch, row: int, shares: Tensor) -> list[Edit]:
        edits, positions = [], slice(batch.cases[row].start, None)
        for layer in self.adapter.layers:
            heads, share = [(layer, head) for head in range(self.adapter.n_heads)], shares[layer]
            mean = self.removal.mean(layer, batch.answers[row]).to(share)
            edits.append(
                Edit("output", heads, positions=positions, scale=1 - share, add=share * mean)
            )
        return edits

    def _text_loss(self, heads: Sequence[Head]) -> float:
        if self.text is None:
            return torch.nan
        count = sum(len(prompt.target) for prompt in self.text.prompts)
        return float(-self.text.without([heads])[1].sum() / count)


def _log_odds(logprob: Tensor) -> Tensor:
    return logprob - torch.log(-torch.expm1(logprob.clamp(max=-1e-7)))
