"""A retriever's rankings for many questions, and how good they are."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lensheads.errors import LensheadsError, check_count
from lensheads.inputs.text import counted


@dataclass(frozen=True, repr=False, eq=False)
class Rankings:
    """A row for each question and document: its `rank` from 1, `score`, and if it is `gold`."""

    frame: pd.DataFrame

    def recall(self, k: int) -> float:
        """The share of a question's gold documents in its top k, averaged over questions."""
        return float(np.mean([(ranks <= check_count("k", k, 1)).mean() for ranks in self._gold()]))

    def ndcg(self, k: int = 10) -> float:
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

    def _gold(self) -> list[np.ndarray]:
        """The ranks of the gold documents, for each question that has any."""
        gold = self.frame[self.frame.gold]
        if gold.empty:
            raise LensheadsError("No question has gold documents to measure against.")
        return [ranks.to_numpy() for _, ranks in gold.groupby("question")["rank"]]

    def __repr__(self) -> str:
        measured = "".join(f", {name} {value:.3f}" for name, value in self.metrics.items())
        return f"Rankings of {counted(self.frame.question.nunique(), 'question')}{measured}"
