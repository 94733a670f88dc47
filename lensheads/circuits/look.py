"""`lh.look`: what every head reads and writes, at every position of one prompt.

One forward pass keeps each layer's attention rows and values, and stops before the unembedding.
All else is worked out from those when it is asked for (look_run.py). On a long prompt, the tokens
between the wanted rows are only prefilled, so memory grows with the length and not its square.
"""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import psutil
import torch
from torch import Tensor

from lensheads.aliases import Counts, Model, OnePrompt, Target, TemplateLike
from lensheads.circuits.head_types import TypeFinder
from lensheads.circuits.look_run import RecordedRun, joined
from lensheads.engine.prefill import Prefiller, common_beginning
from lensheads.engine.suffix import SuffixRun
from lensheads.errors import LensheadsError, plain
from lensheads.inputs.reading import Tokenized, check_length, read_prompt
from lensheads.inputs.targets import with_targets
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.adapter import FINAL_SCALE, Hook, ModelAdapter
from lensheads.models.check import open_model
from lensheads.models.recorder import AttentionRecorder, LayerAttention
from lensheads.results.look import Look
from lensheads.results.look_parts import Goal, as_position

WHOLE = 512  # up to this many tokens, every position is kept
LAST = 32  # and beyond, this many of the last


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
    ids, targets = read.ids + read.target[:-1], _targets(read)
    check_length(vocabulary, len(ids))
    kept = _kept(positions, len(read.ids), len(ids))
    _require_room(adapter, len(kept), len(ids))

    # An item's answer is part of its prompt, which a user's hooks are owed whole.
    whole = read.prompt.ids if read.prompt and adapter.hooked and target is None else ids
    recording = _Recording(adapter, len(ids))
    for run, here in _runs(adapter, whole, kept):
        recording.add(run, here)
    return Look(
        model=adapter.name,
        shape=adapter.shape,
        ids=ids,
        tokens=vocabulary.pieces(ids),
        length=len(read.ids),
        positions=kept,
        targets=targets,
        unit="logits before the cap" if adapter.logit_cap else "logits",
        edits=list(map(repr, adapter.edits)),
        run=recording.result(),
        vocabulary=_without_model(vocabulary),
        find_types=TypeFinder(model),
    )


def _targets(read: Tokenized) -> dict[int, Goal]:
    """The target's token, and its rival if any, at each position that predicts one."""
    parting = len(common_beginning([read.target, read.against]))
    if read.against and parting == min(len(read.target), len(read.against)):
        raise LensheadsError(
            "Of target and against, one only continues the other, so there is no token at which "
            "to set them against each other. Add what would follow the shorter one."
        )
    rivals = {parting: read.against[parting]} if read.against else {}
    return {len(read.ids) - 1 + i: Goal(t, rivals.get(i)) for i, t in enumerate(read.target)}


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


class _Recording:
    """The kept rows, gathered over one run or several."""

    def __init__(self, adapter: ModelAdapter, length: int) -> None:
        self.adapter, self.length = adapter, length
        self.layers: dict[int, LayerAttention] = {}
        self.rows: dict[str, list[Tensor]] = defaultdict(list)

    def add(self, run: SuffixRun, here: list[int]) -> None:
        adapter, layers, steps = self.adapter, self.layers, run.layout.queries([here])[0]

        def keep_layer(seen: LayerAttention) -> None:
            layers[seen.layer] = joined(layers.get(seen.layer), seen.at(steps), self.length)

        def keep(name: str, tensor: Tensor) -> None:
            self.rows[name].append(tensor.to(steps.device)[0, steps[0]].float())

        # The recorder could wait for the scale itself, but it would hold every whole pattern.
        hooks: list[Hook] = [
            ((adapter.model.unembed, "before"), lambda _, x, __: keep("final", *x))
        ]
        if adapter.final_norm:
            hooks.append((FINAL_SCALE, lambda scale, hook: keep("scale", scale)))
        # A user's hook may change any position, and the logits too. Otherwise one row shows that
        # the credits add up, and one column spares the pass the rest of the unembedding.
        checked, columns = (steps, None) if adapter.hooked else (steps[:, -1:], [[0]])
        with adapter.running(hooks):
            recorder = AttentionRecorder(adapter, keep_layer, checked=checked)
            logits = run.logits([here], recorder=recorder, columns=columns)
        if adapter.hooked:
            self.rows["logits"].append(logits[0])

    def result(self) -> RecordedRun:
        rows = {name: torch.cat(parts) for name, parts in self.rows.items()}
        return RecordedRun.of(self.adapter, self.layers, **rows)


def _without_model(vocabulary: Vocabulary) -> Vocabulary:
    """One that still names tokens, and that pickles."""
    light = copy.copy(vocabulary)
    if vocabulary.model.tokenizer is None:
        light.label(0)  # reads the names while the model is there
    light.model, light.task = SimpleNamespace(tokenizer=vocabulary.model.tokenizer), None
    return light
