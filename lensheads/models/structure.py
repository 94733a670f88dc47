"""The sizes, weights and norms of a TransformerBridge (4.5+), a toy or a HookedTransformer (3.9).

It assumes a causal decoder whose blocks add to a residual stream; `check.py` tests that.
The three are told apart by what they have, since 4.x raises on the name `HookedTransformer`.
"""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from lensheads.errors import ModelError
from lensheads.models.families import family_of
from lensheads.models.handle import handle_of
from lensheads.models.lora import plain_layer
from lensheads.models.norms import Norm
from lensheads.models.support import require_supported


class ModelStructure:
    """What can be known without running the model. `ModelAdapter` adds the running."""

    def __init__(self, model: Any) -> None:
        if not all(hasattr(model, part) for part in ("run_with_hooks", "cfg")):
            raise ModelError(
                f"Expected a TransformerLens language model, got a {type(model).__name__}. "
                "Load one with lh.load(name), or with lh.load(model, tokenizer=tokenizer)."
            )
        self.model, self.handle = model, handle_of(model)
        self.is_bridge = hasattr(model, "original_model")
        config: Any = getattr(model.original_model, "config", None) if self.is_bridge else None
        self.is_hugging_face = hasattr(config, "get_text_config")
        if self.is_hugging_face and not self.handle.checked:
            require_supported(self.name, config, bridged=True)
        if not (hasattr(model, "blocks") and hasattr(model, "unembed")):
            raise ModelError(f"{self.name} is not a stack of blocks with an unembedding on top.")
        self.config = config.get_text_config() if self.is_hugging_face else config
        self.family = family_of(config if self.is_hugging_face else model.cfg)

        cfg = model.cfg
        self.n_layers: int = cfg.n_layers
        self.n_heads: int = cfg.n_heads
        self.d_head: int = cfg.d_head  # on some families it differs by layer, or from a value's
        groups = getattr(cfg, "n_key_value_heads", None) or cfg.n_heads
        by_layer = getattr(cfg, "per_layer_num_key_value_heads", None)
        self.groups: list[int] = by_layer or [groups] * cfg.n_layers  # key-value heads, by layer
        self.n_groups = self.groups[0] if len(set(self.groups)) == 1 else None
        self.window: int = cfg.n_ctx
        self.layers: list[int] = list(range(self.n_layers))  # those that have attention heads
        if self.is_bridge:
            self.layers = [i for i in self.layers if "attn" in model.blocks[i].submodules]
        if not self.layers:
            raise ModelError(f"{self.name} has no layer in which TransformerLens shows heads.")
        self.hybrid = len(self.layers) < self.n_layers
        self.W_U: Float[Tensor, "d_model vocab"] = model.W_U.detach()
        self.device, self.dtype = self.W_U.device, self.W_U.dtype

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_layers, self.n_heads

    @property
    def name(self) -> str:
        """The model's name. A folder's location stays out of results that get shared."""
        name = str(self.model.cfg.model_name)
        return Path(name).resolve().name if name and Path(name).is_dir() else name

    def key_value_layer(self, layer: int) -> int:
        """The layer whose keys and values this one reads: on Gemma 4, it may be an earlier one."""
        own = self.n_layers - getattr(self.config, "num_kv_shared_layers", 0)
        if layer < own:
            return layer
        kinds = self.config.layer_types
        return max(earlier for earlier in range(own) if kinds[earlier] == kinds[layer])

    def attention(self, layer: int) -> Any:
        return self.model.blocks[layer].attn

    def opaque_attention(self, layer: int) -> nn.Module | None:
        """The Hugging Face module, where the bridge only watches it run (OPT and GPT-J)."""
        attention = self.attention(layer)
        opaque = self.is_hugging_face and type(attention).__name__ == "AttentionBridge"
        return attention.original_component if opaque else None

    def norm_names(self, layer: int) -> tuple[str, str]:
        """The norms before and after attention. 3.9 calls OLMo 2's post-norm `ln1`."""
        if self.family.norms_after and not self.is_bridge:
            return "none", "ln1"
        return "ln1", "ln1_post"

    def norm(self, layer: int, name: str) -> Norm | None:
        return Norm.of(getattr(self.model.blocks[layer], name, None))

    def W_V(self, layer: int) -> Float[Tensor, "group d_model d_head"]:
        if reason := self.family.no_W_V:
            raise ModelError(f"{self.name} has no W_V, since {reason}. Use state='residual'.")
        if not self.is_hugging_face:
            return self.attention(layer).W_V.detach()
        matrix, _ = _affine(self.attention(layer).v)
        return rearrange(matrix, "m (group d) -> group m d", group=self.groups[layer])

    def output_weights(self, layer: int) -> tuple[Float[Tensor, "head d_head d_model"], Any]:
        """W_O, and b_O if there is one."""
        attention = self.attention(layer)
        if not self.is_hugging_face:
            return attention.W_O.detach(), None if attention.b_O is None else attention.b_O.detach()
        matrix, bias = _affine(attention.o)
        return rearrange(matrix, "(head d) m -> head d m", head=self.n_heads), bias

    @cached_property
    def stream_scales(self) -> list[float]:
        """What each block multiplies the stream by when it is done: 1, except on Gemma 4."""
        if (name := self.family.stream_scale) is None:
            return [1.0] * self.n_layers
        return [float(getattr(block.original_component, name)) for block in self.model.blocks]

    def carried(self, layer: int) -> float:
        """The factor with which whatever this layer adds to the stream reaches the final norm."""
        return math.prod(self.stream_scales[layer:], start=1.0)

    @cached_property
    def final_norm(self) -> Norm | None:
        return Norm.of(getattr(self.model, "ln_final", None))

    @cached_property
    def logit_scale(self) -> float:
        """Granite and Cohere multiply their logits. A cap, as on Gemma 2, has slope 1 at zero."""
        if not self.is_bridge:
            return 1.0
        small = torch.tensor(2.0**-20, dtype=torch.float64)
        return round(float(self.model.adapter.apply_output_logits_transform(small) / small), 10)

    @property
    def logit_cap(self) -> float | None:
        cap = getattr(self.model.cfg, "output_logits_soft_cap", None)
        return cap if cap and cap > 0 else None

    @property
    def b_U(self) -> Float[Tensor, " vocab"]:
        bias = self.model.b_U
        return self.W_U.new_zeros(self.W_U.shape[1]) if bias is None else bias.detach()

    @cached_property
    def mean_unembedding(self) -> Float[Tensor, " d_model"]:
        """The direction that raises every logit alike."""
        return self.W_U.mean(dim=1, dtype=torch.float32)

    def through_final_norm(self, direction: Tensor, scale: Tensor | None) -> Tensor:
        """The residual direction that gives true logits, at the final norm's observed scale."""
        if self.final_norm and scale is not None:
            direction = self.final_norm.pull(direction) / scale.to(direction.device)
        return direction * self.logit_scale

    @property
    def W_pos(self) -> Tensor | None:
        """Learned position embeddings, if the model has them. OPT's table has two spare rows."""
        if self.model.cfg.positional_embedding_type != "standard":
            return None
        table = self.model.W_pos.detach()[-self.window :]
        return table if table.any() else None

    @property
    def value_clip(self) -> float | None:
        """OLMo clamps its values after `hook_v` has fired."""
        return getattr(self.config or self.model.cfg, "clip_qkv", None)

    @property
    def rope_switch(self) -> int | None:
        """Past this length, Phi-3's long variants rotate every token differently."""
        rope = getattr(self.config, "rope_parameters", None) or {}
        switches = rope.get("rope_type") == "longrope"
        return rope["original_max_position_embeddings"] if switches else None

    @property
    def stop_tokens(self) -> set[int]:
        generation = getattr(getattr(self.model, "original_model", None), "generation_config", None)
        ids = getattr(generation, "eos_token_id", None)
        return {self.model.tokenizer.eos_token_id, *(ids if isinstance(ids, list) else [ids])}

    def describe(self) -> dict[str, Any]:
        """What a result records about its model."""
        folded = str(self.model.cfg.normalization_type).endswith("Pre") and not self.is_bridge
        processed = folded or getattr(self.model, "compatibility_mode", False)
        return {
            "model": self.name,
            "revision": getattr(self.model.cfg, "revision", None),
            "weights": "folded and centred" if processed else "raw",
            "dtype": str(self.dtype).removeprefix("torch."),
            "device": self.device.type,
            "key_value_heads": self.n_groups,
        }


def _affine(projection: Any) -> tuple[Float[Tensor, "input output"], Tensor | None]:
    """The matrix and the bias of a linear layer in a bridge, with any PEFT adapter in them."""
    linear = plain_layer(projection.original_component)
    weight, bias = linear.weight.detach(), None if linear.bias is None else linear.bias.detach()
    return weight if type(linear).__name__ == "Conv1D" else weight.T, bias
