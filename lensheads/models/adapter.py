"""The hooks of a model, and the one way in which lensheads runs it."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from importlib.metadata import version
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from lensheads.errors import ModelError
from lensheads.models import hooks as hooking
from lensheads.models.families import HOOKS
from lensheads.models.fused import fused_copy_of, linear_memory, modules_of
from lensheads.models.kernels import fast_kernels
from lensheads.models.structure import ModelStructure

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


class _Stop(Exception):
    """The rest of this pass would be waste."""


class ModelAdapter(ModelStructure):
    """The model as one call finds it. `open_model` gives a checked one."""

    def __init__(self, model: Any) -> None:
        if hasattr(model, "original_model"):
            require_bridge("A TransformerBridge")
        super().__init__(model)
        with self.handle.held():
            self._points, self.modules = model.hook_dict, modules_of(model)
            self.edits: tuple[Any, ...] = self.handle.edits
            # The user's hooks with their places, however they were attached.
            self.user_hooks = [(place, table[key]) for place, table, key in self._find_user_hooks()]

    def _find_user_hooks(self) -> list[tuple[str, dict[int, Any], int]]:
        return list(hooking.user_hooks(self.handle, self.modules.items()))

    @property
    def hooked(self) -> bool:
        """A user's hook is owed whole prompts, one at a time, and every layer."""
        return bool(self.user_hooks)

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
        """Where a hook point's tensor belongs, on a model that is spread over several devices."""
        if name.startswith("blocks."):
            return next(self.attention(int(name.split(".")[1])).parameters()).device
        return self.model.W_E.device if "embed" in name else self.device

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
        with self.running(hooks), hooking.suspended(self._find_user_hooks() if self.hooked else []):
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
