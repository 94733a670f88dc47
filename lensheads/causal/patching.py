"""`lh.patch`: what changes if this part of the model saw the other prompt?

    value = m on the prompts − m with that one part taken from the baseline

m is the target's logit less its rival's (see cases.py). Later heads and MLPs respond, so this is a
part's total effect, where `lh.attribute` gives its direct one. Each part costs one pass over the
tokens from the first that differs, and over the layers from its own up.
"""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from lensheads import files
from lensheads.aliases import Count, Counts, Heads, Model, Prompts, Target, TemplateLike
from lensheads.causal.cases import Case, batches_of, by_prompt, cases_of, metric_name
from lensheads.causal.checkpoints import Checkpoints, checkpoints
from lensheads.causal.patcher import INPUTS, Patcher, Request
from lensheads.causal.scopes import (
    Scope,
    from_first_difference,
    on_baseline,
    read_baselines,
    require_aligned,
)
from lensheads.engine.edits import Edit
from lensheads.engine.prefill import Prefiller
from lensheads.errors import LensheadsError, check_choice
from lensheads.inputs.reading import Tokenized
from lensheads.inputs.targets import read_targeted, target_label
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.adapter import ModelAdapter
from lensheads.models.check import open_model
from lensheads.models.sites import HEAD_SITES, require_editable
from lensheads.progress import progress_bar
from lensheads.results.head import as_heads
from lensheads.results.patched import Patched

SITES = ("output", *INPUTS, "pattern", "mlp", "residual")


