"""`lh.attribute`: each component's share of a logit.

With the final norm frozen at its observed scale, a logit is linear in the residual stream, which is
a sum of embeddings, head writes, MLP outputs and biases. It costs one forward pass.
"""

from collections import defaultdict
from functools import partial
from typing import Any

import torch
from einops import einsum
from jaxtyping import Int
from torch import Tensor

from lensheads.engine.plan import Job, plan, progress_bar
from lensheads.engine.prefill import Prefiller
from lensheads.engine.prefix import PrefixCache
from lensheads.engine.suffix import SuffixRun
from lensheads.errors import LensheadsError, ModelError, check_count
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.adapter import ModelAdapter
from lensheads.models.check import open_model
from lensheads.models.recorder import AttentionRecorder, LayerAttention
from lensheads.results.attribution import Attribution
from lensheads.results.head import Head


def attribute(
    model: Any,
    tokens: Any,
    target: Any,
    *,
    against: Any = None,
    position: int = -1,
    baseline: Any = None,
    progress: bool = True,
) -> Attribution:
    """Split the logit of `target`, less that of `against`, over the model's components.

    tokens: one input or many, as digits, text, Items (up to their answers) or token ids.
    target, against: a token, as text or an id, or one for each input.
    position: where the logit is read; by default at the last token (ANS).
    baseline: an input, or one for each, whose parts are subtracted.
    """
    adapter = open_model(model)
    vocabulary = Vocabulary(model)

    def cut(given: Any) -> list[list[int]]:
        rows = vocabulary.inputs(given)
        ends = (check_count("position", position, -len(r), len(r) - 1) % len(r) for r in rows)
        return [row[: end + 1] for row, end in zip(rows, ends, strict=True)]

    rows = cut(tokens)

    def for_each(what: str, values: list[Any]) -> list[Any]:
        if len(values) not in (1, len(rows)):
            raise LensheadsError(f"Give one {what}, or one for each of the {len(rows)} inputs.")
        return values * (len(rows) // len(values))

    ids, names = [], []
    for wanted in [target] if against is None else [target, against]:
        wanted = wanted.tolist() if hasattr(wanted, "tolist") else wanted
        listed = wanted if isinstance(wanted, list | tuple) else [wanted]
        ids.append(for_each("token", list(map(vocabulary.one, listed))))
        names.append(
            repr(vocabulary.label(ids[-1][0])) if len(listed) == 1 else "each input's token"
        )
    targets = torch.tensor(ids).T

    label = f"{'mean ' if len(rows) > 1 else ''}logit of {' minus '.join(names)}"
    result = _split(adapter, rows, targets, label, progress)
    if baseline is None:
        return result
    return result.minus(_split(adapter, for_each("baseline", cut(baseline)), targets, "", progress))


def _split(
    adapter: ModelAdapter, rows: list[list[int]], targets: Tensor, label: str, shown: bool
) -> Attribution:
    parts: dict[str, Tensor] = defaultdict(lambda: torch.zeros(len(rows)))
    logits, sources = torch.zeros(len(rows)), dict[int, Tensor]()
    prefiller, jobs = Prefiller(adapter), [Job(row, len(row) - 1, len(row)) for row in rows]
    with progress_bar("Attributing", len(rows), sum(map(len, rows)), shown=shown) as bar:
        for batch in plan(adapter, jobs):
            chosen = [rows[i] for i in batch]
            prefix = prefiller.prefill([row[:-1] for row in chosen], longest=max(map(len, chosen)))
            shares, by_source, logits[batch] = _batch(
                prefix, chosen, targets[batch].to(adapter.device)
            )
            for name, share in shares.items():
                parts[name][batch] = share
            sources.update(zip(batch, by_source, strict=True))
            bar.update(len(batch))
    table = torch.stack(list(parts.values()), dim=1)
    tolerance = 2e-3 if adapter.dtype.itemsize > 2 else 0.1
    if ((table.sum(dim=1) - logits).abs() > tolerance * (1 + table.abs().sum(dim=1))).any():
        raise ModelError(
            f"The parts do not add up to the logit of {adapter.name}. A hook that edits the "
            "residual stream would do that, and so would an unknown model family."
        )
    return Attribution(label, list(parts), table, logits, [sources[i] for i in range(len(rows))])


@torch.no_grad()
def _batch(
    prefix: PrefixCache, rows: list[list[int]], targets: Int[Tensor, "batch token"]
) -> tuple[dict[str, Tensor], list[Tensor], Tensor]:
    """The parts, the heads' parts by source, and the model's own number. Each of the one or two
    tokens is a step of its own until the end, since a cap on the logits is not linear.
    """
    adapter, suffix = prefix.adapter, SuffixRun(prefix, rows)
    last = [[len(row) - 1] * targets.shape[1] for row in rows]
    steps, views = suffix.layout.queries(last)[0], list[LayerAttention]()
    stream: dict[tuple[int, str], Tensor] = {}

    def keep(key: tuple[int, str], x: Tensor) -> None:
        x = x.reshape(len(rows), -1, x.shape[-1]).to(adapter.device)  # OPT flattens its MLP's input
        stream[key] = x.take_along_dim(steps[..., None], dim=1).float()

    hooks = [
        adapter.hook(layer, site, partial(keep, (layer, site)))
        for layer in range(adapter.n_layers)
        for site in ("input", "mlp", "output")
        if adapter.site(layer, site)
    ]
    recorder = AttentionRecorder(
        adapter, lambda view: views.append(view.at(steps)), checked=steps, final_scale=True
    )
    logits = suffix.logits(last, hooks, recorder=recorder).take_along_dim(
        targets[..., None], dim=-1
    )[..., 0]
    unembedding = adapter.W_U.T[targets].float()
    toward = adapter.through_final_norm(unembedding, views[0].final_scale)

    def share(x: Tensor) -> Tensor:
        return (x.to(toward) * toward).sum(dim=-1)

    parts = {"embedding": share(stream[0, "input"])}
    if adapter.W_pos is not None:
        parts["position"] = share(adapter.W_pos[torch.tensor(last)])
        parts["embedding"] -= parts["position"]
    bias = adapter.b_U[targets].float()
    if adapter.final_norm and adapter.final_norm.bias is not None:
        bias = bias + unembedding @ adapter.final_norm.bias.to(adapter.device)
    bias = bias * adapter.logit_scale

    sign = torch.tensor([1.0, -1.0], device=adapter.device)[: targets.shape[1]]
    by_source = torch.full((len(rows), *adapter.shape, suffix.layout.width), torch.nan)
    view_of = {view.layer: view for view in views}
    for layer in range(adapter.n_layers):
        mlp = stream.get((layer, "mlp"), torch.zeros(()))
        if view := view_of.get(layer):
            pulled = view.projection.pull(toward.to(view.pattern.device))
            credit = (view.pattern.float() * view.along(pulled)).to(adapter.device)
            by_source[:, layer] = einsum(credit, sign, "b head token j, token -> b head j").cpu()
            parts |= {str(Head(layer, h)): c for h, c in enumerate(credit.sum(dim=-1).unbind(1))}
            bias = bias + share(
                view.projection.write(torch.zeros_like(pulled, dtype=adapter.dtype))
            )
        else:
            mixed = stream[layer, "output"] - stream[layer, "input"] - mlp
            parts[f"L{layer} linear attention"] = share(mixed)
        if (layer, "mlp") in stream:
            parts[f"L{layer} MLP"] = share(mlp)
    parts["biases"] = bias
    if cap := adapter.logit_cap:
        uncapped = torch.stack(list(parts.values())).sum(dim=0)
        parts["logit cap"] = cap * torch.tanh(uncapped / cap) - uncapped

    spans = zip(by_source, suffix.layout.shift, rows, strict=True)
    sources = [credit[..., shift : shift + len(row)] for credit, shift, row in spans]
    return (
        {name: (part @ sign).cpu() for name, part in parts.items()},
        sources,
        (logits @ sign).cpu(),
    )
