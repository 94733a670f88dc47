"""The model at a typical moment, so that the way from a head to the logits is a fixed linear map.

A norm divides by a scale that depends on the whole stream, and a gate depends on the query. Each
is frozen at its median over one short passage, without the first token, whose stream is far
larger than the others'. That costs one forward pass, which is kept until the model changes.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Int
from torch import Tensor

from lensheads.inputs.tokens import encode_plain
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.adapter import ModelAdapter
from lensheads.models.changes import snapshot
from lensheads.models.recorder import AttentionRecorder, LayerAttention

PASSAGE = (
    "The ferry left the harbour at seven, and by noon Maria could see the island. Her brother "
    "had written in March that the old school was for sale, so she had brought the plans, two "
    'hundred dollars and a camera. "Is it far from here?" she asked the driver. He said that '
    "it was about three miles, but that the road had been closed since the storm."
)
_LONGEST = 128


@dataclass(frozen=True)
class Typical:
    final_scale: Tensor | None
    scales: dict[int, Tensor]  # by layer, of a norm after attention
    gates: dict[int, Tensor]  # by layer: [1, 1, head, d_head]

    @classmethod
    def of(cls, adapter: ModelAdapter) -> "Typical":
        _edits, *weights = snapshot(adapter)
        kept = adapter.handle.typical
        if kept is None or kept[0] != weights:
            kept = adapter.handle.typical = weights, cls._measure(adapter)
        return kept[1]

    @classmethod
    def _measure(cls, adapter: ModelAdapter) -> "Typical":
        tokens, layers = typical_tokens(adapter).to(adapter.device), list[LayerAttention]()
        with adapter.inspecting(
            AttentionRecorder(adapter, layers.append, final_scale=True).hooks()
        ):
            first = torch.zeros_like(tokens[:, :1])  # one logit takes the pass to the final norm
            adapter.forward(tokens, logits_at=first, columns=first)
        final_scale, projections = layers[0].final_scale, {v.layer: v.projection for v in layers}
        return cls(
            None if final_scale is None else _median(final_scale).squeeze(),
            {n: _median(p.scale).squeeze() for n, p in projections.items() if p.scale is not None},
            {n: _median(p.gate) for n, p in projections.items() if p.gate is not None},
        )


def typical_tokens(adapter: ModelAdapter) -> Int[Tensor, "row position"]:
    """The passage; or with no tokenizer, a toy's own lists, or seeded random ids."""
    vocabulary, length = Vocabulary(adapter.model), min(_LONGEST, adapter.window)
    if adapter.model.tokenizer is not None:
        ids = vocabulary.bos() + encode_plain(adapter.model.tokenizer, PASSAGE)
        return torch.tensor([ids[:length]])
    if task := vocabulary.task:
        return task.tokens(task.typical(32))
    generator = torch.Generator().manual_seed(0)
    return torch.randint(vocabulary.size, (_LONGEST // length, length), generator=generator)


def _median(seen: Tensor) -> Tensor:
    """Over rows and positions, whose axes stay."""
    later = seen[:, 1:] if seen.shape[1] > 1 else seen
    return later.float().flatten(0, 1).median(dim=0).values[None, None]
