"""The record of one item: what was asked, and how it went."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from lensheads.inputs.items import Item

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
    correct: bool | None = None
    logprob: float | None = None
    output: str | None = None
    dropped: str | None = None  # the reason

    @classmethod
    def of(cls, index: int, item: Item, tokens: int, **outcome: Any) -> "Trial":
        name = str(index) if item.id is None else item.id
        asked = needle_digest(item), item.question, item.answer
        return cls(index, name, item.group, *asked, tokens, dict(item.tags), **outcome)


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def needle_digest(item: Item) -> str:
    return digest([[item.context[start:end] for start, end in item.spans], item.question])


def trials_frame(trials: Sequence[Trial]) -> pd.DataFrame:
    shown = (
        "id",
        "group",
        "question",
        "answer",
        "tokens",
        "correct",
        "logprob",
        "output",
        "dropped",
    )
    rows = [{name: getattr(trial, name) for name in shown} for trial in trials]
    tags = pd.DataFrame([trial.tags for trial in trials])
    return pd.DataFrame(rows, columns=list(shown)).join(
        tags.rename(columns={name: f"{name}_tag" for name in shown})
    )
