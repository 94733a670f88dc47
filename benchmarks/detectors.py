"""Whose heads matter most? python benchmarks/detectors.py MODEL TASK [TASK ...]

Each detector, and the search, ranks the heads on 24 detection items. The top k are then
mean-ablated after the context on 64 held-out items, for k = 1 to 8, and on until accuracy halves.
A task that ends in "!" keeps only held-out items that the intact model gets right. A task can also
be the path of XQuAD's English file, of which only such questions are used. It runs in bfloat16.
"""

import sys
import time
from dataclasses import replace

import torch

import lensheads as lh
from lensheads.causal.cases import batches_of, cases_of
from lensheads.causal.controls import text_controls
from lensheads.causal.removal import Batch, Removal
from lensheads.causal.scopes import Scope
from lensheads.inputs.reading import read_prompts
from lensheads.models.check import open_model

KS, MORE = [1, 2, 3, 4, 5, 6, 7, 8], [10, 12, 16, 24, 32]
DETECTORS = ["wu", "qrhead", "locos", "effect"]
HELD_OUT = 64


def needles(model, task, split, count):
    return [
        lh.needle_grid(model, [needle], lengths=150, depths=[i % 5 / 4], split=split, seed=i)[0]
        for i, needle in enumerate(lh.builtin_needles(task, count=count, split=split))
    ]


def answered(model, items, count):
    """The first `count` items that the intact model gets right."""
    kept = []
    for first in range(0, len(items), 32):
        part = items[first : first + 32]
        right = lh.ablate(model, part, [], progress=False).right[0]
        kept += [item for item, good in zip(part, right, strict=True) if good]
        if len(kept) >= count:
            break
    return kept[:count]


def items_of(model, task):
    """Items to rank on, and held-out ones, which share no needle or paragraph with them."""
    if task.endswith(".json"):
        asked = [item for item in lh.read_items(task) if len(item.context) < 900]
        asked = [replace(item, answer_prefix="The answer is") for item in asked]
        right = answered(model, asked, 24 + HELD_OUT)
        detection = right[: min(24, len(right) // 3)]
        seen = {item.context for item in detection}
        return detection, [item for item in right if item.context not in seen]
    name, sure = task.rstrip("!"), task.endswith("!")
    held_out = needles(model, name, "held-out", 160 if sure else HELD_OUT)
    held_out = answered(model, held_out, HELD_OUT) if sure else held_out
    return needles(model, name, "detection", 24), held_out


class HeldOut:
    """The numbers of lh.knockout, with the prefills kept, so that more sets can be tried."""

    def __init__(self, model, items):
        adapter, prompts = open_model(model), read_prompts(model, items)
        self.removal = Removal(adapter, prompts, "mean", Scope(), progress=False)
        self.removal.calibrate(adapter.layers)
        cases, self.known = cases_of(prompts), {}
        self.batches = [
            Batch(self.removal, prompts, [cases[i] for i in rows], set(adapter.layers), False)
            for rows in batches_of(adapter, cases)
        ]

    def accuracy(self, heads):
        if (key := frozenset(heads)) not in self.known:
            right = torch.cat([batch.without([heads])[0, 0] for batch in self.batches])
            self.known[key] = float(right.mean())
        return self.known[key]

    def cell(self, ranking):
        """Heads to halve accuracy, the rise in text loss there, and the mean accuracy over KS."""
        if not ranking.top(1):
            return "all zero"
        mean = sum(self.accuracy(ranking.top(k)) for k in KS) / len(KS)
        half = self.accuracy([]) / 2
        k = next((k for k in KS + MORE if self.accuracy(ranking.top(k)) <= half), None)
        if k is None:
            return f"over {len(ranking.top(32))}; {mean:.0%}"
        passages = text_controls(self.removal.adapter.model)
        loss = self.removal.test([[], ranking.top(k)], "", passages).logprob.sum(dim=1)
        return f"{k} ({loss[1] / loss[0] - 1:+.0%}); {mean:.0%}"


def compare(model, task):
    detection, held_out = items_of(model, task)
    rankings = dict(lh.score(model, detection, detectors=DETECTORS, progress=False))
    start = time.process_time()
    rankings["search"] = lh.needed_heads(model, detection, progress=False)
    seconds, tested = time.process_time() - start, HeldOut(model, held_out)
    cells = [
        task,
        len(held_out),
        f"{tested.accuracy([]):.0%}",
        *map(tested.cell, rankings.values()),
    ]
    print("|", " | ".join(map(str, cells)), f"| {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    loaded = lh.load(sys.argv[1], dtype="bfloat16")
    print(f"| task | items | intact | {' | '.join(DETECTORS)} | search | its CPU seconds |")
    for name in sys.argv[2:]:
        compare(loaded, name)
