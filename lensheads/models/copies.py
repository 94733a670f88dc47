"""From whatever Hugging Face model a user has, to a plain causal one that a bridge may change.

TransformerLens rebuilds a model and its tokenizer in place, so it gets copies. They share the
storage of the user's weights, and so take next to no memory.
"""

import copy
from itertools import chain
from typing import Any

import torch
from torch import nn

from lensheads.errors import ModelError
from lensheads.models.families import family_of
from lensheads.models.handle import Handle
from lensheads.models.hooks import user_hooks
from lensheads.models.support import is_multimodal


def require_no_hooks(model: nn.Module) -> None:
    for place, *_ in user_hooks(Handle(), model.named_modules()):
        if not place.startswith("every module"):
            raise ModelError(
                f"The model has a hook ({place}), and a copy would keep it for good. "
                "Remove it, and attach it to the model that lh.load returns."
            )


def shared_copy(model: nn.Module) -> Any:
    """New modules and parameters over the same storage: moving or casting one spares the other."""
    weights = {id(p): nn.Parameter(p.detach(), p.requires_grad) for p in model.parameters()}
    attributes = (value for module in model.modules() for value in vars(module).values())
    others = filter(torch.is_tensor, chain(model.buffers(), attributes))
    return copy.deepcopy(model, {id(tensor): tensor.detach() for tensor in others} | weights)


def text_side(model: Any) -> Any:
    """The decoder and unembedding of a multimodal model, as a causal model of their own."""
    import transformers as hf

    if not is_multimodal(model.config):
        return model
    decoder = model.get_decoder()
    decoder = getattr(decoder, "model", decoder)  # Llama 4 gives it with its unembedding
    config = decoder.config
    if kind := family_of(config).runs_as:
        settings = {key: value for key, value in config.to_dict().items() if key != "model_type"}
        config = hf.AutoConfig.for_model(kind, **settings)
    with torch.device("meta"):
        text = hf.AutoModelForCausalLM.from_config(config)
    text.model, text.lm_head = decoder, model.get_output_embeddings()
    text.generation_config = model.generation_config
    if hasattr(model, "hf_device_map"):
        text.hf_device_map = model.hf_device_map
    return text


def detached_tokenizer(tokenizer: Any) -> Any:
    """A copy that does not say where it came from.

    To add a BOS, TransformerLens would fetch it again from there, without its revision and without
    the user's changes. It adds one to a nameless tokenizer in memory.
    """
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.name_or_path = ""
    tokenizer.init_kwargs.pop("name_or_path", None)
    return tokenizer


def adds_bos(tokenizer: Any) -> bool:
    ids = tokenizer.encode("a")
    return len(ids) > 1 and ids[0] == tokenizer.bos_token_id


def split_weights(bridge: Any) -> list[nn.Parameter]:
    """The joint query, key and value matrices that the bridge has copied apart, as on Pythia."""
    found: list[nn.Parameter] = []
    for attention in (block.attn for block in bridge.blocks if "attn" in block.submodules):
        if (joint := getattr(attention, "qkv", None)) is not None:
            storages = {part.weight.untyped_storage() for part in (joint, attention.q)}
            found += joint.parameters() if len(storages) > 1 else []
    return found
