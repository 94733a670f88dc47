"""One interface to a TransformerBridge (4.5+), a native toy, or a HookedTransformer (3.9).

It assumes a causal decoder whose blocks add to a residual stream; `check.py` tests that.
The three are told apart by what they have, since 4.x raises on the name `HookedTransformer`.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from lensheads.errors import ModelError
from lensheads.models import hooks as hooking
from lensheads.models.fused import fused_copy_of, modules_of
from lensheads.models.handle import handle_of
from lensheads.models.kernels import fast_kernels
from lensheads.models.norms import Norm

# A hook point's name, or for a torch hook, a module with "before", "after" or "finally".
Hook = tuple[Any, Callable[..., Any]]

FINAL_SCALE = "ln_final.hook_scale"
_SITES = {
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
    "block output": "hook_resid_post",
}


def has_bridge() -> bool:
    return tuple(map(int, version("transformer-lens").split(".")[:2])) >= (4, 5)


def require_bridge(what: str) -> None:
    if not has_bridge():
        raise ModelError(
            f"{what} needs TransformerLens 4.5 or later, not {version('transformer-lens')}. "
            "Upgrade it, or pass your own HookedTransformer to the analysis functions."
        )


class _Stop(Exception):
    """The rest of this pass would be waste."""


class ModelAdapter:
    """The model as one call finds it. `open_model` gives a checked one."""

    def __init__(self, model: Any) -> None:
        if not all(hasattr(model, part) for part in ("run_with_hooks", "blocks", "cfg", "unembed")):
            raise ModelError(
                f"Expected a TransformerLens language model, got a {type(model).__name__}. "
                "Load one with lh.load(name)."
            )
        self.model, self.handle = model, handle_of(model)
        self.is_bridge = hasattr(model, "original_model")
        if self.is_bridge:
            require_bridge("A TransformerBridge")
        self.config = getattr(model.original_model, "config", None) if self.is_bridge else None
        self.is_hugging_face = hasattr(self.config, "get_text_config")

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
        with self.handle.held():
            self._points, self.modules = model.hook_dict, modules_of(model)
            self.edits: tuple[Any, ...] = self.handle.edits
            self._user_hooks = list(hooking.user_hooks(self.handle, self.modules.items()))

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_layers, self.n_heads

    @property
    def name(self) -> str:
        """The model's name. A folder's location stays out of results that get shared."""
        name = str(self.model.cfg.model_name)
        return Path(name).resolve().name if name and Path(name).is_dir() else name

    @property
    def user_hooks(self) -> list[tuple[str, Callable[..., Any]]]:
        """The user's hooks with their places, however they were attached."""
        return [(place, table[key]) for place, table, key in self._user_hooks]

    @property
    def hooked(self) -> bool:
        """A user's hook is owed whole prompts, one at a time, and every layer."""
        return bool(self._user_hooks)

    @property
    def keeps_cache(self) -> bool:
        return self.is_hugging_face and self.handle.continues_cache and not self.hooked

    @property
    def skips_layers(self) -> bool:
        return self.handle.skips_layers and not self.hooked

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
        opaque = self.is_hugging_face and type(attention).__name__ == "AttentionBridge"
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

    @contextmanager
    def attached(self, hooks: Sequence[Hook]) -> Iterator[None]:
        with ExitStack() as stack:
            for place, function in hooks:
                module, when = (self._points[place], "point") if isinstance(place, str) else place
                stack.enter_context(hooking.attached(self.handle, module, function, when))
            yield

    @contextmanager
    def running(
        self, hooks: Sequence[Hook] = (), *, grad: bool = False, continued: bool = False
    ) -> Iterator[None]:
        """This thread has the model, in evaluation mode, with these hooks on. Everything is put
        back, also after a failure. The edits of `lh.edited` are the engine's to apply.
        """
        handle = self.handle
        with handle.held(), ExitStack() as stack:
            stack.callback(setattr, handle, "runner", handle.runner)
            handle.runner, handle.activity = threading.get_ident(), handle.activity + 1
            for module in self.modules.values():
                if module.training:
                    module.training = False
                    stack.callback(setattr, module, "training", True)
            stack.enter_context(torch.set_grad_enabled(grad))
            stack.enter_context(fast_kernels(self.W_U, continued=continued))
            own = [(place, hooking.in_this_thread(function)) for place, function in hooks]
            stack.enter_context(self.attached(own))
            yield

    @contextmanager
    def inspecting(self, hooks: Sequence[Hook] = ()) -> Iterator[None]:
        """`running`, for a pass that is about the model itself, which no user's hook should see."""
        with self.running(hooks), hooking.suspended(self._user_hooks):
            yield

    def forward(
        self,
        tokens: Int[Tensor, "batch pos"],
        *,
        logits_at: Int[Tensor, "batch step"] | None = None,
        columns: Tensor | None = None,
        depth: int | None = None,
        resume: tuple[int, Tensor] | None = None,
        **inputs: Any,
    ) -> Tensor | None:
        """Run the model's first `depth` layers; or all, for the logits at a few positions.

        columns: [batch, n] token ids, whose logits alone are wanted.
        resume: a layer and the stream that enters it. The layers below it do not run.
        """
        seen: list[Tensor] = []

        def stop(*_: Any) -> None:
            raise _Stop

        def keep_steps(_: nn.Module, args: tuple[Tensor, ...], kwargs: Any) -> Any:
            assert logits_at is not None
            seen.append(args[0].take_along_dim(logits_at[..., None].to(args[0].device), dim=1))
            return ((seen[0],), kwargs) if columns is None else stop()

        hooks: list[Hook] = []
        if logits_at is None:
            hooks = [((self.model.blocks[(depth or self.n_layers) - 1], "after"), stop)]
        elif not self.hooked:
            hooks = [((self.model.unembed, "before"), keep_steps)]
        own = [(place, hooking.in_this_thread(function)) for place, function in hooks]
        with self.attached(own), self._resuming(resume), suppress(_Stop):
            logits = self.model(tokens, **inputs).to(self.device)
        if logits_at is None:
            return None
        if self.hooked:
            logits = logits.take_along_dim(logits_at[..., None], dim=1)
            logits = logits if columns is None else logits.take_along_dim(columns[:, None], dim=2)
        elif columns is not None:
            logits = self._logits_of(seen[0].to(self.device), columns)
        return logits.float()

    def _logits_of(
        self, final: Float[Tensor, "batch step d_model"], columns: Int[Tensor, "batch n"]
    ) -> Float[Tensor, "batch step n"]:
        logits = final.float() @ self.W_U.T[columns].float().mT + self.b_U[columns][:, None]
        logits = logits * self.logit_scale
        return logits if (cap := self.logit_cap) is None else cap * torch.tanh(logits / cap)

    @contextmanager
    def _resuming(self, resume: tuple[int, Tensor] | None) -> Iterator[None]:
        """The blocks below the layer hand on the given stream, and compute nothing."""
        layer, stream = resume or (0, None)
        thread = threading.get_ident()

        def skip(real: Callable[..., Any], size: int, /, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != thread:
                return real(*args, **kwargs)
            return (stream, *[None] * (size - 1)) if size else stream

        with ExitStack() as stack:
            if stream is not None and layer == 0:
                place, function = self.hook(0, "residual", lambda _: stream)
                stack.enter_context(self.attached([(place, hooking.in_this_thread(function))]))
            for index in range(layer):
                block = self.model.blocks[index]
                state, real = vars(block), block.forward
                if "forward" in state:
                    stack.callback(state.__setitem__, "forward", real)
                else:
                    stack.callback(state.pop, "forward")
                state["forward"] = partial(skip, real, self.handle.block_outputs[index])
            yield

    @cached_property
    def fused_copy(self) -> nn.Module | None:
        """The model with fused attention and no hook points, if it still stands for this one."""
        return None if self.hooked else fused_copy_of(self.model)

    @property
    def fuses_attention(self) -> bool:
        copy = self.fused_copy
        return copy is not None and getattr(copy.config, "_attn_implementation", None) != "eager"
