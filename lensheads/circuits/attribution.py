"""`lh.attribute`: each component's direct share of a logit.

With the final norm frozen at its observed scale, a logit is linear in the residual stream, which is
a sum of embeddings, head writes, MLP outputs and biases. It costs one forward pass.
The mean over the vocabulary is taken off, since the softmax ignores it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from einops import einsum
from jaxtyping import Float
from torch import Tensor

from lensheads.aliases import Count, Model, Prompts, Target, TemplateLike
from lensheads.causal.cases import Case, batches_of, by_prompt, cases_of, prefilled
from lensheads.causal.scopes import read_baselines
from lensheads.engine.layout import padded
from lensheads.engine.prefill import Prefiller
from lensheads.engine.prefix import PrefixCache
from lensheads.engine.suffix import SuffixRun
from lensheads.errors import ModelError, check_count
from lensheads.inputs.reading import Tokenized
from lensheads.inputs.targets import read_targeted, target_label
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.adapter import ModelAdapter
from lensheads.models.check import open_model
from lensheads.models.recorder import AttentionRecorder, LayerAttention
from lensheads.progress import progress_bar
from lensheads.results.attribution import Attribution
from lensheads.results.head import Head


def attribute(
    model: Model,
    tokens: Prompts,
    target: Target | None = None,
    *,
    against: Target | None = None,
    position: Count = -1,
    baseline: Prompts | None = None,
    centred: bool = True,
    template: TemplateLike = None,
    progress: bool = True,
) -> Attribution:
    """Split the logit of `target`, less that of `against`, over the model's components.

    tokens: any prompts. Items and a toy's lists bring their own target.
    target, against: text or ids, for all prompts or for each. Several tokens' logits are summed.
    position: the token whose prediction is split; by default the last.
    baseline: a prompt, or one for each, whose parts are subtracted.
    centred: take each logit less the mean of all logits. False gives the raw logit.
    """
    adapter = open_model(model)
    prompts = read_targeted(model, tokens, target, against, template)
    result = _attribution(adapter, prompts, position, centred, progress)
    if baseline is None:
        return result
    others = [
        replace(other, target=prompt.target, against=prompt.against)
        for prompt, other in zip(
            prompts, read_baselines(model, baseline, prompts, template), strict=True
        )
    ]
    return result.minus(_attribution(adapter, others, position, centred, progress))


class _Split(NamedTuple):
    parts: dict[str, Tensor]  # each [case]
    sources: list[Tensor]  # each [layer, head, source]
    logits: Tensor  # [case], the model's own


def _attribution(
    adapter: ModelAdapter, prompts: Sequence[Tokenized], position: Count, centred: bool, shown: bool
) -> Attribution:
    vocabulary = Vocabulary(adapter.model)
    cut = [_up_to(prompt, position) for prompt in prompts]
    cases = cases_of(cut)
    for i, case in enumerate(cases):  # a user's hooks are owed the rest of the prompt
        whole = prompts[case.prompt].ids
        cases[i] = replace(case, ids=whole) if len(case.steps) == 1 else case

    parts: dict[str, Tensor] = defaultdict(lambda: torch.zeros(len(cases)))
    logits, sources, prefiller = torch.zeros(len(cases)), dict[int, Tensor](), Prefiller(adapter)
    tokens = sum(len(case.ids) for case in cases)
    with progress_bar("Attributing", len(cases), tokens, shown=shown) as bar:
        for batch in batches_of(adapter, cases):
            chosen = [cases[i] for i in batch]
            split = _split(prefilled(prefiller, chosen), chosen, centred)
            logits[batch] = split.logits
            for name, share in split.parts.items():
                parts[name][batch] = share
            for case, credit in zip(chosen, split.sources, strict=True):
                credit = case.sign * _by_token(credit, cut[case.prompt])
                sources[case.prompt] = sources.get(case.prompt, 0) + credit
            bar.update(len(batch))

    differences = all(len(prompt.target) == len(prompt.against) for prompt in cut)
    kind = "centred logit" if centred and not differences else "logit"
    kind = f"summed {kind}" if any(len(prompt.target) > 1 for prompt in cut) else kind
    return Attribution(
        label=f"{'mean ' * (len(cut) > 1)}{kind} of {target_label(vocabulary, cut)}",
        model=adapter.name,
        names=list(parts),
        per_input=by_prompt(cases, torch.stack(list(parts.values()), dim=1)),
        logits=by_prompt(cases, logits),
        shape=adapter.shape,
        sources=[sources[i] for i in range(len(cut))],
        tokens=[vocabulary.pieces(prompt.ids) for prompt in cut],
        edits=list(map(repr, adapter.edits)),
    )


def _up_to(prompt: Tokenized, position: Count) -> Tokenized:
    length = len(prompt.ids)
    last = check_count("position", position, -length, length - 1) % length
    return Tokenized(prompt.ids[: last + 1], last, prompt.target, prompt.against)


def _by_token(credit: Tensor, prompt: Tokenized) -> Float[Tensor, "layer head source"]:
    """A longer target's later steps also read its earlier tokens, which share one last column."""
    length = len(prompt.ids)
    if max(len(prompt.target), len(prompt.against)) == 1:
        return credit
    return torch.cat([credit[..., :length], credit[..., length:].sum(-1, keepdim=True)], dim=-1)


