"""A page: one HTML file that holds its data, style and script.

A template extends pages/base.html, whose header lists the blocks to fill. The script that all
pages share is described at the top of pages/common.js.
"""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import Tensor

from lensheads import files
from lensheads.errors import LensheadsError
from lensheads.report.sections import Section, packed_plotly

_PAGES = Environment(
    loader=PackageLoader("lensheads.report", "pages"), autoescape=True, undefined=StrictUndefined
)
_PAGES.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}


@dataclass(frozen=True, repr=False)
class Page:
    html: str
    summary: str = ""  # what the page finds, in a line or a few, for where it cannot run

    @classmethod
    def render(
        cls,
        template: str,
        *,
        data: Any = None,
        start: Mapping[str, Any] | None = None,
        summary: str = "",
        sections: Sequence[Section] = (),
        **context: Any,
    ) -> "Page":
        """Fill a template. `data` reaches its script, and `context` its HTML.

        start: the view to open on, such as {"head": "L9H9"}, unless the address names another.
        sections: headed figures and tables, which follow the page's two columns.
        """
        shared = {
            "data": data,
            "start": {name: str(v) for name, v in (start or {}).items() if v is not None},
            "summary": summary,
            "sections": sections,
            "plotly": packed_plotly() if any(part.has_figures for part in sections) else None,
        }
        return cls(_PAGES.get_template(template).render(**shared, **context), summary)

    def save(self, path: files.PathLike, *, overwrite: bool = False) -> Path:
        if (ending := Path(path).suffix.lower()) in (".png", ".jpg", ".jpeg", ".svg", ".pdf"):
            raise LensheadsError(
                f"A page is HTML, and cannot be saved as {ending}. End its name in .html. "
                "For a picture, give a result's .plot() to lh.save_figure."
            )
        return files.write_new(path, self.html, overwrite)

    def _repr_html_(self) -> str:
        """In a frame of its own, so that its style and script stay apart from the notebook's.

        An untrusted notebook drops the frame, and also the style that hides the words after it.
        """
        words = f"{self.summary}\nTo see the interactive page, run this cell or trust the notebook."
        lines = "<br>".join(map(escape, words.strip().splitlines()))
        return (
            f'<iframe title="lensheads" sandbox="allow-scripts" srcdoc="{escape(self.html)}" '
            'style="box-sizing:border-box;width:100%;height:780px;border:1px solid #ccc"></iframe>'
            "<style>iframe ~ .lensheads-summary { display: none }</style>"
            f'<p class="lensheads-summary">{lines}</p>'
        )

    def __repr__(self) -> str:
        hint = "<An interactive page. A notebook shows it, and .save(path) writes it.>"
        return f"{self.summary}\n{hint}".strip()


def figures_page(title: str, sections: Sequence[Section], *, lead: str = "") -> Page:
    """A page of headed figures and tables."""
    return Page.render("figures.html", sections=sections, summary=title, title=title, lead=lead)


def packed(values: Tensor) -> str:
    """float32 in base64, which is exact and compact. `unpack` in common.js reads it."""
    floats = values.detach().float().cpu().contiguous().numpy().astype("<f4")
    return base64.b64encode(floats.tobytes()).decode()
