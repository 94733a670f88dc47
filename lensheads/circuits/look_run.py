"""What `lh.look` keeps of a run, and the logits that follow from it.

With every norm frozen at the scale that it had in the run, a head's way to the logits is linear:

    write_j = (u_y − ū) · final_norm(W_O v_j)       push_j = α_j · write_j

u_y is token y's column of the unembedding. ū is the mean column, which the softmax ignores, or a
rival's column. Pushes toward one token need that column alone. Only `extremes` and `logprobs`
read them all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from einops import einsum
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import linear, pad

from lensheads.errors import LensheadsError
from lensheads.models.adapter import ModelAdapter
from lensheads.models.kernels import fast_kernels
from lensheads.models.norms import Norm
from lensheads.models.recorder import LayerAttention
from lensheads.results.head import Head
from lensheads.results.look_parts import Goal

_AT_ONCE = 384  # rows whose logits are held together
_COLUMNS = 8192  # of the unembedding, which are made float32 together


@dataclass(frozen=True, eq=False)
class RecordedRun:
    """A row is one of the kept positions. The matrices are the model's own, not copies."""

    layers: dict[int, LayerAttention]
    final: Float[Tensor, "row d_model"]  # what the unembedding got
    logits: Tensor | None  # the model's own, where a user's hook may have changed them
    W_U: Float[Tensor, "d_model vocab"]
    b_U: Float[Tensor, " vocab"]
    logit_scale: float
    logit_cap: float | None
    final_norm: Norm | None
    to_logits: Float[Tensor, " row"]  # the logit scale, over the final norm's scale
    samples: list[Tensor]  # of the matrices, as they were in the run

    @classmethod
    def of(
        cls,
        adapter: ModelAdapter,
        layers: dict[int, LayerAttention],
        final: Tensor,
        scale: Tensor | None = None,
        logits: Tensor | None = None,
    ) -> "RecordedRun":
        scale = final.new_ones(len(final)) if scale is None else scale.flatten()
        unembedding = adapter.W_U, adapter.b_U.clone(), adapter.logit_scale, adapter.logit_cap
        norm = _alone(adapter.final_norm)
        run = cls(layers, final, logits, *unembedding, norm, adapter.logit_scale / scale, [])
        return replace(run, samples=[sample.clone() for sample in run._sampled()])

    def logprobs(self) -> Iterator[Float[Tensor, " vocab"]]:
        """The model's prediction at each row."""
        if self.logits is not None:
            yield from self.logits.log_softmax(dim=-1)
            return
        self._require_same_weights()
        for final in self.final.split(_AT_ONCE):
            logits = (self._unembedded(final) + self.b_U) * self.logit_scale
            if cap := self.logit_cap:
                logits = cap * torch.tanh(logits / cap)
            yield from logits.log_softmax(dim=-1)

    def pattern(self, layer: int, rows: Sequence[int]) -> Float[Tensor, "head row source"]:
        return self.layers[layer].pattern[0, :, list(rows)].float().cpu()

    def toward(self, rows: Sequence[int], goals: Sequence[Goal]) -> Float[Tensor, "row d_model"]:
        """The residual direction that gives each row's goal in logits."""
        self._require_same_weights()
        columns = self.W_U.T[[goal.token for goal in goals]].float()
        for column, goal in zip(columns, goals, strict=True):
            column -= self._mean_column if goal.rival is None else self.W_U[:, goal.rival]
        columns = self.final_norm.pull(columns) if self.final_norm else columns
        return columns * self.to_logits[list(rows), None]

    def writes(
        self, layer: int, rows: Sequence[int], toward: Float[Tensor, "row d_model"]
    ) -> Float[Tensor, "head row source"]:
        """write_j: the push if the head attended to source j alone."""
        seen = self._at(layer, rows)
        return seen.along(seen.projection.pull(toward[None].to(seen.pattern.device)))[0].cpu()

    def totals(
        self, layer: int, rows: Sequence[int], toward: Float[Tensor, "row d_model"]
    ) -> Float[Tensor, "head row"]:
        """Each head's whole push. That includes what an edit added, which comes from no source."""
        seen = self._at(layer, rows)
        pulled = replace(seen.projection, gate=None).pull(toward[None].to(seen.pattern.device))
        return einsum(pulled[0], _outputs(seen), "row head d, row head d -> head row").cpu()

    def extremes(
        self, places: Sequence[tuple[Head, int]], k: int
    ) -> tuple[Int[Tensor, "place 2 k"], Float[Tensor, "place 2 k"]]:
        """For each head and row: the k tokens that it promotes most, the k that it suppresses
        most, and their logits.
        """
        self._require_same_weights()
        tokens, values = [], []
        for states in self._final_states(places).split(_AT_ONCE):
            logits = self._unembedded(states)
            ends = [logits.topk(k, largest=largest) for largest in (True, False)]
            mean = (states @ self._mean_column)[:, None, None]
            tokens.append(torch.stack([end.indices for end in ends], dim=1).cpu())
            values.append((torch.stack([end.values for end in ends], dim=1) - mean).cpu())
        return torch.cat(tokens), torch.cat(values)

    def _unembedded(self, states: Float[Tensor, "n d_model"]) -> Float[Tensor, "n vocab"]:
        with fast_kernels(self.W_U):
            parts = [linear(states, part.float()) for part in self.W_U.T.split(_COLUMNS)]
        return torch.cat(parts, dim=1)

    def _final_states(self, places: Sequence[tuple[Head, int]]) -> Float[Tensor, "place d_model"]:
        """Each write as the unembedding gets it."""
        states = self.to_logits.new_empty(len(places), len(self.W_U))
        for layer in {head.layer for head, _ in places}:
            here = [i for i, (head, _) in enumerate(places) if head.layer == layer]
            seen = self._at(layer, [places[i][1] for i in here])
            heads = torch.tensor([places[i][0].head for i in here])
            outputs = _outputs(seen)
            written = outputs.new_empty(len(here), len(self.W_U))
            for head in heads.unique().tolist():
                own = heads == head
                written[own] = outputs[own, head] @ seen.projection.W_O[head].float()
            states[here] = seen.projection.finish(written[None])[0].to(states.device)
        states = self.final_norm.push(states) if self.final_norm else states
        return states * self.to_logits[[row for _, row in places], None]

    def _at(self, layer: int, rows: Sequence[int]) -> LayerAttention:
        seen = self.layers[layer].at(torch.tensor([list(rows)]))
        return replace(seen, values=seen.values.float())

    @cached_property
    def _mean_column(self) -> Float[Tensor, " d_model"]:
        parts = self.W_U.split(_COLUMNS, dim=1)
        return torch.stack([part.float().sum(dim=1) for part in parts]).sum(dim=0) / len(self.W_U.T)

    def _sampled(self) -> list[Tensor]:
        """A row and a column of each matrix. Training or a weight edit changes those."""
        matrices = [self.W_U, *(seen.projection.W_O for seen in self.layers.values())]
        return [edge for matrix in matrices for edge in (matrix[..., 0, :], matrix[..., 0])]

    def _require_same_weights(self) -> None:
        if not all(map(torch.equal, self.samples, self._sampled())):
            raise LensheadsError(
                "The model's weights have changed since this run. Call lh.look again."
            )


def joined(earlier: LayerAttention | None, new: LayerAttention, length: int) -> LayerAttention:
    """The rows of two runs as one, over `length` sources. The later run has every value."""
    missing = length - new.pattern.shape[-1]
    pattern = pad(new.pattern, (0, missing)) if missing else new.pattern
    projection = replace(new.projection, norm=_alone(new.projection.norm))
    if earlier is not None:
        pattern = torch.cat([earlier.pattern, pattern], dim=2)
        for name in ("gate", "scale", "added"):
            if (rows := getattr(projection, name)) is not None:
                both = torch.cat([getattr(earlier.projection, name), rows], dim=1)
                projection = replace(projection, **{name: both})  # type: ignore[arg-type]
    values = pad(new.values, (0, 0, 0, missing))  # also a copy, which frees the keys beside it
    return replace(new, pattern=pattern, values=values, projection=projection)


def _outputs(seen: LayerAttention) -> Float[Tensor, "row head d_head"]:
    z, added = seen.projection.gated(seen.read(seen.pattern)), seen.projection.added
    return (z if added is None else z + added)[0].float()


def _alone(norm: Norm | None) -> Norm | None:
    """Without its module, which does not pickle."""
    return norm and replace(norm, module=None)
