"""One interface to a TransformerBridge (4.5+), a native toy, or a HookedTransformer (3.9).

It assumes a causal decoder whose blocks add to a residual stream; `check.py` tests that.
The three are told apart by what they have, since 4.x raises on the name `HookedTransformer`.
"""

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor, nn

from lensheads.errors import ModelError
from lensheads.models import hooks as hooking
from lensheads.models.families import HOOKS, family_of
from lensheads.models.fused import fused_copy_of, linear_memory, modules_of
from lensheads.models.handle import handle_of
from lensheads.models.kernels import fast_kernels
from lensheads.models.lora import plain_layer
from lensheads.models.norms import Norm
from lensheads.models.support import require_supported

# A hook point's name, or for a torch hook, a module with "before", "after" or "finally".
Hook = tuple[Any, Callable[..., Any]]

FINAL_SCALE = "ln_final.hook_scale"


def has_bridge() -> bool:
    return tuple(map(int, version("transformer-lens").split(".")[:2])) >= (4, 5)


def require_bridge(what: str) -> None:
    if not has_bridge():
        raise ModelError(
            f"{what} needs TransformerLens 4.5 or later, not {version('transformer-lens')}. "
            "Upgrade it, or pass your own HookedTransformer to the analysis functions."
        )


def _affine(projection: Any) -> tuple[Float[Tensor, "input output"], Tensor | None]:
    """The matrix and the bias of a linear layer in a bridge, with any PEFT adapter in them."""
    linear = plain_layer(projection.original_component)
    weight, bias = linear.weight.detach(), None if linear.bias is None else linear.bias.detach()
    return weight if type(linear).__name__ == "Conv1D" else weight.T, bias


class _Stop(Exception):
    """The rest of this pass would be waste."""


class ModelAdapter:
    """The model as one call finds it. `open_model` gives a checked one."""

    def __init__(self, model: Any) -> None:
        if not all(hasattr(model, part) for part in ("run_with_hooks", "cfg")):
            raise ModelError(
                f"Expected a TransformerLens language model, got a {type(model).__name__}. "
                "Load one with lh.load(name), or with lh.load(model, tokenizer=tokenizer)."
            )
        self.model, self.handle = model, handle_of(model)
        self.is_bridge = hasattr(model, "original_model")
        if self.is_bridge:
            require_bridge("A TransformerBridge")
        config: Any = getattr(model.original_model, "config", None) if self.is_bridge else None
        self.is_hugging_face = hasattr(config, "get_text_config")
        if self.is_hugging_face and not self.handle.checked:
            require_supported(self.name, config)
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

    @property
    def pads(self) -> bool:
        """Whether prompts of different lengths can share a batch."""
        return self.family.pads and not (self.hybrid or self.hooked or self.rope_switch)

    def site(self, layer: int, site: str) -> str | None:
        """The name of a hook point, if this layer has it."""
        if site == "gate" and not getattr(self.model.cfg, "gated_q_proj", False):
            return None
        if site == "mlp" and self.model.cfg.attn_only:
            return None
        names = (f"blocks.{layer}.{name}" for name in self.family.hooks.get(site, [HOOKS[site]]))
        return next((name for name in names if name in self._points), None)

    def hook(self, layer: int, site: str, function: Callable[[Tensor], Tensor | None]) -> Hook:
        """`function` gets positions on axis 1, except in a pattern."""
        if site in ("key", "value") and (lender := self.key_value_layer(layer)) != layer:
            raise ModelError(f"Layer {layer} of {self.name} reads the {site}s of layer {lender}.")
        if (name := self.site(layer, site)) is None:
            raise ModelError(f"{self.name} has no hook for the {site} of layer {layer}.")

        def turned(tensor: Tensor, hook: Any) -> Tensor | None:
            changed = function(tensor.transpose(1, 2))
            return None if changed is None else changed.transpose(1, 2)

        if site in self.family.heads_first:
            return name, turned
        return name, lambda tensor, hook: function(tensor)

    def key_value_layer(self, layer: int) -> int:
        """The layer whose keys and values this one reads: on Gemma 4, it may be an earlier one."""
        own = self.n_layers - getattr(self.config, "num_kv_shared_layers", 0)
        if layer < own:
            return layer
        kinds = self.config.layer_types
        return max(earlier for earlier in range(own) if kinds[earlier] == kinds[layer])

    def spellings(self, name: str) -> tuple[str, str]:
        """A hook's alias and its canonical name. A cache may hold either."""
        return name, self._points[name].name

    def cached(self, cache: Any, name: str) -> Tensor | None:
        """A hook point's activation in an ActivationCache, with its batch axis."""
        held = getattr(cache, "cache_dict", cache)
        if not isinstance(held, Mapping):
            raise ModelError("Expected an ActivationCache: the second value of run_with_cache.")
        for spelling in filter(held.__contains__, self.spellings(name)):
            tensor = held[spelling].detach().to(self._device_of(name))
            return tensor if getattr(cache, "has_batch_dim", True) else tensor[None]
        return None

    def _device_of(self, name: str) -> torch.device:
        """Where a hook point's block is, on a model that is spread over several devices."""
        part, *rest = name.split(".")
        return (
            next(self.attention(int(rest[0])).parameters()).device
            if part == "blocks"
            else self.device
        )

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
        return math.prod(self.stream_scales[layer:])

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
            stack.enter_context(linear_memory(self.device))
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
