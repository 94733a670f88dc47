"""The effect detector: how much of the answer depends on this head's reading of the fact?

    credit_j = Σ_t ∫ α_tj v_j · ∂m/∂z_t dg

t runs over the tokens after the context, and m is the answer's log-odds. One gate g scales what
every head reads from the fact, and the integral from 0 to 1 is taken at four midpoints. The heads'
scores then add up to m with the fact read minus m with it unread, by whatever route they act.
The gradient at g = 1 alone would miss heads whose loss others make up for.
Costs four forward and backward passes over the probe alone. This detector is our own.
"""

from functools import partial

from lensheads.detectors.detector import Credit, Detector, Reading
from lensheads.detectors.gated import integrate


def moves(read: Reading) -> Credit:
    return read.attention * read.slope * read.n_steps


EFFECT = Detector(
    "effect", moves, at="probe", unit="log-odds of the answer", runs=partial(integrate, midpoints=4)
)
