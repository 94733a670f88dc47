"""`lh.qk_map`: the score, before the softmax, that a head gives each key token from each query.

    score = cap(scale · query · key) + bias

The model's own layer is run on rows [key, …, query] of source states (sources.py), so its norms,
rotations and shared keys all apply. One row for each token gives every query and key, and the map
is their product. The scale and the bias are read off the layer too, and the map must reproduce
the layer's own scores for those rows, or it is refused.
"""

import math
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from lensheads.aliases import Count, Model, OneHead, Tokens
from lensheads.circuits.answer_qk import answer_qk_maps
from lensheads.circuits.heads import one_head
from lensheads.circuits.sources import run_layer, source_ids, source_states, state_for
from lensheads.errors import LensheadsError, ModelError, check_count
from lensheads.inputs.digits import task_of
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.adapter import ModelAdapter
from lensheads.models.check import open_model
from lensheads.models.recorder import not_finite
from lensheads.models.scores import LayerScores, layer_scores
from lensheads.results.head import Head
from lensheads.results.qk import AnswerQKMap, QKMap

MAX_DISTANCE = 2048
_TOKENS = 2048  # in one pass
_MASKED = -1e4


@torch.no_grad()
def qk_map(
    model: Model,
    layer: OneHead | Count | None = None,
    head: OneHead | Count | None = None,
    *,
    queries: Tokens | None = None,
    keys: Tokens | None = None,
    distance: Count | None = None,
    state: str | None = None,
) -> QKMap | AnswerQKMap:
    """What a head looks for: its score for each key token, from each query token.

    The head is "L3H0", (3, 0), a Head, or a layer and a number. With no options, a toy gives its
    scores from ANS to each digit at each position, and where its attention goes.

    queries, keys: tokens as text or ids, or a ready set. Each defaults to the other, or "names".
    distance: how far before the query the key stands, 1 by default. Rotary positions feel it.
    state: as for `ov_map`. Either way, the source goes through the layer's input norm.
    """
    adapter, vocabulary = open_model(model), Vocabulary(model)
    name = one_head(adapter, layer, head)
    if (task := task_of(model)) and all(x is None for x in (queries, keys, distance, state)):
        return answer_qk_maps(adapter, task, name.layer)[name.head]
    rows = source_ids(vocabulary, keys if queries is None else queries)
    columns = rows if keys is None or queries is None else source_ids(vocabulary, keys)
    farthest = min(MAX_DISTANCE, adapter.window - 1)
    distance = check_count("distance", 1 if distance is None else distance, 1, farthest)
    state, column = state_for(adapter, state), {token: i for i, token in enumerate(columns)}
    return QKMap(
        adapter.name,
        name,
        state,
        _scores(adapter, name, rows, columns, distance, state),
        list(map(vocabulary.label, rows)),
        list(map(vocabulary.label, columns)),
        own={i: column[token] for i, token in enumerate(rows) if token in column},
        distance=distance,
        by_distance=adapter.model.cfg.positional_embedding_type != "standard",
    )


def _scores(
    adapter: ModelAdapter,
    name: Head,
    queries: list[int],
    keys: list[int],
    distance: int,
    state: str,
) -> Float[Tensor, "query key"]:
    layer, head = name
    ids, place = torch.tensor(queries + keys).unique(return_inverse=True)
    states = source_states(adapter, ids.tolist(), layer, state)
    # Row i holds key i and, at its end, query i. The shorter list starts over.
    pairs = torch.arange(max(len(queries), len(keys)))
    query_of, key_of = pairs % len(queries), pairs % len(keys)
    rows = place[torch.stack([len(queries) + key_of] * distance + [query_of], dim=1)]

    def watch(rows: Tensor, product: float | None = None) -> LayerScores:
        run = partial(run_layer, adapter, layer, ids[rows], states[rows])
        return layer_scores(adapter, layer, run, product)

    bias, at_one = (float(watch(rows[:1], x).scores[0, head, -1, 0]) for x in (0.0, 1.0))
    if bias < _MASKED:
        raise LensheadsError(
            f"{name} cannot see a token at distance {distance}: its attention window is shorter."
        )
    parts = []
    for seen in map(watch, rows.split(max(1, _TOKENS // (distance + 1)))):
        ends = seen.queries[:, head, -1], seen.keys[:, head, 0], seen.scores[:, head, -1, 0]
        parts.append([end.to("cpu", torch.float32, copy=True) for end in ends])
    q, k, own = (torch.cat(part) for part in zip(*parts, strict=True))
    scores = _scaled(adapter, q[: len(queries)] @ k[: len(keys)].T, at_one - bias) + bias

    if not scores.isfinite().all():
        raise not_finite(adapter, "as attention scores")
    tolerance = 1e-3 if adapter.dtype.itemsize > 2 else 5e-2
    if (scores[query_of, key_of] - own).abs().max() > tolerance * scores.abs().max():
        raise ModelError(
            f"The scores of {name} of {adapter.name} are not a scaled product of a query and a "
            "key, so a QK map would be wrong."
        )
    return scores


def _scaled(adapter: ModelAdapter, products: Tensor, at_one: float) -> Tensor:
    """Products as scores, given the score of a product of 1. Gemma 2 caps them with a tanh."""
    cap = getattr(adapter.model.cfg, "attn_scores_soft_cap", None)
    if not cap or cap < 0:
        return products * at_one
    return cap * torch.tanh(products * math.atanh(at_one / cap))
