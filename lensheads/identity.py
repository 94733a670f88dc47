"""A run's identity: all that decides its numbers, so that a folder never gives another run's.

Reading every weight takes time, so only runs with a folder ask for it.
"""

import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, replace
from typing import Any
from uuid import uuid4

from torch import Tensor

from lensheads import fingerprints
from lensheads.fingerprints import digest, tensor_digest
from lensheads.inputs.items import Item
from lensheads.models.adapter import ModelAdapter

# How a model was named, stored or placed, which changes no score.
_NOT_CONFIGURATION = ("name", "version", "device", "dtype", "cache", "revision", "checkpoint")


def described(adapter: ModelAdapter) -> dict[str, Any]:
    """What every result records: the model, and the edits and hooks that are on it."""
    return adapter.describe() | {
        "edits": [repr(edit) for edit in adapter.edits],
        "hooks": [place.removesuffix("_forward_hooks") for place, _ in adapter.user_hooks],
    }


def of_model(adapter: ModelAdapter) -> dict[str, Any]:
    """`described`, with digests of every weight, the configuration, the edits and the hooks."""
    tokenizer = getattr(adapter.model, "tokenizer", None)
    return described(adapter) | {
        "weights_digest": weights(adapter),
        "configuration_digest": digest(_configuration(adapter)),
        "vocabulary_digest": digest(tokenizer.get_vocab() if tokenizer is not None else None),
        "edits_digest": fingerprint(adapter.edits, "An edit"),
        "hooks_digest": fingerprint(adapter.user_hooks, "A hook"),
    }


def of_items(items: Sequence[Item]) -> str:
    plain = (replace(item, fact=item.fact_spans, tags=dict(item.tags)) for item in items)
    return digest([digest(astuple(item)) for item in plain])


def fingerprint(value: Any, what: str = "An argument") -> str:
    """A digest of any value. One that cannot be followed gets a digest that never comes again."""
    try:
        return fingerprints.fingerprint(value)
    except fingerprints.Opaque as opaque:
        warnings.warn(
            f"{what} uses {opaque}, so lensheads cannot tell later whether it has changed. "
            "This run will be saved, but cannot be continued if it stops.",
            stacklevel=2,
        )
        return f"unrepeatable {uuid4().hex}"


def weights(adapter: ModelAdapter) -> str:
    """Parameters, and the buffers that a checkpoint holds. The rest follow from the config."""
    tensors: dict[int, Tensor] = {}
    for module in _modules(adapter):
        buffers = module.named_buffers(recurse=False)
        saved = [buffer for n, buffer in buffers if n not in module._non_persistent_buffers_set]
        tensors |= {id(tensor): tensor for tensor in [*module.parameters(recurse=False), *saved]}
    with ThreadPoolExecutor(4) as pool:
        return digest(list(pool.map(tensor_digest, tensors.values())))


def _configuration(adapter: ModelAdapter) -> list[Any]:
    """Settings such as a sliding window, and the state of any LoRA adapters."""
    given: dict[str, Any] = getattr(adapter.config, "to_dict", dict)()
    settings = [
        (name, repr(value))
        for source in (vars(adapter.model.cfg), given)
        for name, value in sorted(source.items())
        if isinstance(value, int | float | str | list | dict)
        and not (name.startswith("_") or any(word in name for word in _NOT_CONFIGURATION))
    ]
    lora = [
        repr([layer.scaling, layer.active_adapters, layer.disable_adapters])
        for layer in _modules(adapter)
        if "_disable_adapters" in vars(layer) and "scaling" in vars(layer)
    ]
    return [settings, lora]


def _modules(adapter: ModelAdapter) -> list[Any]:
    roots = [adapter.model, adapter.model.original_model] if adapter.is_bridge else [adapter.model]
    return list(dict.fromkeys(module for root in roots for module in root.modules()))
