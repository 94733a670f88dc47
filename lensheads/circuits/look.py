"""`lh.look`: what every head reads and writes, at every position of one prompt.

One forward pass keeps each layer's attention rows and values, and the model's predictions. All
else is worked out from those when it is asked for (look_run.py). On a long prompt, the tokens
between the wanted rows are only prefilled, so memory grows with the length and not its square.
"""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import psutil
import torch
from torch import Tensor

from lensheads.aliases import Counts, Model, OnePrompt, Target, TemplateLike
from lensheads.circuits.head_types import type_labels
from lensheads.circuits.look_run import RecordedRun, joined
from lensheads.engine.prefill import Prefiller, common_beginning
from lensheads.engine.suffix import SuffixRun
from lensheads.errors import LensheadsError, plain
from lensheads.inputs.reading import Tokenized, check_length, read_prompt
from lensheads.inputs.targets import with_targets
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.adapter import FINAL_SCALE, ModelAdapter
from lensheads.models.check import open_model
from lensheads.models.recorder import AttentionRecorder, LayerAttention
from lensheads.results.look import Goal, Look, as_position

WHOLE = 512  # up to this many tokens, every position is kept
LAST = 32  # and beyond, this many of the last
_PREDICTIONS = 10


@torch.no_grad()
def look(
    model: Model,
    prompt: OnePrompt,
    target: Target | None = None,
    *,
    against: Target | None = None,
    positions: Counts | slice | None = None,
    template: TemplateLike = None,
) -> Look:
    """Run one prompt, and keep what every head did. `.explore()` shows it as a page.

    target: what should follow the prompt, as text or ids. An Item brings its own. Pushes are toward
        it from the prompt's last token on, and toward the model's prediction everywhere else.
    against: a rival, whose logit is subtracted at the first token where the two differ.
    positions: the ones to keep. By default all, or the last 32 of more than 512 tokens.
    """
    adapter, vocabulary = open_model(model), Vocabulary(model)
    read = read_prompt(model, prompt, template)
    if target is not None or against is not None:
        [read] = with_targets(model, [read], target, against)
    ids, given = read.ids + read.target[:-1], _goals(read)
    check_length(vocabulary, len(ids))
    kept = _kept(positions, len(read.ids), len(ids))
    _require_room(adapter, len(kept), len(ids))

    layers: dict[int, LayerAttention] = {}
    scales: list[Tensor] = []
    best, goals = [], []
    # An item's answer is part of its prompt, which a user's hooks are owed whole.
    whole = read.prompt.ids if read.prompt and adapter.hooked and target is None else ids
    for run, here in _runs(adapter, whole, kept):
        logprobs = _recorded(run, here, len(ids), layers, scales).log_softmax(dim=-1)
        best.append(logprobs.topk(min(_PREDICTIONS, vocabulary.size)))
        for position, row, first in zip(here, logprobs, best[-1].indices[:, 0], strict=True):
            token, rival = given.get(position, (int(first), None))
            goals.append(Goal(token, rival, float(row[token].exp()), position in given))
    return Look(
        model=adapter.name,
        shape=adapter.shape,
        ids=ids,
        tokens=vocabulary.pieces(ids),
        length=len(read.ids),
        positions=kept,
        predicted=torch.cat([found.indices for found in best]).cpu(),
        probabilities=torch.cat([found.values for found in best]).exp().cpu(),
        goals=goals,
        unit="logits before the cap" if adapter.logit_cap else "logits",
        edits=list(map(repr, adapter.edits)),
        run=RecordedRun.of(adapter, layers, torch.cat(scales, dim=1) if scales else None),
        vocabulary=_without_model(vocabulary),
        find_types=_TypeFinder(model),
    )


