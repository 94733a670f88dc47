"""The scores of one item that has several facts, fact by fact."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from plotly.graph_objects import Figure

from lensheads.errors import check_choice, check_count
from lensheads.inputs.text import counted, shorten
from lensheads.plots.heads import heatmaps
from lensheads.results.scores import HeadScores


@dataclass(frozen=True, repr=False, eq=False)
class FactScores:
    """`by_fact[0]["locos"]` is the first fact's `HeadScores`. Facts are in the item's order.

    A baseline from the rest of the context leaves out all of the item's facts.
    """

    item: str  # its id
    facts: list[str]
    scores: list[dict[str, HeadScores]]

    def __getitem__(self, fact: Any) -> dict[str, HeadScores]:
        last = len(self) - 1
        return self.scores[check_count("A fact's number", fact, least=-last - 1, most=last)]

    def __iter__(self) -> Iterator[dict[str, HeadScores]]:
        return iter(self.scores)

    def __len__(self) -> int:
        return len(self.facts)

    def to_frame(self) -> pd.DataFrame:
        """One row for each fact, detector and head."""
        frames = {
            (number, text, name): scores.to_frame()
            for number, text in enumerate(self.facts)
            for name, scores in self[number].items()
        }
        labels = ["fact_number", "fact_text", "detector"]
        return pd.concat(frames, names=labels).reset_index(labels).reset_index(drop=True)

    def plot(self, detector: str | None = None) -> Figure:
        """A heatmap for each fact, all on one scale. By default, of LOCOS or the first detector."""
        names = list(self[0])
        detector = detector or ("locos" if "locos" in names else names[0])
        check_choice("detector", detector, names)
        panels = [
            replace(scores[detector], name=f"{number}: {shorten(text, 32)}")
            for number, (text, scores) in enumerate(zip(self.facts, self, strict=True))
        ]
        title = f"{detector} for each fact of item {self.item}, {panels[0].model}"
        reach = max(float(panel.values.nan_to_num().abs().max()) for panel in panels) or 1
        return heatmaps(panels, title).update_traces(zmin=-reach, zmax=reach, selector="heatmap")

    def __repr__(self) -> str:
        lines = [f"Item {self.item}, {counted(len(self), 'fact')}"]
        for number, text in enumerate(self.facts):
            lines += [
                f"  {number}: {shorten(text)!r}",
                *(f"    {s!r}" for s in self[number].values()),
            ]
        return "\n".join(lines)
