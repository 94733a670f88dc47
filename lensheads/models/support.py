"""Whether a Hugging Face config describes a model that lensheads can read, and if not, why."""

from typing import Any

from lensheads.errors import ModelError
from lensheads.models.families import family_of


def is_multimodal(config: Any) -> bool:
    return getattr(config, "text_config", None) is not None


def architecture(config: Any) -> str | None:
    """TransformerLens's name for the model, or for its text side as a model of its own."""
    from transformer_lens.factories.architecture_adapter_factory import SUPPORTED_ARCHITECTURES

    known = {name.lower(): name for name in SUPPORTED_ARCHITECTURES}  # it spells Phi's "PhiMoE"
    name = _causal_class(config) or ""
    return name if name in SUPPORTED_ARCHITECTURES else known.get(name.lower())


def _causal_class(config: Any) -> str | None:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    kind = family_of(config).runs_as or config.get_text_config().model_type
    return MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(kind)


def require_supported(name: str, config: Any, *, bridged: bool = False) -> None:
    """`bridged`: the user has a bridge around it already, so TransformerLens knows it."""
    if config.is_encoder_decoder:
        reason = "it has an encoder and a decoder, and lensheads reads decoder-only models"
    elif known := family_of(config).unsupported:
        reason = known
    elif bridged or architecture(config):
        return
    elif _causal_class(config):
        reason = "TransformerLens has no hooks for this family"
    elif is_multimodal(config):
        reason = "lensheads knows no text-only model with the layers of its text side"
    else:
        reason = "it is not a causal language model"
    raise ModelError(f"{name} ({config.model_type}) is not supported: {reason}.")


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
