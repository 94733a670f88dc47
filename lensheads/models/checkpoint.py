"""Read a Hugging Face model, or a PEFT adapter and its base, from the hub or a folder.

Nothing is installed, unpickled or run from the checkpoint, and all its files come from one commit.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError

from lensheads.errors import LensheadsError, ModelError
from lensheads.models.placement import default_device, default_dtype, first_line
from lensheads.models.support import is_multimodal, quantisation, require_supported, unreadable
from lensheads.progress import text_bar

# Formats that transformers expands to ordinary weights as it loads them.
_EXPANDED = {"mxfp4": "Mxfp4Config", "fp8": "FineGrainedFP8Config"}


@dataclass(frozen=True)
class Checkpoint:
    """A folder, or a repository on the hub."""

    name: str
    revision: str | None = None

    @property
    def is_folder(self) -> bool:
        return Path(self.name).is_dir()

    def fetch(self, file: str) -> Path:
        if self.is_folder:
            return Path(self.name, file)
        with explained(self.name):
            return Path(hf_hub_download(self.name, file, revision=self.revision))

    def has(self, file: str) -> bool:
        try:
            return self.fetch(file).is_file()
        except ModelError as error:
            if isinstance(error.__cause__, EntryNotFoundError):
                return False
            raise

    def pinned(self, file: str = "config.json") -> "Checkpoint":
        """At the commit that its revision names now, so that a later push cannot mix two."""
        return Checkpoint(self.name, None if self.is_folder else self.fetch(file).parent.name)

    @property
    def options(self) -> dict[str, Any]:
        return {"revision": self.revision, "trust_remote_code": False}


def read_tokenizer(checkpoint: Checkpoint) -> Any:
    from transformers import AutoTokenizer

    with explained(checkpoint.name):
        return AutoTokenizer.from_pretrained(checkpoint.name, **checkpoint.options)


def read_config(checkpoint: Checkpoint) -> Any:
    """What the config alone shows to be unsupported is refused before any weight is fetched."""
    from transformers import AutoConfig

    with explained(checkpoint.name):
        config = AutoConfig.from_pretrained(checkpoint.name, **checkpoint.options)
    require_supported(checkpoint.name, config)
    if (method := quantisation(config)) and method not in _EXPANDED:
        raise unreadable(checkpoint.name, method)
    return config


def read_model(
    checkpoint: Checkpoint, config: Any, *, device: Any, dtype: Any, device_map: Any
) -> Any:
    import transformers as hf

    name, options = checkpoint.name, checkpoint.options
    if method := quantisation(config):
        options["quantization_config"] = getattr(hf, _EXPANDED[method])(dequantize=True)
    with explained(name), _quiet():
        has_text_class = type(config) in hf.MODEL_FOR_CAUSAL_LM_MAPPING
        whole = is_multimodal(config) and not has_text_class
        device = device or default_device()
        loader = hf.AutoModelForImageTextToText if whole else hf.AutoModelForCausalLM
        model, report = loader.from_pretrained(
            name,
            dtype=dtype or default_dtype(config, device),
            device_map=device_map or device,
            use_safetensors=True,
            output_loading_info=True,
            **options,
        )
    if missing := sorted(report["missing_keys"]):
        raise ModelError(f"The checkpoint of {name} lacks weights, such as {missing[0]}.")
    return model


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide transformers' bar over weights that load in a blink. Downloads keep theirs."""
    from transformers.utils import logging

    shown = logging.is_progress_bar_enabled()

    def delayed(factory: Any, args: Any, kwargs: Any) -> Any:
        return text_bar(*args, **kwargs | {"delay": 3, "disable": not shown})

    previous = logging.set_tqdm_hook(delayed)
    try:
        yield
    finally:
        logging.set_tqdm_hook(previous)


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn whatever reading raises into one clear error."""
    try:
        yield
    except LensheadsError:
        raise
    except Exception as error:  # the hub, tokenizers and safetensors share no base class
        if any(isinstance(e, GatedRepoError) for e in (error, error.__cause__)):
            advice = "It is gated: accept its terms on huggingface.co, then run `hf auth login`."
        else:
            advice = "Give a Hugging Face model name, a folder, 'max-digit' or 'three-heads'."
        raise ModelError(f"Cannot load the model {name!r}: {first_line(error)} {advice}") from error
