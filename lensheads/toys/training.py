"""The max-of-five-digits model: one attention layer of four heads, and nothing else."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch
from jaxtyping import Int
from torch import Tensor

from lensheads.engine.plan import progress_bar
from lensheads.errors import check_count
from lensheads.inputs import digits
from lensheads.models import native
from lensheads.toys import storage

SIZES = {"d_vocab": 14, "n_ctx": 12, "d_model": 64, "n_layers": 1, "n_heads": 4, "d_head": 16}
BATCH, RATE = 128, 3e-3


def max_digit() -> Any:
    """The bundled model, from `train_max_digit(seed=0)`. It gets all 100,000 lists right."""
    return storage.read(Path(__file__).parent / "max-digit")


@torch.inference_mode(False)
@torch.enable_grad()
def train_max_digit(*, seed: int = 0, steps: int = 1000, progress: bool = True) -> Any:
    """Train one with AdamW and a cosine schedule. On one machine, a seed always gives one model."""
    generator = torch.Generator().manual_seed(check_count("seed", seed, 0, 2**63 - 1))
    steps = check_count("steps", steps, 1, 1_000_000)
    weights = {
        key: 0.02 * torch.randn([SIZES[axis] for axis in axes], generator=generator)
        for key, axes in native.AXES.items()
    }
    model = native.build(f"max-digit-seed-{seed}", weights)
    digits.carry(model, task=digits.Task("max"))
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    with progress_bar("Training", steps, steps * BATCH, shown=progress) as bar:
        for _ in range(steps):
            lists = _sample(generator)
            logits = model(digits.digit_tokens(lists))[:, digits.ANS_POSITION]
            torch.nn.functional.cross_entropy(logits, lists.amax(dim=1)).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
            bar.update()
    return model


@torch.no_grad()
def predict(model: Any, lists: Any) -> Int[Tensor, " list"]:
    """The model's answer to each list of five digits."""
    tokens = digits.digit_tokens(lists).to(model.W_U.device)
    return torch.cat([model(part)[:, -1].argmax(dim=-1).cpu() for part in tokens.split(1000)])


def accuracy_by_maximum(model: Any) -> pd.DataFrame:
    """Over all 100,000 lists. Always saying 9 gets 41% of them, so one number would mislead."""
    lists = digits.all_lists()
    maxima = lists.amax(dim=1)
    frame = pd.DataFrame(
        {"maximum": maxima.numpy(), "right": (predict(model, lists) == maxima).numpy()}
    )
    return frame.groupby("maximum")["right"].agg(lists="size", accuracy="mean").reset_index()


def _sample(generator: torch.Generator) -> Int[Tensor, "list 5"]:
    """Lists whose maximum is evenly spread."""
    maxima = torch.randint(10, (BATCH, 1), generator=generator)
    lists = (torch.rand(BATCH, 5, generator=generator) * (maxima + 1)).long()
    return lists.scatter(1, torch.randint(5, (BATCH, 1), generator=generator), maxima)
