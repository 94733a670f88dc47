"""`lh.copy_scores`: the share of tokens for which a head's write puts that very token among the
top 5 of the whole vocabulary (Wang et al., arXiv 2211.00593); and the same for the negated write.

Most writes are beaten five times within the first few hundred tokens of the vocabulary. Those are
settled, so only the rest go on: the answer is exact, for a fraction of the full product.
"""

from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from lensheads.circuits.writes import Writer
from lensheads.engine.plan import progress_bar
from lensheads.errors import check_count
from lensheads.models.check import open_model
from lensheads.results.copying import CopyScores

_ROWS = 4096  # writes in one product


@torch.no_grad()
def copy_scores(
    model: Any, tokens: Any = None, *, k: int = 5, state: str | None = None, progress: bool = True
) -> CopyScores:
    """Every head's copy score for `tokens`: text, ids, or "digits", "letters" or "names"."""
    adapter = open_model(model)
    writer, k = Writer(adapter, tokens, state), check_count("k", k, 1)
    own = torch.tensor(writer.sources, device=adapter.device)
    hits = torch.full((2, *adapter.shape, len(own)), torch.nan)
    groups = torch.arange(adapter.n_heads).split(max(1, _ROWS // (2 * len(own))))
    with progress_bar("Copy scores", len(adapter.layers), 0, shown=progress) as bar:
        for layer in adapter.layers:
            for heads in groups:
                writes = writer.writes(layer, heads.tolist())
                with adapter.running():
                    final = writer.final(layer, torch.stack([writes, -writes])).flatten(0, 2)
                    found = _in_top(writer, layer, final, own.repeat(2 * len(heads)), k)
                hits[:, layer, heads] = found.view(2, len(heads), -1).float().cpu()
            bar.update()
    positive, negative = hits.permute(0, 3, 1, 2)
    return CopyScores(
        "copy score",
        positive,
        unit=f"share in own top {k}",
        n_groups=adapter.n_groups,
        model=adapter.name,
        if_zero="no head puts any of these tokens in its own top",
        negative_per_item=negative,
        states={layer: writer.state(layer) for layer in adapter.layers},
    )


def _in_top(
    writer: Writer,
    layer: int,
    final: Float[Tensor, "write d_model"],
    own: Int[Tensor, " write"],
    k: int,
) -> Bool[Tensor, " write"]:
    """Whether fewer than k other tokens match or beat each write's own."""
    distinct, column = own.unique(return_inverse=True)
    bar = writer.logits(layer, final, distinct.tolist()).gather(1, column[:, None])
    beaten, alive = torch.zeros_like(own), torch.arange(len(own), device=own.device)
    start, size = 0, 128
    while len(alive) and start < writer.vocabulary.size:
        rivals = writer.logits(layer, final[alive], slice(start, start + size)) >= bar[alive]
        itself = ((own[alive] >= start) & (own[alive] < start + size)).nonzero()[:, 0]
        rivals[itself, own[alive[itself]] - start] = False
        beaten[alive] += rivals.sum(dim=1)
        alive = alive[beaten[alive] < k]
        start, size = start + size, min(2 * size, 4096)
    return beaten < k
