"""The explorer: what a head reads, what it would write, and what it delivers, side by side."""

from typing import Any

from lensheads.inputs.text import counted, shorten
from lensheads.report.page import Page, packed
from lensheads.results.result import Result
from lensheads.results.trace import VIEWS, Trace

DETECTORS = {
    "wu": "How often the head looks hardest at the very token being written, inside the fact.",
    "qrhead": "How much more attention the fact gets from the question than from “N/A”.",
    "locos": "How much more the head pushes toward the answer from the fact than from elsewhere.",
    "attention": "How much more attention the fact gets than the rest, at the answer step.",
    "effect": "How much the answer’s log-odds owe to this head’s reading of the fact.",
}
MEANINGS = {
    "question": "Where the head looks while it reads the question.",
    "null": "Where it looks with no real question: its habit.",
    "answer": "Where it looks while the answer is written.",
    "write": "The push toward the answer if it looked only here.",
    "push": "Attention times write: the push that it really gives.",
}


def explorer(result: Result) -> Page:
    first = next(iter(result.values()))
    data = {
        "layers": first.shape[0],
        "heads": first.shape[1],
        "detectors": [
            {
                "name": name,
                "unit": scores.unit,
                "about": " ".join(filter(None, (DETECTORS.get(name), scores.note))),
                "mean": packed(scores.values),
            }
            for name, scores in result.items()
        ],
        "views": {name: [VIEWS[name], meaning] for name, meaning in MEANINGS.items()},
        "items": [_item(result, trace) for trace in result.traces],
        "count": len(result.records),
    }
    settings = {k: v for k, v in result.settings.items() if v or v is False}
    return Page.render(
        "explorer.html",
        data=data,
        result=result,
        items=counted(len(result.records), "item"),
        agreement=result.compare().frame.to_dict("records"),
        settings={name.replace("_", " "): _spelled(value) for name, value in settings.items()},
    )


def _item(result: Result, trace: Trace) -> dict[str, Any]:
    [row] = [row for row, trial in enumerate(result.records) if trial.index == trace.index]
    trial = result.records[row]
    scores = dict(zip(result.settings["detectors"], result.terms[:, :, row].unbind(1), strict=True))
    return {
        "id": shorten(trial.id, 40),
        "question": shorten(trial.question, 2000),
        "answer": trial.answer,
        "correct": trial.correct,
        "own": trace.own_answer,
        "scores": [packed(scores[name][0] - scores[name][1]) for name in result],
        "tokens": trace.tokens,
        "sentences": trace.sentences,
        "start": trace.context_start,
        "fact": trace.fact,
        "heads": list(map(str, trace.heads)),
        "views": {name: packed(view) for name, view in trace.views.items()},
    }


def _spelled(value: Any) -> str:
    return (
        "\n".join(f"{k}: {v}" for k, v in value.items()) if isinstance(value, dict) else str(value)
    )
