"""A sweep, beside a baseline of the papers' shape: python benchmarks/sweep.py"""

import torch
from common import SMALL, bare_pass, plain, seconds, stock_kernels, table, with_onednn

import lensheads as lh

stock_kernels()
model, stock = lh.load(SMALL, device="cpu"), plain(SMALL)
items = lh.needle_grid(model, lh.builtin_needles(count=2), lengths=2048, depths=10)
prompts = [lh.Prompt.build(model, item) for item in items]


@torch.no_grad()
def papers():
    """For each trial: a fused prefill with all logits, then eager decoding, token by token.

    It decodes only the answer and scores nothing, so it flatters the papers' scripts.
    """
    for prompt in sample:
        first = prompt.answer[0] - 1
        stock.set_attn_implementation("sdpa")
        cache = stock(prompt.tokens[:, :first], use_cache=True).past_key_values
        stock.set_attn_implementation("eager")
        for step in range(first, prompt.answer[-1]):
            stock(prompt.tokens[:, step : step + 1], past_key_values=cache, output_attentions=True)
    stock.set_attn_implementation("sdpa")


def score(items):
    return lambda: lh.score(model, items, progress=False)


sample = prompts[::5]  # its trials all cost the same
together = lh.needle_grid(
    model, lh.builtin_needles(count=10), lengths=2048, depths=10, per_haystack=10
)
together = [item for item in together if item.context in {i.context for i in together[:3]}]
routes = {
    "bare pass": (lambda: [bare_pass(stock, p.tokens) for p in sample], len(sample)),
    "lensheads": (score(items), len(items)),
    "papers' shape": (papers, len(sample)),
    "lensheads, ten needles in a haystack": (score(together), len(together)),
    "lensheads, default kernels": (with_onednn(score(items)), len(items)),
}
times = seconds({name: route for name, (route, _) in routes.items()}, 1)
times = {name: taken / routes[name][1] for name, taken in times.items()}
table("Two needles at ten depths of 2,048 tokens, for each trial", times, "bare pass")
