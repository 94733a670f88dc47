"""What you can tell lensheads about a small model of your own."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from lensheads.aliases import Count, Model
from lensheads.errors import LensheadsError, ModelError, check_choice, check_count, plain
from lensheads.inputs import digits

LONGEST = 20


def label(model: Model, labels: Iterable[str]) -> Model:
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


def set_task(model: Model, task: str | Callable[[list[int]], Any], *, length: Count = 5) -> Model:
    """Say what a model with the toys' 14 tokens should answer, as in `train`. Returns the model."""
    chosen = as_task(task, length)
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
    if callable(task):
        return digits.Task(getattr(task, "__name__", "custom").strip("<>"), length, task)
    check_choice("task", task, digits.READY)
    return digits.Task(task, length)
