"""`lh.look` and its page beside TransformerLens's run_with_cache, and its memory on long prompts.

python benchmarks/look.py [length ...]
"""

import sys

import torch
from common import SMALL, extra_gigabytes, seconds, stock_kernels, table

import lensheads as lh


def random_tokens(count):
    return torch.randint(1000, 20_000, (1, count), generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def short_prompt():
    model, tokens = lh.load("openai-community/gpt2", device="cpu"), random_tokens(30)
    routes = {
        "run_with_cache": lambda: model.run_with_cache(tokens),
        "lh.look": lambda: lh.look(model, tokens),
        "lh.look, its predictions and pushes": lambda: repr(lh.look(model, tokens)),
        "lh.look and its page": lambda: lh.look(model, tokens).explore(),
    }
    seconds({name: route for name, route in routes.items() if "page" not in name}, repeats=1)
    first = seconds(
        {"a model's first page, with its head types": routes["lh.look and its page"]}, 1
    )
    table("GPT-2, 30 tokens", seconds(routes, repeats=7) | first, "run_with_cache")


def long_prompts(lengths):
    model = lh.load(SMALL, device="cpu")
    lh.look(model, random_tokens(30)).explore()
    print(f"\n{SMALL}")
    for length in lengths:
        views = []
        peak = extra_gigabytes(lambda: views.append(lh.look(model, random_tokens(length))))  # noqa: B023
        size = len(views[0].explore().html.encode()) / 1e6
        kept = len(views[0].positions)
        print(f"  {length:6,} tokens, {kept:3} kept: {peak:5.2f} GB more, a page of {size:.1f} MB")


if __name__ == "__main__":
    stock_kernels()
    short_prompt()
    long_prompts(list(map(int, sys.argv[1:])) or [512, 1024, 2048, 4096, 8192])
