"""QRHead: does the question draw the head's attention to the fact?

    credit_j = α_j        baseline = the same sum, with the question "N/A"

Measured at the question's tokens, so it needs no answer. Costs a second, very short run.
Zhang, Yin, Yen, Chen and Ye, arXiv 2506.09944.
"""

from dataclasses import replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lensheads.detectors.attention import attends
from lensheads.detectors.detector import Detector


def not_outliers(difference: Float[Tensor, "*any token"]) -> Bool[Tensor, "*any token"]:
    """The authors drop a span's tokens that lie two sample deviations or more below its mean."""
    if difference.shape[-1] == 1:  # one token has no deviation
        return torch.ones_like(difference, dtype=torch.bool)
    floor = difference.mean(dim=-1, keepdim=True) - 2 * difference.std(dim=-1, keepdim=True)
    return difference > floor


QRHEAD = Detector(
    "qrhead",
    attends,
    at="question",
    baseline="null",
    unit="attention",
    about="How much more attention the fact gets from the question than from “N/A”.",
    pure=True,
)
AUTHORS = replace(QRHEAD, at="request", keep=not_outliers)
