"""Knockout curves: what happens as more and more of each ranking's heads are removed."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads import files
from lensheads.inputs.text import counted
from lensheads.plots.export import save_figure
from lensheads.plots.interventions import knockout_curves
from lensheads.results.bootstrap import bounds, resampled_means
from lensheads.results.head import Head
from lensheads.results.table import as_text

Curve = dict[str, list[float]]  # for each ranking, one number for each k


@dataclass(frozen=True, repr=False, eq=False)
class Curves:
    ks: list[int]
    heads: dict[str, list[Head]]  # best first; the first k are removed
    mode: str
    scope: str
    right: dict[str, Tensor]  # [k, item]
    logprobs: dict[str, Tensor]  # [k, item]
    groups: list[str | None]
    intact_accuracy: float
    random: dict[str, list[Tensor]]  # accuracy and logprob with random heads, each [seed, k]
    text_loss: Curve  # nats per token of plain text
    recall: Curve  # accuracy on questions that need no context
    notes: list[str]

    @property
    def accuracy(self) -> Curve:
        return {name: right.double().mean(dim=1).tolist() for name, right in self.right.items()}

    @property
    def logprob(self) -> Curve:
        return {name: logprob.mean(dim=1).tolist() for name, logprob in self.logprobs.items()}

    @property
    def random_accuracy(self) -> Curve:
        return {name: right.mean(dim=0).tolist() for name, (right, _) in self.random.items()}

    @property
    def heads_to_halve(self) -> dict[str, int | None]:
        """The smallest k tried at which accuracy is at most half the intact model's."""
        half = self.intact_accuracy / 2
        return {
            name: min(
                (k for k, a in zip(self.ks, curve, strict=True) if half and a <= half + 1e-6),
                default=None,
            )
            for name, curve in self.accuracy.items()
        }

    def to_frame(self) -> pd.DataFrame:
        """One row for each ranking and k, with 95% bootstrap intervals over the items."""
        frames = []
        for name, heads in self.heads.items():
            removed = [min(k, len(heads)) for k in self.ks]
            columns: dict[str, object] = {"ranking": name, "k": self.ks, "removed": removed}
            for measure, per_item in (("accuracy", self.right), ("logprob", self.logprobs)):
                low, high = bounds(resampled_means(per_item[name].T, self.groups)[0]).tolist()
                columns[measure] = getattr(self, measure)[name]
                if len(self.groups) > 1:
                    columns |= {f"{measure}_low": low, f"{measure}_high": high}
            for measure, by_seed in zip(
                ("accuracy", "logprob"), self.random.get(name, []), strict=False
            ):
                columns[f"random_{measure}"] = by_seed.mean(dim=0).tolist()
            if self.text_loss:
                columns |= {"text_loss": self.text_loss[name], "recall": self.recall[name]}
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True)

    def plot(self) -> Figure:
        title = f"Removing each ranking's top heads ({self._setting})"
        return knockout_curves(self.to_frame(), title)

    def save(self, folder: files.PathLike, *, overwrite: bool = False) -> Path:
        """Write knockout.csv, knockout.json (the heads, settings and notes) and knockout.html."""
        record = {
            "format_version": 1,
            "mode": self.mode,
            "scope": self.scope,
            "ks": self.ks,
            "heads": {name: list(map(str, heads)) for name, heads in self.heads.items()},
            "accuracy": self.accuracy,
            "intervals": resampled_means(torch.zeros(len(self.groups), 1), self.groups)[1],
            "notes": self.notes,
        }
        path = files.claim(folder, "knockout.json", record.__eq__, overwrite)
        files.write_json(path / "knockout.json", record)
        files.write_csv(path / "knockout.csv", self.to_frame())
        save_figure(self.plot(), path / "knockout.html", overwrite=True)
        return path

    @property
    def _setting(self) -> str:
        return f"{self.mode} ablation, {self.scope}, {counted(len(self.groups), 'item')}"

    def __repr__(self) -> str:
        table = pd.DataFrame({"k": self.ks} | self.accuracy)
        return "\n".join([f"Accuracy ({self._setting}):", as_text(table), *self.notes])
