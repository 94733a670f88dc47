"""The outcome of removing heads, or of forcing their attention."""

from dataclasses import dataclass

import pandas as pd
from jaxtyping import Bool, Float
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads.inputs.text import counted, shorten
from lensheads.plots.interventions import before_and_after
from lensheads.results.head import Head
from lensheads.results.table import as_text


@dataclass(frozen=True, repr=False, eq=False)
class Ablation:
    """Row 0 of each tensor is the intact model, and row 1 the model without the heads."""

    heads: list[Head]
    mode: str
    scope: str
    right: Bool[Tensor, "2 item"]
    logprobs: Float[Tensor, "2 item"]
    notes: list[str]

    @property
    def accuracy(self) -> float:
        """The share of items on which every answer token is the model's top choice."""
        return float(self.right[1].double().mean())

    @property
    def logprob(self) -> float:
        """The whole answer's log-probability, averaged over items."""
        return float(self.logprobs[1].mean())

    @property
    def intact_accuracy(self) -> float:
        return float(self.right[0].double().mean())

    @property
    def intact_logprob(self) -> float:
        return float(self.logprobs[0].mean())

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "model": ["intact", "ablated"],
                "accuracy": [self.intact_accuracy, self.accuracy],
                "logprob": [self.intact_logprob, self.logprob],
            }
        )

    def __repr__(self) -> str:
        items = counted(self.right.shape[1], "item")
        title = f"Without {shorten(str(self.heads))} ({self.mode}, {self.scope}), on {items}:"
        return "\n".join([title, as_text(self.to_frame()), *self.notes])


@dataclass(frozen=True, repr=False, eq=False)
class Forced:
    """The logits of the next token, with the heads' attention forced and without."""

    heads: list[Head]
    logits: Float[Tensor, " vocab"]
    intact_logits: Float[Tensor, " vocab"]
    labels: dict[int, str]  # of the tokens worth showing

    @property
    def answer(self) -> str:
        return self.labels[int(self.logits.argmax())]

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
            f"With {heads} forced, the model says {self.answer!r} (intact: {self.intact_answer!r})"
        )
