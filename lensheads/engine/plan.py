"""The order of the work: short contexts in batches, and long ones so that neighbours share most."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from lensheads.engine.budget import Budget
from lensheads.models.adapter import ModelAdapter


@dataclass(frozen=True)
class Job:
    key: Any  # the context's text or tokens: sorted, each shared beginning is read only once
    start: int  # tokens in the prefill
    length: int  # tokens in all


def plan(adapter: ModelAdapter, jobs: Sequence[Job]) -> list[list[int]]:
    """Batches of indices into `jobs`."""
    budget = Budget.of(adapter)
    short = [i for i, job in enumerate(jobs) if job.start <= budget.short and adapter.pads]
    batches: list[list[int]] = []
    longest = held = 0
    for i in sorted(short, key=lambda i: (jobs[i].start, jobs[i].length)):
        longest = max(longest, jobs[i].length)
        batch = batches[-1] if batches else []
        spare = len(batch) * jobs[i].start - held
        if batch and (len(batch) + 1) * longest <= budget.batch and spare <= budget.short:
            batch.append(i)
            held += jobs[i].start
        else:
            batches.append([i])
            longest, held = jobs[i].length, jobs[i].start
    rest = sorted(set(range(len(jobs))).difference(short), key=lambda i: (jobs[i].key, i))
    for _, group in groupby(rest, key=lambda i: (jobs[i].key, jobs[i].start)):
        alike = list(group)  # questions on one context
        size = budget.rows(jobs[alike[0]].start, max(jobs[i].length for i in alike))
        size = size if adapter.pads and adapter.keeps_cache else 1
        batches += [alike[first : first + size] for first in range(0, len(alike), size)]
    return batches
