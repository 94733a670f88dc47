"""A Hugging Face model as a raw TransformerBridge, with a fused copy for fast prefills."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from lensheads import files
from lensheads.errors import LensheadsError, ModelError
from lensheads.models import copies, lora
from lensheads.models.agreement import Routes, distance, sample_tokens, tolerance
from lensheads.models.check import open_model
from lensheads.models.checkpoint import Checkpoint, read_config, read_model, read_tokenizer
from lensheads.models.families import family_of
from lensheads.models.fused import adopt, make_fused_copy
from lensheads.models.handle import handle_of
from lensheads.models.placement import first_line
from lensheads.models.recorder import not_finite
from lensheads.models.support import architecture, quantisation, require_supported, unreadable


def official_name(name: str) -> str:
    """The hub's name for one of TransformerLens's short names, such as "gpt2-small"."""
    from transformer_lens.tools.model_registry.registry_io import resolve_model_alias

    return resolve_model_alias(name) or name


def load_pretrained(checkpoint: Checkpoint, tokenizer: Any, **placement: Any) -> Any:
    checkpoint = checkpoint.pinned()
    config = read_config(checkpoint)
    tokenizer = tokenizer or read_tokenizer(checkpoint)
    bridge = wrap(checkpoint.name, read_model(checkpoint, config, **placement), tokenizer)
    bridge.cfg.revision = checkpoint.revision
    return bridge


def load_adapter(adapter: Checkpoint, tokenizer: Any, **placement: Any) -> Any:
    """A saved PEFT adapter, on the base model that it names."""
    if find_spec("peft") is None:
        raise ModelError(f"{adapter.name} is a PEFT adapter. Run `pip install peft` to load it.")
    adapter = adapter.pinned(lora.CONFIG)
    settings = files.read_json(adapter.fetch(lora.CONFIG))
    if not isinstance(settings, dict) or not settings.get("base_model_name_or_path"):
        raise ModelError(f"The {lora.CONFIG} of {adapter.name} names no base model.")
    if not adapter.has(lora.WEIGHTS):
        raise ModelError(f"{adapter.name} has no {lora.WEIGHTS}. Pickled weights are never read.")
    if adapter.has("model.safetensors") or adapter.has("model.safetensors.index.json"):
        raise ModelError(
            f"{adapter.name} holds both an adapter and a whole model, which may or may not "
            "include it. Keep the two in separate folders."
        )
    base = Checkpoint(settings["base_model_name_or_path"], settings.get("revision")).pinned()
    config = read_config(base)
    has_own = adapter.has("tokenizer_config.json")
    tokenizer = tokenizer or read_tokenizer(adapter if has_own else base)
    model = lora.apply_adapter(adapter, read_model(base, config, **placement))
    bridge = wrap(adapter.name, model, tokenizer)
    bridge.cfg.revision = adapter.revision
    return bridge


def load_in_memory(model: Any, tokenizer: Any, *, device: Any, dtype: Any) -> Any:
    """The model stays where it is and in its precision, unless another is given or needed."""
    if hasattr(model, "run_with_hooks"):
        raise ModelError("This is a TransformerLens model already. Use it as it is.")
    if not hasattr(model, "get_output_embeddings") or model.get_output_embeddings() is None:
        raise ModelError(
            f"A {type(model).__name__} is not a Hugging Face language model with an unembedding. "
            "Load yours with AutoModelForCausalLM."
        )
    if tokenizer is None:
        raise LensheadsError("Give the tokenizer too: lh.load(model, tokenizer=...).")
    if any(hasattr(module, "original_component") for module in model.modules()):
        raise ModelError("TransformerLens has rebuilt this model. Use the bridge that it made.")
    copies.require_no_hooks(model)
    if dtype is None and family_of(model.config).needs_float32:
        dtype = torch.float32
    name = model.config.name_or_path or model.config.model_type
    if hasattr(model, "peft_config"):
        name = f"{Path(name).name if Path(name).is_dir() else name} with an adapter"
    return wrap(name, model, tokenizer, device=device, dtype=dtype)


def wrap(name: str, model: Any, tokenizer: Any, *, device: Any = None, dtype: Any = None) -> Any:
    """A checked bridge that shares the weights of a Hugging Face model, and leaves it as it is."""
    _require_readable(name, model, tokenizer)
    given = copies.shared_copy(model).eval()
    _place(given, device, dtype)
    given.set_attn_implementation("eager")  # the others show no pattern
    unembedding = given.get_output_embeddings().weight
    with torch.no_grad():
        expected = given(sample_tokens(unembedding.device, len(unembedding))).logits[0]

    plain = copies.text_side(lora.merge_adapters(given)).eval()
    fused = make_fused_copy(plain)
    bridge = _build_bridge(name, plain, tokenizer)
    handle_of(bridge).copied = [(w, w._version) for w in copies.split_weights(bridge)]
    routes = Routes(open_model(bridge, analysis=False))
    if not expected.isfinite().all():
        raise not_finite(routes.adapter, "as logits")
    if not (gap := distance(routes.logits, expected)) <= tolerance(routes.adapter.dtype):
        raise ModelError(
            f"TransformerLens computes {name} differently from Hugging Face: the logits are off "
            f"by {gap:.1%}, so every number would be wrong."
        )
    if routes.adapter.handle.continues_cache and routes.continues_cache(fused):
        adopt(bridge, fused)
    return bridge


def _require_readable(name: str, model: Any, tokenizer: Any) -> None:
    from transformers import PreTrainedTokenizerBase

    require_supported(name, model.config)
    if not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise ModelError(f"Expected a Hugging Face tokenizer, got a {type(tokenizer).__name__}.")
    if method := quantisation(model.config):
        raise unreadable(name, method)
    if any(weight.is_meta for weight in model.parameters()):
        raise ModelError(f"{name} was partly offloaded. Its weights must fit on the devices given.")


def _place(model: Any, device: torch.device | None, dtype: torch.dtype | None) -> None:
    from transformer_lens.utilities import multi_gpu

    if dtype is not None and dtype != model.dtype:
        multi_gpu.maybe_cast_floating_params(model, dtype)
        multi_gpu.maybe_cast_floating_buffers(model, dtype)  # rotary tables stay in float32
    if device is not None:
        if multi_gpu.count_unique_devices(model) > 1:
            raise LensheadsError("This model is spread over several devices. Leave device= out.")
        model.to(device)


def _build_bridge(name: str, model: Any, tokenizer: Any) -> Any:
    """Not by `boot_transformers`, which may run pip to get an image processor."""
    from transformer_lens.model_bridge.sources import build_bridge_from_module
    from transformer_lens.utilities.multi_gpu import count_unique_devices
    from transformers.utils.output_capturing import maybe_install_capturing_hooks

    maybe_install_capturing_hooks(model)  # now: a hook that comes later is taken for a user's
    model.config.architectures = [architecture(model.config)]
    try:
        bridge = build_bridge_from_module(
            model,
            model.config.architectures[0],
            hf_config=model.config,
            tokenizer=copies.detached_tokenizer(tokenizer),
            model_name=name,
            post_adapter_hook=_show_norm_scales if family_of(model.config).bare_norms else None,
        )
    except Exception as error:  # its adapters share no base class of errors
        raise ModelError(f"TransformerLens cannot wrap {name}: {first_line(error)}") from error
    bridge.tokenizer.name_or_path = tokenizer.name_or_path
    bridge.cfg.tokenizer_adds_bos = copies.adds_bos(tokenizer)
    bridge.cfg.n_devices = count_unique_devices(model)
    return bridge.eval()


def _show_norm_scales(architecture: Any) -> None:
    """Wrap the norms between a head and the logits as TransformerLens does on other families."""
    from transformer_lens.model_bridge.generalized_components import RMSNormalizationBridge

    parts = architecture.component_mapping
    for table, key in [(parts, "ln_final"), (parts["blocks"].submodules, "ln1_post")]:
        table[key] = RMSNormalizationBridge(name=table[key].name, config=architecture.cfg)
