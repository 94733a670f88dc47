"""The detectors: one short file each, on the recipe in `recipe.py`."""

from collections.abc import Sequence
from typing import Any

from lensheads.detectors import attention, effect, locos, qrhead, wu
from lensheads.detectors.detector import BaseDetector
from lensheads.errors import LensheadsError, check_choice

PROTOCOLS: dict[str, list[BaseDetector]] = {
    "default": [wu.WU, qrhead.QRHEAD, locos.LOCOS, attention.ATTENTION, effect.EFFECT],
    "authors": [wu.AUTHORS, qrhead.AUTHORS, locos.AUTHORS, attention.AUTHORS, effect.EFFECT],
}


def choose(wanted: Any, protocol: str, *, answered: bool) -> list[BaseDetector]:
    """Detectors from names or objects. By default, the published ones that the input allows."""
    check_choice("protocol", protocol, PROTOCOLS)
    known = {detector.name: detector for detector in PROTOCOLS[protocol]}
    if wanted is None:
        wanted = [
            d for d in known.values() if not d.needs_runs and (answered or not d.needs_answer)
        ]
    listed = wanted if isinstance(wanted, Sequence) and not isinstance(wanted, str) else [wanted]
    chosen: dict[str, BaseDetector] = {}
    for entry in listed:
        if not isinstance(entry, BaseDetector):
            check_choice("detector", entry, known)
            entry = known[entry]
        if chosen.setdefault(entry.name, entry) is not entry:
            raise LensheadsError(f"Two detectors are named {entry.name!r}.")
    if not chosen:
        raise LensheadsError(f"Name at least one detector: {', '.join(known)}.")
    return list(chosen.values())
