"""The effect detector: how much of the answer depends on this head's reading of the fact?

    α_j → α_j · (1 − a · (1 − g_j))        credit_j = ∫ ∂m/∂g_j dg

This is the attention of every token after the context. a is the share of it that is on the fact,
and m is the answer's log-odds. As the gates g of the fact's tokens close, every head loses that
share of what it reads from the fact, and the scores add up to the fall in m, by any route.

Without a, much credit goes to late heads whose attention is spread out, and whose removal changes
little. The gradient at g = 1 alone would miss heads whose loss others make up for.
Costs four forward and backward passes over the tokens after the context. This detector is our own.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from lensheads.detectors.detector import BaseDetector

Pattern = Float[Tensor, "batch position head source"]


def gated(
    fact: Int[Tensor, " fact"], gates: Float[Tensor, "head gated"], pattern: Pattern
) -> Pattern:
    """`gates` are those of the first sources. The others stay open."""
    share = pattern[..., fact].sum(dim=-1, keepdim=True)
    shut = pad(1 - gates.to(pattern.device), (0, pattern.shape[-1] - gates.shape[-1]))
    return (pattern * (1 - share * shut)).to(pattern.dtype)


def log_odds(logits: Float[Tensor, "step vocab"], answer: Int[Tensor, " step"]) -> Tensor:
    """m: an answer token's logit minus the log-sum-exp of all others, averaged over the answer."""
    own = logits.take_along_dim(answer[:, None], dim=-1)[:, 0]
    others = logits.scatter(-1, answer[:, None], -torch.inf).logsumexp(dim=-1)
    return (own - others).mean()


@dataclass(frozen=True, kw_only=True)
class Effect(BaseDetector):
    midpoints: int  # the gates at which the gradient is taken


EFFECT = Effect(
    "effect",
    at="probe",
    unit="log-odds of the answer",
    about="How much the answer’s log-odds owe to this head’s reading of the fact.",
    midpoints=4,
)
