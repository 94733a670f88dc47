"""A sweep, beside a baseline of the papers' shape: python benchmarks/sweep.py"""

import torch
from common import SMALL, bare_pass, plain, seconds, table, without_onednn

import lensheads as lh

model, stock = lh.load(SMALL, device="cpu"), plain(SMALL)
items = lh.needle_grid(model, lh.builtin_needles(count=2), lengths=2048, depths=10)
prompts = [lh.Prompt.build(model, item) for item in items]


@torch.no_grad()
def papers():
    """For each trial: a fused prefill with all logits, then eager decoding, token by token.

    It decodes only the answer and scores nothing, so it flatters the papers' scripts.
    """
    for prompt in prompts:
        first = prompt.answer[0] - 1
        stock.set_attn_implementation("sdpa")
        cache = stock(prompt.tokens[:, :first], use_cache=True).past_key_values
        stock.set_attn_implementation("eager")
        for step in range(first, prompt.answer[-1]):
            stock(prompt.tokens[:, step : step + 1], past_key_values=cache, output_attentions=True)
    stock.set_attn_implementation("sdpa")


def ours():
    lh.score(model, items, progress=False)


times = seconds({"bare pass": lambda: bare_pass(stock, prompts[0].tokens)}, 5)
routes = {
    "lensheads": ours,
    "lensheads, stock kernels": without_onednn(ours),
    "papers' shape": papers,
}
times |= {name: taken / len(items) for name, taken in seconds(routes, 1).items()}
table("Two needles at ten depths of 2,048 tokens, for each trial", times, "bare pass")
