"""A retriever's rankings for many questions, and how good they are."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from plotly.graph_objects import Figure

from lensheads.aliases import Count
from lensheads.errors import LensheadsError, check_count
from lensheads.inputs.text import counted
from lensheads.plots.rankings import recall_curve


@dataclass(frozen=True, repr=False, eq=False)
class Rankings:
    """A row for each question and document: its `rank` from 1, `score`, and if it is `gold`."""

    frame: pd.DataFrame

    def recall(self, k: Count) -> float:
        """The share of a question's gold documents in its top k, averaged over questions."""
        return float(np.mean([(ranks <= check_count("k", k, 1)).mean() for ranks in self._gold()]))

    def ndcg(self, k: Count = 10) -> float:
        """Normalised discounted cumulative gain at k, with a gain of 1 for each gold document."""

        def gain(ranks: np.ndarray) -> float:
            return float((1 / np.log2(ranks[ranks <= check_count("k", k, 1)] + 1)).sum())

        return float(np.mean([gain(r) / gain(np.arange(1, len(r) + 1)) for r in self._gold()]))

    @property
    def metrics(self) -> dict[str, float]:
        if not self.frame.gold.any():
            return {}
        return {f"recall@{k}": self.recall(k) for k in (1, 3, 5)} | {"nDCG@10": self.ndcg()}

    def to_frame(self) -> pd.DataFrame:
        return self.frame.copy()

    def plot(self) -> Figure:
        """Recall at each k up to 50, beside what a random order would give."""
        gold, by_question = self._gold(), self.frame.groupby("question").gold
        sizes = by_question.size()[by_question.any()].to_numpy()
        ks = np.arange(1, min(sizes.max(), 50) + 1)
        recall = np.mean([(ranks[:, None] <= ks).mean(axis=0) for ranks in gold], axis=0)
        chance = np.minimum(ks / sizes[:, None], 1).mean(axis=0)
        title = f"Recall at k, over {counted(len(gold), 'question')}"
        return recall_curve(recall.tolist(), chance.tolist(), title)

    def _gold(self) -> list[np.ndarray]:
        """The ranks of the gold documents, for each question that has any."""
        gold = self.frame[self.frame.gold]
        if gold.empty:
            raise LensheadsError("No question has gold documents to measure against.")
        return [ranks.to_numpy() for _, ranks in gold.groupby("question")["rank"]]

    def __repr__(self) -> str:
        measured = "".join(f", {name} {value:.3f}" for name, value in self.metrics.items())
        return f"Rankings of {counted(self.frame.question.nunique(), 'question')}{measured}"
