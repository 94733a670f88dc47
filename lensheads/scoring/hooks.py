"""The same detectors in TransformerLens's own idiom: as hooks, or on an ActivationCache."""

from collections.abc import Sequence
from typing import Any

import torch

from lensheads.aliases import Model
from lensheads.detectors import choose
from lensheads.detectors.detector import STEPS, Detector
from lensheads.detectors.recipe import CreditSums
from lensheads.engine.editor import Editor
from lensheads.engine.layout import Layout
from lensheads.errors import LensheadsError
from lensheads.inputs.prompt import Prompt
from lensheads.models.adapter import Hook, ModelAdapter
from lensheads.models.check import open_model
from lensheads.models.recorder import AttentionRecorder, LayerAttention
from lensheads.results.result import Result
from lensheads.results.trial import Trial, digest
from lensheads.scoring.method import Method
from lensheads.scoring.scorer import copyable


class Hooks:
    """The detectors' hook functions for one prompt.

        hooks = lh.Hooks(model, prompt)
        model.run_with_hooks(prompt.tokens, fwd_hooks=hooks.fwd_hooks)
        model.run_with_hooks(prompt.null.tokens, fwd_hooks=hooks.null_hooks)   # for qrhead
        result = hooks.result()

    `names` lists the hook points that they read, for a `names_filter`.
    """

    def __init__(
        self,
        model: Model,
        prompt: Prompt,
        *,
        detectors: Any = None,
        protocol: str = "default",
        final_norm: bool = False,
    ) -> None:
        self._adapter, self._prompt, self._named = open_model(model), prompt, detectors is not None
        chosen = choose(detectors, protocol, answered=bool(prompt.answer))
        self._method = Method(chosen, protocol, final_norm=final_norm)
        self._method.require_answers([] if prompt.answer else ["0"])
        if own := [detector.name for detector in chosen if detector.needs_runs]:
            raise LensheadsError(f"{own[0]} needs runs of its own, so use lh.score for it.")
        length, nulled = len(prompt.ids), self._method.nulled
        self._real = _Run(self._adapter, prompt, self._method.probed, final_norm, [length])
        # The "N/A" prompt may come with the reply or without it.
        shorter = prompt.question[-1] - prompt.null.question[-1]
        lengths = range(len(prompt.null.ids), length - shorter + 1)
        self._null = _Run(self._adapter, prompt.null, nulled, False, lengths) if nulled else None

        self.fwd_hooks: list[Hook] = self._real.recorder.hooks()
        self.null_hooks: list[Hook] = self._null.recorder.hooks() if self._null else []
        self.names = sorted(
            {n for name, _ in self.fwd_hooks for n in self._adapter.spellings(name)}
        )

    def result(self) -> Result:
        """The scores of the last run. Without the "N/A" run, the default set leaves qrhead out."""
        method, null = self._method, self._null.sums if self._null else None
        if not self._real.sums:
            raise LensheadsError("The hooks have seen nothing yet. Run the model with them first.")
        if method.nulled and null is None:
            rest = [detector for detector in method.detectors if detector.baseline != "null"]
            if self._named or not rest:
                raise LensheadsError(
                    f'{method.nulled[0].name} needs the "N/A" run too. Run prompt.null.tokens, '
                    "and give its cache as null_cache=, or run it with null_hooks."
                )
            method = Method(rest, method.protocol, final_norm=method.final_norm)
        for run in filter(None, (self._real, self._null)):
            run.recorder.confirm()
        prompt = self._prompt
        terms = [self._real.sums.terms(detector, null) for detector in method.detectors]
        trial = Trial.of(0, prompt.item, len(prompt.ids), copyable=copyable(prompt))
        settings = method.settings(
            self._adapter, prompt.template, digest([prompt.ids, prompt.fact])
        )
        return Result(settings, (trial,), torch.stack(terms, dim=1))


class _Run:
    """One whole-prompt run, whose length is known only when it starts."""

    def __init__(
        self,
        adapter: ModelAdapter,
        prompt: Prompt,
        detectors: list[Detector],
        final_norm: bool,
        lengths: Sequence[int],
    ) -> None:
        self.adapter, self.prompt, self.detectors, self.lengths = (
            adapter,
            prompt,
            detectors,
            lengths,
        )
        self.final_norm = final_norm
        self.sums: CreditSums | None = None
        steps = sorted({step for detector in detectors for step in STEPS[detector.at](prompt)})
        self.recorder = AttentionRecorder(
            adapter, self._read, checked=torch.tensor([steps]), final_scale=final_norm
        )

        self.recorder.output_edits = Editor(adapter, [0], 0).output_edits

    def replay(self, cache: Any) -> None:
        self.recorder.replay(cache)
        if not self._made_from_prompt(cache):
            raise LensheadsError("This cache was made from other tokens than the prompt's.")

    def _made_from_prompt(self, cache: Any) -> bool:
        adapter, ids = self.adapter, self.prompt.ids
        if adapter.is_bridge and (given := adapter.cached(cache, "embed.hook_in")) is not None:
            return bool(given[0, : len(ids)].tolist() == ids)
        if (embedded := adapter.cached(cache, "hook_embed")) is None:
            return True
        expected = adapter.model.W_E[ids].detach().float().to(embedded.device)
        alike = torch.cosine_similarity(embedded[0, : len(ids)].float(), expected, dim=-1)
        return bool((alike[expected.any(dim=-1)] > 0.99).all())  # some families scale embeddings

    def _read(self, seen: LayerAttention) -> None:
        batch, _, queries, sources = seen.pattern.shape
        if batch != 1 or queries != sources or queries not in self.lengths:
            raise LensheadsError(
                f"This run has {batch} × {queries} tokens, but the prompt has "
                f"1 × {len(self.prompt.ids)}. Run the model on exactly the prompt's tokens."
            )
        if seen.layer == self.adapter.layers[0]:
            layout = Layout([0], 0, seen.pattern.shape[-1], self.adapter.device)
            self.sums = CreditSums(
                self.adapter, [self.prompt], layout, self.detectors, final_norm=self.final_norm
            )
        assert self.sums
        self.sums.read(seen)


def score_cache(
    model: Model,
    prompt: Prompt,
    cache: Any,
    *,
    null_cache: Any = None,
    detectors: Any = None,
    protocol: str = "default",
    final_norm: bool = False,
) -> Result:
    """Score the cache of `prompt.tokens`. qrhead also needs that of `prompt.null.tokens`."""
    hooks = Hooks(model, prompt, detectors=detectors, protocol=protocol, final_norm=final_norm)
    hooks._real.replay(cache)
    if null_cache is not None and hooks._null:
        hooks._null.replay(null_cache)
    return hooks.result()
