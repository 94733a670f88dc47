"""The effect detector: how much of the answer depends on this head's reading of the fact?

    credit_j = Σ_t ∫ α_tj v_j · ∂m/∂z_t dg

t runs over the tokens after the context, and m is the answer's log-odds. A gate g scales what one
head reads from the fact, and the integral follows a path from all gates open to all shut. On any
path, the heads' scores add up to m with the fact read minus m with it unread. Two are averaged:

- Even: all gates close together (integrated gradients).
- Leaders first: the steepest two heads close, then two more, then four, then the rest. Slopes are
  taken again each time, so a backup head gets credit once the head that hid it is gone.

It costs eight forward and backward passes over the probe alone. This detector is our own.
"""

from collections.abc import Sequence

import torch

from lensheads.detectors.detector import Credit, Detector, Reading
from lensheads.detectors.gated import Detail, Integral
from lensheads.detectors.recipe import Terms
from lensheads.engine.past import Past
from lensheads.prompt import Prompt

LEADERS = (2, 2, 4)


def moves(read: Reading) -> Credit:
    return read.attention * read.slope * read.n_steps


def integrate(
    detector: Detector, past: Past, prompts: Sequence[Prompt], traced: Sequence[int], fine: int = 1
) -> tuple[Terms, Detail]:
    """`fine` multiplies the number of midpoints on every leg."""
    integral = Integral(detector, past, prompts, traced, weight=1 / 2)
    gates = torch.ones(len(prompts), past.seam.n_layers * past.seam.n_heads)
    shut = torch.zeros_like(gates)
    slopes = integral.add(gates, shut, 4 * fine)

    for count in LEADERS:
        if count >= gates[0].sum():
            break
        leaders = slopes.nan_to_num(-torch.inf).where(gates > 0, -torch.inf).topk(count).indices
        closed = gates.scatter(1, leaders, 0.0)
        slopes, gates = integral.add(gates, closed, fine), closed
    integral.add(gates, shut, fine)
    return integral.terms, integral.detail


EFFECT = Detector("effect", moves, at="probe", unit="log-odds of the answer", runs=integrate)
