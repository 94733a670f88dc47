"""What a toy answers, and how often that is right."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from jaxtyping import Int
from torch import Tensor

from lensheads.aliases import Model, Prompts
from lensheads.errors import ModelError
from lensheads.inputs import digits


@dataclass(frozen=True, eq=False)
class Accuracy:
    """How many lists have each answer from 0 to 9, and how many of those a toy gets right."""

    model: str
    task: str
    complete: bool  # over every list there is, rather than a sample
    lists: tuple[int, ...]
    right: tuple[int, ...]

    @property
    def overall(self) -> float:
        return sum(self.right) / sum(self.lists)

    @property
    def summary(self) -> str:
        right, lists = sum(self.right), sum(self.lists)
        share = right * 10_000 // lists / 100  # rounded down, so that 100% means every list
        scope = f"all {lists:,}" if self.complete else f"a sample of {lists:,}"
        return f"{self.model} gets {share:g}% of {scope} lists right (task: {self.task})."

    def to_frame(self) -> pd.DataFrame:
        """A row for each answer that occurs."""
        frame = pd.DataFrame({"answer": range(10), "lists": self.lists})
        frame["accuracy"] = pd.Series(self.right) / frame["lists"]
        return frame[frame["lists"] > 0].reset_index(drop=True)

    def __repr__(self) -> str:
        return f"{self.summary}\n{self.to_frame().to_string(index=False)}"


def required_task(model: Model) -> digits.Task:
    if (task := digits.task_of(model)) is None:
        raise ModelError(
            "This model carries no task on lists of digits. "
            "If it has one, say which with lh.toys.set_task(model, task)."
        )
    return task


@torch.no_grad()
def predict(model: Model, lists: Prompts) -> Int[Tensor, " list"]:
    """The model's answer to each list of digits."""
    tokens = required_task(model).tokens(lists).to(model.W_U.device)
    return torch.cat([model(part)[:, -1].argmax(dim=-1).cpu() for part in tokens.split(1000)])


def accuracy(model: Model) -> Accuracy:
    """On the toy's own task, over all lists or, past five digits, a fixed sample of 100,000.

    It is given by answer as well: always saying 9 is the maximum of 41% of five-digit lists.
    """
    task = required_task(model)
    lists = task.lists()
    answers = task.answers(lists)
    right = answers[predict(model, lists) == answers]
    counts: Any = [tuple(found.bincount(minlength=10).tolist()) for found in (answers, right)]
    return Accuracy(model.cfg.model_name, task.name, len(lists) == 10**task.length, *counts)


def accuracy_by_maximum(model: Model) -> pd.DataFrame:
    """`accuracy(model).to_frame()` for a toy that finds the maximum."""
    if (task := required_task(model)).name != "max":
        raise ModelError(f"This toy's task is {task.name}, not max. Use lh.toys.accuracy(toy).")
    return accuracy(model).to_frame().rename(columns={"answer": "maximum"})
