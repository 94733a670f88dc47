"""The OV page: choose a head, and see its maps, margins, singular values, QK scores and verdict."""

from collections.abc import Sequence
from typing import Any

from lensheads.inputs.digits import DIGIT_POSITIONS
from lensheads.report.page import Page, packed
from lensheads.results.ov import OVMap
from lensheads.results.qk import QKMap


def circuits_page(shape: tuple[int, int], maps: Sequence[OVMap], qks: Sequence[QKMap]) -> Page:
    """All `maps` have the same sources and outputs."""
    qk_of, first = {qk.head: qk for qk in qks}, maps[0].token_only
    data = {
        "layers": shape[0],
        "heads": shape[1],
        "sources": first.rows,
        "outputs": first.columns,
        "own": first.own if first.has_diagonal else [],
        "digitPositions": DIGIT_POSITIONS,
        "maps": {str(ov.head): _head(ov, qk_of.get(ov.head)) for ov in maps},
    }
    return Page.render("circuits.html", data=data, model=maps[0].model)


def _head(ov: OVMap, qk: QKMap | None) -> dict[str, Any]:
    by_token = ov.token_only
    return {
        "verdict": ov.verdict,
        "state": ov.state,
        "absent": ov.absent,
        "positions": ov.position_only.rows if ov.position_only else [],
        "views": {
            name: {"values": packed(view.values), "argmax": view.row_argmax.flatten().tolist()}
            for name, view in ov.maps.items()
        },
        "margins": packed(by_token.margins) if by_token.has_diagonal else "",
        "singular": packed(by_token.singular_values),
        "qk": qk
        and {
            "values": packed(qk.values),
            "toSelf": qk.to_self,
            "toMax": packed(qk.attention_to_max),
            "verdict": qk.verdict,
        },
    }
