"""The rows that measure a prompt's target, and the number m that an intervention moves.

    m = log p(target) − log p(against)

Each is summed over its tokens. For two single tokens that is their logit difference, and one row
gives it. Otherwise `against` takes a row of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from lensheads.engine.plan import Job, plan
from lensheads.engine.prefill import Prefiller
from lensheads.engine.prefix import PrefixCache
from lensheads.engine.suffix import SuffixRun, grade
from lensheads.inputs.reading import Tokenized
from lensheads.models.adapter import ModelAdapter


@dataclass(frozen=True)
class Case:
    ids: list[int]
    start: int  # the first position that an edit may touch
    steps: range  # the positions that predict `targets`
    targets: list[int]
    prompt: int  # its index
    rival: int | None = None  # a single token that the target is set against
    sign: int = 1  # −1 for the row of a longer `against`


def cases_of(prompts: Sequence[Tokenized]) -> list[Case]:
    cases = []
    for index, prompt in enumerate(prompts):
        single = len(prompt.target) == len(prompt.against) == 1
        rows = {1: prompt.target} if single else {1: prompt.target, -1: prompt.against}
        for sign, tokens in rows.items():
            steps = range(len(prompt.ids) - 1, len(prompt.ids) - 1 + len(tokens))
            # An item's answer is part of its prompt, and a plain prompt's target is not.
            ids = prompt.ids + (tokens if prompt.prompt else tokens[:-1])
            rival = prompt.against[0] if single else None
            cases += [Case(ids, prompt.start, steps, tokens, index, rival, sign)] if tokens else []
    return cases


def batches_of(adapter: ModelAdapter, cases: Sequence[Case]) -> list[list[int]]:
    return plan(adapter, [Job(case.ids, case.start, len(case.ids)) for case in cases])


def prefilled(prefiller: Prefiller, cases: Sequence[Case]) -> PrefixCache:
    """The cache of one batch, up to each case's start."""
    longest = max(len(case.ids) for case in cases)
    return prefiller.prefill([case.ids[: case.start] for case in cases], longest=longest)


def graded(run: SuffixRun, cases: Sequence[Case], *, grad: bool = False) -> Float[Tensor, "3 case"]:
    """Whether every target token is the top choice, their log-probability, and the row's m."""
    logits = run.logits([case.steps for case in cases], grad=grad)
    right, logprob = grade(logits, [case.targets for case in cases])
    metric = logprob.clone()
    if rows := [row for row, case in enumerate(cases) if case.rival is not None]:
        pairs = torch.tensor([[cases[row].targets[0], cases[row].rival] for row in rows])
        own, rival = logits[:, 0][torch.tensor(rows)[:, None], pairs].cpu().unbind(dim=1)
        metric[rows] = own - rival
    return torch.stack([right.float(), logprob, metric])


def measured(
    run: SuffixRun, cases: Sequence[Case], *, grad: bool = False
) -> Float[Tensor, " case"]:
    """The row's m alone. A logit difference needs just two columns of the unembedding."""
    pairs = [[case.targets[0], case.rival] for case in cases if case.rival is not None]
    if len(pairs) < len(cases):
        return graded(run, cases, grad=grad)[2]
    own, rival = run.logits([case.steps for case in cases], columns=pairs, grad=grad)[:, 0].unbind(
        dim=1
    )
    return (own - rival).cpu()


def by_prompt(
    cases: Sequence[Case], metric: Float[Tensor, "case *any"]
) -> Float[Tensor, "prompt *any"]:
    """Each prompt's m, or a change in it, from those of its rows."""
    signs = torch.tensor([case.sign for case in cases]).view(-1, *[1] * (metric.ndim - 1))
    owners = torch.tensor([case.prompt for case in cases])
    total = metric.new_zeros(cases[-1].prompt + 1, *metric.shape[1:])
    return total.index_add(0, owners, metric * signs)


def metric_name(prompts: Sequence[Tokenized]) -> str:
    if all(len(prompt.target) == len(prompt.against) == 1 for prompt in prompts):
        return "logit difference"
    return "log-probability difference" if any(p.against for p in prompts) else "log-probability"
