"""Small real models whose every head can be understood."""

from lensheads.inputs.digits import all_lists, digit_tokens
from lensheads.toys.constructed import COPIED, INFERRED, three_heads
from lensheads.toys.own import label, set_task
from lensheads.toys.storage import save
from lensheads.toys.training import accuracy_by_maximum, max_digit, predict, train_max_digit

__all__ = [
    "COPIED",
    "INFERRED",
    "accuracy_by_maximum",
    "all_lists",
    "digit_tokens",
    "label",
    "max_digit",
    "predict",
    "save",
    "set_task",
    "three_heads",
    "train_max_digit",
]
