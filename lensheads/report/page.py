"""A page: one HTML file that holds its data, style and script."""

import base64
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import Tensor

from lensheads import files

_PAGES = Environment(
    loader=PackageLoader("lensheads.report", "pages"), autoescape=True, undefined=StrictUndefined
)
_PAGES.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}


@dataclass(frozen=True, repr=False)
class Page:
    html: str

    @classmethod
    def render(cls, template: str, **context: Any) -> "Page":
        return cls(_PAGES.get_template(template).render(**context))

    def save(self, path: files.PathLike, *, overwrite: bool = False) -> Path:
        return files.write_new(path, self.html, overwrite)

    def _repr_html_(self) -> str:
        """In a frame of its own, so that its style and script stay apart from the notebook's."""
        return (
            f'<iframe title="lensheads" sandbox="allow-scripts" srcdoc="{escape(self.html)}" '
            'style="width:100%;height:780px;border:1px solid #ccc"></iframe>'
        )

    def __repr__(self) -> str:
        return "<An interactive page. A notebook shows it, and .save(path) writes it.>"


def packed(values: Tensor) -> str:
    """float32 in base64, which is exact and compact. `unpack` in common.js reads it."""
    return base64.b64encode(values.contiguous().numpy().astype("<f4").tobytes()).decode()
