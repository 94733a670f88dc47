"""What sets a model family apart, where neither TransformerLens nor a check at load can tell.

A family that is built like Llama or GPT-2 needs no entry.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Family:
    unsupported: str | None = None  # why lensheads refuses it
    runs_as: str | None = None  # for a multimodal model, the text-only family with the same layers
    needs_float32: bool = False  # half precision changes which heads rank first


# By the `model_type` of a Hugging Face config; for a multimodal model, that of its text side.
FAMILIES = {
    "gpt_neox": Family(needs_float32=True),
    "qwen2_vl_text": Family(runs_as="qwen2"),
    "qwen2_5_vl_text": Family(runs_as="qwen2"),
    "qwen3_vl_text": Family(runs_as="qwen3"),
    "qwen3_vl_moe_text": Family(runs_as="qwen3_moe"),
}


def family_of(config: Any) -> Family:
    """The entry for a Hugging Face config. A toy has none, and gets the plain one."""
    text = config.get_text_config() if hasattr(config, "get_text_config") else config
    return FAMILIES.get(getattr(text, "model_type", ""), Family())
