"""The effect detector: how much of the answer depends on this head's reading of the fact?

    credit_j = Σ_t ∫ α_tj · a_t v_j · ∂m/∂z_t dg

t runs over the tokens after the context, m is the answer's log-odds, and a_t is the share of the
head's attention that is on the fact. As one gate g closes, every head loses that share of what it
reads from the fact, and the scores add up to the fall in m, by whatever route the heads act.

Without a_t, much credit goes to late heads whose attention is spread out, and whose removal changes
little. The gradient at g = 1 alone would miss heads whose loss others make up for.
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
