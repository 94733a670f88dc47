"""A whole model's OV maps, and what each says about each head."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads import files, folders
from lensheads.aliases import Heads, OneHead
from lensheads.errors import LensheadsError, check_choice
from lensheads.inputs.text import counted
from lensheads.plots.cells import ColourRange
from lensheads.plots.circuits import head_maps
from lensheads.results.head import Head, as_heads
from lensheads.results.head_types import HeadTypes
from lensheads.results.logit_map import describe_tokens
from lensheads.results.named import NamedScores
from lensheads.results.ov import FIGURES, OVMap
from lensheads.results.qk import AnswerQKMap
from lensheads.results.scores import HeadScores
from lensheads.results.table import number
from lensheads.results.weights import RelationScores

COPYING, SUPPRESSION, OWN_PAIRS = "copying", "suppression", "your pairs"
PAGE = "report.html"
_FOLDERS = 256  # with more heads than this, none gets a folder of its own
_DRAWN = 8  # and with more than this, no HTML figures, since each holds plotly.js


@dataclass(frozen=True, repr=False, eq=False)
class Atlas(NamedScores):
    """A mapping to every head's scores, from "copying", "suppression", each relation and each type.

    Copying is the mean diagonal margin, and suppression is that of the negated map.
    """

    model: str
    shape: tuple[int, int]
    maps: dict[str, dict[Head, OVMap]]  # for "copying" and for each relation
    focus: str  # the maps that were asked for
    types: HeadTypes | None
    qks: dict[Head, AnswerQKMap]  # on a toy
    missing: dict[str, str]  # what this model has no scores for, and why

    _named = "score"

    @property
    def heads(self) -> list[Head]:
        return list(self.maps[COPYING])

    def to_frame(self) -> pd.DataFrame:
        """A row for each mapped head, with all its scores and its verdict."""
        layers, heads = torch.tensor(self.heads).T
        scores = {name: found.values[layers, heads].numpy() for name, found in self.items()}
        verdicts = [ov.verdict for ov in self.maps[self.focus].values()]
        return pd.DataFrame({"layer": layers, "head": heads} | scores | {"verdict": verdicts})

    def plot(
        self, title: str | None = None, *, colour_range: ColourRange = None, marks: Heads = ()
    ) -> Figure:
        """A layer-by-head heatmap of each score, with the heads in `marks` boxed."""
        if not self:
            raise LensheadsError("These maps have no margins, so there are no scores to draw.")
        rows = self.maps[COPYING][self.heads[0]].token_only.rows
        caption = (
            f"{self.model}. Copying and suppression, where positive, of {describe_tokens(rows)}."
        )
        boxed = as_heads(marks, self.shape, range(self.shape[0]))
        title = "What each head writes" if title is None else title
        panels = [  # a negative mean margin says only that the head does not do this
            replace(scores, fact_per_item=scores.values.clamp(min=0)[None])
            if name in (COPYING, SUPPRESSION)
            else scores
            for name, scores in self.items()
        ]
        return head_maps(panels, title, caption, colour_range, boxed)

    def explore(self, head: OneHead | None = None, *, colour: str | None = None) -> Any:
        """A page, which opens on `head`, coloured by the score called `colour`."""
        from lensheads.report.circuits import atlas_page

        if colour is not None:
            check_choice("score", colour, list(self))
        if head is not None:
            [head] = as_heads([head], self.shape, range(self.shape[0]))
        return atlas_page(self, head, colour or self.focus)

    def save(
        self, folder: files.PathLike, *, figures: str | None = "html", overwrite: bool = False
    ) -> Path:
        """Write the page and a table of scores; and for up to 256 heads, what `OVMap.save` does."""
        if figures is not None:
            check_choice("kind of figure", figures, FIGURES)
        maps = self.maps[self.focus]
        with folders.replacing(folder, "ov", overwrite=overwrite) as draft:
            self.explore().save(draft / PAGE)
            if len(maps) == 1:
                maps[self.heads[0]].write(draft, figures)
                return Path(folder).expanduser()
            frame = self.to_frame()
            verdicts = dict(zip(map(str, maps), frame.verdict, strict=True))
            files.write_json(draft / "heads.json", {"model": self.model, "verdicts": verdicts})
            files.write_csv(draft / "heads.csv", frame)
            drawn = None if figures == "html" and len(maps) > _DRAWN else figures
            for head, ov in maps.items() if len(maps) <= _FOLDERS else ():
                ov.write(draft / str(head), drawn)
        return Path(folder).expanduser()

    def leaders(self, name: str, k: int = 3) -> str:
        scores = self[name]
        listed = (f"{head} {number(float(scores.values[head]))}" for head in scores.top(k))
        return ", ".join(listed) or "no head is above zero"

    def __repr__(self) -> str:
        lines = [f"{name}: {self.leaders(name)}" for name in self]
        return "\n".join([f"Atlas of {counted(len(self.heads), 'head')} of {self.model}", *lines])

    @cached_property
    def _scores(self) -> dict[str, HeadScores]:
        scores: dict[str, HeadScores] = {}
        for name, maps in self.maps.items():
            first = maps[self.heads[0]].token_only
            if name != COPYING:
                about = {"margin_unit": first.unit, "tokens": describe_tokens(first.rows)}
                scores[name] = RelationScores.of(
                    name, self._margins(name), model=self.model, **about
                )
            elif first.expected:
                for title, sign in (COPYING, 1), (SUPPRESSION, -1):
                    unit, margins = f"mean margin, {first.unit}", self._margins(name, sign)
                    scores[title] = HeadScores(title, margins, unit=unit, model=self.model)
        return scores | dict(self.types or {})

    def _margins(self, name: str, sign: int = 1) -> Float[Tensor, "source layer head"]:
        views = [ov.token_only for ov in self.maps[name].values()]
        together = replace(views[0], values=sign * torch.stack([view.values for view in views]))
        margins = torch.full((len(together.rows), *self.shape), torch.nan)
        layers, heads = torch.tensor(self.heads).T
        margins[:, layers, heads] = together.margins.T
        return margins
