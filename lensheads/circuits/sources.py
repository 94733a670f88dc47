"""What stands for a token at a layer's input, and how one layer is run on that.

    "embedding":  W_E[token], with no position
    "residual":   the stream of [BOS, token] after block 0; for layer 0 itself, before it

A deep model's first MLP rewrites each token, so later heads never see the embedding.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import torch
from jaxtyping import Float, Int
from torch import Tensor

from lensheads.aliases import Tokens
from lensheads.errors import LensheadsError, check_choice
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.adapter import Hook, ModelAdapter

MAX_SOURCES = 5000


def source_ids(vocabulary: Vocabulary, tokens: Tokens | None) -> list[int]:
    """Distinct ids from what the user named; by default, a toy's digits or an LLM's names."""
    ids = vocabulary.default_sources() if tokens is None else vocabulary.many(tokens)
    return within_limit(ids)


def within_limit(ids: list[int]) -> list[int]:
    if len(ids) > MAX_SOURCES:
        raise LensheadsError(f"Got {len(ids):,} tokens; the limit is {MAX_SOURCES:,}.")
    return ids


def state_for(adapter: ModelAdapter, state: str | None) -> str:
    """A toy, which has no MLP or norm, defaults to the embedding; others to the residual."""
    if state is not None:
        check_choice("state", state, ("embedding", "residual"))
    return state or ("embedding" if is_bare(adapter) else "residual")


def is_bare(adapter: ModelAdapter) -> bool:
    return bool(adapter.model.cfg.attn_only) and adapter.final_norm is None


def source_states(
    adapter: ModelAdapter, ids: list[int], layer: int, state: str
) -> Float[Tensor, "source d_model"]:
    if state == "embedding":
        return adapter.model.W_E[ids]
    bos, seen = Vocabulary(adapter.model).bos(), list[Tensor]()
    tokens = torch.tensor([[*bos, token] for token in ids], device=adapter.device)

    def see(stream: Tensor) -> NoReturn:
        seen.append(stream[:, -1])
        raise Seen

    hook = adapter.hook(0, "block output" if layer else "residual", see)
    with adapter.inspecting([hook]), suppress(Seen):
        adapter.forward(tokens, depth=1)
    return seen[0]


class Seen(Exception):
    """Raised by a hook that has what it came for, to spare the rest of the pass."""


def run_layer(
    adapter: ModelAdapter,
    layer: int,
    tokens: Int[Tensor, "row position"],
    states: Float[Tensor, "row position d_model"],
    hooks: Sequence[Hook],
) -> None:
    """Run the model's own layer with `states` as its input, until a hook raises `Seen`.

    If it borrows an earlier layer's keys and values, as on Gemma 4, that one gets `states` too.
    """
    skips, fed = adapter.handle.skips_layers, {layer, adapter.key_value_layer(layer)}
    feeding = [adapter.hook(n, "residual", lambda stream: states.to(stream)) for n in fed]
    resume = (layer, states) if skips and layer else None
    with adapter.inspecting([*feeding, *hooks]), suppress(Seen):
        adapter.forward(tokens.to(adapter.device), depth=layer + 1, resume=resume)
