"""Every detector's scores for a list of items, with the account of the run."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads import files
from lensheads.errors import LensheadsError, check_choice
from lensheads.inputs.text import counted
from lensheads.plots.heads import heatmaps
from lensheads.results import store
from lensheads.results.compare import compare
from lensheads.results.scores import HeadScores, by_length_and_depth
from lensheads.results.table import Table
from lensheads.results.trace import Trace
from lensheads.results.trial import Trial, trials_frame


@dataclass(frozen=True, repr=False, eq=False)
class Result(Mapping[str, HeadScores]):
    """A mapping from each detector's name to its `HeadScores`."""

    settings: dict[str, Any]
    records: tuple[Trial, ...]
    terms: Float[Tensor, "2 detector item layer head"]  # fact, baseline; NaN where not scored
    traces: tuple[Trace, ...] = ()

    __eq__ = object.__eq__  # a Mapping's would compare tensors
    __hash__ = object.__hash__

    def __getitem__(self, name: str) -> HeadScores:
        check_choice("detector", name, self._scores)
        return self._scores[name]

    def __contains__(self, name: object) -> bool:
        return name in self._scores

    def __iter__(self) -> Iterator[str]:
        return iter(self._scores)

    def __len__(self) -> int:
        return len(self._scores)

    def get(self, name: str, default: Any = None) -> Any:
        return self._scores.get(name, default)

    @property
    def trials(self) -> pd.DataFrame:
        """One row for each item, scored or dropped, in the caller's order."""
        return trials_frame(self.records)

    @property
    def dropped(self) -> dict[str, int]:
        """How many trials were dropped, for each reason."""
        return dict(Counter(trial.dropped for trial in self.records if trial.dropped))

    @property
    def accuracy(self) -> float | None:
        """The share of items whose answer the model gave, or would have given."""
        graded = [trial.correct for trial in self.records if trial.correct is not None]
        return sum(graded) / len(graded) if graded else None

    def where(self, **wanted: Any) -> "Result":
        """The items with these tags or columns of `trials`, such as `where(kind="inferred")`."""
        frame = self.trials
        for column, value in wanted.items():
            check_choice("column", column, list(frame))
            frame = frame[frame[column] == value]
        if frame.empty:
            raise LensheadsError(f"No item has {wanted}.")
        settings = self.settings | {"where": self.settings.get("where", {}) | wanted}
        return replace(self.take(frame.index.tolist()), settings=settings)

    def take(self, rows: list[int]) -> "Result":
        records = tuple(self.records[row] for row in rows)
        indices = {trial.index for trial in records}
        traces = tuple(trace for trace in self.traces if trace.index in indices)
        return Result(self.settings, records, self.terms[:, :, rows], traces)

    def compare(self, other: Any = None, *, k: int = 10) -> Table:
        """Each pair of detectors; or each against its namesake in a Result, or one HeadScores."""
        if other is None:
            return compare(combinations(self.values(), 2), k)
        if isinstance(other, HeadScores):
            return compare([(scores, other) for scores in self.values()], k)
        if not isinstance(other, Result) or not (shared := [n for n in self if n in other]):
            raise LensheadsError("Compare with a result that shares a detector, or with scores.")
        return compare([(self[name], other[name]) for name in shared], k)

    def grid(self) -> Table:
        """The model's accuracy by length and depth."""
        correct = [trial.correct for trial in self.records]
        return by_length_and_depth(self.records, correct, "Accuracy", "share right")

    def to_frame(self) -> pd.DataFrame:
        frames = {name: scores.to_frame() for name, scores in self.items()}
        return pd.concat(frames, names=["detector"]).reset_index(0).reset_index(drop=True)

    def plot(self, title: str | None = None) -> Figure:
        """A layer-by-head heatmap for each detector."""
        return heatmaps(list(self.values()), title or f"The heads of {self.settings['model']}")

    def explore(self) -> Any:
        """The explorer page. A notebook shows it inline, and `.save(path)` writes it."""
        from lensheads.report.explorer import explorer

        return explorer(self)

    def save(self, folder: files.PathLike, *, overwrite: bool = False) -> Path:
        """Write a result folder. One that holds another result is refused unless `overwrite`."""
        path = files.claim(folder, store.RECORD, store.same_run(self.settings), overwrite)
        self.write(path)
        return path

    def write(self, path: Path) -> None:
        store.write(path, self.settings, self.records, self.terms, self.traces)
        files.write_csv(path / "scores.csv", self.to_frame())
        files.write_csv(path / "trials.csv", self.trials)
        self.explore().save(path / "report.html", overwrite=True)

    def __repr__(self) -> str:
        dropped = "".join(f"; {count:,} dropped: {why}" for why, count in self.dropped.items())
        right = "" if self.accuracy is None else f", {self.accuracy:.0%} answered right"
        title = f"{self.settings['model']} on {counted(len(self.records), 'item')}{right}{dropped}"
        return "\n  ".join([title, *map(repr, self.values())])

    @cached_property
    def _scores(self) -> dict[str, HeadScores]:
        scores = {}
        for (name, unit), fact, baseline in zip(
            self.settings["detectors"].items(), *self.terms, strict=True
        ):
            scored = ~fact.isnan().flatten(1).all(dim=1)
            trials = tuple(t for t, kept in zip(self.records, scored.tolist(), strict=True) if kept)
            if not trials:
                continue
            if not scored.all():
                fact, baseline = fact[scored], baseline[scored]
            about = {"n_groups": self.settings["key_value_heads"], "model": self.settings["model"]}
            entry = HeadScores(name, fact, baseline, unit, trials, **about)
            if name == "wu":
                why = "no head's top key was the answer token inside the fact"
                if not any(trial.copyable for trial in trials):
                    why = "no answer token occurs in the fact, so there is nothing to copy"
                entry = replace(entry, if_zero=why)
            scores[name] = entry
        return scores


def read_result(folder: files.PathLike) -> Result:
    """Open a folder that `Result.save`, `lensheads score` or `lensheads sweep` wrote."""
    with files.reading(folder):
        result = Result(*store.read(Path(folder).expanduser()))
        if result.terms.shape[2] != len(result.records) or not len(result):
            raise ValueError("its scores do not match its trials")
        return result


def joined(settings: dict[str, Any], parts: list[Result]) -> Result:
    """The parts' items as one result, in the caller's order."""
    records = [trial for part in parts for trial in part.records]
    order = sorted(range(len(records)), key=lambda row: records[row].index)
    traces = sorted((trace for part in parts for trace in part.traces), key=lambda t: t.index)
    terms = torch.cat([part.terms for part in parts], dim=2)[:, :, order]
    return Result(settings, tuple(records[row] for row in order), terms, tuple(traces))
