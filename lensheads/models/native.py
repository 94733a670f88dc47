"""Attention-only models with no norm or bias, built from TransformerLens's native parts."""

from collections.abc import Mapping
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

from lensheads.errors import ModelError
from lensheads.models.adapter import require_bridge

# The weights of such a model, in TransformerLens's layout.
AXES = {
    "W_E": ("d_vocab", "d_model"),
    "W_pos": ("n_ctx", "d_model"),
    "W_Q": ("n_layers", "n_heads", "d_model", "d_head"),
    "W_K": ("n_layers", "n_heads", "d_model", "d_head"),
    "W_V": ("n_layers", "n_heads", "d_model", "d_head"),
    "W_O": ("n_layers", "n_heads", "d_head", "d_model"),
    "W_U": ("d_model", "d_vocab"),
}


def build(name: str, weights: Mapping[str, Tensor], tokenizer: Any = None) -> Any:
    """A TransformerBridge with these weights. Its sizes are read off their shapes."""
    require_bridge("A toy model")
    from transformer_lens.model_bridge import TransformerBridge

    sizes: dict[str, int] = {}
    for key, axes in AXES.items():
        for axis, size in zip(axes, weights[key].shape, strict=True):
            if sizes.setdefault(axis, size) != size:
                raise ModelError(f"{key} of {name} has a {axis} of {size}, not {sizes[axis]}.")
    with torch.random.fork_rng(devices=[]):  # booting draws weights, which we replace
        model = TransformerBridge.boot_native(
            sizes | {"attn_only": True, "normalization_type": None},
            tokenizer=tokenizer,
            device="cpu",
            model_name=name,
        )
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            if key.endswith("bias"):  # native models always have them
                parameter.zero_().requires_grad_(False)
        for key in ("W_E", "W_pos", "W_U"):
            getattr(model, key).copy_(weights[key])
        for layer, block in enumerate(model.blocks):
            for part in "qkv":
                matrix = rearrange(weights[f"W_{part.upper()}"][layer], "h m d -> (h d) m")
                getattr(block.attn, part).weight.copy_(matrix)
            block.attn.o.weight.copy_(rearrange(weights["W_O"][layer], "h d m -> m (h d)"))
    return model.eval()


def weights_of(model: Any) -> dict[str, Tensor]:
    """The weights from which `build` makes this model again."""
    cfg = model.cfg
    biased = any(p.any() for key, p in model.named_parameters() if key.endswith("bias"))
    plain = cfg.attn_only and cfg.positional_embedding_type == "standard"
    if not plain or cfg.normalization_type or model.tokenizer is not None or biased:
        raise ModelError(
            "Only a toy with learned positions and no MLP, norm, bias or tokenizer "
            "can be saved this way."
        )
    weights = {key: getattr(model, key).detach().cpu().contiguous().clone() for key in AXES}
    # Local attention, another scale or a hook would all be lost in silence.
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(cfg.d_vocab, (4, min(cfg.n_ctx, 512)), generator=generator)
    with torch.no_grad():
        logits = model(tokens.to(model.W_U.device)).cpu()
        again = build(cfg.model_name, weights)(tokens)
    tolerance = 1e-3 if logits.element_size() >= 4 else 0.1
    if (logits - again).abs().max() > tolerance * again.abs().max():
        raise ModelError(
            "This model's weights alone do not give its logits, so it cannot be saved as a toy. "
            "Take off any hooks; a toy has plain causal attention."
        )
    return weights
