"""What patching each part of a model does to a target."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads import files, folders
from lensheads.aliases import Count
from lensheads.errors import LensheadsError
from lensheads.inputs.text import counted, shorten
from lensheads.plots import patching as plots
from lensheads.plots.heads import heatmaps
from lensheads.results.attribution import Attribution
from lensheads.results.head import Head
from lensheads.results.intervals import Interval, mean_interval
from lensheads.results.scores import HeadScores, leading
from lensheads.results.table import as_text, number


@dataclass(frozen=True, repr=False, eq=False)
class Patched:
    """A value is the fall in the metric when one part is taken from the baseline, so a positive
    one helps the target. Its axes are the layer, the head if the site has any, and the position
    if it is by position. Prompts of different lengths are lined up at their ends.
    """

    model: str
    site: str
    into: Sequence[Head] | str | None
    via: list[str]
    scope: str
    metric: str
    target: str
    per_prompt: Float[Tensor, "prompt layer *rest"]
    unpatched: Float[Tensor, "2 prompt"]  # the metric on the prompts, and on their baselines
    right: Bool[Tensor, " prompt"]  # whether the target is the top choice, with nothing patched
    positions: list[int] | None  # those of the last axis, in the prompt that has most
    position_tokens: list[str]  # that prompt's tokens there
    groups: list[Any]
    tokens: list[list[str]]
    baseline_tokens: list[list[str]]
    edits: list[str]  # those of `lh.edited` under which this was made

    @cached_property
    def values(self) -> Float[Tensor, "layer *rest"]:
        """The mean over the prompts."""
        return self.per_prompt.nanmean(dim=0)

    @property
    def logit(self) -> float:
        """The metric on the prompts, with nothing patched."""
        return float(self.unpatched[0].mean())

    @property
    def baseline_logit(self) -> float:
        return float(self.unpatched[1].mean())

    @property
    def has_heads(self) -> bool:
        return self.site not in ("mlp", "residual")

    def top(self, k: Count = 10) -> list[Head]:
        """The heads that help most; by position, each at its best position."""
        return leading(self._by_head(self.values), k)

    def bottom(self, k: Count = 10) -> list[Head]:
        """The heads that oppose most."""
        return leading(self._by_head(-self.values), k)

    def interval(self) -> Interval:
        """A 95% interval for each mean."""
        if len(self.per_prompt) < 2:
            raise LensheadsError("An interval needs at least two prompts.")
        low, high, scope = mean_interval(self.per_prompt.flatten(1), self.groups)
        return Interval(low.view_as(self.values), high.view_as(self.values), scope)

    def to_frame(self, *, per_prompt: bool = False) -> pd.DataFrame:
        """A row for each part, with its interval; or for each prompt and part."""
        values = self.per_prompt if per_prompt else self.values
        axes = ["prompt"] * per_prompt + ["layer"] + ["head"] * self.has_heads
        axes += ["position"] * bool(self.positions)
        frame = pd.DataFrame(
            dict(zip(axes, np.indices(values.shape).reshape(len(axes), -1), strict=True))
        )
        if self.positions:
            frame["token"] = np.array(self.position_tokens, dtype=object)[frame.position]
            frame["position"] += self.positions[0]
        frame["value"] = values.flatten().numpy()
        if len(self.per_prompt) > 1 and not per_prompt:
            low, high, _ = self.interval()
            frame["low"], frame["high"] = low.flatten().numpy(), high.flatten().numpy()
        return frame.dropna(subset="value", ignore_index=True)

    def largest(self, k: int = 10) -> pd.DataFrame:
        """The rows of `to_frame` that are furthest from zero."""
        return self.to_frame().sort_values("value", key=abs, ascending=False).head(k)

    def plot(self, *, against: Attribution | None = None) -> Figure:
        """A map of the values; or with `lh.attribute`'s result, each head's two effects."""
        title, unit = f"{self.title}. {self.summary}", f"fall in {self.metric}"
        if against is not None:
            return self._against(against)
        if self.positions:
            return plots.by_position(self, title, unit)
        if not self.has_heads:
            return plots.by_layer(self.to_frame(), title, unit)
        return heatmaps([HeadScores(self.site, self.values[None], unit=unit)], title)

    def save(self, folder: files.PathLike, *, overwrite: bool = False) -> Path:
        """Write patch.csv, per-prompt.csv and patch.json (the settings and the prompts)."""
        with folders.replacing(folder, "patch", overwrite=overwrite) as draft:
            self.write(draft)
        return Path(folder).expanduser()

    def write(self, folder: Path) -> None:
        named = ("model", "site", "via", "scope", "metric", "target", "edits")
        record = {"format_version": 1} | {name: getattr(self, name) for name in named}
        record["into"] = (
            self.into if isinstance(self.into, str | None) else list(map(str, self.into))
        )
        files.write_json(
            folder / "patch.json", record | {"prompts": self.pairs().to_dict("records")}
        )
        files.write_csv(folder / "patch.csv", self.to_frame())
        files.write_csv(folder / "per-prompt.csv", self.to_frame(per_prompt=True))

    def pairs(self) -> pd.DataFrame:
        """Each prompt and its baseline, with the metric on both."""
        texts = {"prompt": self.tokens, "baseline": self.baseline_tokens}
        frame = pd.DataFrame({name: list(map("".join, rows)) for name, rows in texts.items()})
        return frame.assign(
            on_prompt=self.unpatched[0].tolist(), on_baseline=self.unpatched[1].tolist()
        )

    @property
    def title(self) -> str:
        part = {"mlp": "each MLP's output", "residual": "the residual stream"}
        path = " into the logits" if self.into else ""
        if self.via:
            receivers = shorten(", ".join(map(str, self.into or [])))
            path = f" into the {' and '.join(self.via)} of {receivers}"
        what, prompts = part.get(self.site, f"each head's {self.site}"), len(self.tokens)
        return f"Patching {what}{path} in {self.model} ({self.scope}, {counted(prompts, 'prompt')})"

    @property
    def summary(self) -> str:
        doubt = " The target is never the model's top choice; mind its leading space."
        return (
            f"Unpatched, the {self.metric} of {self.target} is {number(self.logit)}, "
            f"and on the baseline {number(self.baseline_logit)}.{'' if self.right.any() else doubt}"
        )

    def _by_head(self, values: Tensor) -> Float[Tensor, "layer head"]:
        if not self.has_heads:
            raise LensheadsError(f"The {self.site} has no heads. See .values or .largest().")
        return values.nan_to_num(-torch.inf).amax(dim=-1).clamp(min=0) if self.positions else values

    def _against(self, direct: Any) -> Figure:
        if (
            not isinstance(direct, Attribution)
            or self.site != "output"
            or self.positions
            or self.into
        ):
            raise LensheadsError("against= sets lh.attribute's result beside patched head outputs.")
        gap = self.logit - self.baseline_logit
        if direct.tokens != self.tokens or not direct.label.endswith("less the baseline's"):
            raise LensheadsError(
                "The two effects compare only on the same prompts and baseline. "
                "Give lh.attribute the arguments that lh.patch got, baseline= too."
            )
        if self.metric == "logit difference" and abs(direct.logit - gap) > 0.05 * (1 + abs(gap)):
            raise LensheadsError(
                "This attribution has another target or baseline than the patching."
            )
        title = f"Each head's direct and total effect on {self.target} in {self.model}"
        return plots.direct_and_total(
            direct.heads.values.numpy(), self.values.numpy(), self.metric, title
        )

    def __repr__(self) -> str:
        largest = f"Its largest falls and rises:\n{as_text(self.largest())}"
        return f"{self.title}.\n{self.summary}\n{largest}"
