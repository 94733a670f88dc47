"""What each head delivers from each source to each token of the answer.

    push = Σ_{j in source} u_y · (α_j W_O v_j) / (the final norm's scale)

This is LOCOS's credit, in real logits: u_y is the token's unembedding less the mean one, taken
back through the final norm. Each layer's credits are summed by source as the layer goes by.
"""

import math
from collections.abc import Sequence

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from lensheads.causal.cases import Case
from lensheads.engine.prefix import PrefixCache
from lensheads.engine.suffix import SuffixRun
from lensheads.errors import LensheadsError
from lensheads.models.adapter import FINAL_SCALE
from lensheads.models.recorder import AttentionRecorder, LayerAttention

MAX_PUSHES = 500_000_000  # 2 GB


@torch.no_grad()
def pushes(
    prefix: PrefixCache, case: Case, sources: Sequence[range]
) -> Float[Tensor, "step source layer head"]:
    adapter, prefix = prefix.adapter, prefix.fork()
    shape = len(case.steps), len(sources), *adapter.shape
    if math.prod(shape) > MAX_PUSHES:
        raise LensheadsError(
            f"{shape[0]:,} tokens of answer and {shape[1]:,} sources make {math.prod(shape):,} "
            f"pushes by head; the limit is {MAX_PUSHES:,}. Give part=, or fewer passages."
        )
    if prefix.cache is not None:  # only the answer's steps need their attention recorded
        prefix.extend([case.ids[prefix.width : case.steps[0]]])
    run = SuffixRun(prefix, [case.ids], last=[case.steps[-1]])
    steps = run.layout.queries([case.steps])[0]

    centred = adapter.W_U.T[case.targets].float() - adapter.mean_unembedding
    toward = adapter.through_final_norm(centred[None], torch.ones(()))
    owners = torch.tensor([index for index, source in enumerate(sources) for _ in source])
    positions = torch.tensor([position for source in sources for position in source])
    push = torch.full(shape, torch.nan)

    def add_up(seen: LayerAttention) -> None:
        seen, device = seen.at(steps), seen.pattern.device
        credit = seen.pattern.float() * seen.along(seen.projection.pull(toward.to(device)))
        credit = rearrange(credit, "1 head step j -> step j head")[:, positions]
        sums = credit.new_zeros(len(credit), len(sources), adapter.n_heads)
        push[:, :, seen.layer] = sums.index_add(1, owners.to(device), credit).cpu()

    def rescale(scale: Tensor, hook: object) -> None:
        push.div_(scale[0].float().cpu()[steps[0].cpu(), :, None, None])

    with adapter.running([(FINAL_SCALE, rescale)] if adapter.final_norm else []):
        recorder = AttentionRecorder(adapter, add_up, checked=steps)
        run.logits([case.steps], recorder=recorder, columns=[case.targets])
    return push
