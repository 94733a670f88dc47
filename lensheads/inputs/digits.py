"""Tasks on lists of digits, `BOS n SEP n SEP n ANS` and then the answer, and who carries one.

A toy carries its task from training, through saving. Any other model with the toys' 14 tokens
and their window is asked some lists, and has the ready task that it answers. If it answers none,
a puzzle checkpoint still reads lists, with the task "unknown"; a user's own model has no task.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from lensheads.aliases import Count
from lensheads.errors import LensheadsError, check_count, plain
from lensheads.inputs.text import shorten

BOS, SEP, ANS, EOS = 10, 11, 12, 13
LABELS = [*"0123456789", "BOS", "SEP", "ANS", "EOS"]

READY = {
    "max": lambda lists: lists.amax(dim=1),
    "min": lambda lists: lists.amin(dim=1),
    "median": lambda lists: lists.median(dim=1).values,  # of two middle digits, the lower
}
MOST_LISTS = 100_000
LONGEST_LISTED = 6  # digits, for anything that needs every list
_GOLDEN_STEP = 61_803  # shares no factor with ten, so every place gets every digit in turn


@dataclass(frozen=True)
class Task:
    """What a toy was trained to answer about a list of `length` digits."""

    name: str
    length: int = 5
    # From a list of digits to its answer. The ready tasks need none.
    function: Callable[[list[int]], Any] | None = field(default=None, repr=False)

    @property
    def labels(self) -> list[str]:
        """The name of each token id."""
        return list(LABELS)

    @property
    def positions(self) -> list[int]:
        """Where the digits stand."""
        return list(range(1, self.ans_position, 2))

    @property
    def ans_position(self) -> int:
        """Where the answer is read: the last position of a prompt."""
        return 2 * self.length

    def tokens(self, lists: Any) -> Int[Tensor, "list position"]:
        """Token ids for a list, as [3, 1, 4, 1, 5], "31415" or its ids, or for many lists."""
        rows = as_rows(_spelled(lists))
        given_as_ids = rows.shape[1] == self.ans_position + 1
        digits = rows[:, self.positions] if given_as_ids else rows
        if digits.shape[1] == self.length and digits.min() >= 0 and digits.max() <= 9:
            tokens = torch.full((len(rows), self.ans_position + 1), SEP)
            tokens[:, 0], tokens[:, self.positions], tokens[:, -1] = BOS, digits, ANS
            if not given_as_ids or torch.equal(rows, tokens):
                return tokens
        count = "five" if self.length == 5 else self.length
        example = [(3, 1, 4, 1, 5, 9, 2, 6)[i % 8] for i in range(self.length)]
        raise LensheadsError(
            f"Give {count} digits from 0 to 9, such as {example}, not {shorten(repr(lists))}."
        )

    def answers(self, tokens: Any) -> Int[Tensor, " list"]:
        """The right digit, which is also its token id, for anything that `tokens` takes."""
        lists = self.tokens(tokens)[:, self.positions]
        if self.function is not None:
            return torch.tensor([self._answer(self.function, row) for row in lists.tolist()])
        if self.name not in READY:
            raise LensheadsError(
                f"This model does not carry the right answers to its task ({self.name}). "
                "Give a target, or say what it computes with lh.toys.set_task(model, task)."
            )
        return READY[self.name](lists)

    def lists(self) -> Int[Tensor, "list digit"]:
        """Every list in counting order or, past five digits, a fixed sample of 100,000."""
        if 10**self.length <= MOST_LISTS:
            return all_lists(self.length)
        generator = torch.Generator().manual_seed(0)
        return torch.randint(10, (MOST_LISTS, self.length), generator=generator)

    def typical(self, count: int = 1000) -> Int[Tensor, "list digit"]:
        """`count` evenly spread lists, or all if there are fewer, to take a mean over."""
        lists = self.lists()
        if len(lists) <= count:
            return lists
        return lists[torch.arange(count) * _GOLDEN_STEP % len(lists)]

    def _answer(self, function: Callable[[list[int]], Any], digits: list[int]) -> int:
        answer = plain(function(list(digits)))
        if isinstance(answer, int | float) and answer in range(10):  # True and 3.0 will do
            return int(answer)
        return check_count(f"The answer of {self.name!r} to {digits}", answer, 0, 9)


def task_of(model: Any) -> Task | None:
    """The task that a model carries, or else the ready one that it is seen to answer."""
    carried = carried_task(model)
    if carried is not None or not _looks_like_a_toy(model):
        return carried
    # Training changes what a model answers. Damage to its weights does not change its task.
    weights = sum(float(parameter.detach().float().sum()) for parameter in model.parameters())
    seen_with, task = getattr(model.cfg, "lensheads_seen_task", (None, None))
    if weights != seen_with:
        task = _answered_task(model) or task
        model.cfg.lensheads_seen_task = (weights, task)
    return task


def carried_task(model: Any) -> Task | None:
    return getattr(model.cfg, "lensheads_task", None)


def labels_of(model: Any) -> list[str] | None:
    """The name of each token of a model with no tokenizer, if it has been given any."""
    if (labels := getattr(model.cfg, "lensheads_labels", None)) is not None:
        return list(labels)
    return task.labels if (task := task_of(model)) else None


def settle_task(model: Any) -> None:
    """Fix the task of a checkpoint that is known to read digit lists if it has their 14 tokens."""
    if _looks_like_a_toy(model):
        carry(model, task=_answered_task(model) or Task("unknown"))


def carry(model: Any, *, task: Task | None = None, labels: Sequence[str] | None = None) -> None:
    """Keep a task or labels on the model's config, which a copy of the model takes along."""
    if task is not None:
        model.cfg.lensheads_task = task
    if labels is not None:
        model.cfg.lensheads_labels = tuple(labels)


