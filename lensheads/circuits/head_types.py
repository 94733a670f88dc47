"""`lh.head_types`: previous-token, duplicate-token, induction and sink heads.

The model reads a first token, some random tokens, and the same tokens again. A head's score for a
type is its mean attention, over that second copy, to the place that defines the type. It costs one
pass over a few short rows.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch

from lensheads.aliases import Count, Model
from lensheads.detectors.detector import Credit, Detector, Reading
from lensheads.detectors.recipe import CreditSums
from lensheads.engine.prefill import Prefiller
from lensheads.engine.suffix import SuffixRun
from lensheads.errors import LensheadsError, check_count
from lensheads.inputs.prompt import Prompt, PromptTemplate
from lensheads.inputs.template import Template
from lensheads.inputs.tokens import Tokens
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.adapter import ModelAdapter
from lensheads.models.changes import snapshot
from lensheads.models.check import open_model
from lensheads.models.recorder import AttentionRecorder
from lensheads.results.head_types import HeadTypes
from lensheads.results.scores import HeadScores

ROWS, LENGTH = 4, 24
_SHORTEST = 3  # below this, two types would look at the same place


def previous_token(read: Reading) -> Credit:
    return read.attention * (_distance(read) == 1)


def duplicate_token(read: Reading) -> Credit:
    return read.attention * (_distance(read) == read.n_steps)


def induction(read: Reading) -> Credit:
    return read.attention * (_distance(read) == read.n_steps - 1)


def sink(read: Reading) -> Credit:
    return read.attention * (read.tokens == read.tokens[..., :1])


def _distance(read: Reading) -> torch.Tensor:
    """How far each source lies behind each step. The steps are a row's last tokens."""
    steps, sources = read.attention.shape[-2:]
    positions = torch.arange(sources, device=read.attention.device)
    return positions[-steps:, None] - positions


TYPES = [
    Detector(name, credit, at="question", about=f"Mean attention to {place}.", pure=True)
    for name, credit, place in [
        ("previous-token", previous_token, "the token before this one"),
        ("duplicate-token", duplicate_token, "the earlier copy of this token"),
        ("induction", induction, "the token after the earlier copy of this one"),
        ("sink", sink, "the first token"),
    ]
]
_LABELS: WeakKeyDictionary[object, tuple[object, dict[str, str]]] = WeakKeyDictionary()


def head_types(model: Model, *, length: Count | None = None, seed: Count = 0) -> HeadTypes:
    """Every head's score for each type. `.labels` names the heads that have a clear one.

    length: how many random tokens are repeated; 24, or as many as the model has room for.
    """
    return _measure(open_model(model), length, check_count("seed", seed, 0, 2**32))


def type_labels(model: Model) -> dict[str, str]:
    """For pages: the clear types of the model itself, without its edits and hooks.

    They are kept until its weights change. A model that cannot be typed has none.
    """
    with open_model(model).inspecting():
        adapter = ModelAdapter(model)
        adapter.edits = ()
        stamp = snapshot(adapter)
        if _LABELS.get(model, (None,))[0] != stamp:
            try:
                _LABELS[model] = stamp, _measure(adapter, None, 0).labels
            except LensheadsError:
                return {}
        return dict(_LABELS[model][1])


@dataclass(frozen=True)
class TypeFinder:
    """Head types take a run of their own, which waits until a page or a pickle needs them."""

    model: Any

    def __call__(self) -> dict[str, str]:
        return type_labels(self.model)

    def __reduce__(self) -> Any:
        return partial, (dict, self())


def _measure(adapter: ModelAdapter, length: Count | None, seed: int) -> HeadTypes:
    prompts = _repeats(adapter, length, seed)
    rows = [prompt.ids for prompt in prompts]
    batches = [[prompt] for prompt in prompts] if adapter.hooked else [prompts]
    found = []
    for batch in batches:
        prefix = Prefiller(adapter).prefill([[] for _ in batch], longest=len(rows[0]))
        run = SuffixRun(prefix, [prompt.ids for prompt in batch])
        sums = CreditSums(adapter, batch, run.layout, TYPES)
        run.run(recorder=AttentionRecorder(adapter, sums.read))
        found.append(torch.stack([sums.terms(kind)[0] for kind in TYPES]))
    scores = {
        kind.name: HeadScores(
            kind.name,
            values,
            unit="attention",
            n_groups=adapter.n_groups,
            model=adapter.name,
            about=kind.about,
        )
        for kind, values in zip(TYPES, torch.cat(found, dim=1), strict=True)
    }
    tokens = list(map(Vocabulary(adapter.model).pieces, rows))
    return HeadTypes(adapter.name, scores, rows, tokens, list(map(repr, adapter.edits)))


def _repeats(adapter: ModelAdapter, length: Count | None, seed: int) -> list[Prompt]:
    """Rows of distinct ordinary tokens, said twice. With no BOS, one more of them goes first."""
    vocabulary, tokenizer = Vocabulary(adapter.model), adapter.model.tokenizer
    if vocabulary.task:
        raise LensheadsError(
            "Head types are measured on repeated random tokens, which a toy that reads lists of "
            "digits was never trained on. Use lh.look to see where its heads attend."
        )
    ordinary = torch.ones(vocabulary.size, dtype=torch.bool)
    if tokenizer is not None:
        ordinary[len(tokenizer) :] = False
        ordinary[[i for i in tokenizer.added_tokens_decoder if i < vocabulary.size]] = False
    pool = ordinary.nonzero()[:, 0]
    if (room := min((adapter.window - 1) // 2, len(pool) - 1)) < _SHORTEST:
        raise LensheadsError(f"{adapter.name} has no room for {_SHORTEST} tokens said twice.")
    count = min(LENGTH, room) if length is None else check_count("length", length, _SHORTEST, room)

    template = PromptTemplate(tokenizer, adapter.window, adapter.device, Template(), "")
    generator, every = torch.Generator().manual_seed(seed), list(range(1 + 2 * count))
    prompts = []
    for _ in range(ROWS):
        first, *copy = pool[torch.randperm(len(pool), generator=generator)[: 1 + count]].tolist()
        ids = (vocabulary.bos()[:1] or [first]) + copy + copy
        # The recipe sums over a fact, at a question. Here those are all, and the second copy.
        parts = {"context": every[:-count], "fact_parts": [every], "question": every[-count:]}
        no_reply = {"reply_start": len(ids), "answer": [], "reply": [], "answer_in_fact": []}
        prompts.append(Prompt(template, Tokens("", ids, []), "", ids, **parts, **no_reply))  # type: ignore[arg-type]
    return prompts
