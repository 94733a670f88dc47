"""LOCOS's control: the same contrast, with the write left out.

    credit_j = α_j        baseline = |F| / |R| · Σ_{j in R} credit_j

Measured at the answer steps. Costs nothing beyond the probe.
"""

from dataclasses import replace

from lensheads.detectors.detector import Credit, Detector, Reading


def attends(read: Reading) -> Credit:
    return read.attention


ATTENTION = Detector("attention", attends, at="answer", baseline="context", unit="attention")
AUTHORS = replace(ATTENTION, baseline="visible")
