"""A toy whose OV circuits are known by construction."""

import torch

import lensheads as lh
from lensheads.models import native


def four_heads():
    """Head 0 copies, 1 adds one, 2 suppresses at twice the strength, and 3 is silent."""
    weights = native.weights_of(lh.toys.max_digit())
    weights["W_E"], weights["W_U"] = torch.eye(14, 64), torch.eye(64, 14)
    weights["W_pos"] *= 0
    weights["W_V"][0, :] = copy = torch.eye(64, 16)
    shift = torch.eye(16, 64)
    shift[:10] = shift[:10].roll(-1, dims=0)
    weights["W_O"][0] = torch.stack([copy.T, shift, -2 * copy.T, 0 * shift])
    model = native.build("built", weights)
    lh.toys.set_task(model, "max")
    return model
