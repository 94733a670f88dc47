"""A short run, once for each model, that tests what the adapter assumes about it."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from lensheads.errors import LensheadsError, ModelError
from lensheads.models.adapter import ModelAdapter
from lensheads.models.agreement import Routes
from lensheads.models.lora import is_adapted
from lensheads.models.recorder import AttentionRecorder, LayerAttention
from lensheads.models.support import quantisation, unreadable


def open_model(model: Any, *, analysis: bool = True) -> ModelAdapter:
    """The adapter of a model whose attention is causal and whose writes add up."""
    adapter = ModelAdapter(model)
    kind = adapter.device.type
    if analysis and torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
        raise LensheadsError(
            "torch.autocast would round the sums that lensheads takes in float32. Call it outside "
            "that block, and for speed, load the model with dtype='bfloat16'."
        )
    if adapter.dtype == torch.float64:
        raise ModelError(
            f"{adapter.name} is in float64, and lensheads computes in float32. Cast it with "
            ".to(torch.float32), or give lh.load dtype='float32'."
        )
    if any(weight._version != version for weight, version in adapter.handle.copied):
        raise ModelError(
            f"The attention weights of {adapter.name} have changed since lh.load, and on this "
            "family TransformerLens works from copies of them. Call lh.load again."
        )
    with adapter.handle.held():
        if not adapter.handle.checked:
            _check(adapter)
    return adapter


def _check(adapter: ModelAdapter) -> None:
    handle = adapter.handle
    if len(adapter.W_U) != adapter.model.cfg.d_model:
        raise ModelError(
            f"{adapter.name} projects the residual stream to another width before its "
            "unembedding, so a head's write cannot be read as logits."
        )
    if adapter.is_hugging_face:
        _require_readable_weights(adapter)
    try:
        _require_sums(adapter)
    except (RuntimeError, KeyError, AttributeError) as error:
        raise ModelError(f"{adapter.name} is not built as lensheads expects: {error}") from error
    if adapter.is_hugging_face:
        routes = Routes(adapter)
        handle.continues_cache = adapter.family.continues_cache and routes.continues_cache()
        handle.skips_layers = routes.skips_layers()
    handle.checked = True


def _require_readable_weights(adapter: ModelAdapter) -> None:
    """A bridge that the user made may hold what `lh.load` would have put right."""
    inner, advice = adapter.model.original_model, "lh.load(model, tokenizer=tokenizer)"
    if method := quantisation(inner.config):
        raise unreadable(adapter.name, method)
    if adapter.family.bare_norms and not hasattr(adapter.model.ln_final, "hook_scale"):
        raise ModelError(
            f"TransformerLens hides the scales of the norms of {adapter.name}. "
            f"Make the bridge with lh.load(name) or {advice}, which shows them."
        )
    idle = {module for module in adapter.modules.values() if is_adapted(module)}
    if not idle:
        return
    # Only in a block's own linear layers is an adapter both run and read.
    inside = idle.intersection(adapter.model.blocks.modules())
    with adapter.inspecting([((m, "after"), lambda ran, *_: idle.discard(ran)) for m in inside]):
        adapter.forward(torch.arange(2, device=adapter.device)[None])
    if idle:
        raise ModelError(
            f"This bridge leaves out part of the PEFT adapter of {adapter.name}. Give the PEFT "
            f"model to {advice}, which merges it."
        )


def _require_sums(adapter: ModelAdapter) -> None:
    unseen = set(adapter.layers)

    def look_back_only(seen: LayerAttention) -> None:
        unseen.discard(seen.layer)
        if seen.pattern.triu(diagonal=1).gt(1e-6).any():
            raise ModelError(f"{adapter.name} attends to later tokens: it is not a causal model.")

    tokens = torch.arange(3, device=adapter.device)[None]
    recorder = AttentionRecorder(adapter, look_back_only, checked=tokens)
    stream: dict[tuple[int, str], Tensor] = {}
    hooks = [
        adapter.hook(layer, site, partial(stream.__setitem__, (layer, site)))
        for layer in adapter.layers
        for site in ("residual", "attention", "mlp", "per-layer input", "block output")
        if adapter.site(layer, site)
    ]
    sizes: list[int] = []

    def see_output(block: Any, args: Any, output: Any) -> None:
        sizes.append(0 if isinstance(output, Tensor) else len(output))

    hooks += [((block, "after"), see_output) for block in adapter.model.blocks]
    with adapter.inspecting(recorder.hooks() + hooks):
        adapter.forward(tokens)
    adapter.handle.block_outputs = sizes
    recorder.confirm()
    if unseen:
        raise ModelError(f"Layer {min(unseen)} of {adapter.name} shows no attention pattern.")
    for layer in adapter.layers:
        parts = [t.float().flatten().cpu() for (at, _), t in stream.items() if at == layer]
        output = parts.pop() / adapter.stream_scales[layer]
        if (sum(parts) - output).norm() > 0.03 * max(part.norm() for part in parts):
            raise ModelError(
                f"Layer {layer} of {adapter.name} does not add its attention and MLP outputs to "
                "the residual stream, so a head's credits do not add up to what reaches the logits."
            )