def _goals(read: Tokenized) -> dict[int, tuple[int, int | None]]:
    """The target's token, and its rival if any, at each position that predicts one."""
    parting = len(common_beginning([read.target, read.against]))
    if read.against and parting == min(len(read.target), len(read.against)):
        raise LensheadsError(
            "Of target and against, one only continues the other, so there is no token at which "
            "to set them against each other. Add what would follow the shorter one."
        )
    return {
        len(read.ids) - 1 + i: (token, read.against[i] if read.against and i == parting else None)
        for i, token in enumerate(read.target)
    }


def _kept(positions: Any, length: int, total: int) -> list[int]:
    """`length` is the prompt's, and `total` also counts the target's tokens that are run."""
    if positions is None:
        return list(range(0 if length <= WHOLE else length - LAST, total))
    if isinstance(positions := plain(positions), slice):
        try:
            positions = range(length)[positions]
        except (TypeError, ValueError) as error:
            raise LensheadsError(f"positions={positions} is no slice of tokens: {error}.") from None
    many = isinstance(positions, Iterable) and not isinstance(positions, str)
    kept = {as_position(p, length, total) for p in (positions if many else [positions])}
    if not kept:
        raise LensheadsError(f"positions= holds none of the prompt's {length:,} positions.")
    return sorted(kept)


def _require_room(adapter: ModelAdapter, rows: int, length: int) -> None:
    needed = len(adapter.layers) * adapter.n_heads * rows * length * adapter.dtype.itemsize
    if adapter.device.type == "cpu" and needed > (free := psutil.virtual_memory().available):
        raise LensheadsError(
            f"The attention of {rows:,} positions to {length:,} tokens takes {needed / 1e9:,.1f} "
            f"GB, and {free / 1e9:,.1f} GB is free. Keep fewer, as in positions=slice(-32, None)."
        )


def _runs(
    adapter: ModelAdapter, ids: list[int], kept: list[int]
) -> Iterator[tuple[SuffixRun, list[int]]]:
    """Short runs that cover the kept positions, each with those that it holds."""
    prefiller = Prefiller(adapter)
    span = max(WHOLE**2 // len(ids), 2 * LAST)  # a layer holds span × length for each head
    while kept:
        prefix = prefiller.prefill([ids[: kept[0]]], longest=len(ids))
        if prefix.cache is None:
            yield SuffixRun(prefix, [ids]), kept
            return
        here = [position for position in kept[:span] if position < kept[0] + span]
        yield SuffixRun(prefix, [ids], last=here[-1:]), here
        kept = kept[len(here) :]


def _recorded(
    run: SuffixRun,
    here: list[int],
    length: int,
    layers: dict[int, LayerAttention],
    scales: list[Tensor],
) -> Tensor:
    """The logits at these positions. Their rows are added to `layers` and `scales`."""
    adapter, steps = run.adapter, run.layout.queries([here])[0]

    def keep(seen: LayerAttention) -> None:
        layers[seen.layer] = joined(layers.get(seen.layer), seen.at(steps), length)

    def keep_scale(scale: Tensor, hook: Any) -> None:
        scales.append(scale.float().to(steps.device)[:, steps[0]])

    # The recorder could wait for the scale itself, but it would hold every layer's whole pattern.
    with adapter.running([(FINAL_SCALE, keep_scale)] if adapter.final_norm else []):
        return run.logits([here], recorder=AttentionRecorder(adapter, keep, checked=steps))[0]


def _without_model(vocabulary: Vocabulary) -> Vocabulary:
    """One that still names tokens, and that pickles."""
    light = copy.copy(vocabulary)
    if vocabulary.model.tokenizer is None:
        light.label(0)  # reads the names while the model is there
    light.model, light.task = SimpleNamespace(tokenizer=vocabulary.model.tokenizer), None
    return light


@dataclass(frozen=True)
class _TypeFinder:
    """Head types take a run of their own, which waits until a page or a pickle needs them."""

    model: Any

    def __call__(self) -> dict[str, str]:
        return type_labels(self.model)

    def __reduce__(self) -> Any:
        return partial, (dict, self())
