"""Wu's copy test: does the head look hardest at the very token that is being written?

    credit_j = 1 if j is the head's top key and holds the answer token y, else 0

Measured at the answer steps, with no baseline. Costs one argmax for each head and step.
Wu, Wang, Xiao, Peng and Fu, arXiv 2404.15574.
"""

from dataclasses import replace

import torch

from lensheads.detectors.detector import Credit, Detector, Reading


def copies(read: Reading) -> Credit:
    top_key = read.attention.argmax(dim=-1, keepdim=True)
    is_top = torch.zeros_like(read.attention).scatter(-1, top_key, 1.0)
    return is_top * (read.tokens == read.target)


def copies_of_the_answer(read: Reading) -> Credit:
    """The authors count hits on the answer's own place in the fact, and divide by its length."""
    length = read.answer_in_fact.sum(dim=-1, keepdim=True).clamp(min=1)
    return copies(read) * read.answer_in_fact * read.n_steps / length


WU = Detector(
    "wu",
    copies,
    at="answer",
    unit="share of answer tokens copied",
    about="How often the head looks hardest at the very token being written, inside the fact.",
    if_zero="no head's top key was the answer token inside the fact",
    pure=True,
)
AUTHORS = replace(WU, credit=copies_of_the_answer, at="reply")
