"""One view of a TransformerBridge (4.5+), a native toy, or a HookedTransformer (3.9).

It assumes a causal decoder whose blocks add to a residual stream; `check.py` tests that.
The three are told apart by what they have, since 4.x raises on the name `HookedTransformer`.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from lensheads.errors import ModelError
from lensheads.models.fused import fused_copy_of, modules_of
from lensheads.models.kernels import fast_kernels
from lensheads.models.norms import Norm

Hook = tuple[Any, Callable[..., Any]]  # a hook point's name, or a module for a torch hook

FINAL_SCALE = "ln_final.hook_scale"
_SITES = {
    "input": "hook_resid_pre",
    "query": "attn.hook_q",
    "rotated query": "attn.hook_rot_q",
    "key": "attn.hook_k",
    "value": "attn.hook_v",
    "pattern": "attn.hook_pattern",
    "gate": "attn.hook_q_gate",
    "z": "attn.hook_z",
    "attention": "hook_attn_out",
    "mlp": "hook_mlp_out",
    "output": "hook_resid_post",
}


def has_bridge() -> bool:
    return tuple(map(int, version("transformer-lens").split(".")[:2])) >= (4, 5)


def require_bridge(what: str) -> None:
    if not has_bridge():
        raise ModelError(
            f"{what} needs TransformerLens 4.5 or later, not {version('transformer-lens')}. "
            "Upgrade it, or pass your own HookedTransformer to the analysis functions."
        )


class ModelAdapter:
    def __init__(self, model: Any) -> None:
        if not all(hasattr(model, part) for part in ("run_with_hooks", "blocks", "cfg", "unembed")):
            raise ModelError(
                f"Expected a TransformerLens language model, got a {type(model).__name__}. "
                "Load one with lh.load(name)."
            )
        self.model = model
        self.is_bridge = hasattr(model, "original_model")
        if self.is_bridge:
            require_bridge("A TransformerBridge")
        self.config = getattr(model.original_model, "config", None) if self.is_bridge else None
        self.keeps_cache = hasattr(self.config, "get_text_config")

        cfg = model.cfg
        self.n_layers: int = cfg.n_layers
        self.n_heads: int = cfg.n_heads
        self.d_head: int = cfg.d_head
        self.n_groups: int = getattr(cfg, "n_key_value_heads", None) or cfg.n_heads
        self.window: int = cfg.n_ctx
        self.layers: list[int] = list(range(self.n_layers))  # those that have attention heads
        if self.is_bridge:
            self.layers = [i for i in self.layers if "attn" in model.blocks[i].submodules]
        if not self.layers:
            raise ModelError(f"{self.name} has no attention heads.")
        self.hybrid = len(self.layers) < self.n_layers
        self.W_U: Float[Tensor, "d_model vocab"] = model.W_U.detach()
        self.device, self.dtype = self.W_U.device, self.W_U.dtype
        self._points, self._modules = model.hook_dict, modules_of(model)

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_layers, self.n_heads

    @property
    def name(self) -> str:
        """The model's name. A folder's location stays out of results that get shared."""
        name = str(self.model.cfg.model_name)
        return Path(name).resolve().name if name and Path(name).is_dir() else name

    @property
    def hooked(self) -> bool:
        return any(point.fwd_hooks for point in self._points.values())

    def site(self, layer: int, site: str) -> str | None:
        """The name of a hook point, if this layer has it."""
        name = f"blocks.{layer}.{_SITES[site]}"
        if site == "gate" and not getattr(self.model.cfg, "gated_q_proj", False):
            return None
        if site == "mlp" and self.model.cfg.attn_only:
            return None
        return name if name in self._points else None

    def hook(self, layer: int, site: str, function: Callable[[Tensor], Tensor | None]) -> Hook:
        if (name := self.site(layer, site)) is None:
            raise ModelError(f"{self.name} has no hook for the {site} of layer {layer}.")
        return name, lambda tensor, hook: function(tensor)

    def spellings(self, name: str) -> tuple[str, str]:
        """A hook's alias and its canonical name. A cache may hold either."""
        return name, self._points[name].name

    def cached(self, cache: Any, name: str) -> Tensor | None:
        """A hook point's activation in an ActivationCache, with its batch axis."""
        held = getattr(cache, "cache_dict", cache)
        if not isinstance(held, Mapping):
            raise ModelError("Expected an ActivationCache: the second value of run_with_cache.")
        for spelling in filter(held.__contains__, self.spellings(name)):
            tensor = held[spelling].detach().to(self.device)
            return tensor if getattr(cache, "has_batch_dim", True) else tensor[None]
        return None

    def attention(self, layer: int) -> Any:
        return self.model.blocks[layer].attn

    def opaque_attention(self, layer: int) -> nn.Module | None:
        """The Hugging Face module, where the bridge only watches it run (OPT and GPT-J)."""
        attention = self.attention(layer)
        opaque = self.keeps_cache and type(attention).__name__ == "AttentionBridge"
        return attention.original_component if opaque else None

    def norm_names(self, layer: int) -> tuple[str, str]:
        """The norms before and after attention. 3.9 calls OLMo 2's post-norm `ln1`."""
        family = getattr(self.model.cfg, "original_architecture", None) or ""
        if not self.is_bridge and family.startswith(("Olmo2", "Olmo3")):
            return "none", "ln1"
        return "ln1", "ln1_post"

    def norm(self, layer: int, name: str) -> Norm | None:
        return Norm.of(getattr(self.model.blocks[layer], name, None))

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
    def score_scale(self) -> float:
        """What a toy divides q · k by."""
        scale = getattr(self.model.cfg, "attn_scale", -1)
        scale = scale if getattr(self.model.cfg, "use_attn_scale", True) else 1.0
        return float(scale) if scale > 0 else self.d_head**0.5

    @property
    def logit_cap(self) -> float | None:
        cap = getattr(self.model.cfg, "output_logits_soft_cap", None)
        return cap if cap and cap > 0 else None

    @property
    def b_U(self) -> Float[Tensor, " vocab"]:
        bias = self.model.b_U
        return self.W_U.new_zeros(self.W_U.shape[1]) if bias is None else bias.detach()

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
        digest = hashlib.sha256()
        for weight in self.model.parameters():
            sample = weight.detach().reshape(-1)[:: weight.numel() // 1021 + 1]
            digest.update(sample.float().cpu().numpy().tobytes())
        folded = str(self.model.cfg.normalization_type).endswith("Pre") and not self.is_bridge
        processed = folded or getattr(self.model, "compatibility_mode", False)
        return {
            "model": self.name,
            "revision": getattr(self.model.cfg, "revision", None),
            "weights": "folded and centred" if processed else "raw",
            "weights_digest": digest.hexdigest()[:16],
            "dtype": str(self.dtype).removeprefix("torch."),
            "device": self.device.type,
            "key_value_heads": self.n_groups,
        }

    @contextmanager
    def running(self, hooks: Sequence[Hook] = (), *, grad: bool = False) -> Iterator[None]:
        """Evaluation mode with these hooks on. Everything is put back, also after a failure."""
        with ExitStack() as stack:
            for module in self._modules:
                if module.training:
                    module.training = False
                    stack.callback(setattr, module, "training", True)
            stack.enter_context(torch.set_grad_enabled(grad))
            stack.enter_context(fast_kernels(self.W_U))
            if named := [hook for hook in hooks if isinstance(hook[0], str)]:
                stack.enter_context(self.model.hooks(fwd_hooks=named))
            for module, function in (hook for hook in hooks if not isinstance(hook[0], str)):
                stack.enter_context(module.register_forward_hook(function))
            yield

    def forward(
        self,
        tokens: Int[Tensor, "batch pos"],
        *,
        logits_at: Int[Tensor, "batch step"] | None = None,
        depth: int | None = None,
        **inputs: Any,
    ) -> Float[Tensor, "batch step vocab"] | None:
        """Run the model's first `depth` layers; or all, for the logits at a few positions."""
        if logits_at is None:
            self.model(tokens, stop_at_layer=depth or self.n_layers, **inputs)
            return None

        def keep_rows(_: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
            return args[0].take_along_dim(logits_at[..., None].to(args[0].device), dim=1)

        with self.model.unembed.register_forward_pre_hook(keep_rows):
            return self.model(tokens, **inputs).to(self.device, torch.float32)

    def fastest(self) -> tuple[Callable[..., Tensor], bool]:
        """Tokens to last logits, for a model with a cache; and whether its attention is fused."""
        if (fused := fused_copy_of(self.model)) is None:
            return lambda x, **inputs: self.model(x, logits_to_keep=1, **inputs)[:, -1], False
        is_fused = getattr(fused.config, "_attn_implementation", None) != "eager"
        return lambda x, **inputs: fused(x, logits_to_keep=1, **inputs).logits[:, -1], is_fused
