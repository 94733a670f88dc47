"""Remove sets of heads, many sets at once.

Removing a head leaves all that comes before the scope as it was. So all sets share one prefill,
and run as the rows of a batch over the tokens that follow it, from their lowest layer up.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product, zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lensheads.causal import means
from lensheads.causal.cases import Case, batches_of, by_prompt, cases_of, graded, prefilled
from lensheads.causal.checkpoints import Checkpoints
from lensheads.causal.scopes import Scope, on_baseline, read_baselines, require_aligned
from lensheads.engine.edits import Edit
from lensheads.engine.prefill import Prefiller
from lensheads.engine.reruns import Reruns, Variant
from lensheads.engine.suffix import SuffixRun
from lensheads.errors import LensheadsError, check_choice
from lensheads.inputs.reading import Tokenized, read_prompts
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.adapter import ModelAdapter
from lensheads.models.sites import require_editable
from lensheads.progress import progress_bar
from lensheads.results.head import Head

# The site that each mode edits.
MODES = {
    "mean": "output",
    "zero": "output",
    "resample": "output",
    "query-zero": "final query",
    "query-mean": "query",
}


class Outcome(NamedTuple):
    """Each is [set, prompt]."""

    right: Tensor
    logprob: Tensor
    metric: Tensor


class Removal:
    """One way to remove heads from some prompts. Call `calibrate` before any removal."""

    def __init__(
        self,
        adapter: ModelAdapter,
        prompts: Sequence[Tokenized],
        mode: str,
        scope: Scope,
        *,
        calibration: Any = None,
        baseline: Any = None,
        template: Any = None,
        progress: bool = True,
    ) -> None:
        check_choice("mode", mode, MODES)
        if (mode == "resample") != (baseline is not None):
            raise LensheadsError(
                "mode='resample' and baseline= go together: give both, or neither."
            )
        require_editable(adapter, MODES[mode])
        self.adapter, self.mode, self.scope, self.progress = adapter, mode, scope, progress
        self.vocabulary, self._template, model = Vocabulary(adapter.model), template, adapter.model
        self.baselines = None
        if baseline is not None:
            self.baselines = read_baselines(model, baseline, prompts, template)
        self.given, self.prompts = list(prompts), scope.applied(prompts, self.baselines)
        if self.baselines:
            require_aligned(model, self.prompts, self.baselines)
        self.calibration = (
            None if calibration is None else read_prompts(model, calibration, template)
        )
        self.saved = Checkpoints()
        self.prefiller = Prefiller(adapter)
        self._means: means.Means | None = None

    def calibrate(self, layers: Iterable[int]) -> None:
        """Take the means of these layers' heads, if the mode has any."""
        if not self.mode.endswith("mean") or not (layers := sorted(set(layers))):
            return
        answers = [means.answer_of(self.vocabulary, prompt) for prompt in self.given]
        pool = self.given
        if self.calibration or len(set(answers)) < 2:
            pool = self.calibration or means.bundled(self.vocabulary, self.given, self._template)
            answers = [""] * len(pool)
        pool = self.scope.for_means(pool)
        options = MODES[self.mode], layers, pool, answers, self.progress
        sums = self.saved.get_all("means", partial(means.take_sums, self.adapter, *options))
        self._means = means.Means(means.rows_of(answers), sums)

    def mean(self, layer: int, answer: str) -> Tensor:
        assert self._means
        return self._means.without(answer, layer)

    def edits(self, heads: Sequence[Head], start: int, answer: str = "") -> list[Edit]:
        """For a prompt with this answer, in any mode but "resample"."""
        site, positions = MODES[self.mode], slice(start, None)
        if self._means is None:
            return [Edit(site, heads, positions=positions, to=0)] if heads else []
        by_layer = {layer: self.mean(layer, answer) for layer, _ in heads}
        return _replacing(site, positions, {h: by_layer[h.layer][h.head] for h in heads})

    def test(
        self, sets: Sequence[Sequence[Head]], label: str, controls: Sequence[Tokenized] = ()
    ) -> Outcome:
        """The outcome without each set of heads, on the prompts or on `controls`."""
        prompts = controls or self.prompts
        cases = cases_of(prompts)
        found = torch.zeros(3, len(sets), len(cases))
        tokens = sum(case.start + len(sets) * (len(case.ids) - case.start) for case in cases)
        with progress_bar(label, len(cases) * len(sets), tokens, shown=self.progress) as bar:
            for batch in batches_of(self.adapter, cases):
                chosen, goal = [cases[i] for i in batch], bar.n + len(batch) * len(sets)
                work = partial(self._test_batch, prompts, chosen, sets, bool(controls), bar.update)
                found[..., batch] = self.saved.get(f"{label} {batch}", work)
                bar.update(goal - bar.n)
        own = [case.sign > 0 for case in cases]
        return Outcome(found[0][:, own].bool(), found[1][:, own], by_prompt(cases, found[2].T).T)

    def _test_batch(
        self,
        prompts: Sequence[Tokenized],
        cases: Sequence[Case],
        sets: Sequence[Sequence[Head]],
        control: bool,
        advance: Callable[[int], Any],
    ) -> Tensor:
        layers = {head.layer for heads in sets for head in heads}
        return Batch(self, prompts, cases, layers, control).without(sets, advance)


