"""What a toy's head looks for from ANS: its score for each digit at each position.

In layer 0 a key depends on its own token and position alone, so ten runs give every score. In a
later layer it depends on the whole list, so all the task's lists are run, and the scores averaged.
"""

import torch
from einops import reduce
from jaxtyping import Float, Int
from torch import Tensor

from lensheads.errors import LensheadsError
from lensheads.inputs.digits import Task
from lensheads.models.adapter import Hook, ModelAdapter
from lensheads.models.scores import layer_scores
from lensheads.results.head import Head
from lensheads.results.qk import AnswerQKMap


def answer_qk_maps(adapter: ModelAdapter, task: Task, layer: int) -> list[AnswerQKMap]:
    """The map of each head of a layer."""
    lists, places = task.lists(), task.positions
    if layer == 0:
        table = _scores(
            adapter, layer, task.tokens(torch.arange(10)[:, None].repeat(1, task.length))
        )
        digit_at = torch.zeros(len(lists), table.shape[1], dtype=torch.long)
        digit_at[:, places] = lists
        scores = table[digit_at, torch.arange(table.shape[1])]
    else:
        scores = torch.cat([_scores(adapter, layer, p) for p in task.tokens(lists).split(2000)])
    by_digit = torch.stack([_mean_by(lists[:, i], scores[:, p]) for i, p in enumerate(places)])
    to_self = scores[:, task.ans_position].double().mean(dim=0).tolist()
    shares = _shares(task, lists, scores.softmax(dim=1))
    return [
        AnswerQKMap(
            adapter.name, Head(layer, h), task.name, places, by_digit[..., h], to_self[h], shares
        )
        for h in range(adapter.n_heads)
    ]


def _shares(
    task: Task, lists: Int[Tensor, "list digit"], attention: Float[Tensor, "list key head"]
) -> Float[Tensor, "head answer place"] | None:
    try:
        answers = task.answers(lists)
    except LensheadsError:  # the model does not carry them
        return None
    on_digits = attention[:, task.positions]
    on_answer = (on_digits * (lists == answers[:, None])[..., None]).sum(dim=1)
    on_rest = reduce(on_digits, "list place head -> list head", "sum") - on_answer
    on_self = attention[:, task.ans_position]
    shares = torch.stack([on_answer, on_rest, on_self, 1 - on_answer - on_rest - on_self], dim=-1)
    return _mean_by(answers, shares).transpose(0, 1)


def _scores(
    adapter: ModelAdapter, layer: int, tokens: Int[Tensor, "list key"]
) -> Float[Tensor, "list key head"]:
    def run(hooks: list[Hook]) -> None:
        with adapter.inspecting(hooks):
            adapter.forward(tokens.to(adapter.device), depth=layer + 1)

    return layer_scores(adapter, layer, run).scores[:, :, -1].mT.float().cpu()


def _mean_by(digit: Int[Tensor, " list"], values: Tensor) -> Tensor:
    return torch.stack([values[digit == d].double().mean(dim=0) for d in range(10)]).float()
