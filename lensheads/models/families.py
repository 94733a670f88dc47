"""What sets a model family apart, where TransformerLens does not say it.

A family needs no entry if its config and its hook points tell the whole story. Sliding windows,
experts, a norm after attention, a gate, a multiplier and scaled or capped logits are all read from
there, and `check.py` refuses a model that was read wrongly.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

# The hook point of each site, within a block.
HOOKS = {
    "residual": "hook_resid_pre",
    "query": "attn.hook_q",
    "rotated query": "attn.hook_rot_q",
    "key": "attn.hook_k",
    "value": "attn.hook_v",
    "pattern": "attn.hook_pattern",
    "gate": "attn.hook_q_gate",
    "output": "attn.hook_z",
    "attention": "hook_attn_out",
    "mlp": "hook_mlp_out",
    "per-layer input": "post_per_layer_input_norm.hook_out",
    "block output": "hook_resid_post",
}


@dataclass(frozen=True)
class Family:
    # Loading
    unsupported: str | None = None  # why lensheads refuses it
    runs_as: str | None = None  # the `model_type` with the same layers that TransformerLens knows
    needs_float32: bool = False  # half precision changes which heads rank first
    bare_norms: bool = False  # TransformerLens gives its RMS norms no `hook_scale`, so we add one

    # Reading
    hooks: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the first that it has
    heads_first: tuple[str, ...] = ()  # the sites that come as [batch, head, position, width]
    no_W_V: str | None = None  # why its values are not the stream times a matrix
    stream_scale: str | None = None  # the number by which each block multiplies the whole stream
    norms_after: bool = (
        False  # it has no norm before attention; in a HookedTransformer, `ln1` follows
    )

    # Running
    pads: bool = True  # padding on the left changes nothing
    continues_cache: bool = True  # False where half precision would hide the fault from the check


_LATENT = Family(
    hooks={"query": ("attn.q_b_proj.hook_out", "attn.q_proj.hook_out"), "rotated query": ()},
    heads_first=("key", "value"),
    no_W_V="its values come from a normalised latent vector",
)
_GEMMA4 = Family(
    bare_norms=True,
    # In some layers one matrix gives both the keys and the values.
    hooks={"key": ("attn.k_norm.hook_in",), "value": ("attn.v_norm.hook_out",)},
    no_W_V="its values are normalised",
    stream_scale="layer_scalar",
)
_NO_ATTENTION = Family("it is a recurrent model with no attention heads")
_HIDDEN = Family("TransformerLens has no hooks inside its attention layers")
_UNKNOWN_GATE = Family("it gates each head's output in a way that lensheads does not follow")

# By the `model_type` of a Hugging Face config; for a multimodal model, that of its text side.
FAMILIES = {
    "gpt_neox": Family(needs_float32=True),
    "olmo2": Family(norms_after=True),
    "olmo3": Family(norms_after=True),
    "deepseek_v2": _LATENT,
    "deepseek_v3": _LATENT,
    "glm4_moe_lite": _LATENT,
    "minicpm3": _LATENT,
    "youtu": _LATENT,
    "gemma4_text": _GEMMA4,
    "gemma4_unified_text": replace(_GEMMA4, runs_as="gemma4_text"),
    # Its temperature counts the columns of the cache, and so would count the padding.
    "llama4_text": Family(pads=False),
    # Continued by several tokens, Jamba drops its recurrent state. Bamba counts from 0 again.
    "jamba": Family(continues_cache=False),
    "bamba": Family(continues_cache=False),
    # With text alone, their three rotary axes are one.
    "qwen2_vl_text": Family(runs_as="qwen2"),
    "qwen2_5_vl_text": Family(runs_as="qwen2"),
    "qwen3_vl_text": Family(runs_as="qwen3"),
    "qwen3_vl_moe_text": Family(runs_as="qwen3_moe"),
    # Refused
    "mamba": _NO_ATTENTION,
    "mamba2": _NO_ATTENTION,
    "falcon_mamba": _NO_ATTENTION,
    "rwkv": _NO_ATTENTION,
    "nemotron_h": _HIDDEN,
    "recurrent_gemma": _HIDDEN,
    "zamba2": _HIDDEN,
    "afmoe": _UNKNOWN_GATE,
    "laguna": _UNKNOWN_GATE,
    "bert": Family("it is an encoder, whose tokens attend to later ones"),
    "bitnet": Family("it normalises its heads' outputs together, and rounds them, before W_O"),
    "deepseek_v4": Family("it attends to compressed blocks of tokens, and has several streams"),
    "falcon_h1": Family("its blocks run attention and a recurrent layer side by side"),
    "gemma3n_text": Family("its blocks mix several residual streams"),
    "glm_moe_dsa": Family("an indexer with a cache of its own chooses what its heads may see"),
    "hrm_text": Family("it runs its layers many times over, so a head has no one place"),
    "jetmoe": Family("each token is routed to its own set of attention heads"),
    "openai-gpt": Family("it normalises the residual stream itself after every layer"),
}


def family_of(config: Any) -> Family:
    """The entry for a Hugging Face config, or for the config of a HookedTransformer or a toy."""
    if hasattr(config, "get_text_config"):
        kind = config.get_text_config().model_type
    else:
        kind = (getattr(config, "original_architecture", None) or "").removesuffix("ForCausalLM")
    return FAMILIES.get(kind.lower(), Family())
