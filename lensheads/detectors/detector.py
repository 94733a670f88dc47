"""What a detector is: a credit for each source token, where it is measured, and a baseline."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from lensheads.engine.layout import Layout, padded
from lensheads.errors import LensheadsError, check_choice
from lensheads.inputs.prompt import Prompt
from lensheads.models.adapter import ModelAdapter
from lensheads.models.recorder import LayerAttention

Credit = Float[Tensor, "batch head step source"]

# The positions at which a detector can measure. A step is the position that predicts a token.
STEPS: dict[str, Callable[[Prompt], Sequence[int]]] = {
    "answer": lambda prompt: [position - 1 for position in prompt.answer],
    "reply": lambda prompt: [position - 1 for position in prompt.reply],
    "question": lambda prompt: prompt.question,
    "request": lambda prompt: range(prompt.start, prompt.reply_start),
    "probe": lambda prompt: range(prompt.start, prompt.answer[-1]) if prompt.answer else [],
}
BASELINES = ("context", "visible", "null")


@dataclass(frozen=True)
class BaseDetector:
    """What a run, a result and a page need to know about any detector."""

    name: str
    _: KW_ONLY
    at: str = "answer"
    baseline: str | None = None
    unit: str = "score"
    unit_with_final_norm: str | None = None  # where that option changes it
    about: str = ""  # one sentence for a reader
    if_zero: str = "no head earned any credit"  # why every score may be zero
    version: int = 1  # raised when the definition changes, so that no run resumes across that

    def __post_init__(self) -> None:
        check_choice("place to measure", self.at, STEPS)
        if self.baseline is not None:
            check_choice("baseline", self.baseline, BASELINES)
        if self.baseline == "null" and self.needs_answer:
            raise LensheadsError('The "null" baseline has no answer: use it with at="question".')

    @property
    def needs_answer(self) -> bool:
        return self.at not in ("question", "request")

    @property
    def needs_runs(self) -> bool:
        """Whether it needs more than the one run that every `Detector` reads."""
        return not isinstance(self, Detector)


@dataclass(frozen=True)
class Detector(BaseDetector):
    """score = the credit summed over the fact and averaged over the steps, minus the baseline.

    `credit` maps a `Reading` to a [batch, head, step, source] tensor.
    `at` names the steps: "answer", "question", "request" (from the context's end to the reply),
    "reply" (all that was generated) or "probe" (from the context's end to the last answer step).
    `baseline` is None, "context" (the rest of it, scaled to the fact's length), "visible" (every
    other key, likewise) or "null" (the same sum with the question "N/A").
    """

    credit: Callable[["Reading"], Tensor]
    _: KW_ONLY
    keep: Callable[[Tensor], Tensor] | None = None  # which of a span's tokens count
    pure: bool = False  # the credit changes no tensor in place, so it can share them with others


class Steps:
    """The steps of one kind in a batch of prompts: all that is the same in every layer."""

    def __init__(
        self,
        adapter: ModelAdapter,
        prompts: Sequence[Prompt],
        layout: Layout,
        at: str,
        final_norm: bool,
    ) -> None:
        self.adapter, self.prompts, self.layout = adapter, prompts, layout
        self.final_norm = final_norm
        self.positions = [STEPS[at](prompt) for prompt in prompts]
        self.queries, real = layout.queries(self.positions)
        self.weights = real / real.sum(dim=1, keepdim=True).clamp(min=1)
        self.tokens = layout.spread([prompt.ids for prompt in prompts])
        following = [
            [prompt.ids[min(step + 1, len(prompt.ids) - 1)] for step in steps]
            for prompt, steps in zip(prompts, self.positions, strict=True)
        ]
        self.targets = padded(following, layout.device)[0]

    @cached_property
    def unembedding(self) -> Float[Tensor, "batch step d_model"]:
        """In true logit units it is centred, since the softmax ignores a shift of all logits."""
        columns = self.adapter.W_U.T[self.targets].float()
        return columns - self.adapter.mean_unembedding if self.final_norm else columns

    @cached_property
    def answer_in_fact(self) -> Bool[Tensor, "batch source"]:
        return self.layout.mask([prompt.answer_in_fact for prompt in self.prompts])


class Reading:
    """What one layer's heads read and write at a detector's steps. All of it is in float32."""

    def __init__(self, seen: LayerAttention, steps: Steps) -> None:
        self._seen, self._steps = seen.at(steps.queries), steps
        self.layer: int = seen.layer
        self._device = seen.pattern.device

    @cached_property
    def attention(self) -> Credit:
        """α_j"""
        return self._seen.pattern.float()

    @cached_property
    def write(self) -> Credit:
        """u_y · W_O v_j: the push toward the step's token y, if the head attended to j alone."""
        adapter, toward = self._steps.adapter, self._steps.unembedding
        if self._steps.final_norm:
            toward = adapter.through_final_norm(toward, self._seen.final_scale)
        return self._seen.along(self._seen.projection.pull(toward.to(self._device)))

    @property
    def values(self) -> Float[Tensor, "batch head source d_head"]:
        """v_j, for each query head."""
        values = self._seen.values.float()
        return values.repeat_interleave(self._steps.adapter.n_heads // values.shape[1], dim=1)

    @property
    def tokens(self) -> Int[Tensor, "batch 1 1 source"]:
        """The token id at each source."""
        return self._steps.tokens[:, None, None, :].to(self._device)

    @property
    def target(self) -> Int[Tensor, "batch 1 step 1"]:
        """y: the id of the token that follows each step."""
        return self._steps.targets[:, None, :, None].to(self._device)

    @property
    def answer_in_fact(self) -> Bool[Tensor, "batch 1 1 source"]:
        """Where the answer itself stands inside the fact."""
        return self._steps.answer_in_fact[:, None, None, :].to(self._device)

    @property
    def n_steps(self) -> Int[Tensor, "batch 1 1 1"]:
        """A credit times this is summed over the steps, not averaged."""
        counts = [len(steps) for steps in self._steps.positions]
        return torch.tensor(counts, device=self._device).view(-1, 1, 1, 1)
