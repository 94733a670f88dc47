"""A head's OV maps: by token, by position, and by both."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from plotly.graph_objects import Figure

from lensheads import files, folders
from lensheads.errors import check_choice
from lensheads.inputs.text import shorten
from lensheads.plots import circuits as plots
from lensheads.plots.cells import ColourRange, Marks
from lensheads.plots.export import save_figure, save_page
from lensheads.results.head import Head
from lensheads.results.logit_map import LogitMap

_MAPS = ("token_only", "position_only", "token_position", "position_mean")
FIGURES = ("html", "png", "svg", "pdf")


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
        if self.position_only is None:
            return None
        values = self.token_only.values + self.position_only.values.mean(dim=0)
        return replace(self.token_only, name="token + mean position", values=values)

    @property
    def verdict(self) -> str:
        """The token-only map's verdict and, where positions are learned, that with them added."""
        by_token, with_position = self.token_only, self.position_mean
        if self.position_only is None or with_position is None or not by_token.expected:
            return by_token.verdict
        singly = (replace(by_token, values=by_token.values + p) for p in self.position_only.values)
        positive = sum(int((view.margins > 0).sum()) for view in singly)
        total = len(self.position_only.rows) * len(by_token.rows)
        added = with_position.verdict
        return (
            f"{by_token.verdict} With position added, {added[0].lower()}{added[1:]} "
            f"Position by position, {positive} of {total} are positive."
        )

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

    def plot(
        self, title: str | None = None, *, colour_range: ColourRange = None, marks: Marks = True
    ) -> Figure:
        """The maps as heatmaps on one scale. A caption names the head, the model and the tokens.

        title: by default, the verdict.
        colour_range: a number for ± that, or (low, high). Zero stays white.
        marks: True boxes each row's expected cell and dots its maximum; False marks nothing;
            a list of (source, output) labels boxes those cells.
        """
        panels = [view for view in self.maps.values() if not view.positions]
        if title is None:
            title = self.verdict if self.token_only.expected else f"OV map of {self.head}"
        return plots.logit_maps(panels, title, colour_range, marks)

    def save(
        self, folder: files.PathLike, *, figures: str | None = "html", overwrite: bool = False
    ) -> Path:
        """Write the diagonal summary, each matrix, the metadata and the figures.

        `figures` is "html", or with the export extra, "png", "svg" or "pdf"; or None.
        """
        if figures is not None:
            check_choice("kind of figure", figures, FIGURES)
        with folders.replacing(folder, "ov", overwrite=overwrite) as draft:
            self.write(draft, figures)
        return Path(folder).expanduser()

    def write(self, folder: Path, figures: str | None) -> None:
        """The files of `save`, into a draft folder."""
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
            "partners": [token_only.columns[i] for i in token_only.partners or []] or None,
            "relation": token_only.relation or None,
            "unit": token_only.unit,
            "verdict": self.verdict,
        }
        measured = {
            "no_position_maps_because": self.absent,
            "row_argmax": {name: view.row_argmax.tolist() for name, view in self.maps.items()},
            "margins": token_only.margins.tolist() if token_only.expected else None,
            "singular_values": token_only.singular_values.tolist(),
        }
        files.write_json(folder / "metadata.json", asked | measured)
        files.write_csv(folder / "diagonal_summary.csv", self.to_frame())
        for name, view in self.maps.items():
            files.write_csv(folder / f"{name}.csv", view.to_frame())
        if figures is None:
            return
        drawn = {"maps": self.plot()}
        if token_only.expected:
            drawn["margins"] = token_only.plot_margins()
        if figures == "html":
            save_page(list(drawn.values()), folder / "figures.html")
        else:
            for name, figure in drawn.items():
                save_figure(figure, folder / f"{name}.{figures}")

    def __repr__(self) -> str:
        best = [self.token_only.columns[i] for i in self.token_only.row_argmax.tolist()]
        return (
            f"OV map of {self.head} ({self.model}, from the {self.state}). {self.verdict}\n"
            f"Row argmax: {shorten(' '.join(token.strip() for token in best), 160)}"
        )
