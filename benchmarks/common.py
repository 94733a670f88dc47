"""What the benchmarks share. Each compares its routes side by side, in one run."""

import statistics
import threading
import time

import psutil
import torch
from transformers import AutoModelForCausalLM

import lensheads as lh

SMALL, LARGER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"


def plain(name):
    """The stock Hugging Face model, with fused attention."""
    return AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="sdpa"
    )


@torch.no_grad()
def bare_pass(model, tokens):
    """The yardstick: one forward pass with no cache, no hooks and no logits."""
    model.base_model(tokens, use_cache=False)


def seconds(routes, repeats=3):
    """Each route's median time. They take turns, so that a busy machine slows all alike."""
    times = {name: [] for name in routes}
    for _ in range(repeats):
        for name, route in routes.items():
            start = time.perf_counter()
            route()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(taken) for name, taken in times.items()}


def extra_gigabytes(route):
    """The peak of resident memory during `route`, above what was resident before it."""
    process, done = psutil.Process(), threading.Event()
    before = peak = process.memory_info().rss

    def watch():
        nonlocal peak
        while not done.wait(0.002):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        route()
    finally:
        done.set()
        watcher.join()
    return (peak - before) / 1e9


def one_item(model, length):
    [item] = lh.needle_grid(model, lh.builtin_needles(count=1), lengths=length, depths=1)
    return item


def stock_kernels():
    """From here on lensheads uses the same linear kernels as the code that it is compared with."""
    torch.backends.mkldnn.enabled = False


def with_onednn(route):
    """The same route as it runs by default: with oneDNN wherever that is the faster."""

    def default():
        before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, True
        try:
            route()
        finally:
            torch.backends.mkldnn.enabled = before

    return default


def table(title, times, yardstick, each=1):
    print(f"\n{title}")
    for name, taken in times.items():
        print(
            f"  {name:46}{taken:8.2f} s{taken / each / times[yardstick]:8.2f} × {yardstick}",
            flush=True,
        )
