"""PEFT adapters, such as LoRA. `peft` is imported only for a model or a folder that has one."""

import copy
import warnings
from typing import Any

from torch import nn

from lensheads.errors import ModelError
from lensheads.models.checkpoint import Checkpoint, explained
from lensheads.models.placement import first_line

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def is_adapted(module: nn.Module) -> bool:
    """Whether this is one of PEFT's layers, which hold an adapter beside the base weights."""
    return type(module).__module__.startswith("peft.") and hasattr(module, "adapter_layer_names")


def merged_layer(layer: Any, *, in_place: bool = False) -> nn.Module:
    """The plain layer that computes what a PEFT layer does, with its active adapters."""
    if not hasattr(layer, "merge"):  # a whole module that was trained, from `modules_to_save`
        trained = getattr(layer, "modules_to_save", None)
        if trained is None:
            raise ModelError(f"PEFT's {type(layer).__name__} cannot be merged into the weights.")
        active = [name for name in layer.active_adapters if name in trained]
        on = active and not layer.disable_adapters
        return trained[active[0]] if on else layer.original_module
    layer = layer if in_place else copy.deepcopy(layer)
    try:
        with warnings.catch_warnings(action="ignore"):  # that there is nothing to do
            layer.unmerge() if layer.disable_adapters else layer.merge()
    except (NotImplementedError, ValueError) as error:
        raise ModelError(f"The adapter cannot be merged into the weights: {error}") from error
    return layer.get_base_layer()


def plain_layer(layer: Any) -> Any:
    return merged_layer(layer) if is_adapted(layer) else layer


def merge_adapters(model: Any, *, in_place: bool = False) -> Any:
    """Swap each PEFT layer for a plain one. Only `in_place` writes into the base weights."""
    if hasattr(model, "get_base_model"):  # a PeftModel
        if model.active_peft_config.is_prompt_learning:
            raise ModelError(
                f"A {model.active_peft_config.peft_type.value} adapter adds tokens that no prompt "
                "holds, so attention cannot be traced to the text. Use one that changes weights."
            )
        model = model.get_base_model()
    for name, child in list(model.named_children()):
        if is_adapted(child):
            # A tied matrix is copied first, or the adapter would reach its other use too.
            tied = name == "lm_head" or isinstance(getattr(child, "base_layer", 0), nn.Embedding)
            child = merged_layer(child, in_place=in_place and not tied)
        setattr(model, name, merge_adapters(child, in_place=in_place))
    return model


def apply_adapter(checkpoint: Checkpoint, base: Any) -> Any:
    """`base` with the saved adapter merged into its weights."""
    from peft import PeftModel, get_peft_model_state_dict
    from safetensors import safe_open

    with explained(checkpoint.name), safe_open(checkpoint.fetch(WEIGHTS), framework="pt") as file:
        saved = set(file.keys())
    misfit = f"The adapter {checkpoint.name} does not fit its base model"
    try:
        model = PeftModel.from_pretrained(base, checkpoint.name, revision=checkpoint.revision)
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"{misfit}: {first_line(error)}") from error
    # PEFT passes over weights that it cannot place, and leaves at zero those that it lacks.
    wanted = get_peft_model_state_dict(model, save_embedding_layers=False).keys()
    optional = get_peft_model_state_dict(model, save_embedding_layers=True).keys() - wanted
    if odd := sorted((saved ^ wanted) - optional):
        raise ModelError(f"{misfit}: only one of them has a place for {odd[0]}.")
    return merge_adapters(model, in_place=True)
