"""The explorer: what a head reads, what it would write, and what it delivers, side by side."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from lensheads.aliases import OneHead
from lensheads.errors import LensheadsError, check_choice
from lensheads.inputs.text import shorten
from lensheads.report.page import Page, packed
from lensheads.report.sections import Section, packed_plotly
from lensheads.report.subsets import TOP, maps, subsets
from lensheads.results.head import Head, as_head, as_heads
from lensheads.results.head_types import HeadTypes
from lensheads.results.result import Result
from lensheads.results.trace import VIEWS, Trace

MOST_BYTES = 9_500_000  # of data, which keeps the whole page under 10 MB

MEANINGS = {
    "question": "Where it looks while it reads the question.",
    "null": "Where it looks with no question: its habit.",
    "answer": "Where it looks while the answer is written.",
    "write": "Its push if it looked only here.",
    "push": "Attention times write: its real push.",
    "effect": "In log-odds. The fact’s sum is its score.",
}


def explorer(
    result: Result,
    *,
    head: OneHead | None = None,
    detector: str | None = None,
    item: Any = None,
    head_types: Mapping[Any, Any] | None = None,
    sections: Sequence[Section] = (),
    in_folder: bool = False,
) -> Page:
    """The page of a result, which opens on the given `head`, `detector` and `item` (its id).

    in_folder: the page will lie in the result's folder, and can name that in a command.
    """
    if not len(result):
        raise LensheadsError(f"There is nothing to explore: no item was scored ({result!r}).")
    shape = next(iter(result.values())).shape
    wanted = [] if head is None else as_heads([head], shape, range(shape[0]))
    if detector is not None:
        check_choice("detector", detector, list(result))

    filters, unfiltered = subsets(result)
    data = {
        "layers": shape[0],
        "heads": shape[1],
        "model": result.settings["model"],
        "inFolder": in_folder,
        "types": _types(head_types or result.settings.get("head_types") or {}),
        "detectors": {
            name: {"unit": scores.unit, "about": scores.about} for name, scores in result.items()
        },
        "views": {name: [VIEWS[name], meaning] for name, meaning in MEANINGS.items()},
        "top": TOP,
        "supplied": result.settings["answers"] == "supplied",
        "filters": filters,
    }
    room = MOST_BYTES - _size(data) - sum(_size(part.blocks) for part in sections)
    room -= len(packed_plotly()) if any(part.has_figures for part in sections) else 0
    data["items"] = _items(result, wanted, room)
    start = {"head": wanted[0] if wanted else None, "detector": detector}
    if item is not None:
        check_choice("item with token detail", str(item), [entry["key"] for entry in data["items"]])
        start |= {"item": str(item), "map": "item"}

    settings = {k: v for k, v in result.settings.items() if v or v is False}
    settings.pop("detector_notes", None)
    where = result.settings.get("where", {})
    return Page.render(
        "explorer.html",
        data=data,
        start=start,
        summary=repr(result),
        sections=sections,
        unfiltered=unfiltered,
        where=", ".join(f"{tag} = {value}" for tag, value in where.items()),
        conditions=result.conditions,
        settings={name.replace("_", " "): _spelled(value) for name, value in settings.items()},
    )


def _types(given: Mapping[Any, Any]) -> dict[str, str]:
    if isinstance(given, HeadTypes):
        return given.labels
    if not all(isinstance(kind, str) for kind in given.values()):
        raise LensheadsError('head_types gives a label to each head, as in {"L5H5": "induction"}.')
    return {str(as_head(head)): kind for head, kind in given.items()}


def _items(result: Result, wanted: list[Head], room: int) -> list[dict[str, Any]]:
    """The traced items, each with as many of its first heads as fit in `room` bytes."""
    row_of = {trial.index: row for row, trial in enumerate(result.records)}
    uses = Counter(result.records[row_of[trace.index]].id for trace in result.traces)
    kept: list[tuple[Trace, dict[str, Any]]] = []
    per_head = 0
    for trace in result.traces:
        entry = _item(result.take([row_of[trace.index]]), result, trace)
        entry["key"] = entry["id"] if uses[entry["id"]] == 1 else f"{entry['id']} ({trace.index})"
        cost = 12 + len(trace.tokens) * len(trace.views) * 16 // 3  # float32, in base64
        if not kept or per_head + cost + _size(entry) <= room:
            kept.append((trace, entry))
            per_head, room = per_head + cost, room - _size(entry)
    for trace, entry in kept:
        first = [head for head in wanted if head in trace.heads]
        shown = trace.only(list(dict.fromkeys(first + trace.heads))[: max(1, room // per_head)])
        entry["heads"] = list(map(str, shown.heads))
        entry["views"] = {name: packed(shown[name]) for name in MEANINGS if name in shown.views}
    return [entry for _, entry in kept]


def _item(alone: Result, whole: Result, trace: Trace) -> dict[str, Any]:
    [trial] = alone.records
    return {
        "index": trace.index,
        "id": trial.id,
        "question": shorten(trial.question, 2000),
        "answer": trial.answer,
        "correct": trial.correct,
        "reply": trial.output,
        "replyCorrect": trial.reply_correct,
        "dropped": trial.dropped,
        "maps": maps(alone, whole),
        "tokens": trace.tokens,
        "rest": "".join(trace.rest),
        "sentences": trace.sentences,
        "start": trace.context_start,
        "fact": trace.fact,
    }


def _size(content: Any) -> int:
    """At least the bytes that this takes in a page."""
    return len(htmlsafe_json_dumps(content))


def _spelled(value: Any) -> str:
    return (
        "\n".join(f"{k}: {v}" for k, v in value.items()) if isinstance(value, dict) else str(value)
    )
