"""The one recipe: give each source token credit, sum over the fact, subtract a baseline.

Credits are reduced as each layer goes by, so no attention map outlives its layer.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from einops import einsum
from jaxtyping import Float
from torch import Tensor

from lensheads.detectors.detector import Credit, Detector, Reading, Steps
from lensheads.engine.layout import Layout
from lensheads.errors import LensheadsError
from lensheads.inputs.prompt import Prompt
from lensheads.models.adapter import ModelAdapter
from lensheads.models.recorder import LayerAttention

Terms = Float[Tensor, "2 item layer head"]


class CreditSums:
    """Sums credits over one run of a batch of prompts.

    For the rows in `detailed`, it also keeps every head's credit for each source token.
    """

    def __init__(
        self,
        adapter: ModelAdapter,
        prompts: Sequence[Prompt],
        layout: Layout,
        detectors: Sequence[Detector],
        *,
        views: Sequence[Detector] = (),
        detailed: Sequence[int] = (),
        final_norm: bool = False,
    ) -> None:
        self.adapter, self.prompts, self.layout = adapter, prompts, layout
        self.detectors, self.views, self.detailed = detectors, views if detailed else (), detailed
        kinds = dict.fromkeys(d.at for d in (*self.detectors, *self.views))
        self.steps = {at: Steps(adapter, prompts, layout, at, final_norm) for at in kinds}
        self._fact = layout.columns([prompt.fact for prompt in prompts])[0]
        self._rest = {
            d.name: self._rest_weights(d) for d in detectors if d.baseline in ("context", "visible")
        }
        self._sums: dict[tuple[str, str | int], dict[int, Tensor]] = defaultdict(dict)

    @torch.no_grad()
    def read(self, seen: LayerAttention) -> None:
        device = seen.pattern.device
        readings = {at: Reading(seen, steps) for at, steps in self.steps.items()}
        for detector in self.detectors:
            at = detector.at
            reading = readings[at] if detector.pure else Reading(seen, self.steps[at])
            credit = _credit(detector, reading)
            fact = self._fact.to(device)[:, None, None]
            on_fact = credit.take_along_dim(fact, dim=-1)
            self._sums[detector.name, "fact"][seen.layer] = self._mean(detector, on_fact)
            if (rest := self._rest.get(detector.name)) is not None:
                baseline = einsum(credit, rest.to(device), "b head step j, b step j -> b head")
                self._sums[detector.name, "baseline"][seen.layer] = baseline
        for detector in self.views:
            by_source = self._mean(detector, _credit(detector, readings[detector.at]))
            for row in self.detailed:
                first = self.layout.shift[row]
                kept = by_source[row, :, first : first + self.prompts[row].start]
                self._sums[detector.name, row][seen.layer] = kept.to("cpu", copy=True)

    def terms(self, detector: Detector, null: "CreditSums | None" = None) -> Terms:
        """Each prompt's fact and baseline terms. `null` holds the sums of the "N/A" run."""
        return torch.stack([own.sum(dim=-1) for own in self.by_token(detector, null)], dim=1)

    def by_token(
        self, detector: Detector, null: "CreditSums | None" = None
    ) -> list[Float[Tensor, "2 layer head _token"]]:
        """The same for each token of the fact. A baseline from the rest is shared out evenly."""
        on_fact = self._stacked(detector.name, "fact")  # [layer, batch, head, token]
        if detector.baseline == "null":
            assert null
            against = null._stacked(detector.name, "fact")
        else:
            against = on_fact * 0
        rest = self._stacked(detector.name, "baseline") if detector.name in self._rest else None

        terms = []
        for row, prompt in enumerate(self.prompts):
            tokens = prompt.fact
            fact, baseline = (t[:, row, :, : len(tokens)] for t in (on_fact, against))
            if detector.keep:
                difference, kept = fact - baseline, torch.zeros_like(fact)
                for part in prompt.fact_parts:
                    span = slice(first := tokens.index(part[0]), first + len(part))
                    kept[..., span] = detector.keep(difference[..., span])
                fact, baseline = fact * kept, baseline * kept
            if rest is not None:
                baseline = (rest[:, row, :, None] / len(tokens)).expand_as(fact)
            terms.append(torch.stack([fact, baseline]))
        return terms

    def detail(self, view: Detector, row: int) -> Float[Tensor, "layer head source"]:
        return self._stacked(view.name, row)

    def _mean(self, detector: Detector, credit: Credit) -> Float[Tensor, "batch head source"]:
        weights = self.steps[detector.at].weights.to(credit.device)
        return einsum(credit, weights, "b head step j, b step -> b head j")

    def _rest_weights(self, detector: Detector) -> Float[Tensor, "batch step source"]:
        """|F| / |R| on each source in R, times the step's share of the average."""
        layout, steps = self.layout, self.steps[detector.at]
        fact = layout.mask([prompt.fact for prompt in self.prompts])[:, None]
        if detector.baseline == "context":
            pool = layout.mask([prompt.context for prompt in self.prompts])[:, None]
        else:
            columns = torch.arange(layout.width, device=layout.device)
            pool = (steps.tokens >= 0)[:, None] & (
                columns <= steps.queries[..., None] + layout.first
            )
        rest = pool & ~fact
        if not rest.any(dim=-1).all():
            raise LensheadsError("The context's tokens are all fact. Add other sentences to it.")
        ratio = fact.sum(dim=-1, keepdim=True) / rest.sum(dim=-1, keepdim=True)
        return rest * ratio * steps.weights[..., None]

    def _stacked(self, name: str, part: str | int) -> Tensor:
        """All layers, with NaN for those that have no attention."""
        by_layer = self._sums[name, part]
        if len(by_layer) < len(self.adapter.layers):
            raise LensheadsError("The hooks have not seen every layer yet. Run the model first.")
        seen = torch.stack(
            [by_layer[layer].to(self.adapter.device) for layer in self.adapter.layers]
        )
        if not seen.isfinite().all():
            raise LensheadsError(f"The credit of {name!r} is NaN or infinite on this input.")
        stacked = torch.full((self.adapter.n_layers, *seen.shape[1:]), torch.nan)
        stacked[self.adapter.layers] = seen.cpu()
        return stacked


def _credit(detector: Detector, reading: Reading) -> Credit:
    credit, shape = detector.credit(reading), reading.attention.shape
    sizes = getattr(credit, "shape", ())
    if len(sizes) != 4 or any(n not in (1, full) for n, full in zip(sizes, shape, strict=True)):
        raise LensheadsError(
            f"The credit of {detector.name!r} must be [batch, head, step, source], "
            f"here {tuple(shape)}, but has shape {tuple(sizes)}."
        )
    return torch.as_tensor(credit).to(reading.attention).expand(shape)
