"""The atlas page: all heads, coloured by a chosen score, and one head's maps and verdict."""

from typing import Any

import torch

from lensheads.report.page import Page, packed
from lensheads.results.atlas import COPYING, OWN_PAIRS, SUPPRESSION, Atlas
from lensheads.results.head import Head
from lensheads.results.ov import OVMap
from lensheads.results.qk import AnswerQKMap

# Past these many cells, only the leaders keep their maps: those asked for, and the ready relations.
_ASKED_CELLS, _ALL_CELLS = 4_000_000, 750_000
_LARGEST = 100_000  # cells in one map, past which a browser is too slow to draw it
_FEWEST = 10  # leaders whose maps are kept in any case
_SINGULAR = 6


def atlas_page(atlas: Atlas, head: Head | None, colour: str) -> Page:
    kept = _kept(atlas)
    data = {
        "layers": atlas.shape[0],
        "heads": atlas.shape[1],
        "types": atlas.types.labels if atlas.types else {},
        "mapped": list(map(str, atlas.heads)),
        "scores": [_score(atlas, name) for name in atlas],
        "maps": {
            name: _maps(maps, kept[name], name not in (COPYING, OWN_PAIRS))
            for name, maps in atlas.maps.items()
        },
        "qks": {str(name): _qk(qk) for name, qk in atlas.qks.items()},
    }
    return Page.render(
        "circuits.html",
        data=data,
        start={"head": head, "colour": colour},
        summary=repr(atlas),
        model=atlas.model,
        missing=atlas.missing,
    )


def _score(atlas: Atlas, name: str) -> dict[str, Any]:
    scores = atlas[name]
    kind = "type" if name in (atlas.types or ()) else "relation"
    return {
        "name": name,
        "kind": COPYING if name in (COPYING, SUPPRESSION) else kind,
        "values": packed(scores.values),
        "unit": scores.unit,
        "about": scores.about,
    }


def _kept(atlas: Atlas) -> dict[str, set[Head]]:
    """The heads whose cells the page holds. Every head keeps its margins and its verdict."""
    cells = {
        name: maps[atlas.heads[0]].token_only.values.numel() for name, maps in atlas.maps.items()
    }
    asked, heads = {COPYING, atlas.focus}, atlas.heads
    asked_cells = sum(cells[name] for name in asked)
    spare, other_cells = _ALL_CELLS - len(heads) * asked_cells, sum(cells.values()) - asked_cells
    kept: dict[str, set[Head]] = {}
    for name in atlas.maps:
        count = _ASKED_CELLS // asked_cells if name in asked else spare // other_cells
        if cells[name] > _LARGEST:
            kept[name] = set()
        elif (count := max(count, _FEWEST)) >= len(heads):
            kept[name] = set(heads)
        else:
            kept[name] = set(atlas[name].top(count) if name in atlas else heads[:count])
    if SUPPRESSION in atlas and kept[COPYING]:
        kept[COPYING].update(atlas[SUPPRESSION].top(_FEWEST))
    return kept


def _maps(maps: dict[Head, OVMap], kept: set[Head], ready: bool) -> dict[str, Any]:
    first = next(iter(maps.values()))
    view = first.token_only
    return {
        "rows": view.rows,
        "columns": view.columns,
        "expected": view.expected,
        "compared": view.compared,
        "unit": view.unit,
        "ready": ready,
        "state": first.state,
        "positions": first.position_only.rows if first.position_only else [],
        "absent": first.absent,
        "heads": {str(head): _head(ov, head in kept) for head, ov in maps.items()},
    }


def _head(ov: OVMap, with_cells: bool) -> dict[str, Any]:
    view = ov.token_only
    found = {
        "verdict": ov.verdict,
        "margins": packed(view.margins if view.expected else torch.empty(0)),
    }
    if with_cells:
        found |= {
            "token": packed(view.values),
            "singular": packed(view.singular_values[:_SINGULAR]),
        }
        if ov.position_only is not None:
            found["position"] = packed(ov.position_only.values)
    return found


def _qk(qk: AnswerQKMap) -> dict[str, Any]:
    return {
        "verdict": qk.verdict,
        "positions": list(map(str, qk.positions)),
        "values": packed(qk.values),
        "toSelf": qk.to_self,
        "answer": qk.answer,
        "toAnswer": "" if qk.shares is None else packed(qk.attention_to_answer),
    }
