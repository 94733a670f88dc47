"""The options that several commands share, and how commands print."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

import lensheads as lh
from lensheads.errors import LensheadsError

T = TypeVar("T")

_MODEL, _METHOD = {"rich_help_panel": "Model"}, {"rich_help_panel": "Method"}


def _option(text: str, panel: dict[str, Any]) -> Any:
    return Option(help=text, **panel)


SCORES = "A result folder, or another tool's file of head scores."

Model = Annotated[str, Argument(help="A Hugging Face name, a folder, max-digit or three-heads.")]
Items = Annotated[
    Path, Argument(help="JSON Lines, JSON, CSV or TSV: context, fact, question, answer.")
]
ResultFolder = Annotated[Path, Argument(help="A result folder.")]
Out = Annotated[Path, Option(help="The folder to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what lensheads wrote there.")]
Device = Annotated[str | None, _option("cpu, cuda, cuda:1… By default a GPU, if any.", _MODEL)]
Dtype = Annotated[str | None, _option("float32 (on a CPU) or bfloat16 (on a GPU).", _MODEL)]
DeviceMap = Annotated[str | None, _option("'auto' spreads the model over all GPUs.", _MODEL)]
Detectors = Annotated[str | None, _option("Any of wu,qrhead,locos,attention,effect.", _METHOD)]
Protocol = Annotated[str, _option("'default', or 'authors' for the papers' rules.", _METHOD)]
Answers = Annotated[str, _option("'supplied', or 'generated' by the model.", _METHOD)]
Template = Annotated[
    str | None, _option(r"Text with {context} and {question}; \n is a line break.", _METHOD)
]
System = Annotated[str | None, _option("A system prompt, for items that have none.", _METHOD)]
ChatTemplate = Annotated[
    str | None, _option("A Jinja file to use as the chat template, or 'off' for none.", _METHOD)
]
FinalNorm = Annotated[
    bool, Option("--final-norm", help="Give LOCOS in true logits.", rich_help_panel="Method")
]


def listed(text: str | None, option: str, kind: Callable[[str], T]) -> list[T] | None:
    """A comma-separated option."""
    try:
        return None if text is None else [kind(p.strip()) for p in text.split(",") if p.strip()]
    except ValueError:
        raise LensheadsError(f"{option} takes numbers with commas between, not {text!r}.") from None


def template_of(text: str | None, system: str | None, chat_template: str | None) -> Any:
    """The three options as an `lh.Template`, or None if none was given."""
    from lensheads import files

    if text is None and system is None and chat_template is None:
        return None
    chat: bool | str = chat_template is None
    if chat_template not in (None, "off"):
        chat = files.read_text(str(chat_template))
        if "messages" not in chat:
            raise LensheadsError(
                f"{chat_template} is no Jinja chat template: it prints no messages."
            )
    text, system = (part and part.replace("\\n", "\n") for part in (text, system))
    return lh.Template(text, chat=chat, system=system)


def load(
    name: str,
    device: str | None,
    dtype: str | None,
    device_map: str | None = None,
    revision: str | None = None,
) -> Any:
    from rich.console import Console
    from rich.text import Text

    Console(stderr=True).print(Text(f"Loading {name}…", style="dim"), soft_wrap=True)
    return lh.load(name, device=device, dtype=dtype, device_map=device_map, revision=revision)


@contextmanager
def held_result(folder: Path) -> Iterator[Any]:
    """A saved result, whose folder stays locked while a command adds to it."""
    from lensheads import folders
    from lensheads.results import store

    store.require_record(folder.expanduser())
    with folders.output(folder, store.KIND, overwrite=True, writes=[store.PAGE]):
        yield lh.read_result(folder)


@contextmanager
def adding_to_result(folder: Path, dropping: str | None = None) -> Iterator[Path]:
    from lensheads import folders
    from lensheads.results import store

    with folders.output(folder, store.KIND) as out, out.adding(dropping) as draft:
        yield draft


def with_head_types(result: Any, model: Any) -> Any:
    """The result with the names of the heads that have a clear type, which its page shows."""
    from lensheads.circuits.head_types import type_labels

    return replace(result, settings=result.settings | {"head_types": type_labels(model)})


def say(text: str = "", style: str | None = None) -> None:
    from rich.console import Console

    Console(markup=False, emoji=False, highlight=False).print(text, style=style, soft_wrap=True)


def show(title: str, frame: Any) -> None:
    """Print a pandas table. Its cells stay text."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from lensheads.results.table import number

    def cell(value: Any) -> Text:
        if value is None or value != value:
            return Text("–")
        text = number(value) if isinstance(value, float) else str(value)
        return Text(text if text.isprintable() else repr(text))

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column in frame:
        table.add_column(cell(column), overflow="fold")
    for row in frame.itertuples(index=False):
        table.add_row(*map(cell, row))
    say(f"\n{title}", "bold")
    Console().print(table)


def show_result(result: Any, title: str, k: int = 5) -> None:
    """Each detector's top heads, with intervals over several items, and their agreement."""
    import pandas as pd

    from lensheads.results.table import number

    if all(len(scores.per_item) > 1 for scores in result.values()):
        tables = {name: scores.stability(10).frame.head(k) for name, scores in result.items()}
        frame = pd.concat(tables, names=["detector"]).reset_index(0)
        scope = next(iter(result.values())).interval().scope
        frame = frame.rename(columns={"stability": "stays in top 10"})
        show(f"{title}: top heads, with 95% intervals ({scope})", frame)
    else:
        columns = {
            name: pd.Series([f"{h} {number(float(s.values[h]))}" for h in s.top(k)], dtype=object)
            for name, s in result.items()
        }
        show(f"{title}: top heads", pd.DataFrame(columns))
    for name, scores in result.items():
        if scores.note:
            say(f"{name}: {scores.note}")
    if len(result) > 1:
        agreement = result.compare()
        show(agreement.title, agreement.frame)
