"""Where in each prompt an intervention begins, and how a baseline lines up with it there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lensheads.causal.cases import Case
from lensheads.engine.prefill import common_beginning
from lensheads.errors import LensheadsError, check_choice, check_count
from lensheads.inputs.reading import Tokenized, read_prompts
from lensheads.inputs.targets import one_for_each
from lensheads.inputs.text import shorten
from lensheads.inputs.vocabulary import Vocabulary

SCOPES = ("after-context", "everywhere", "ending")
_FAR = 10**9


@dataclass(frozen=True)
class Scope:
    """By `name`, or from the position `start`. With neither, all after a prompt's context."""

    name: str | None = None
    start: Any = None

    def __post_init__(self) -> None:
        if self.name is not None:
            check_choice("scope", self.name, SCOPES)
        if self.start is not None:
            object.__setattr__(self, "start", check_count("start", self.start, -_FAR))
        if self.name and self.start:
            raise LensheadsError("Give scope= or start=, not both.")

    def label(self, prompts: Sequence[Tokenized]) -> str:
        if self.start:
            return f"from position {self.start}"
        has_context = self.start is None and any(prompt.start for prompt in prompts)
        return self.name or ("after-context" if has_context else "everywhere")

    def applied(
        self, prompts: Sequence[Tokenized], baselines: Sequence[Tokenized] | None = None
    ) -> list[Tokenized]:
        """The prompts, each with `start` at its first position in this scope."""
        others: Sequence[Tokenized | None] = baselines or [None] * len(prompts)
        return [replace(p, start=self._first(p, b)) for p, b in zip(prompts, others, strict=True)]

    def for_means(self, prompts: Sequence[Tokenized]) -> list[Tokenized]:
        """Other items have other lengths, so there `start=` stands for the context's end."""

        def first(prompt: Tokenized) -> int:
            if self.name == "everywhere" or self.start == 0:
                return 0
            if self.start is None or (self.start > 0 and prompt.start):
                return prompt.start
            return range(len(prompt.ids))[
                max(-len(prompt.ids), min(self.start, len(prompt.ids) - 1))
            ]

        return [replace(prompt, start=first(prompt)) for prompt in prompts]

    def _first(self, prompt: Tokenized, baseline: Tokenized | None) -> int:
        length = len(prompt.ids)
        if self.start is not None:
            return check_count("start", self.start, -length, length - 1) % length
        if self.name == "after-context" and not prompt.start:
            raise LensheadsError("A plain prompt has no context. Give start=, or leave scope= out.")
        if self.name != "ending":
            return 0 if self.name == "everywhere" else prompt.start
        if baseline is None:
            raise LensheadsError("The scope 'ending' is what a prompt shares with its baseline=.")
        if not (shared := _common_ending(prompt, baseline)):
            raise LensheadsError("A prompt and its baseline have no common ending.")
        return length - shared


def read_baselines(
    model: Any, baseline: Any, prompts: Sequence[Tokenized], template: Any
) -> list[Tokenized]:
    return one_for_each("baseline=", read_prompts(model, baseline, template), len(prompts))


def require_aligned(
    model: Any, prompts: Sequence[Tokenized], baselines: Sequence[Tokenized]
) -> None:
    """A baseline must differ from its prompt. If it has another length, they must end alike."""
    for index, (prompt, other) in enumerate(zip(prompts, baselines, strict=True)):
        name = f"Prompt {index}" if len(prompts) > 1 else "The prompt"
        if prompt.ids == other.ids:
            raise LensheadsError(
                f"{name} and its baseline are the same tokens, so nothing changes."
            )
        length, shared = len(prompt.ids), _common_ending(prompt, other)
        if length != len(other.ids) and prompt.start < length - shared:
            at, pieces = len(common_beginning([prompt.ids, other.ids])), Vocabulary(model).pieces
            ours, theirs = (shorten(repr(pieces(p.ids[at : at + 4]))) for p in (prompt, other))
            raise LensheadsError(
                f"{name} has {length} tokens and its baseline {len(other.ids)}, so their positions "
                f"do not line up. They part at position {at}: {ours} against {theirs}. Make them "
                f"one length, or give scope='ending' for the {shared} tokens that both end with."
            )


def from_first_difference(
    prompts: Sequence[Tokenized], baselines: Sequence[Tokenized]
) -> list[Tokenized]:
    """Before two prompts part, each activation is the same in both."""
    parted = (
        len(common_beginning([p.ids, b.ids])) for p, b in zip(prompts, baselines, strict=True)
    )
    return [
        replace(prompt, start=max(prompt.start, min(at, len(prompt.ids) - 1, len(other.ids) - 1)))
        for prompt, other, at in zip(prompts, baselines, parted, strict=True)
    ]


def on_baseline(case: Case, baseline: Tokenized) -> Case:
    """The same row with the baseline in the prompt's place, lined up at the prompt's end."""
    offset = len(baseline.ids) - 1 - case.steps[0]
    ids = baseline.ids + case.ids[case.steps[0] + 1 :]
    steps = range(case.steps.start + offset, case.steps.stop + offset)
    return replace(case, ids=ids, start=case.start + offset, steps=steps)


def _common_ending(prompt: Tokenized, other: Tokenized) -> int:
    return len(common_beginning([prompt.ids[::-1], other.ids[::-1]]))
