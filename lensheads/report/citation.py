"""The citation page: choose a part of a reply, and see the sources that it rested on."""

import json
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import torch

from lensheads.inputs.text import bare_sentence_spans
from lensheads.report.page import Page, packed
from lensheads.results.citation import MATTERS, Citation, joined

HEAD_CELLS = 1_000_000  # past this many pushes by head, only the leading sources keep theirs
_BYTES = 9_000_000


def citation_page(cited: Citation) -> Page:
    start = {"part": f"{cited.steps.start}-{cited.steps.stop}"}
    return _page([entry_of(cited)], cited.model, repr(cited), start, total=1)


def questions_page(entries: Iterable[dict[str, Any]], model: str, total: int) -> Page:
    """The first of `total` questions, as many as fit."""
    shown, size = list[dict[str, Any]](), 0
    for entry in entries:
        size += len(json.dumps(entry))
        if shown and size > _BYTES:
            break
        shown.append(entry)
    return _page(shown, model, f"What the answers of {model} rested on.", {}, total)


def entry_of(cited: Citation, name: str = "", cells: int = HEAD_CELLS) -> dict[str, Any]:
    """All that the page shows of one citation, as JSON data."""
    steps, _, layers, heads = cited.push_by_head.shape
    reply = joined(cited.reply)
    sentences = [reply.within(span) for span in bare_sentence_spans(reply.text)]
    kept = _leading(cited)[: max(1, cells // (steps * layers * heads))]
    return {
        "name": name,
        "shape": [layers, heads],
        "types": cited.find_types(),
        "sources": cited.sources,
        "prompt": _stretches(cited),
        "reply": cited.reply,
        "sentences": [[tokens[0], tokens[-1] + 1] for tokens in sentences if tokens],
        "against": cited.against,
        "steps": steps,
        "drop": packed(cited.drop_by_token),
        "push": packed(cited.push_by_token),
        "logprob": packed(cited.logprob_by_token),
        "byHead": {str(source): packed(cited.push_by_head[:, source]) for source in kept},
        "verb": "deleted" if cited.deleted else "hidden",
        "remarks": [*cited.remarks, *(f"Made under {edit}." for edit in cited.edits)],
    }


def _page(
    entries: list[dict[str, Any]], model: str, summary: str, start: dict[str, str], total: int
) -> Page:
    layers, heads = entries[0]["shape"]
    data = {"layers": layers, "heads": heads, "entries": entries, "matters": MATTERS}
    data["types"] = entries[0]["types"]
    context: dict[str, Any] = {"model": model, "shown": len(entries), "total": total}
    return Page.render("cite.html", data=data, start=start, summary=summary, **context)


def _leading(cited: Citation) -> list[int]:
    """The sources that matter most to the answer, and then those that do to any one token."""
    most = torch.maximum(cited.drop_by_token.nan_to_num(), cited.push_by_token).amax(dim=0)
    return list(dict.fromkeys([*cited.top(3), *most.argsort(descending=True).tolist()]))


def _stretches(cited: Citation) -> list[tuple[str, int | None]]:
    """The prompt's text, cut where sources begin and end. One inside another shows over it."""
    owners: list[int | None] = [None] * len(cited.tokens)
    for index, source in sorted(enumerate(cited.positions), key=lambda entry: -len(entry[1])):
        owners[source.start : source.stop] = [index] * len(source)
    runs = groupby(zip(cited.tokens, owners, strict=True), key=lambda pair: pair[1])
    return [("".join(token for token, _ in run), owner) for owner, run in runs]
