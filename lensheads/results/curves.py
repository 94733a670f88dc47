"""Knockout curves: what happens as more and more of each ranking's heads are removed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads import files, folders
from lensheads.inputs.text import counted
from lensheads.plots.export import save_figure
from lensheads.plots.interventions import knockout_curves
from lensheads.results.head import Head
from lensheads.results.intervals import mean_interval, share_interval
from lensheads.results.table import as_text

Curve = dict[str, list[float]]  # for each ranking, one number for each k


@dataclass(frozen=True, repr=False, eq=False)
class Curves:
    model: str
    ks: list[int]
    heads: dict[str, list[Head]]  # best first; the first k are removed
    mode: str
    scope: str
    metric: str  # what `logit` is
    right: dict[str, Tensor]  # [k, item]
    logprobs: dict[str, Tensor]  # [k, item]
    logits: dict[str, Tensor]  # [k, item]
    groups: list[Any]
    haystacks: list[Any]
    intact_accuracy: float
    random: dict[str, Tensor]  # with random heads: [accuracy, logprob and logit, seed, k]
    text_loss: Curve  # nats per token of plain text
    recall: Curve  # accuracy on questions that need no context
    notes: list[str]
    tokens: list[list[str]]  # of each prompt
    edits: list[str]  # those of `lh.edited` under which this was made

    @property
    def accuracy(self) -> Curve:
        return {name: right.double().mean(dim=1).tolist() for name, right in self.right.items()}

    @property
    def logprob(self) -> Curve:
        return {name: logprob.mean(dim=1).tolist() for name, logprob in self.logprobs.items()}

    @property
    def logit(self) -> Curve:
        """The target's logit less that of `against`; without one, the same as `logprob`."""
        return {name: logits.mean(dim=1).tolist() for name, logits in self.logits.items()}

    @property
    def random_accuracy(self) -> Curve:
        return {name: found[0].mean(dim=0).tolist() for name, found in self.random.items()}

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
        """One row for each ranking and k, with 95% intervals over the items."""
        frames = []
        for name, heads in self.heads.items():
            removed = [min(k, len(heads)) for k in self.ks]
            columns: dict[str, object] = {"ranking": name, "k": self.ks, "removed": removed}
            measures = {"accuracy": self.right, "logprob": self.logprobs}
            measures |= {"logit": self.logits} if "difference" in self.metric else {}
            for index, (measure, per_item) in enumerate(measures.items()):
                columns[measure] = getattr(self, measure)[name]
                if len(self.groups) > 1:
                    interval = share_interval if measure == "accuracy" else mean_interval
                    low, high, _ = interval(per_item[name].T, self.groups, self.haystacks)
                    high = high.clamp(max=0) if measure == "logprob" else high
                    columns |= {f"{measure}_low": low.tolist(), f"{measure}_high": high.tolist()}
                if name in self.random:
                    columns[f"random_{measure}"] = self.random[name][index].mean(dim=0).tolist()
            if self.text_loss:
                columns |= {"text_loss": self.text_loss[name], "recall": self.recall[name]}
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True)

    def plot(self) -> Figure:
        title = f"Removing each ranking's top heads from {self.model} ({self._setting})"
        return knockout_curves(self.to_frame(), title)

    def save(self, folder: files.PathLike, *, overwrite: bool = False) -> Path:
        """Write knockout.csv, knockout.json (the heads, settings and notes) and knockout.html."""
        with folders.replacing(folder, "knockout", overwrite=overwrite) as draft:
            self.write(draft)
        return Path(folder).expanduser()

    def write(self, folder: Path) -> None:
        zeros, several = torch.zeros(len(self.groups), 1), len(self.groups) > 1
        record = {
            "format_version": 1,
            "model": self.model,
            "edits": self.edits,
            "mode": self.mode,
            "scope": self.scope,
            "ks": self.ks,
            "heads": {name: list(map(str, heads)) for name, heads in self.heads.items()},
            "accuracy": self.accuracy,
            "intervals": mean_interval(zeros, self.groups, self.haystacks).scope
            if several
            else None,
            "notes": self.notes,
        }
        files.write_json(folder / "knockout.json", record)
        files.write_csv(folder / "knockout.csv", self.to_frame())
        save_figure(self.plot(), folder / "knockout.html")

    @property
    def _setting(self) -> str:
        return f"{self.mode} ablation, {self.scope}, {counted(len(self.groups), 'item')}"

    def __repr__(self) -> str:
        table = pd.DataFrame({"k": self.ks} | self.accuracy)
        return "\n".join([f"Accuracy ({self._setting}):", as_text(table), *self.notes])
