"""Headed parts of a page, made of plotly figures, tables and sentences."""

import base64
import gzip
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pandas as pd
from plotly.graph_objects import Figure
from plotly.offline import get_plotlyjs

from lensheads.results.table import Table, number


@dataclass(frozen=True)
class Section:
    heading: str
    parts: Sequence[Any]  # each a Figure, a DataFrame, a Table, a sentence or a Section

    @property
    def has_figures(self) -> bool:
        inner = (part.has_figures for part in self.parts if isinstance(part, Section))
        return any(isinstance(part, Figure) for part in self.parts) or any(inner)

    @property
    def blocks(self) -> list[tuple[str, Any]]:
        """Each part's kind and content, for sections.html."""
        return [block for part in self.parts for block in _blocks(part)]


@cache
def packed_plotly() -> str:
    """plotly.js, compressed to two fifths of its size. figures.js unpacks it."""
    return base64.b64encode(gzip.compress(get_plotlyjs().encode(), 6, mtime=0)).decode()


def _blocks(part: Any) -> list[tuple[str, Any]]:
    if isinstance(part, Section):
        return [("section", part)]
    if isinstance(part, Figure):
        return [("figure", json.loads(part.to_json()))]
    if isinstance(part, Table):
        return [("text", part.title), *_blocks(part.frame)]
    if isinstance(part, pd.DataFrame):
        rows = [list(map(_cell, row)) for row in part.itertuples(index=False)]
        return [("table", {"columns": list(part), "rows": rows})]
    return [("text", part)]


def _cell(value: Any) -> str:
    if pd.isna(value) is True:
        return "–"
    return number(value) if isinstance(value, float) else str(value)
