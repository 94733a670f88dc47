"""What you can tell lensheads about a small model of your own."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from lensheads.aliases import Count, Model, Tokens
from lensheads.errors import LensheadsError, ModelError, check_choice, check_count, plain
from lensheads.inputs import digits

LONGEST = 20


def label(model: Model, labels: Tokens) -> Model:
    """Name the tokens of a model that has no tokenizer, in the order of their ids.

    Figures then show the names, and a name works wherever a token id does. Returns the model.
    """
    if model.tokenizer is not None:
        raise ModelError("This model's tokenizer already names its tokens.")
    if isinstance(labels, dict | set | frozenset) or not isinstance(labels, Iterable):
        raise LensheadsError("Give the labels as a list, in the order of the token ids.")
    names = [str(plain(name)) for name in labels]
    if len(names) != model.cfg.d_vocab:
        raise LensheadsError(
            f"The model has {model.cfg.d_vocab} tokens, but there are {len(names)} labels."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise LensheadsError(f"Two tokens have the label {repeated[0]!r}. Give each its own.")
    digits.carry(model, labels=names)
    return model


def set_task(
    model: Model,
    task: str | Callable[[list[int]], Any] | digits.Task,
    *,
    length: Count | None = None,
) -> Model:
    """Say what a model with the toys' 14 tokens should answer, as in `train`. Returns the model.

    length: digits in a list. By default that of the task that it has now, or else five.
    """
    if length is None:
        length = present.length if (present := digits.carried_task(model)) else 5
    chosen = task if isinstance(task, digits.Task) else as_task(task, length)
    cfg, needed = model.cfg, chosen.ans_position + 1
    if model.tokenizer is not None or cfg.d_vocab != len(chosen.labels) or cfg.n_ctx < needed:
        raise ModelError(
            f"A task on {chosen.length} digits needs a model with no tokenizer, "
            f"{len(chosen.labels)} tokens and a window of {needed} or more."
        )
    digits.carry(model, task=chosen)
    return model


def as_task(task: Any, length: Count) -> digits.Task:
    length = check_count("length", length, 2, LONGEST)
    if task is max or task is min:
        task = task.__name__
    if not callable(task):
        check_choice("task", task, digits.READY)
        return digits.Task(task, length)
    name = getattr(task, "__name__", "<lambda>").replace("<lambda>", "custom")
    # A function that is called "median" need not be the ready task of that name.
    return digits.Task(f"custom-{name}" if name in digits.READY else name, length, task)
