"""Whether a Hugging Face config describes a model that lensheads can read, and if not, why."""

from typing import Any

from lensheads.errors import ModelError
from lensheads.models.families import family_of


def is_multimodal(config: Any) -> bool:
    return getattr(config, "text_config", None) is not None


def text_type(config: Any) -> str:
    """The `model_type` under which the model, or its text side, is run."""
    return family_of(config).runs_as or config.get_text_config().model_type


def architecture(config: Any) -> str | None:
    """The name of the text-only class, by which TransformerLens knows the family."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    return MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(text_type(config))


def require_supported(name: str, config: Any) -> None:
    if reason := _obstacle(config):
        raise ModelError(f"{name} ({config.model_type}) is not supported: {reason}.")


def _obstacle(config: Any) -> str | None:
    from transformer_lens.factories.architecture_adapter_factory import SUPPORTED_ARCHITECTURES

    if config.is_encoder_decoder:
        return "it has an encoder and a decoder, and lensheads reads decoder-only models"
    if reason := family_of(config).unsupported:
        return reason
    if architecture(config) is None:
        return "it is not a causal language model"
    if architecture(config) not in SUPPORTED_ARCHITECTURES:
        return "TransformerLens has no hooks for this family"
    return None


def quantisation(config: Any) -> str | None:
    """The name of the method, if the weights are quantised."""
    for part in (config, config.get_text_config()):
        if settings := getattr(part, "quantization_config", None):
            method = dict(settings).get("quant_method", "an unnamed method")
            return str(getattr(method, "value", method))
    return None


def unreadable(name: str, method: str) -> ModelError:
    return ModelError(
        f"{name} is quantised with {method}, and lensheads needs its weights as plain matrices. "
        "Load the model from which it was made."
    )
