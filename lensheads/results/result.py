"""Every detector's scores for a list of items, with the account of the run."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads import files, folders
from lensheads.aliases import Count, OneHead
from lensheads.errors import FileError, LensheadsError, check_choice, plain
from lensheads.fingerprints import tensor_digest
from lensheads.inputs.text import counted
from lensheads.plots.heads import heatmaps
from lensheads.results import grading, store
from lensheads.results.compare import compare
from lensheads.results.facts import FactScores
from lensheads.results.named import NamedScores
from lensheads.results.rows import row_of, rows_of
from lensheads.results.scores import HeadScores, by_length_and_depth
from lensheads.results.table import Table
from lensheads.results.trace import Trace
from lensheads.results.trial import Trial, trials_frame
from lensheads.resumable import differences


@dataclass(frozen=True, repr=False, eq=False)
class Result(NamedScores):
    """A mapping from each detector's name to its `HeadScores`."""

    settings: dict[str, Any]
    records: tuple[Trial, ...]
    terms: Float[Tensor, "2 detector item layer head"]  # fact, baseline; NaN where not scored
    traces: tuple[Trace, ...] = ()
    # For each trial with several facts, by its index: [2, detector, fact, layer, head].
    fact_terms: dict[int, Tensor] = field(default_factory=dict)

    _named = "detector"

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
        """The mean of `trials.correct`. `grading` says what that is."""
        graded = [trial.correct for trial in self.records if trial.correct is not None]
        return sum(graded) / len(graded) if graded else None

    @property
    def grading(self) -> list[str]:
        """How the model's own replies and the supplied answers were graded, in sentences."""
        return grading.sentences(self.records, self.settings["answers"])

    @property
    def conditions(self) -> str:
        """The edits and hooks that the model was under, if any."""
        hooks = [f"a hook on {place}" for place in self.settings.get("hooks", [])]
        under = [*self.settings.get("edits", []), *hooks]
        more = f"; and {len(under) - 3} more" if len(under) > 3 else ""
        return f"Scored under {'; '.join(under[:3])}{more}" if under else ""

    @property
    def tokens(self) -> dict[int, list[str]]:
        """The tokens that were run, by row of `trials`, for the items that are kept in detail."""
        rows = {trial.index: row for row, trial in enumerate(self.records)}
        return {rows[trace.index]: trace.tokens + trace.rest for trace in self.traces}

    def where(self, **wanted: Any) -> "Result":
        """The items with these tags or columns of `trials`, such as `where(kind="inferred")`."""
        frame, wanted = self.trials, {column: plain(value) for column, value in wanted.items()}
        for column, value in wanted.items():
            check_choice("column", column, list(frame))
            if isinstance(value, list | tuple | set):
                raise LensheadsError(f"Give one value for {column}, or a mask to .take().")
            frame = frame[frame[column].isna() if value is None else frame[column] == value]
        if frame.empty:
            raise LensheadsError(f"No item has {wanted}.")
        settings = self.settings | {"where": self.settings.get("where", {}) | wanted}
        return replace(self.take(frame.index.tolist()), settings=settings)

    def take(self, rows: Any) -> "Result":
        """Some rows of `trials`: by their numbers, a slice, or a mask of True and False."""
        rows = rows_of(rows, len(self.records))
        records = tuple(self.records[row] for row in rows)
        indices = {trial.index for trial in records}
        traces = tuple(trace for trace in self.traces if trace.index in indices)
        by_fact = {index: terms for index, terms in self.fact_terms.items() if index in indices}
        return Result(self.settings, records, self.terms[:, :, rows], traces, by_fact)

    def by_fact(self, item: Any = None) -> FactScores:
        """One item's scores for each of its facts. Give the `Item`, its id or its row."""
        row = row_of(item, self.records)
        trial, terms = self.records[row], self.terms[:, :, [row]]
        if trial.dropped:
            raise LensheadsError(f"Item {trial.id} has no scores, because {trial.dropped}.")
        if not trial.facts or (len(trial.facts) > 1 and trial.index not in self.fact_terms):
            raise LensheadsError("This result has no scores by fact. Score the item with lh.score.")
        each = self.fact_terms.get(trial.index, terms).split(1, dim=2)
        scores = [dict(Result(self.settings, (trial,), terms)) for terms in each]
        return FactScores(trial.id, trial.facts, scores)

    def compare(self, other: Any = None, *, k: Count = 10) -> Table:
        """Each pair of detectors; or each against its namesake in a Result, or one HeadScores."""
        if other is None:
            return compare(combinations(self.values(), 2), k)
        if isinstance(other, HeadScores):
            return compare([(scores, other) for scores in self.values()], k)
        if not isinstance(other, Result) or not (shared := [n for n in self if n in other]):
            raise LensheadsError("Compare with a result that shares a detector, or with scores.")
        return compare([(self[name], other[name]) for name in shared], k)

    def grid(self) -> Table:
        """`trials.correct` by length and depth."""
        title = "Supplied answer is the top prediction"
        if self.settings["answers"] == "generated":
            title = "Own reply holds the answer"
        correct = [trial.correct for trial in self.records]
        return by_length_and_depth(self.records, correct, title, "share of trials")

    def to_frame(self) -> pd.DataFrame:
        frames = {name: scores.to_frame() for name, scores in self.items()}
        return pd.concat(frames, names=["detector"]).reset_index(0).reset_index(drop=True)

    def plot(self, title: str | None = None) -> Figure:
        """A layer-by-head heatmap for each detector."""
        return heatmaps(list(self.values()), title or f"The heads of {self.settings['model']}")

    def explore(
        self,
        *,
        head: OneHead | None = None,
        detector: str | None = None,
        item: Any = None,
        head_types: Any = None,
    ) -> Any:
        """The explorer page, opened on a head, a detector or an item if you name one.

        A notebook shows it inline, and `.save(path)` writes it.
        """
        from lensheads.report.explorer import explorer

        options = {"head": head, "detector": detector, "item": item, "head_types": head_types}
        return explorer(self, **{n: value for n, value in options.items() if value is not None})

    def save(self, folder: files.PathLike, *, overwrite: bool = False, page: bool = True) -> Path:
        """Write a result folder, with the explorer in it unless `page=False`.

        A folder that holds this very result keeps it. Any other is refused unless `overwrite`.
        """
        with folders.output(folder, store.KIND, overwrite=overwrite) as out:
            is_saved = not overwrite and self._is_saved_in(out.path)
            with out.adding() if is_saved else out.replacing() as draft:
                if not is_saved:
                    store.write(self, draft)
                if page and not (is_saved and store.PAGE in out.written):
                    self.explore().save(draft / store.PAGE)
        return out.path

    def __repr__(self) -> str:
        dropped = "".join(f"; {count:,} dropped: {why}" for why, count in self.dropped.items())
        title = f"{self.settings['model']} on {counted(len(self.records), 'item')}{dropped}"
        lines = [title, self.conditions, *map(repr, self.values()), *self.grading]
        return "\n  ".join(filter(None, lines))

    def _is_saved_in(self, folder: Path) -> bool:
        try:
            saved = read_result(folder)
        except FileError:
            return False
        shared = [name for name in self.settings if name in saved.settings]
        return (
            not differences(*({name: r.settings[name] for name in shared} for r in (self, saved)))
            and self.records == saved.records
            and tensor_digest(self.terms) == tensor_digest(saved.terms)
        )

    @cached_property
    def _scores(self) -> dict[str, HeadScores]:
        scores = {}
        model = {"n_groups": self.settings["key_value_heads"], "model": self.settings["model"]}
        for (name, unit), fact, baseline in zip(
            self.settings["detectors"].items(), *self.terms, strict=True
        ):
            scored = ~fact.isnan().flatten(1).all(dim=1)
            trials = tuple(t for t, kept in zip(self.records, scored.tolist(), strict=True) if kept)
            if not trials:
                continue
            if not scored.all():
                fact, baseline = fact[scored], baseline[scored]
            notes = dict(self.settings.get("detector_notes", {}).get(name, {}))
            if notes.pop("copies", False) and not any(trial.copyable for trial in trials):
                notes["if_zero"] = "no answer token occurs in the fact, so there is nothing to copy"
            scores[name] = HeadScores(name, fact, baseline, unit, trials, **model, **notes)
        return scores


def read_result(folder: files.PathLike) -> Result:
    """Open a folder that `Result.save`, `lensheads score` or `lensheads sweep` wrote."""
    with files.reading(folder):
        result = Result(**store.read(Path(folder).expanduser()))
        if result.terms.shape[2] != len(result.records) or not len(result):
            raise ValueError("its scores do not match its trials")
        return result


def joined(settings: dict[str, Any], parts: list[Result]) -> Result:
    """The parts' items as one result, in the caller's order."""
    records = [trial for part in parts for trial in part.records]
    order = sorted(range(len(records)), key=lambda row: records[row].index)
    traces = sorted((trace for part in parts for trace in part.traces), key=lambda t: t.index)
    terms = torch.cat([part.terms for part in parts], dim=2)[:, :, order]
    by_fact = {index: terms for part in parts for index, terms in part.fact_terms.items()}
    return Result(settings, tuple(records[row] for row in order), terms, tuple(traces), by_fact)
