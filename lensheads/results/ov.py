"""A head's OV maps, their diagonal margins, and the verdict that follows from them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float, Int
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads import files
from lensheads.errors import LensheadsError, check_choice
from lensheads.inputs.text import shorten
from lensheads.plots import circuits as plots
from lensheads.plots.export import save_figure, save_page
from lensheads.results.head import Head
from lensheads.results.table import as_text

_RANK_ONE = 0.99  # of the squared singular values, in the first
_MAPS = ("token_only", "position_only", "token_position", "position_mean")
_SAVED = [
    "figures.html",
    *(f"{name}.csv" for name in _MAPS),
    *(f"{name}.{ending}" for name in ("maps", "margins") for ending in ("png", "svg", "pdf")),
]


@dataclass(frozen=True, repr=False, eq=False)
class LogitMap:
    """Rows are sources and columns are output logits. `own` holds the sources' own columns."""

    name: str
    values: Float[Tensor, "*position row output"]
    rows: list[str]
    columns: list[str]
    own: list[int]
    by: str = "token"
    positions: list[str] | None = None  # of the leading axis, if there is one

    @property
    def has_diagonal(self) -> bool:
        return self.by == "token" and len(self.own) == len(self.rows) > 1

    @property
    def row_argmax(self) -> Int[Tensor, "*position row"]:
        """The column of each row's largest logit, among the sources' own columns."""
        return self._compared[self.values[..., self._compared].argmax(dim=-1)]

    @property
    def margins(self) -> Float[Tensor, "*position row"]:
        """Each source's own logit, minus the largest among the other sources' logits."""
        if not self.has_diagonal:
            raise LensheadsError("Margins need two or more source tokens, each also an output.")
        square = self.values[..., self.own]
        others = square.masked_fill(torch.eye(len(self.own), dtype=torch.bool), -torch.inf)
        return square.diagonal(dim1=-2, dim2=-1) - others.amax(dim=-1)

    @property
    def singular_values(self) -> Tensor:
        return torch.linalg.svdvals(self.values[..., self._compared])

    @property
    def verdict(self) -> str:
        if not self.has_diagonal:
            return "No verdict on copying: that needs two or more sources, each also an output."
        if not self.values.any():
            return "Not a copy circuit: the head writes nothing for these tokens."
        total, copied = self.margins.numel(), int((self.margins > 0).sum())
        suppressed = int((replace(self, values=-self.values).margins > 0).sum())
        count = f"{copied} of {total} diagonal margins are positive"
        if copied == total:
            return f"A copy circuit for these tokens: {count}."
        if 2 * copied > total:
            return f"Mostly a copy circuit for these tokens: {count}."
        if 2 * suppressed > total:
            return f"A suppressor: {count}, and {suppressed} sources push their own token lowest."
        energy = self.singular_values.square()
        if energy[..., 0].sum() >= _RANK_ONE * energy.sum():
            count += ", and the map is nearly rank one, which leaves room for about two"
        return f"Not a copy circuit: {count}."

    def at(self, position: Any) -> "LogitMap":
        """The token + position map at one position."""
        check_choice("position", str(position), self.positions or [])
        values = self.values[(self.positions or []).index(str(position))]
        return replace(self, name=f"{self.name} at {position}", values=values, positions=None)

    def summary(self) -> pd.DataFrame:
        """For each source: its own logit, its margin, and the output that it pushes most."""
        best = [self.columns[i] for i in self.row_argmax.flatten().tolist()]
        frame = self._labels().assign(argmax=best)
        if self.has_diagonal:
            own = self.values[..., self.own].diagonal(dim1=-2, dim2=-1)
            frame = frame.assign(own=own.flatten().numpy(), margin=self.margins.flatten().numpy())
        return frame

    def to_frame(self) -> pd.DataFrame:
        cells = pd.DataFrame(self.values.flatten(0, -2).numpy(), columns=self.columns)
        return pd.concat([self._labels(), cells], axis=1)

    def plot(self, title: str = "OV map") -> Figure:
        panels = [self.at(p) for p in self.positions] if self.positions else [self]
        return plots.logit_maps(panels, title)

    def plot_margins(self, title: str = "Margins") -> Figure:
        if self.positions:
            raise LensheadsError("Choose a position first, with .at(position).")
        return plots.margin_bars(self, title)

    @property
    def _compared(self) -> Tensor:
        whole = len(self.own) < 2 or (self.by == "token" and not self.has_diagonal)
        return torch.arange(len(self.columns)) if whole else torch.tensor(self.own)

    def _labels(self) -> pd.DataFrame:
        levels = {"position": self.positions} if self.positions else {}
        levels["source" if self.by == "token" else self.by] = self.rows
        return pd.MultiIndex.from_product(list(levels.values()), names=list(levels)).to_frame(False)

    def __repr__(self) -> str:
        return f"{self.name} map, {tuple(self.values.shape)}\n{as_text(self.summary())}"


