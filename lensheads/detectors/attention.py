"""LOCOS's control: the same contrast, with the write left out.

    credit_j = α_j        baseline = |F| / |R| · Σ_{j in R} credit_j

Measured at the answer steps. Costs nothing beyond the run that all detectors share.
"""

from dataclasses import replace

from lensheads.detectors.detector import Credit, Detector, Reading


def attends(read: Reading) -> Credit:
    return read.attention


ATTENTION = Detector(
    "attention",
    attends,
    at="answer",
    baseline="context",
    unit="attention",
    about="How much more attention the fact gets than the rest, at the answer step.",
    pure=True,
)
AUTHORS = replace(ATTENTION, baseline="visible")
