"""The means that stand in for removed heads.

A mean over inputs that hold the answer under test would hand that answer back. So by default each
prompt gets the mean of the other prompts with other answers, or failing those, of bundled inputs.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from lensheads.causal.cases import Case, batches_of, prefilled
from lensheads.causal.controls import PASSAGES
from lensheads.engine.prefill import Prefiller
from lensheads.engine.suffix import SuffixRun
from lensheads.errors import LensheadsError
from lensheads.inputs.items import Item
from lensheads.inputs.reading import Tokenized, read_prompts
from lensheads.inputs.targets import with_targets
from lensheads.inputs.text import find_answer
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.adapter import ModelAdapter
from lensheads.progress import progress_bar
from lensheads.sweeps.needles import builtin_needles

_BUNDLED_NEEDLES = 8


@dataclass(frozen=True)
class Means:
    """Sums over positions, kept apart for each answer so that one can be left out."""

    rows: dict[str, int]  # of each answer
    sums: dict[str, Tensor]  # "count" is [row], and each layer's is [row, head, width]

    def without(self, answer: str, layer: int) -> Float[Tensor, "head width"]:
        sums, counts = self.sums[str(layer)], self.sums["count"]
        total, count = sums[-1], counts[-1]  # the last row is all of them
        if (row := self.rows.get(answer)) is not None:
            total, count = total - sums[row], count - counts[row]
        return (total / count).float()


def rows_of(answers: Sequence[str]) -> dict[str, int]:
    return {answer: row for row, answer in enumerate(dict.fromkeys(filter(None, answers)))}


def answer_of(vocabulary: Vocabulary, prompt: Tokenized) -> str:
    return "".join(vocabulary.pieces(prompt.target)).strip().casefold()


def bundled(vocabulary: Vocabulary, like: Sequence[Tokenized], template: Any) -> list[Tokenized]:
    """Inputs of the prompts' kind that hold none of their answers."""
    model, answers = vocabulary.model, {answer_of(vocabulary, prompt) for prompt in like} - {""}
    if vocabulary.task:
        lists = read_prompts(model, vocabulary.task.typical())
        with suppress(LensheadsError):  # a toy may not know the right answers
            lists = with_targets(model, lists, None, None)
        return [prompt for prompt in lists if answer_of(vocabulary, prompt) not in answers]
    if model.tokenizer is None:
        raise LensheadsError(
            "A mean needs inputs with other targets. Give them as calibration=, or use mode='zero'."
        )

    def free(text: str) -> bool:
        return not any(find_answer(text, answer) for answer in answers)

    if not any(prompt.prompt for prompt in like):
        texts = ["".join(passage) for passage in PASSAGES]
        texts = list(filter(free, texts)) or [_without_words(text, answers) for text in texts]
        room = vocabulary.window - 1
        return read_prompts(model, [vocabulary.bos() + vocabulary.split(t)[:room] for t in texts])
    items = []
    for needle in builtin_needles(count=5 * _BUNDLED_NEEDLES, split="held-out", seed=1):
        context, prefix = f"{needle.rivals[0]} {needle.fact}", needle.answer_prefix
        items.append(
            Item(context, needle.fact, needle.question, needle.answer, answer_prefix=prefix)
        )
    kept = [item for item in items if free(f"{item.context} {item.answer}")] or items
    return read_prompts(model, kept[:_BUNDLED_NEEDLES], template)


def take_sums(
    adapter: ModelAdapter,
    site: str,
    layers: Sequence[int],
    prompts: Sequence[Tokenized],
    answers: Sequence[str],
    progress: bool,
) -> dict[str, Tensor]:
    """Over each prompt's positions from its `start` on, an item's answer too."""
    rows = rows_of(answers)
    groups = torch.tensor([rows.get(answer, len(rows)) for answer in answers])
    ids = [prompt.prompt.ids if prompt.prompt else prompt.ids for prompt in prompts]
    cases = [Case(ids[i], p.start, range(0), [], i) for i, p in enumerate(prompts)]
    sums: dict[str, Tensor] = {}

    def add(layer: int, batch: list[int], inside: Tensor, activation: Tensor, first: int) -> None:
        here = inside[:, first : first + activation.shape[1], None, None].to(activation.device)
        by_row = activation.float().where(here, 0).sum(dim=1).cpu().double()
        total = sums.setdefault(str(layer), by_row.new_zeros(len(rows) + 1, *by_row.shape[1:]))
        total.index_add_(0, groups[batch], by_row)

    prefiller = Prefiller(adapter, depth=max(layers) + 1)
    with progress_bar("Taking means", len(cases), sum(map(len, ids)), shown=progress) as bar:
        for batch in batches_of(adapter, cases):
            chosen = [cases[i] for i in batch]
            run = SuffixRun(prefilled(prefiller, chosen), [case.ids for case in chosen])
            inside = run.layout.mask([range(case.start, len(case.ids)) for case in chosen])
            for layer in layers:
                run.watch((layer, site), partial(add, layer, batch, inside[:, run.layout.first :]))
            run.run(depth=prefiller.depth)
            bar.update(len(batch))
    sizes = torch.tensor([len(case.ids) - case.start for case in cases], dtype=torch.float64)
    sums["count"] = sizes.new_zeros(len(rows) + 1).index_add(0, groups, sizes)
    for total in sums.values():
        total[-1] = total.sum(dim=0)
    return sums


def _without_words(text: str, answers: set[str]) -> str:
    return " ".join(w for w in text.split() if not any(find_answer(w, a) for a in answers))