@dataclass(frozen=True, repr=False, eq=False)
class OVMap:
    """The maps by position are None when `absent` gives the reason."""

    model: str
    head: Head
    state: str
    token_only: LogitMap
    position_only: LogitMap | None
    absent: str | None

    @property
    def token_position(self) -> LogitMap | None:
        if self.position_only is None:
            return None
        values = self.token_only.values + self.position_only.values[:, None]
        positions = self.position_only.rows
        return replace(self.token_only, name="token + position", values=values, positions=positions)

    @property
    def position_mean(self) -> LogitMap | None:
        if (both := self.token_position) is None:
            return None
        return replace(self.token_only, name="token + position, mean", values=both.values.mean(0))

    @property
    def verdict(self) -> str:
        return self.token_only.verdict

    @property
    def maps(self) -> dict[str, LogitMap]:
        return {name: view for name in _MAPS if (view := getattr(self, name)) is not None}

    def to_frame(self) -> pd.DataFrame:
        """The diagonal summary of every map whose rows are tokens."""
        views = [view for view in self.maps.values() if view.by == "token"]
        frame = pd.concat(
            [view.summary().assign(map=view.name) for view in views], ignore_index=True
        )
        first = [column for column in ("map", "position") if column in frame]
        return frame[first + [column for column in frame if column not in first]]

    def plot(self) -> Figure:
        panels = [view for view in self.maps.values() if not view.positions]
        return plots.logit_maps(panels, f"{self.head} of {self.model}. {self.verdict}")

    def save(
        self, folder: files.PathLike, *, figures: str | None = "html", overwrite: bool = False
    ) -> Path:
        """Write the diagonal summary, each matrix, the metadata and the figures.

        `figures` is "html", or with the export extra, "png", "svg" or "pdf"; or None.
        """
        token_only = self.token_only
        asked = {
            "format_version": 1,
            "model": self.model,
            "layer": self.head.layer,
            "head": self.head.head,
            "state": self.state,
            "sources": token_only.rows,
            "outputs": token_only.columns,
            "positions": self.position_only.rows if self.position_only else None,
            "verdict": self.verdict,
        }
        measured = {
            "no_position_maps_because": self.absent,
            "row_argmax": {name: view.row_argmax.tolist() for name, view in self.maps.items()},
            "margins": token_only.margins.tolist() if token_only.has_diagonal else None,
            "singular_values": token_only.singular_values.tolist(),
        }
        path = files.claim(folder, "metadata.json", (asked | measured).__eq__, overwrite)
        if overwrite:  # the figures of another head must not pass for this one's
            for name in _SAVED:
                (path / name).unlink(missing_ok=True)
        files.write_json(path / "metadata.json", asked | measured)
        files.write_csv(path / "diagonal_summary.csv", self.to_frame())
        for name, view in self.maps.items():
            files.write_csv(path / f"{name}.csv", view.to_frame())
        if figures is None:
            return path
        drawn = {"maps": self.plot()}
        if token_only.has_diagonal:
            drawn["margins"] = token_only.plot_margins(f"Margins of {self.head} of {self.model}")
        if figures == "html":
            save_page(list(drawn.values()), path / "figures.html")
        else:
            for name, figure in drawn.items():
                save_figure(figure, path / f"{name}.{figures}", overwrite=True)
        return path

    def __repr__(self) -> str:
        best = [self.token_only.columns[i] for i in self.token_only.row_argmax.tolist()]
        return (
            f"OV map of {self.head} ({self.model}, from the {self.state}). {self.verdict}\n"
            f"Row argmax: {shorten(' '.join(token.strip() for token in best), 160)}"
        )
