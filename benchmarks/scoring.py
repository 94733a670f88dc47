"""The cost of scoring, in bare forward passes: python benchmarks/scoring.py [MODEL]"""

import sys

import torch
from common import (
    SMALL,
    bare_pass,
    extra_gigabytes,
    one_item,
    plain,
    seconds,
    stock_kernels,
    table,
    with_onednn,
)

import lensheads as lh

FIVE = ["wu", "qrhead", "locos", "attention", "effect"]


def score(items, **options):
    return lambda: lh.score(model, items, progress=False, **options)


@torch.no_grad()
def run_with_cache():
    model.run_with_cache(
        tokens,
        names_filter=lambda n: n.endswith(("hook_pattern", "hook_v")),
        stop_at_layer=model.cfg.n_layers,
    )


stock_kernels()
name = sys.argv[1] if len(sys.argv) > 1 else SMALL
model = lh.load(name, device="cpu")
score(one_item(model, 200))()
print(f"Extra memory at 8,000 tokens: {extra_gigabytes(score(one_item(model, 8000))):.2f} GB")

stock, item = plain(name), one_item(model, 2048)
tokens = lh.Prompt.build(model, item).tokens
routes = {
    "bare pass": lambda: bare_pass(stock, tokens),
    "four detectors": score(item),
    "four detectors, default kernels": with_onednn(score(item)),
    "four detectors and effect": score(item, detectors=FIVE),
}
times = seconds(routes) | seconds({"run_with_cache, patterns and values": run_with_cache}, 1)
table(f"One item of {tokens.shape[1]} tokens", times, "bare pass")

needles = lh.builtin_needles(count=32)
short = [
    lh.needle_grid(model, [n], lengths=125, depths=1, seed=i)[0] for i, n in enumerate(needles)
]
rows = [lh.Prompt.build(model, item).tokens[0] for item in short]
batch = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
routes = {
    "bare batch": lambda: bare_pass(stock, batch),
    "four detectors": score(short),
    "four detectors, default kernels": with_onednn(score(short)),
}
table(f"32 items of up to {batch.shape[1]} tokens", seconds(routes), "bare batch")
