"""Load a Hugging Face model as a raw TransformerBridge, with a fused copy for fast prefills."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError

from lensheads.errors import LensheadsError, ModelError, check_choice
from lensheads.models.check import open_model
from lensheads.models.fused import adopt, make_fused_copy

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def placement(device: Any, dtype: Any, *, large: bool) -> tuple[torch.device, torch.dtype]:
    """By default a large model goes to the GPU, if there is one, in bfloat16 where that runs."""
    if device is None:
        device = "cuda" if large and torch.cuda.is_available() else "cpu"
    try:
        device = torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise LensheadsError(f"Cannot use the device {device!r}: {_first_line(error)}") from error
    if dtype is None:
        half = large and device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        dtype = "bfloat16" if half else "float32"
    check_choice("dtype", name := str(dtype).removeprefix("torch."), _DTYPES)
    return device, _DTYPES[name]


def official_name(name: str) -> str:
    """The hub's name for one of TransformerLens's short names, such as "gpt2-small"."""
    from transformer_lens.tools.model_registry.registry_io import resolve_model_alias

    return resolve_model_alias(name) or name


def load_pretrained(
    name: str, *, device: Any, dtype: Any, device_map: Any, revision: str | None
) -> Any:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    if device is not None and device_map is not None:
        raise LensheadsError("Give device= or device_map=, not both.")
    with explained(name), _quiet():
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
        device, dtype = placement(device, dtype, large=True)
        model, report = AutoModelForCausalLM.from_pretrained(
            name,
            revision=revision,
            dtype=dtype,
            device_map=device_map or device,
            trust_remote_code=False,
            use_safetensors=True,
            output_loading_info=True,
        )
        if missing := sorted(report["missing_keys"]):
            raise ModelError(f"The checkpoint of {name} lacks weights, such as {missing[0]}.")
        bridge = wrap(name, model, tokenizer)
    if not Path(name).is_dir():
        config = try_to_load_from_cache(name, "config.json", revision=revision)
        bridge.cfg.revision = Path(config).parent.name if isinstance(config, str) else revision
    return bridge


def wrap(name: str, model: Any, tokenizer: Any) -> Any:
    """A checked bridge around a Hugging Face model, which is changed in place."""
    from transformer_lens.model_bridge import TransformerBridge

    if any(weight.is_meta for weight in model.parameters()):
        raise ModelError(f"{name} was partly offloaded. Its weights must fit on the devices given.")
    if getattr(model.config, "attn_logit_softcapping", None):  # fused attention would skip the cap
        model.set_attn_implementation("eager")
    fused = make_fused_copy(model.eval())
    bridge = TransformerBridge.boot_transformers(
        name, hf_model=model, tokenizer=tokenizer, dtype=model.dtype
    )
    bridge.eval()
    open_model(bridge)
    adopt(bridge, fused)
    return bridge


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide transformers' bar over weights that load in a blink. Downloads keep theirs."""
    from transformers.utils import logging

    def delayed(factory: Any, args: Any, kwargs: Any) -> Any:
        return factory(*args, **kwargs | {"delay": 3, "leave": False})

    previous = logging.set_tqdm_hook(delayed)
    try:
        yield
    finally:
        logging.set_tqdm_hook(previous)


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn whatever loading raises into one clear error."""
    try:
        yield
    except LensheadsError:
        raise
    except Exception as error:  # the hub, tokenizers and safetensors share no base class
        if any(isinstance(e, GatedRepoError) for e in (error, error.__cause__)):
            advice = "It is gated: accept its terms on huggingface.co, then run `hf auth login`."
        else:
            advice = "Give a Hugging Face model name, a folder, 'max-digit' or 'three-heads'."
        raise ModelError(
            f"Cannot load the model {name!r}: {_first_line(error)} {advice}"
        ) from error


def _first_line(error: BaseException) -> str:
    return str(error).strip().split("\n")[0].rstrip(". ") + "."
