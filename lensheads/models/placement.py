"""The device and the precision in which a model runs."""

import os
from typing import Any

import torch

from lensheads.errors import LensheadsError, check_choice
from lensheads.models.families import family_of

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def default_device() -> torch.device:
    return checked_device("cuda" if torch.cuda.is_available() else "cpu")


def default_dtype(config: Any, device: torch.device) -> torch.dtype:
    """bfloat16 on a GPU that has it, unless the family ranks its heads differently in it."""
    fast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if fast and not family_of(config).needs_float32 else torch.float32


def checked_device(device: Any) -> torch.device:
    """A device that works. Under a launcher, plain "cuda" is this process's own GPU."""
    if str(device) == "cuda" and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        device = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise LensheadsError(f"Cannot use the device {device!r}: {first_line(error)}") from error


def checked_dtype(dtype: Any) -> torch.dtype:
    check_choice("dtype", name := str(dtype).removeprefix("torch."), DTYPES)
    return DTYPES[name]


def first_line(error: BaseException) -> str:
    return str(error).strip().split("\n")[0].rstrip(". ") + "."
