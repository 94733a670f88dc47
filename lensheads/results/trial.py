"""The record of one item: what was asked, and how it went."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from lensheads.fingerprints import digest
from lensheads.inputs.items import Item
from lensheads.inputs.text import shorten

OUT_OF_MEMORY = "it ran out of memory"


@dataclass(frozen=True)
class Trial:
    index: int  # the item's place in the caller's list
    id: str
    group: str | None
    needle: str  # a digest of the fact and the question, which tells a reused item
    question: str
    answer: str | None
    tokens: int
    tags: dict[str, Any] = field(default_factory=dict)
    copyable: bool = False  # some answer token occurs in the fact
    correct: bool | None = None  # the supplied answer is the top prediction, or one was generated
    logprob: float | None = None
    output: str | None = None  # the model's own reply, where it was decoded
    dropped: str | None = None  # the reason
    reply_correct: bool | None = None  # `output` holds the answer or an alias
    against_logprob: float | None = None  # of the item's `against`, in the answer's place
    facts: list[str] = field(default_factory=list)  # how each begins

    @classmethod
    def of(cls, index: int, item: Item, tokens: int, **outcome: Any) -> "Trial":
        name = str(index) if item.id is None else item.id
        asked = needle_digest(item), item.question, item.answer
        facts = [shorten(item.context[start:end], 200) for start, end in item.fact_spans]
        return cls(index, name, item.group, *asked, tokens, dict(item.tags), facts=facts, **outcome)


def needle_digest(item: Item) -> str:
    return digest([[item.context[start:end] for start, end in item.spans], item.question])


def trials_frame(trials: Sequence[Trial]) -> pd.DataFrame:
    shown: tuple[str, ...] = (
        "id",
        "group",
        "question",
        "answer",
        "tokens",
        "correct",
        "logprob",
        "output",
        "dropped",
        "reply_correct",
    )
    if any(trial.against_logprob is not None for trial in trials):
        shown += ("against_logprob",)
    rows = [{name: getattr(trial, name) for name in shown} for trial in trials]
    tags = pd.DataFrame([trial.tags for trial in trials])
    return pd.DataFrame(rows, columns=list(shown)).join(
        tags.rename(columns={name: f"{name}_tag" for name in shown})
    )
