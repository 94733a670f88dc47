"""Bau Lab's puzzle checkpoints: `config.json` and `model.pt`. The code beside them is never run."""

import pickle
from pathlib import Path
from typing import Any

import torch
from einops import rearrange

from lensheads import files
from lensheads.errors import FileError
from lensheads.inputs.digits import settle_task
from lensheads.models import native

_MAX_WINDOW = 8192


def read_puzzle(name: str, config: Any, checkpoint: Path) -> Any:
    with files.reading(checkpoint):
        try:
            state = dict(torch.load(checkpoint, map_location="cpu", weights_only=True))
        except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
            raise FileError(f"{checkpoint} is damaged, or holds more than tensors.") from error
        sizes = config["model"]
        layers, heads = range(sizes["n_layers"]), range(sizes["n_heads"])

        def per_head(matrix: str) -> torch.Tensor:
            keys = (f"layers.{n}.heads.{h}.{matrix}.weight" for n in layers for h in heads)
            stacked = torch.stack([state.pop(key) for key in keys])
            return rearrange(stacked, "(layer head) d m -> layer head m d", head=len(heads))

        weights = {matrix: per_head(matrix) for matrix in ("W_Q", "W_K", "W_V")}
        outputs = torch.stack([state.pop(f"layers.{n}.W_O.weight") for n in layers])
        weights["W_O"] = rearrange(outputs, "layer m (head d) -> layer head d m", head=len(heads))
        weights["W_E"], weights["W_U"] = (
            state.pop("tok_embed.weight"),
            state.pop("unembed.weight").T,
        )
        no_positions = torch.zeros(min(sizes["max_seq_len"], _MAX_WINDOW), sizes["d_model"])
        weights["W_pos"] = state.pop("pos_embed.weight", no_positions)
    if extra := [key for key in state if "mask" not in key]:
        raise FileError(
            f"{checkpoint} holds {extra[0]}, which its config.json does not account for."
        )
    model = native.build(name, weights)
    settle_task(model)
    return model