@torch.no_grad()
def _split(prefix: PrefixCache, cases: Sequence[Case], centred: bool) -> _Split:
    """Each token, a rival too, is a step of its own, since a logit cap is not linear."""
    adapter = prefix.adapter
    rivals = [[] if case.rival is None else [case.rival] for case in cases]
    at = [[*c.steps, *c.steps[: len(r)]] for c, r in zip(cases, rivals, strict=True)]
    tokens, real = padded(
        [c.targets + r for c, r in zip(cases, rivals, strict=True)], adapter.device
    )
    signs = real.float()
    signs[[row for row, rival in enumerate(rivals) if rival], 1:] *= -1

    run = SuffixRun(prefix, [case.ids for case in cases], last=[case.steps[-1] for case in cases])
    steps, layers = run.layout.queries(at)[0], dict[int, LayerAttention]()
    stream: dict[tuple[int, str], Tensor] = {}

    def keep(site: tuple[int, str], activation: Tensor, first: int) -> None:
        stream[site] = (
            activation[:, :, 0].to(adapter.device).take_along_dim(steps[..., None], 1).float()
        )

    for layer in range(adapter.n_layers):
        for site in ("residual", "mlp", "per-layer input", "block output"):
            if adapter.site(layer, site):
                run.watch((layer, site), partial(keep, (layer, site)))
    recorder = AttentionRecorder(
        adapter,
        lambda seen: layers.update({seen.layer: seen.at(steps)}),
        checked=steps,
        final_scale=True,
    )
    every_logit = run.logits(at, recorder=recorder)
    logits = every_logit.take_along_dim(tokens[..., None], dim=-1)[..., 0]
    unembedding, bias = adapter.W_U.T[tokens].float(), adapter.b_U[tokens].float()
    if centred:
        logits = logits - every_logit.mean(dim=-1)
        unembedding, bias = (
            unembedding - adapter.mean_unembedding,
            bias - adapter.b_U.float().mean(),
        )
    if adapter.final_norm and adapter.final_norm.bias is not None:
        bias = bias + unembedding @ adapter.final_norm.bias.to(adapter.device)
    toward = adapter.through_final_norm(unembedding, layers[adapter.layers[0]].final_scale)

    positions = padded(at, adapter.device)[0]
    parts, credit = _parts(adapter, toward, stream, layers, positions, bias * adapter.logit_scale)
    linear = (
        _share(stream[adapter.n_layers - 1, "block output"], toward) + bias * adapter.logit_scale
    )
    if adapter.edits or adapter.hooked:
        parts["edits to the stream"] = linear - sum(parts.values())
    if adapter.logit_cap:
        parts["logit cap"] = logits - linear
    _require_sum(adapter, torch.stack(list(parts.values())), logits)

    by_source = torch.full((len(cases), *adapter.shape, run.layout.width), torch.nan)
    for layer, own in credit.items():
        by_source[:, layer] = einsum(own, signs, "b head step j, b step -> b head j").cpu()
    rows = zip(by_source, run.layout.shift, cases, strict=True)
    return _Split(
        {name: (part * signs).sum(dim=1).cpu() for name, part in parts.items()},
        [row[..., shift : shift + case.steps[-1] + 1] for row, shift, case in rows],
        (logits * signs).sum(dim=1).cpu(),
    )


def _parts(
    adapter: ModelAdapter,
    toward: Float[Tensor, "batch step d_model"],
    stream: dict[tuple[int, str], Tensor],
    layers: dict[int, LayerAttention],
    positions: Tensor,
    bias: Float[Tensor, "batch step"],
) -> tuple[dict[str, Tensor], dict[int, Tensor]]:
    """Each part as [batch, step], and each layer's credit as [batch, head, step, source]."""
    parts, credit = {"embedding": _share(stream[0, "residual"], toward) * adapter.carried(0)}, {}
    if adapter.W_pos is not None:
        parts["position"] = _share(adapter.W_pos[positions.to(adapter.W_pos.device)], toward)
        parts["embedding"] -= parts["position"]
    for layer in range(adapter.n_layers):
        mlp = stream.get((layer, "mlp"), torch.zeros(()))
        if seen := layers.get(layer):
            projection, direction = seen.projection, toward.to(seen.pattern.device)
            pulled = projection.pull(direction)
            credit[layer] = (seen.pattern.float() * seen.along(pulled)).to(adapter.device)
            heads = credit[layer].sum(dim=-1)
            if projection.added is not None:  # what an edit put there comes from no source
                added = replace(projection, gate=projection.added).pull(direction)
                heads = heads + einsum(added, "b step head d -> b head step").to(adapter.device)
            parts |= {str(Head(layer, h)): part for h, part in enumerate(heads.unbind(1))}
            silent = torch.zeros_like(pulled, dtype=adapter.dtype)
            bias = bias + _share(replace(projection, added=None).write(silent), toward)
        else:
            mixed = stream[layer, "block output"] - stream[layer, "residual"] - mlp
            parts[f"L{layer} linear attention"] = _share(mixed, toward)
        for site, name in (("mlp", "MLP"), ("per-layer input", "per-layer input")):
            if (layer, site) in stream:
                share = _share(stream[layer, site], toward)
                parts[f"L{layer} {name}"] = share * adapter.carried(layer)
    return parts | {"biases": bias}, credit


def _share(write: Tensor, toward: Tensor) -> Float[Tensor, "batch step"]:
    return (write.to(toward) * toward).sum(dim=-1)


def _require_sum(adapter: ModelAdapter, parts: Tensor, logits: Tensor) -> None:
    tolerance = 2e-3 if adapter.dtype.itemsize > 2 else 0.1
    if ((parts.sum(dim=0) - logits).abs() > tolerance * (1 + parts.abs().sum(dim=0))).any():
        raise ModelError(
            f"The parts do not add up to the logit of {adapter.name}. A hook that edits the final "
            "norm or the logits would do that, and so would an unknown model family."
        )
