"""The page of one prompt: click a token for the heads that matter, and a head for what it did.

To stay under 10 MB, a page holds promoted tokens for each position's leading heads only, and of a
long prompt's attention, the cells that matter most. It says what it has left out.
"""

import base64
from collections import defaultdict
from html import escape
from typing import Any

import torch
from jaxtyping import Float
from jinja2.utils import htmlsafe_json_dumps
from torch import Tensor

from lensheads.report.explorer import MOST_BYTES
from lensheads.report.page import Page, packed
from lensheads.results.head import Head
from lensheads.results.look import Look
from lensheads.results.scores import leading

LEADERS, OPPONENTS = 8, 4  # heads with the highest and lowest pushes at each position
TOKENS = 6  # promoted, and as many suppressed
_MOST_ROWS = 640
_ROW_BYTES, _HEAD_BYTES, _CELL_BYTES = 4000, 6, 16  # about what each takes in the page
_FAINT = 2e-3  # of attention, or of the largest push at a position
_FAVOUR = 10  # for the cells of leading heads and of the first position shown, if not all fit


def look_page(look: Look, head: Head | None, focus: int) -> Page:
    rows = _rows(look, focus)
    totals = look.totals(rows, [look.goals[row] for row in rows])
    featured = [_featured(pushes, head) for pushes in totals]
    data = {
        "layers": look.shape[0],
        "heads": look.shape[1],
        "types": look.find_types(),
        "unit": look.unit,
        "leaders": LEADERS,
        "tokens": look.tokens,
        "spaced": look.vocabulary.model.tokenizer is None,
        "length": look.length,
        "focus": look.positions[focus],
        "rows": [_row(look, row) for row in rows],
        "totals": packed(totals),
        "writes": _writes(look, rows, featured),
    }
    in_a_notebook = escape(str(htmlsafe_json_dumps(data, ensure_ascii=False)))
    room = MOST_BYTES - len(in_a_notebook.encode())
    data |= _cells(look, rows, totals, featured, focus, max(0, room) // _CELL_BYTES)
    return Page.render(
        "look.html",
        data=data,
        start={"head": head},
        summary=repr(look),
        model=look.model,
        edits=look.edits,
        shown=len(rows),
        kept=len(look.positions),
        length=len(look.ids),
    )


def _rows(look: Look, focus: int) -> range:
    """The last positions, or those from the focus on: as many as leave half the page for cells."""
    each = _ROW_BYTES + _HEAD_BYTES * look.shape[0] * look.shape[1]
    count = min(len(look.positions), _MOST_ROWS, MOST_BYTES // 2 // each)
    first = min(focus, len(look.positions) - count)
    return range(first, first + count)


def _featured(pushes: Float[Tensor, "layer head"], asked: Head | None) -> set[Head]:
    """The heads that the page lists beside its map, and the one that it opens on."""
    least = -pushes.nan_to_num().abs().max() / 10
    opponents = [head for head in leading(-pushes, OPPONENTS) if pushes[head] < least]
    return {*leading(pushes, LEADERS), *opponents, *([asked] if asked else [])}


def _row(look: Look, row: int) -> dict[str, Any]:
    label, goal, position = look.vocabulary.label, look.goals[row], look.positions[row]
    predicted = look.forecast.ids[row, :5].tolist()
    following = [goal.token] if position in look.targets else look.ids[position + 1 : position + 2]
    return {
        "position": position,
        "token": look.tokens[position] or "…",
        "predicted": list(map(label, predicted)),
        "probabilities": look.forecast.probabilities[row, :5].tolist(),
        "right": following == predicted[:1],
        "goal": [label(token) for token in (goal.token, goal.rival) if token is not None],
        "probability": look.forecast.goal_probabilities[row],
        "given": position in look.targets,
    }


def _writes(look: Look, rows: range, featured: list[set[Head]]) -> list[dict[str, Any]]:
    """For each row and featured head: its promoted and then its suppressed tokens, with logits."""
    places = [(h, row) for row, heads in zip(rows, featured, strict=True) for h in sorted(heads)]
    found: dict[int, dict[str, Any]] = defaultdict(dict)
    if places:
        extremes = look.run.extremes(places, min(TOKENS, look.vocabulary.size))
        for (head, row), tokens, logits in zip(places, *extremes, strict=True):
            labels = list(map(look.vocabulary.label, tokens.flatten().tolist()))
            found[row][str(head)] = [labels, packed(logits)]
    return [found[row] for row in rows]


def _cells(
    look: Look,
    rows: range,
    totals: Float[Tensor, "row layer head"],
    featured: list[set[Head]],
    focus: int,
    most: int,
) -> dict[str, Any]:
    """Each layer's attention and pushes, and those of all heads together, in `most` cells."""
    run, toward = look.run, look.run.toward(rows, [look.goals[row] for row in rows])
    reach = totals.nan_to_num().abs().amax(dim=(1, 2)).clamp(min=1e-12)[:, None]
    weights = torch.ones(*look.shape, len(rows), 1)
    for row, heads in enumerate(featured):
        for layer, head in heads:
            weights[layer, head, row] = _FAVOUR
    weights[:, :, rows.index(focus)] *= _FAVOUR

    for_all = min(most // 4, sum(look.positions[row] + 1 for row in rows))
    for_each = (most - for_all) // len(run.layers)
    blocks, (mean, summed) = {}, torch.zeros(2, 1, len(rows), len(look.ids))
    for layer in run.layers:
        attention = run.pattern(layer, rows)
        push = attention * run.writes(layer, rows, toward)
        blocks[str(layer)] = _block(attention, push, weights[layer], reach, for_each)
        mean += attention.mean(dim=0) / len(run.layers)
        summed += push.sum(dim=0)
    blocks["all"] = _block(mean, summed, torch.tensor(_FAVOUR), reach, for_all)
    return {"cells": blocks}


def _block(
    attention: Float[Tensor, "head row source"],
    push: Float[Tensor, "head row source"],
    weights: Tensor,
    reach: Float[Tensor, "row 1"],
    most: int,
) -> dict[str, Any]:
    """The cells with the most attention, or the most push beside their row's largest head's."""
    size = (weights * torch.maximum(attention.abs(), push.abs() / reach)).flatten()
    places = size.nonzero()[:, 0]
    if not (whole := len(places) <= most // 3):  # a large page does not carry faint cells
        largest = size.topk(min(most, len(size)), sorted=False)
        places = largest.indices[largest.values > _FAINT].sort().values
    return {
        "whole": whole,
        "places": base64.b64encode(places.numpy().astype("<u4").tobytes()).decode(),
        "attention": packed(attention.flatten()[places]),
        "push": packed(push.flatten()[places]),
    }
