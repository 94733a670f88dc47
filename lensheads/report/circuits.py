"""The atlas page: all heads, coloured by a chosen score, and one head's maps and verdict."""

from typing import Any

import torch

from lensheads.report.page import Page, packed
from lensheads.results.atlas import COPYING, SUPPRESSION, Atlas
from lensheads.results.head import Head
from lensheads.results.ov import OVMap
from lensheads.results.qk import AnswerQKMap

_CELLS = 750_000  # of all maps together, past which a ready relation keeps only its leaders' maps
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
        "maps": {name: _maps(maps, kept[name]) for name, maps in atlas.maps.items()},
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
    whole = {COPYING, atlas.focus}
    spare = _CELLS - len(atlas.heads) * sum(cells[name] for name in whole)
    count = max(_FEWEST, spare // max(1, sum(cells[name] for name in cells.keys() - whole)))
    kept = {}
    for name in atlas.maps:
        everything = name in whole or count >= len(atlas.heads)
        kept[name] = set(atlas.heads if everything else atlas[name].top(count))
    return kept


def _maps(maps: dict[Head, OVMap], kept: set[Head]) -> dict[str, Any]:
    first = next(iter(maps.values()))
    view = first.token_only
    return {
        "rows": view.rows,
        "columns": view.columns,
        "expected": view.expected,
        "compared": view.compared,
        "unit": view.unit,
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
