"""Small real models whose every head can be understood."""

from lensheads.inputs.digits import all_lists, digit_tokens, task_of
from lensheads.toys.constructed import COPIED, INFERRED, three_heads
from lensheads.toys.grading import accuracy, accuracy_by_maximum, predict
from lensheads.toys.own import label, set_task
from lensheads.toys.storage import max_digit, save
from lensheads.toys.training import train, train_max_digit

__all__ = [
    "COPIED",
    "INFERRED",
    "accuracy",
    "accuracy_by_maximum",
    "all_lists",
    "digit_tokens",
    "label",
    "max_digit",
    "predict",
    "save",
    "set_task",
    "task_of",
    "three_heads",
    "train",
    "train_max_digit",
]