def patch(
    model: Model,
    tokens: Prompts,
    target: Target | None = None,
    *,
    baseline: Prompts,
    against: Target | None = None,
    site: str = "output",
    by_position: bool = False,
    into: Heads | None = None,
    via: str | Iterable[str] | None = None,
    layers: Counts | None = None,
    scope: str | None = None,
    start: Count | None = None,
    template: TemplateLike = None,
    out: files.PathLike | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Patched:
    """How far the target falls when each part in turn is taken from `baseline`.

    tokens, target, against: as for `lh.attribute`. Swap the two lists to restore, not damage.
    baseline: a prompt, or one for each.
    site: each head's "output", "query", "key", "value" or "pattern"; each layer's "mlp" output;
        or the "residual" stream entering each layer, which is always by position.
    by_position: patch one position at a time.
    into, via: patch only the direct path into these heads' "query", "key" or "value" (by default
        all three); or with into="logits", the direct path to the output.
    layers: the layers to patch; by default all.
    scope, start: the positions to patch, as for `lh.ablate`. A prompt and a baseline of different
        lengths can be patched only within their common ending.
    out: a folder to save into as the run goes. The same call continues an interrupted run.
    """
    adapter, where = open_model(model), Scope(scope, start)
    request = _request(adapter, site, by_position, into, via, layers)
    given = read_targeted(model, tokens, target, against, template)
    baselines = read_baselines(model, baseline, given, template)
    prompts = where.applied(given, baselines)
    require_aligned(model, prompts, baselines)
    if site == "pattern" and any(
        len(p.ids) != len(b.ids) for p, b in zip(prompts, baselines, strict=True)
    ):
        raise LensheadsError("A pattern covers the whole prompt, so its baseline must be as long.")
    cases = cases_of(from_first_difference(prompts, baselines))
    others = [on_baseline(case, baselines[case.prompt]) for case in cases]
    widest = max(prompts, key=lambda prompt: len(prompt.ids) - prompt.start)
    positions = list(range(widest.start, len(widest.ids))) if request.by_position else None

    settings = {"prompts": cases, "baselines": others, "options": [request, positions]}
    with checkpoints(out, "patch", adapter, settings, overwrite) as saved:
        falls, unpatched = _run(
            adapter, cases, others, request, len(positions or [0]), saved, progress
        )
        if torch.allclose(unpatched[0], unpatched[1], rtol=0, atol=1e-6):
            raise LensheadsError(
                f"The baseline changes nothing: the {metric_name(prompts)} is "
                f"{float(unpatched[0].mean()):.3g} on both. Change what decides the target."
            )
        vocabulary = Vocabulary(model)
        patched = Patched(
            model=adapter.name,
            site=site,
            into=request.into,
            via=list(request.via),
            scope=where.label(given),
            metric=metric_name(prompts),
            target=target_label(vocabulary, prompts),
            per_prompt=_shaped(falls, prompts, request),
            unpatched=unpatched[:2],
            right=unpatched[2].bool(),
            positions=positions,
            position_tokens=vocabulary.pieces(widest.ids)[widest.start :] if positions else [],
            groups=[prompt.prompt and prompt.prompt.item.group for prompt in prompts],
            tokens=[vocabulary.pieces(prompt.ids) for prompt in prompts],
            baseline_tokens=[vocabulary.pieces(other.ids) for other in baselines],
            edits=list(map(repr, adapter.edits)),
        )
        saved.finish(patched.write)
    return patched


def _request(
    adapter: ModelAdapter, site: str, by_position: bool, into: Any, via: Any, layers: Any
) -> Request:
    check_choice("site", site, SITES)
    present = adapter.layers
    if site not in HEAD_SITES:
        present = [layer for layer in range(adapter.n_layers) if adapter.site(layer, site)]
    if layers is not None:
        named = Edit("residual", layers, to=0)
        named.check(adapter)
        present = [layer for layer in present if layer in named.where]
    if not present:
        raise LensheadsError(f"{adapter.name} has no {site} to patch in these layers.")
    if into is not None and site == "residual":
        raise LensheadsError("A path starts at a head or an MLP, not at the residual stream.")
    to_heads = into is not None and not (isinstance(into, str) and into == "logits")
    if via is not None and not to_heads:
        raise LensheadsError("via= names the input of the heads that into= lists.")
    if to_heads:
        via = INPUTS if via is None else via
        via = list(dict.fromkeys([via] if isinstance(via, str) else via))
        if not (into := as_heads(into, adapter.shape, adapter.layers)) or not via:
            raise LensheadsError("into= needs at least one head, and via= one input.")
    for name in via or []:
        check_choice("input of a head", name, INPUTS)
    for name in {site, *(via or [])}:
        require_editable(adapter, name)
    return Request(site, present, bool(by_position) or site == "residual", into, via or [])


def _run(
    adapter: ModelAdapter,
    cases: Sequence[Case],
    others: Sequence[Case],
    request: Request,
    width: int,
    saved: Checkpoints,
    shown: bool,
) -> tuple[Float[Tensor, "prompt layer head position"], Float[Tensor, "3 prompt"]]:
    """Each part's fall in m; and `Patcher.unpatched`."""
    heads = adapter.n_heads if request.site in HEAD_SITES else 1
    falls = torch.full((len(cases), adapter.n_layers, heads, width), torch.nan)
    unpatched, prefiller = torch.zeros(3, len(cases)), Prefiller(adapter)
    work = sum(len(case.ids) - case.start for case in cases) * heads * len(request.layers) // 8

    def run_batch(batch: list[int], bar: Any) -> None:
        own, theirs = [cases[i] for i in batch], [others[i] for i in batch]
        patcher = cache(partial(Patcher, prefiller, own, theirs, request))  # unless all is saved
        unpatched[:, batch] = saved.get(f"{batch}", lambda: patcher().unpatched)

        def falls_at(layer: int) -> Tensor:
            return patcher().layer(layer, width)

        for layer in request.layers:
            falls[batch, layer] = saved.get(f"{batch} {layer}", partial(falls_at, layer))
            bar.update(len(batch))

    with progress_bar("Patching", len(cases) * len(request.layers), work, shown=shown) as bar:
        for batch in batches_of(adapter, cases):
            run_batch(batch, bar)
    return by_prompt(cases, falls), by_prompt(cases, unpatched.T).T


def _shaped(falls: Tensor, prompts: Sequence[Tokenized], request: Request) -> Tensor:
    """With only the axes that the request has, and NaN before each prompt's scope."""
    for own, prompt in zip(falls, prompts, strict=True):
        own[..., : -(len(prompt.ids) - prompt.start)] = torch.nan
    falls = falls if request.by_position else falls[..., 0]
    return falls if request.site in HEAD_SITES else falls[:, :, 0]