class Batch:
    """A batch of cases, prefilled and run intact, from which heads of `layers` can be removed."""

    def __init__(
        self,
        removal: Removal,
        prompts: Sequence[Tokenized],
        cases: Sequence[Case],
        layers: set[int],
        control: bool,
    ) -> None:
        self.removal, self.cases, self._layers, self._other = removal, cases, layers, None
        self.answers = [
            "" if control else means.answer_of(removal.vocabulary, prompts[case.prompt])
            for case in cases
        ]
        self._prefix = prefilled(removal.prefiller, cases)
        self._rows, self._last = [case.ids for case in cases], [case.steps[-1] for case in cases]
        self.remove([])
        if removal.baselines and layers:
            others = [on_baseline(case, removal.baselines[case.prompt]) for case in cases]
            self._other = baseline_run(removal.prefiller, others)
            self._other.keep([(layer, "output") for layer in layers]).run(depth=max(layers) + 1)

    def remove(self, heads: Sequence[Head]) -> None:
        """Leave these heads out of every run from now on."""
        self._base = [self._edits(heads, row) for row in range(len(self.cases))] if heads else []
        self._reruns = Reruns(self._prefix, self._rows, self._last, self._layers, self._base)
        self._standing = graded(self._reruns.intact, self.cases)

    def run(self, edits: Sequence[Sequence[Edit]]) -> SuffixRun:
        """All cases, with these edits too."""
        both = [[*base, *own] for base, own in zip_longest(self._base, edits, fillvalue=())]
        return SuffixRun(self._prefix, self._rows, both, last=self._last)

    def without(
        self, sets: Sequence[Sequence[Head]], advance: Callable[[int], Any] = int
    ) -> Tensor:
        """As `graded` gives it, for each set: [3, set, case]."""
        found = self._standing[:, None].repeat(1, len(sets), 1)
        pairs = list(product((s for s, heads in enumerate(sets) if heads), range(len(self.cases))))
        shared: dict[Any, list[Edit]] = {}
        variants = []
        for s, row in pairs:
            key = s, row if self._other else (self.cases[row].start, self.answers[row])
            if key not in shared:
                shared[key] = self._edits(sets[s], row)
            variants.append(Variant(row, shared[key]))
        for batch, run in self._reruns.runs(variants):
            which, rows = map(list, zip(*(pairs[i] for i in batch), strict=True))
            found[:, which, rows] = graded(run, [self.cases[row] for row in rows])
            advance(len(batch))
        return found

    def _edits(self, heads: Sequence[Head], row: int) -> list[Edit]:
        case = self.cases[row]
        if self._other is None:
            return self.removal.edits(heads, case.start, self.answers[row])
        count = self._reruns.intact.length(row) - case.start
        return resampling(self._other, row, heads, range(case.start, case.start + count))


def baseline_run(prefiller: Prefiller, cases: Sequence[Case]) -> SuffixRun:
    last = [case.steps[-1] for case in cases]
    return SuffixRun(prefilled(prefiller, cases), [case.ids for case in cases], last=last)


def resampling(run: SuffixRun, row: int, heads: Sequence[Head], positions: range) -> list[Edit]:
    """Edits that put the last outputs of these heads in one row of `run` at these positions."""
    outputs = {h: run.ending(h.layer, "output", row, len(positions))[:, h.head] for h in heads}
    return _replacing("output", positions, outputs)


def _replacing(site: str, positions: slice | range, values: dict[Head, Tensor]) -> list[Edit]:
    """One edit, unless the heads' layers differ in width or device."""
    alike: dict[Any, list[Head]] = defaultdict(list)
    for head, value in values.items():
        alike[value.shape, value.device].append(head)
    return [
        Edit(site, heads, positions=positions, to=torch.stack([values[h] for h in heads], dim=-2))
        for heads in alike.values()
    ]
