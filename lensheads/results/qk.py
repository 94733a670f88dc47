"""What a head looks for: among named tokens, or on a toy, from ANS."""

from dataclasses import dataclass

import pandas as pd
from jaxtyping import Float, Int
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads.errors import LensheadsError
from lensheads.plots import circuits as plots
from lensheads.plots.cells import ColourRange, Marks
from lensheads.results.head import Head
from lensheads.results.margins import margins_of
from lensheads.results.table import number


@dataclass(frozen=True, repr=False, eq=False)
class QKMap:
    """Scores before the softmax. Only differences within a row affect attention."""

    model: str
    head: Head
    state: str
    values: Float[Tensor, "query key"]
    queries: list[str]
    keys: list[str]
    own: dict[int, int]  # for each query that is also a key, its row and its column
    distance: int  # how far before the query the key stands
    by_distance: bool  # whether that matters: it does not where positions are learned

    @property
    def row_argmax(self) -> Int[Tensor, " query"]:
        """The key that each query scores highest."""
        return self.values.argmax(dim=1)

    @property
    def verdict(self) -> str:
        rows = list(self.own)
        if len(rows) < 2:
            spread = (self.values.amax(dim=1) - self.values.amin(dim=1)).mean()
            return f"A query's best and worst keys are {number(float(spread))} apart, on average."
        margins = margins_of(self.values[rows], list(self.own.values()), range(len(self.keys)))
        found = int((margins > 0).sum())
        judged = "Looks for" if 2 * found > len(rows) else "Does not look for"
        return (
            f"{judged} the same token: {found} of {len(rows)} queries score their own token "
            f"highest in the QK map (mean margin {number(float(margins.mean()))})."
        )

    @property
    def about(self) -> str:
        return f"{self._name}: {len(self.queries):,} query and {len(self.keys):,} key tokens."

    def to_frame(self) -> pd.DataFrame:
        cells = pd.DataFrame(self.values.numpy(), columns=self.keys)
        return pd.concat([pd.DataFrame({"query": self.queries}), cells], axis=1)

    def plot(
        self, title: str | None = None, *, colour_range: ColourRange = None, marks: Marks = True
    ) -> Figure:
        """A heatmap by query and key. The options are those of `OVMap.plot`."""
        return plots.qk_cells(self, self.verdict if title is None else title, colour_range, marks)

    @property
    def _name(self) -> str:
        where = f"at distance {self.distance}" if self.by_distance else "at any distance"
        return f"QK map of {self.head} of {self.model}, from the {self.state}, {where}"

    def __repr__(self) -> str:
        return f"{self._name}, {tuple(self.values.shape)}. {self.verdict}"


@dataclass(frozen=True, repr=False, eq=False)
class AnswerQKMap:
    """What a toy's head looks for from ANS, and where its attention goes."""

    model: str
    head: Head
    task: str
    positions: list[int]
    values: Float[Tensor, "position digit"]  # scores before the softmax
    to_self: float  # the score from ANS to ANS
    shares: Float[Tensor, "head answer place"] | None  # None if the right answers are not known

    @property
    def answer(self) -> str:
        """What the task's answer is called."""
        return {"max": "maximum", "min": "minimum", "median": "median"}.get(self.task, "answer")

    @property
    def places(self) -> tuple[str, ...]:
        return f"the {self.answer}", "other digits", "ANS itself", "BOS and SEP"

    @property
    def attention(self) -> Float[Tensor, "head answer place"]:
        """For every head of the layer, its mean attention to each of `places`, over the lists
        with each answer. An answer that no list has is NaN.
        """
        if self.shares is None:
            raise LensheadsError(
                "This model does not carry the right answers to its task. "
                "Say what it computes with lh.toys.set_task(model, task)."
            )
        return self.shares

    @property
    def attention_to_answer(self) -> Float[Tensor, " answer"]:
        """This head's attention to the digits that equal the answer, for each answer."""
        return self.attention[self.head.head, :, 0]

    @property
    def attention_to_max(self) -> Float[Tensor, " maximum"]:
        if self.task != "max":
            raise LensheadsError(f"This toy's task is {self.task}: use .attention_to_answer.")
        return self.attention_to_answer

    @property
    def verdict(self) -> str:
        if self.shares is None:
            favourite = int(self.values.mean(dim=0).argmax())
            return f"Of the digits, it scores {favourite} highest. The task's answers are unknown."
        shares, answer = self.attention_to_answer, self.places[0]
        if not (missed := shares <= 0.5).any():
            return f"It always gives {answer} most of its attention."
        place = self.places[1 + int(self.shares[self.head.head, missed, 1:].mean(dim=0).argmax())]
        if not (reads := [str(digit) for digit in range(10) if shares[digit] > 0.5]):
            return f"It never gives {answer} most of its attention, and prefers {place}."
        return (
            f"It gives {answer} most of its attention when that is {', '.join(reads)}, "
            f"and otherwise falls back on {place}."
        )

    @property
    def about(self) -> str:
        return f"QK map of {self.head} of {self.model}, from ANS to the digits."

    def to_frame(self) -> pd.DataFrame:
        """For each digit: its score at each position, and the attention it gets as the answer."""
        by_position = zip(self.positions, self.values, strict=True)
        scores = {f"score at {position}": row.numpy() for position, row in by_position}
        frame = pd.DataFrame({"digit": range(10)} | scores | {"score to ANS": self.to_self})
        if self.shares is not None:
            frame[f"attention as {self.answer}"] = self.attention_to_answer.numpy()
        return frame

    def plot(self, title: str | None = None) -> Figure:
        return plots.answer_qk_lines(self, repr(self) if title is None else title)

    def __repr__(self) -> str:
        return f"QK map of {self.head}. {self.verdict}"
