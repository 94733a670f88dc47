"""Training a toy: one or two attention layers of four heads, with no MLP, norm or bias.

AdamW on a cosine schedule, with batches in which every answer is equally common. Uniform lists
would not do: one in 100,000 has a maximum of 0.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from lensheads.aliases import Count, Model
from lensheads.errors import check_count
from lensheads.inputs import digits
from lensheads.models import native
from lensheads.progress import progress_bar
from lensheads.toys.grading import accuracy, predict
from lensheads.toys.own import as_task

SIZES = {"d_vocab": 14, "d_model": 64, "n_heads": 4, "d_head": 16}
BATCH, RATE = 128, 3e-3
ROUNDS = (1000, 2000, 4000)  # steps; another round follows only if the toy is not good enough
GOOD_ENOUGH = 0.99
POOL = 100_000

Sampler = Callable[[], Int[Tensor, "list digit"]]


@dataclass(frozen=True)
class Recipe:
    """The checked arguments of `train`."""

    task: digits.Task
    layers: int
    seed: int
    steps: int | None

    @classmethod
    def of(cls, task: Any, length: Count, layers: Count, seed: Count, steps: Any) -> "Recipe":
        return cls(
            as_task(task, length),
            check_count("layers", layers, 1, 2),
            check_count("seed", seed, 0, 2**63 - 1),
            None if steps is None else check_count("steps", steps, 1, 1_000_000),
        )

    @property
    def name(self) -> str:
        length = "digit" if self.task.length == 5 else f"of-{self.task.length}"
        layers = "" if self.layers == 1 else f"-{self.layers}-layers"
        steps = "" if self.steps in (None, ROUNDS[0]) else f"-{self.steps}-steps"
        return f"{self.task.name}-{length}{layers}{steps}-seed-{self.seed}"


def train(
    task: str | Callable[[list[int]], Any] = "max",
    *,
    length: Count = 5,
    layers: Count = 1,
    seed: Count = 0,
    steps: Count | None = None,
    progress: bool = True,
) -> Model:
    """Train a toy that reads `length` digits and answers with one. It carries its task.

    task: "max", "min", "median", or a function from a list of digits to a digit.
    layers: 1 or 2.
    seed: on one machine, a seed always gives the same model.
    steps: by default 1,000, and up to 7,000 in all while it is not yet 99% right.
    progress: show a bar, and then the accuracy. `accuracy(toy)` gives that at any time.
    """
    model = fit(Recipe.of(task, length, layers, seed, steps), progress=progress)
    if progress or steps is None:
        found = accuracy(model)
        if steps is None and found.overall < GOOD_ENOUGH:
            advice = "Try layers=2, or more steps." if layers == 1 else "Try more steps."
            warnings.warn(f"{found.summary} {advice}", stacklevel=2)
        elif progress:
            print(found.summary)
    return model


def train_max_digit(*, seed: Count = 0, steps: Count = 1000, progress: bool = True) -> Model:
    """`train("max")` for a fixed number of steps, without measuring its accuracy."""
    return fit(Recipe.of("max", 5, 1, seed, steps), progress=progress)


@torch.inference_mode(False)
@torch.enable_grad()
def fit(recipe: Recipe, *, progress: bool) -> Model:
    task, generator = recipe.task, torch.Generator().manual_seed(recipe.seed)
    sizes = SIZES | {"n_layers": recipe.layers, "n_ctx": task.ans_position + 2}
    weights = {
        key: 0.02 * torch.randn([sizes[axis] for axis in axes], generator=generator)
        for key, axes in native.AXES.items()
    }
    model = native.build(recipe.name, weights)
    digits.carry(model, task=task)

    sample = _sampler(task, generator)
    first, *further = ROUNDS if recipe.steps is None else [recipe.steps]
    _descend(model, task, sample, first, progress)
    for steps in further:
        if _is_good_enough(model, task, sample):
            break
        _descend(model, task, sample, steps, progress)
    return model


def _descend(model: Any, task: digits.Task, sample: Sampler, steps: int, shown: bool) -> None:
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    with progress_bar("Training", steps, steps * BATCH, shown=shown) as bar:
        for _ in range(steps):
            tokens = task.tokens(sample())
            logits = model(tokens)[:, task.ans_position]
            torch.nn.functional.cross_entropy(logits, task.answers(tokens)).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
            bar.update()


def _is_good_enough(model: Any, task: digits.Task, sample: Sampler) -> bool:
    """On uniform lists, and on lists with every answer equally common, with room for chance."""
    trials = task.typical(4000), torch.cat([sample() for _ in range(32)])
    errors = [(predict(model, lists) != task.answers(lists)).float().mean() for lists in trials]
    return bool(max(errors) <= (1 - GOOD_ENOUGH) / 2)


def _sampler(task: digits.Task, generator: torch.Generator) -> Sampler:
    """Batches of lists in which every answer is equally common."""
    if task.function is None and task.name == "max":
        return lambda: _with_even_maxima(task.length, generator)
    if task.function is None and task.name == "min":
        return lambda: 9 - _with_even_maxima(task.length, generator)

    # Half of the pool keeps to a random range of digits, where the rare answers of most tasks lie.
    low, high = torch.randint(10, (2, POOL, 1), generator=generator).sort(dim=0).values
    low[::2], high[::2] = 0, 9
    pool = low + (torch.rand(POOL, task.length, generator=generator) * (high - low + 1)).long()
    answers = task.answers(pool)
    groups = [pool[answers == answer] for answer in answers.unique()]
    each = BATCH // len(groups)
    return lambda: torch.cat(
        [group[torch.randint(len(group), (each,), generator=generator)] for group in groups]
    )


def _with_even_maxima(length: int, generator: torch.Generator) -> Int[Tensor, "list digit"]:
    maxima = torch.randint(10, (BATCH, 1), generator=generator)
    lists = (torch.rand(BATCH, length, generator=generator) * (maxima + 1)).long()
    return lists.scatter(1, torch.randint(length, (BATCH, 1), generator=generator), maxima)
