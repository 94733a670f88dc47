"""What every head read and wrote on one prompt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from jaxtyping import Float
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads.aliases import Count, Heads, OneHead
from lensheads.errors import LensheadsError, check_count
from lensheads.inputs.text import counted, shorten, visible
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.plots import look as plots
from lensheads.results.head import Head, as_heads
from lensheads.results.look_parts import Forecast, Goal, TokenTable, as_position
from lensheads.results.scores import HeadScores, leading
from lensheads.results.table import Table, number
from lensheads.results.token_map import TokenMap, by_sentence, token_or_sentence

if TYPE_CHECKING:
    from lensheads.circuits.look_run import RecordedRun
else:
    RecordedRun = Any

OneToken = str | Count
_MOST_BARS = 60  # past this many sources, a figure of one position goes by sentence


@dataclass(frozen=True, repr=False, eq=False)
class Look:
    """A *push* is a direct contribution to the logit of a position's next token: the model's
    prediction, or the target. Methods that take `target=` and `against=` aim at any other token.
    """

    model: str
    shape: tuple[int, int]
    ids: list[int]  # the prompt, and then all of a target but its last token
    tokens: list[str]
    length: int  # of the prompt
    positions: list[int]  # those that were kept: the rows of all that follows
    targets: dict[int, Goal]  # by position
    unit: str
    edits: list[str]  # those of `lh.edited` under which this was made
    run: RecordedRun
    vocabulary: Vocabulary
    find_types: Callable[[], dict[str, str]]

    @cached_property
    def forecast(self) -> Forecast:
        return Forecast.of(self.run.logprobs(), list(map(self.targets.get, self.positions)))

    @property
    def goals(self) -> list[Goal]:
        return self.forecast.goals

    def predictions(self, position: Count = -1) -> Table:
        """The ten likeliest tokens after a position."""
        row = self.row(position)
        tokens = list(map(self.vocabulary.label, self.forecast.ids[row].tolist()))
        frame = pd.DataFrame(
            {"token": tokens, "probability": self.forecast.probabilities[row].numpy()}
        )
        title = f"What {self.model} predicts after {self._place(row)}"
        return TokenTable(title, frame, partial(plots.prediction_bars, title=title))

    def pattern(self, head: OneHead) -> TokenMap:
        """Where a head attends: `.values` is [query, source]."""
        [(layer, index)] = heads = self.checked([head])
        values = self.run.pattern(layer, self._rows)[index].clone()
        title = f"Where {heads[0]} of {self.model} attends"
        return TokenMap(title, values, self.positions, self.tokens, "attention")

    def writes(self, head: OneHead, position: Count = -1, *, k: Count = 10) -> Table:
        """The k tokens that a head's output promotes most, and the k that it suppresses most."""
        [chosen], row = self.checked([head]), self.row(position)
        k = min(check_count("k", k, 1), self.vocabulary.size)
        [tokens], [logits] = self.run.extremes([(chosen, row)], k)
        columns: dict[str, Any] = {"rank": range(1, k + 1)}
        for name, ids, values in zip(("promoted", "suppressed"), tokens, logits, strict=True):
            columns[name] = list(map(self.vocabulary.label, ids.tolist()))
            columns[f"{name}_logit"] = values.numpy()
        title = f"What {chosen} of {self.model} writes at {self._place(row)}"
        draw = partial(plots.write_bars, title=title, unit=self.unit)
        return TokenTable(title, pd.DataFrame(columns), draw)

    def heads(
        self,
        position: Count = -1,
        *,
        target: OneToken | None = None,
        against: OneToken | None = None,
    ) -> HeadScores:
        """Every head's push at one position."""
        rows = [self.row(position)]
        goals = self._goals(rows, target, against)
        name = f"push toward {self.goal_name(goals[0])}"
        return HeadScores(name, self.totals(rows, goals), unit=self.unit, model=self.model)

    def pushes(
        self,
        heads: Heads | None = None,
        *,
        target: OneToken | None = None,
        against: OneToken | None = None,
    ) -> TokenMap:
        """What each source delivers at each position, through one head, or summed over several or
        all: `.values` is [query, source].
        """
        goals = self._goals(self._rows, target, against)
        values = self._delivered(self._chosen(heads), self._rows, goals)[1]
        title = f"What each source delivers through {self._named(heads)}"
        names = [self.goal_name(goal, visible) for goal in goals]
        return TokenMap(title, values, self.positions, self.tokens, self.unit, names)

    def sources(
        self,
        heads: Heads | None = None,
        position: Count = -1,
        *,
        target: OneToken | None = None,
        against: OneToken | None = None,
        by: str = "token",
    ) -> Table:
        """A row for each "token" or "sentence" up to one position: the attention that it gets, and
        the push that it delivers. Of several heads, or all: the mean attention and the summed push.
        """
        row, by = self.row(position), token_or_sentence(by, self.tokens)
        goals, end = self._goals([row], target, against), self.positions[row] + 1
        values = torch.cat(self._delivered(self._chosen(heads), [row], goals))[:, :end]
        texts = self.tokens[:end]
        if by == "sentence":
            texts, values = by_sentence(texts, values)
        labels = {"position" if by == "token" else "number": range(len(texts)), by: texts}
        frame = pd.DataFrame(labels | {"attention": values[0].numpy(), "push": values[1].numpy()})
        title = (
            f"Attention of {self._named(heads)} at {self._place(row)}, "
            f"and each {by}'s push toward {self.goal_name(goals[0])}"
        )
        return TokenTable(title, frame, partial(plots.source_bars, title=title, unit=self.unit))

    def to_frame(self) -> pd.DataFrame:
        """A row for each kept position: its prediction, and the head that pushes most."""
        totals = self.totals(self._rows, self.goals)
        best = [next(iter(leading(pushes, 1)), None) for pushes in totals]
        columns = {
            "position": self.positions,
            "token": [self.tokens[position] for position in self.positions],
            "prediction": list(map(self.vocabulary.label, self.forecast.ids[:, 0].tolist())),
            "probability": self.forecast.probabilities[:, 0].numpy(),
            "toward": [self.goal_name(goal, str) for goal in self.goals],
            "head": [head and str(head) for head in best],
            "push": [float(t[h]) if h else torch.nan for t, h in zip(totals, best, strict=True)],
        }
        return pd.DataFrame(columns)

    def plot(
        self, heads: Heads | None = None, position: Count | None = None, *, by: str | None = None
    ) -> Figure:
        """What each source delivers at one position, through all heads and through each of
        `heads`: by default the ten with the largest pushes.
        """
        row = self.focus if position is None else self.row(position)
        goals, tokens = [self.goals[row]], self.tokens[: self.positions[row] + 1]
        if heads is None:
            totals = self.totals([row], goals)[0]
            heads = sorted(leading(totals.abs(), 10), key=lambda head: -float(totals[head]))
        chosen = self.checked(heads)
        groups = [self._chosen(None), *([head] for head in chosen)]
        values = torch.cat([self._delivered(group, [row], goals)[1] for group in groups])
        values, by = values[:, : len(tokens)], token_or_sentence(by, tokens, _MOST_BARS)
        columns, values = by_sentence(tokens, values) if by == "sentence" else (tokens, values)
        title = (
            f"What each {by} delivers toward {self.goal_name(goals[0])} "
            f"at {self._place(row)} in {self.model}"
        )
        rows = ["all heads", *map(str, chosen)]
        options = {"title": title, "unit": self.unit, "down": "head", "by": by}
        return plots.cell_map(values.numpy(), rows, columns, **options)

    def explore(self, head: OneHead | None = None, position: Count | None = None) -> Any:
        """A page: click a token to see which heads matter, and a head to see what it did there."""
        from lensheads.report.look import look_page

        row = self.focus if position is None else self.row(position)
        return look_page(self, None if head is None else self.checked([head])[0], row)

    def row(self, position: Count) -> int:
        """A position's place among the kept ones."""
        position = as_position(position, self.length, len(self.ids))
        if position not in self.positions:
            kept = shorten(", ".join(map(str, self.positions[:30])), 60)
            raise LensheadsError(
                f"Position {position:,} was not kept, only {kept}. "
                f"Ask for it with lh.look(..., positions=[{position}])."
            )
        return self.positions.index(position)

    @cached_property
    def focus(self) -> int:
        """The row to show first: where a rival stands, or else the prompt's last kept position."""
        rivals = [p for p, goal in self.targets.items() if goal.rival is not None]
        shown = [row for row, p in enumerate(self.positions) if p < self.length or p in rivals]
        return max(shown, default=0)

    def totals(self, rows: Sequence[int], goals: Sequence[Goal]) -> Float[Tensor, "row layer head"]:
        toward, totals = (
            self.run.toward(rows, goals),
            torch.full((len(rows), *self.shape), torch.nan),
        )
        for layer in self.run.layers:
            totals[:, layer] = self.run.totals(layer, rows, toward).T
        return totals

    def goal_name(self, goal: Goal, spelled: Callable[[str], str] = repr) -> str:
        tokens = [goal.token] if goal.rival is None else [goal.token, goal.rival]
        return " minus ".join(spelled(self.vocabulary.label(token)) for token in tokens)

    def checked(self, heads: Heads) -> list[Head]:
        return as_heads(heads, self.shape, self.run.layers)

    def __repr__(self) -> str:
        position, kept = self.positions[self.focus], len(self.positions)
        size = counted(len(self.ids), "token") + f", {kept:,} kept" * (kept < len(self.ids))
        under = f", under {', '.join(self.edits)}" if self.edits else ""
        title = f"Look at {size}, in {self.model}{under}"
        try:
            best, scores = self.predictions(position).frame.head(3), self.heads(position)
        except LensheadsError as error:  # the weights have changed
            return f"{title}\n{error}"
        likely = ", ".join(f"{token!r} {share:.0%}" for token, share in best.to_numpy())
        top = ", ".join(f"{head} {number(scores.values[head])}" for head in scores.top(5))
        return (
            f"{title}\nAfter {self._place(self.focus)} it predicts {likely}\n"
            f"Largest {scores.name}, in {self.unit}: {top or 'none'}"
        )

    @property
    def _rows(self) -> range:
        return range(len(self.positions))

    def _goals(self, rows: Sequence[int], target: Any, against: Any) -> list[Goal]:
        rival = None if against is None else self.vocabulary.one(against)
        if target is not None:
            return [Goal(self.vocabulary.one(target), rival)] * len(rows)
        goals = [self.goals[row] for row in rows]
        return goals if rival is None else [goal._replace(rival=rival) for goal in goals]

    def _chosen(self, heads: Any) -> list[Head]:
        if heads is None:
            return [Head(layer, head) for layer in self.run.layers for head in range(self.shape[1])]
        if not (chosen := self.checked(heads)):
            raise LensheadsError("Give one head or more, or None for all.")
        return chosen

    def _delivered(
        self, heads: list[Head], rows: Sequence[int], goals: Sequence[Goal]
    ) -> tuple[Float[Tensor, "row source"], Float[Tensor, "row source"]]:
        """These heads' mean attention, and their summed push."""
        toward = self.run.toward(rows, goals)
        attention, push = torch.zeros(2, len(rows), len(self.ids))
        for layer in {head.layer for head in heads}:
            here = [head.head for head in heads if head.layer == layer]
            pattern = self.run.pattern(layer, rows)[here]
            attention += pattern.sum(dim=0) / len(heads)
            push += (pattern * self.run.writes(layer, rows, toward)[here]).sum(dim=0)
        return attention, push

    def _named(self, heads: Any) -> str:
        names = "all heads" if heads is None else ", ".join(map(str, self.checked(heads)))
        return f"{shorten(names, 60)} of {self.model}"

    def _place(self, row: int) -> str:
        position = self.positions[row]
        return f"{self.vocabulary.label(self.ids[position])!r} (position {position:,})"
