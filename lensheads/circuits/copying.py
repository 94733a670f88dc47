"""`lh.copy_scores`: the share of tokens for which a head's write puts that very token among the
top 5 of the whole vocabulary (Wang et al., arXiv 2211.00593); and the same for the negated write.

As in that paper, the write goes through the final norm by itself, with the biases, so the score
does not depend on the head's strength. Layer 0 reads the embedding.

Most writes are beaten five times within the first few hundred tokens of the vocabulary. Those are
settled, so only the rest go on: the answer is exact, for a fraction of the full product.
"""

import torch
from einops import rearrange
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import linear

from lensheads.aliases import Count, Model, Tokens
from lensheads.circuits.sources import source_ids, state_for
from lensheads.circuits.writes import Writer, Writes
from lensheads.errors import check_count
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.check import open_model
from lensheads.models.norms import Norm
from lensheads.progress import progress_bar
from lensheads.results.logit_map import describe_tokens
from lensheads.results.weights import CopyScores

_WIDEST = 4096  # of the vocabulary's tokens in one product


@torch.no_grad()
def copy_scores(
    model: Model,
    tokens: Tokens | None = None,
    *,
    k: Count = 5,
    state: str | None = None,
    progress: bool = True,
) -> CopyScores:
    """Every head's copy score for `tokens`: text, ids, or "digits", "letters" or "names"."""
    adapter, vocabulary = open_model(model), Vocabulary(model)
    ids, k = source_ids(vocabulary, tokens), check_count("k", k, 1)
    first = "residual" if adapter.family.no_W_V else "embedding"
    states = {layer: "residual" if layer else first for layer in adapter.layers}
    if state is not None:
        states = dict.fromkeys(states, state_for(adapter, state))
    writer, own = Writer(adapter, ids), torch.tensor(ids, device=adapter.device)
    hits = torch.full((2, len(ids), *adapter.shape), torch.nan)
    with progress_bar("Copy scores", len(states), 0, shown=progress) as bar:
        for layer, layer_state in states.items():
            groups = writer.writes(layer, layer_state).in_groups(2 * len(ids) * _WIDEST)
            hits[:, :, layer] = torch.cat([_hits(group, own, k) for group in groups], dim=-1)
            bar.update()
    return CopyScores(
        "copy score",
        hits[0],
        unit=f"share in own top {k}",
        n_groups=adapter.n_groups,
        model=adapter.name,
        if_zero="no head puts any of these tokens in its own top",
        tokens=describe_tokens(list(map(vocabulary.label, ids))),
        negative_per_item=hits[1],
        states=states,
    )


def _hits(writes: Writes, own: Int[Tensor, " source"], k: int) -> Bool[Tensor, "2 source head"]:
    adapter, vectors = writes.adapter, writes.vectors()
    final, bias = torch.cat([vectors, -vectors]).flatten(0, 1), torch.zeros_like(adapter.b_U)
    if writes.typical:
        bias = adapter.b_U
        if adapter.final_norm:
            final = _normed(final, adapter.final_norm, adapter.model.cfg.eps)
    found = _in_top(final, adapter.W_U.T, bias, own.repeat(2 * len(vectors)), k)
    return rearrange(found.cpu(), "(sign head source) -> sign source head", sign=2, source=len(own))


def _normed(writes: Tensor, norm: Norm, eps: float) -> Tensor:
    """In float32, whatever the model's precision."""
    centred = writes - writes.mean(dim=-1, keepdim=True) if norm.centred else writes
    normed = norm.push(writes) * (centred.square().mean(dim=-1, keepdim=True) + eps).rsqrt()
    return normed if norm.bias is None else normed + norm.bias.to(normed.device)


def _in_top(
    final: Float[Tensor, "write d_model"],
    unembedding: Float[Tensor, "vocab d_model"],
    bias: Float[Tensor, " vocab"],
    own: Int[Tensor, " write"],
    k: int,
) -> Bool[Tensor, " write"]:
    """Whether fewer than k other tokens match or beat each write's own."""

    def logits(rows: Tensor, tokens: Tensor | slice) -> Tensor:
        return linear(rows, unembedding[tokens].float(), bias[tokens].float())

    distinct, column = own.unique(return_inverse=True)
    bar = logits(final, distinct).gather(1, column[:, None])
    beaten, alive = torch.zeros_like(own), torch.arange(len(own), device=own.device)
    start, size = 0, 128
    while len(alive) and start < len(unembedding):
        rivals = logits(final[alive], slice(start, start + size)) >= bar[alive]
        itself = ((own[alive] >= start) & (own[alive] < start + size)).nonzero()[:, 0]
        rivals[itself, own[alive[itself]] - start] = False
        beaten[alive] += rivals.sum(dim=1)
        alive = alive[beaten[alive] < k]
        start, size = start + size, min(2 * size, _WIDEST)
    return beaten < k
