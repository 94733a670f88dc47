"""`lh.qk_map`: what a head of the max-digit model looks for from ANS.

    score(digit, position) = q_ANS · k(digit, position) / √d_head

In layer 0 a key depends on its own token and position alone, so ten runs give every score. In a
later layer it depends on the whole list, so all 100,000 are run and the scores are averaged.
"""

from functools import partial
from typing import Any

import torch
from einops import einsum, reduce
from jaxtyping import Float, Int
from torch import Tensor

from lensheads.errors import LensheadsError
from lensheads.inputs import digits
from lensheads.models.adapter import ModelAdapter
from lensheads.models.check import open_model
from lensheads.results.head import as_heads
from lensheads.results.qk import QKMap


def qk_map(model: Any, layer: int, head: int) -> QKMap:
    """The scores from ANS to each digit at each position and to itself, and, over all lists,
    where each head's attention goes.
    """
    adapter = open_model(model)
    [name] = as_heads([(layer, head)], adapter.shape, adapter.layers)
    if not digits.is_digit_model(model):
        raise LensheadsError(
            "qk_map reads the ANS query of a max-of-five-digits model. "
            "To see where an LLM's head looks, use lh.trace."
        )
    lists, places = digits.all_lists(), digits.DIGIT_POSITIONS
    if layer == 0:
        table = _scores(adapter, layer, torch.arange(10)[:, None].expand(10, 5))
        digit_at = torch.zeros(len(lists), table.shape[1], dtype=torch.long)
        digit_at[:, places] = lists
        scores = table[digit_at, torch.arange(table.shape[1])]
    else:
        scores = torch.cat([_scores(adapter, layer, part) for part in lists.split(2000)])

    ours = scores[..., head].double()
    by_digit = [_mean_by(lists[:, i], ours[:, place]) for i, place in enumerate(places)]
    attention, maxima = scores.softmax(dim=1), lists.amax(dim=1)
    on_digits = attention[:, places]
    on_max = (on_digits * (lists == maxima[:, None])[..., None]).sum(dim=1)
    on_rest = reduce(on_digits, "list place head -> list head", "sum") - on_max
    on_self = attention[:, digits.ANS_POSITION]
    shares = torch.stack([on_max, on_rest, on_self, 1 - on_max - on_rest - on_self], dim=-1)
    to_self = float(ours[:, digits.ANS_POSITION].mean())
    return QKMap(name, torch.stack(by_digit), to_self, _mean_by(maxima, shares).transpose(0, 1))


def _scores(
    adapter: ModelAdapter, layer: int, lists: Int[Tensor, "list 5"]
) -> Float[Tensor, "list key head"]:
    """From q and k, since a native model's `hook_attn_scores` fires after the softmax."""
    seen: dict[str, Tensor] = {}
    hooks = [
        adapter.hook(layer, site, partial(seen.__setitem__, site)) for site in ("query", "key")
    ]
    with adapter.running(hooks):
        adapter.forward(digits.digit_tokens(lists).to(adapter.device), depth=layer + 1)
    q, k = seen["query"][:, digits.ANS_POSITION].float(), seen["key"].float()
    return einsum(q, k, "list head d, list key head d -> list key head").cpu() / adapter.score_scale


def _mean_by(digit: Int[Tensor, " list"], values: Tensor) -> Tensor:
    return torch.stack([values[digit == d].mean(dim=0) for d in range(10)]).float()
