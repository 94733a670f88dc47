"""LOCOS: does what the head takes from the fact push toward the answer?

    credit_j = u_y · (α_j W_O v_j)        baseline = |F| / |R| · Σ_{j in R} credit_j

Measured at the answer steps. R is the rest of the context; for the authors, every other key.
u_y is pulled back through W_O first, so the cost is one dot product of d_head for each source.
Gema, Alex and Minervini, arXiv 2607.01002.
"""

from dataclasses import replace

from lensheads.detectors.detector import Credit, Detector, Reading


def pushes(read: Reading) -> Credit:
    return read.attention * read.write


LOCOS = Detector(
    "locos",
    pushes,
    at="answer",
    baseline="context",
    unit="push toward the answer",
    unit_with_final_norm="centred logits",
    about="How much more the head pushes toward the answer from the fact than from elsewhere.",
    version=2,
    pure=True,
)
AUTHORS = replace(LOCOS, baseline="visible")
