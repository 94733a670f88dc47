"""Whose heads matter most? python benchmarks/detectors.py MODEL TASK [TASK ...]

Each detector ranks the heads on 24 detection items. Its top k are then mean-ablated after the
context on 100 held-out items, for k = 1, 2, 3…, until accuracy has halved. A task that ends in "!"
keeps only held-out items that the intact model gets right. The model runs in bfloat16.
"""

import sys

from lensheads.causal.remover import Remover

import lensheads as lh
from lensheads.causal.cases import cases_of
from lensheads.causal.controls import text_cases
from lensheads.models.check import open_model

KS = [1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32]
DETECTORS = ["wu", "qrhead", "locos", "effect"]


def items(task, split, count, seeds=(0,)):
    needles = [n for s in seeds for n in lh.builtin_needles(task, count=count, split=split, seed=s)]
    return [
        lh.needle_grid(model, [needle], lengths=150, depths=[i % 5 / 4], split=split, seed=i)[0]
        for i, needle in enumerate(needles)
    ]


def compare(task):
    """The same numbers as lh.knockout, but each ranking stops as soon as it has halved accuracy."""
    name, sure = task.rstrip("!"), task.endswith("!")
    result = lh.score(model, items(name, "detection", 24), detectors=DETECTORS, progress=False)
    remover = Remover(adapter, "mean", "after-context")
    cases = cases_of(adapter, items(name, "held-out", *((160, (0, 1)) if sure else (100,))), None)
    if sure:
        [right] = remover.test(cases, [[]], int)[0]
        cases = [case for case, kept in zip(cases, right, strict=True) if kept][:100]
    remover.calibrate(cases)

    halved, intact = {}, 1.0
    for ks in (KS[:4], KS[4:7], KS[7:10], KS[10:]):
        tried = [(d, k) for d in DETECTORS if d not in halved and result[d].top(1) for k in ks]
        if not tried:
            break
        sets = list({frozenset(result[d].top(k)) for d, k in tried} | {frozenset()})
        right = remover.test(cases, list(map(sorted, sets)), int)[0]
        accuracy = dict(zip(sets, right.float().mean(dim=1).tolist(), strict=True))
        intact = accuracy[frozenset()]
        for d, k in tried:
            if accuracy[frozenset(result[d].top(k))] <= intact / 2:
                halved.setdefault(d, k)

    sets = [[], *(result[d].top(k) for d, k in halved.items())]
    loss = -remover.test(text_cases(model.tokenizer, adapter.window), sets, int)[1].sum(dim=1)
    rise = dict(zip(halved, (loss[1:] / loss[0] - 1).tolist(), strict=True))
    cells = [
        f"{halved[d]} ({rise[d]:+.0%})"
        if d in halved
        else "over 32"
        if result[d].top(1)
        else "none"
        for d in DETECTORS
    ]
    print(f"| {task} | {len(cases)} | {intact:.0%} | {' | '.join(cells)} |", flush=True)


model = lh.load(sys.argv[1], dtype="bfloat16")
adapter = open_model(model)
print(f"| task | items | intact | {' | '.join(DETECTORS)} |")
for task in sys.argv[2:]:
    compare(task)