def _looks_like_a_toy(model: Any) -> bool:
    cfg = model.cfg
    own_tokens = model.tokenizer is not None or hasattr(cfg, "lensheads_labels")
    return not own_tokens and cfg.d_vocab == len(LABELS) and cfg.n_ctx in (11, 12)


@torch.no_grad()
def _answered_task(model: Any) -> Task | None:
    """The ready task on which the model gets four lists in five. Always saying 9 gets two."""
    tasks = [Task(name) for name in READY]
    tokens = tasks[0].tokens(tasks[0].typical(200))
    with _unhooked(model):
        said = model(tokens.to(model.W_U.device))[:, -1].argmax(dim=-1).cpu()
    return next((t for t in tasks if (said == t.answers(tokens)).float().mean() >= 0.8), None)


@contextmanager
def _unhooked(model: Any) -> Iterator[None]:
    """An edit must not change a model's task, nor a user's hook see lists that they never gave."""
    saved = {point: point._forward_hooks for point in model.hook_dict.values()}
    for point in saved:
        point._forward_hooks = OrderedDict()
    try:
        yield
    finally:
        for point, hooks in saved.items():
            point._forward_hooks = hooks


def digit_tokens(lists: Any, *, length: Count = 5) -> Int[Tensor, "list position"]:
    """Token ids for a list of digits, as [3, 1, 4, 1, 5] or "31415", or for many such lists."""
    return Task("max", check_count("length", length, 1)).tokens(lists)


def all_lists(length: Count = 5) -> Int[Tensor, "list digit"]:
    """Every list of `length` digits, in counting order."""
    length = check_count("length", length, 1, LONGEST_LISTED)
    return torch.cartesian_prod(*[torch.arange(10)] * length).reshape(-1, length)


def as_rows(numbers: Any) -> Int[Tensor, "row number"]:
    """One row of whole numbers, or several of one length."""
    try:
        rows = torch.atleast_2d(torch.as_tensor(numbers))
    except (TypeError, ValueError, RuntimeError):
        rows = torch.empty(0)
    if rows.ndim != 2 or rows.is_floating_point() or not rows.numel():
        raise LensheadsError(
            f"Expected rows of whole numbers, all of one length, not {shorten(repr(numbers))}."
        )
    return rows.long().cpu()


def _spelled(lists: Any) -> Any:
    if isinstance(lists, str):
        return [int(c) if c.isdecimal() else -1 for c in lists if c not in " ,[]"]
    texts = isinstance(lists, list | tuple) and lists and all(isinstance(x, str) for x in lists)
    return list(map(_spelled, lists)) if texts else lists
