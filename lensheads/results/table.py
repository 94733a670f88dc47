"""A result that is a table, with a title and a way to draw it."""

from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Any, SupportsFloat

import pandas as pd
from plotly.graph_objects import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Table:
    title: str
    frame: pd.DataFrame
    draw: Callable[[pd.DataFrame], Figure]  # a module's function or a partial, so that it pickles

    def to_frame(self) -> pd.DataFrame:
        return self.frame.copy()

    def plot(self) -> Figure:
        return self.draw(self.frame)

    def __getitem__(self, column: str) -> Any:
        return self.frame[column]

    def __repr__(self) -> str:
        return f"{self.title}\n{as_text(self.frame)}"

    def _repr_html_(self) -> str:
        table = self.frame.to_html(index=False, max_rows=30, float_format=number, na_rep="–")
        return f"<p>{escape(self.title)}</p>{table}"


def number(value: SupportsFloat) -> str:
    """Three significant digits, and no exponent for large values."""
    value = float(value)
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value + 0.0:.3g}"


def as_text(frame: pd.DataFrame) -> str:
    return frame.to_string(index=False, max_rows=30, float_format=number, na_rep="–")
