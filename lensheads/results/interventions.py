"""The outcome of removing heads, or of forcing their attention."""

from dataclasses import dataclass

import pandas as pd
from jaxtyping import Bool, Float
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads.inputs.text import counted, shorten
from lensheads.plots.interventions import before_and_after, slopes
from lensheads.results.head import Head
from lensheads.results.table import as_text, number


@dataclass(frozen=True, repr=False, eq=False)
class Ablation:
    """Row 0 of each tensor is the intact model, and row 1 the model without the heads."""

    heads: list[Head]
    mode: str
    scope: str
    right: Bool[Tensor, "2 item"]
    logprobs: Float[Tensor, "2 item"]
    logits: Float[Tensor, "2 item"]
    metric: str  # what `logit` is
    notes: list[str]
    tokens: list[list[str]]  # of each prompt
    edits: list[str]  # those of `lh.edited` under which this was made

    @property
    def accuracy(self) -> float:
        """The share of items on which every answer token is the model's top choice."""
        return float(self.right[1].double().mean())

    @property
    def logprob(self) -> float:
        """The whole answer's log-probability, averaged over items."""
        return float(self.logprobs[1].mean())

    @property
    def logit(self) -> float:
        """The target's logit less that of `against`; without one, the same as `logprob`."""
        return float(self.logits[1].mean())

    @property
    def intact_logit(self) -> float:
        return float(self.logits[0].mean())

    @property
    def intact_accuracy(self) -> float:
        return float(self.right[0].double().mean())

    @property
    def intact_logprob(self) -> float:
        return float(self.logprobs[0].mean())

    def to_frame(self) -> pd.DataFrame:
        columns = {
            "model": ["intact", "ablated"],
            "accuracy": [self.intact_accuracy, self.accuracy],
            "logprob": [self.intact_logprob, self.logprob],
        }
        differences = {"logit": [self.intact_logit, self.logit]}
        return pd.DataFrame(columns | (differences if "difference" in self.metric else {}))

    def plot(self) -> Figure:
        """Each prompt's number, with the heads and without."""
        return slopes(self.logits.numpy(), f"{self.metric} of the target", self._title)

    @property
    def _title(self) -> str:
        items = counted(self.right.shape[1], "prompt")
        return f"Without {shorten(str(self.heads))} ({self.mode}, {self.scope}), on {items}"

    def __repr__(self) -> str:
        return "\n".join([f"{self._title}:", as_text(self.to_frame()), *self.notes])


@dataclass(frozen=True, repr=False, eq=False)
class Forced:
    """The logits of the next token, with the heads' attention forced and without."""

    heads: list[Head]
    logits: Float[Tensor, " vocab"]
    intact_logits: Float[Tensor, " vocab"]
    labels: dict[int, str]  # of the tokens worth showing
    logit: float
    intact_logit: float
    metric: str  # what those two are
    tokens: list[str]
    edits: list[str]  # those of `lh.edited` under which this was made

    @property
    def answer(self) -> str:
        return self.labels[int(self.logits.argmax())]

    @property
    def probability(self) -> float:
        """Of `answer`."""
        return float(self.logits.softmax(dim=0).max())

    @property
    def intact_answer(self) -> str:
        return self.labels[int(self.intact_logits.argmax())]

    def to_frame(self) -> pd.DataFrame:
        """The probability of each likely token."""
        intact, forced = (
            t.softmax(0)[list(self.labels)] for t in (self.intact_logits, self.logits)
        )
        columns = {"intact": intact.numpy(), "forced": forced.numpy()}
        return pd.DataFrame({"token": list(self.labels.values())} | columns)

    def plot(self) -> Figure:
        return before_and_after(self.to_frame(), repr(self))

    def __repr__(self) -> str:
        heads = shorten(", ".join(map(str, self.heads)))
        return (
            f"With {heads} forced, the model says {self.answer!r} with probability "
            f"{number(self.probability)} (intact: {self.intact_answer!r}). The {self.metric} "
            f"goes from {number(self.intact_logit)} to {number(self.logit)}."
        )
