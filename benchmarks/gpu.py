"""A random model of Llama-3-8B's shape, in bfloat16 on a GPU: python benchmarks/gpu.py"""

import sys
from pathlib import Path

import torch
from common import bare_pass, one_item, seconds, table
from transformers import AutoModelForCausalLM, LlamaConfig

import lensheads as lh

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from families import byte_tokenizer

config = LlamaConfig(
    vocab_size=128256,
    intermediate_size=14336,
    num_key_value_heads=8,
    max_position_embeddings=131072,
)
with torch.device("cuda"):
    plain = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
model = lh.load(plain, tokenizer=byte_tokenizer())
print(torch.cuda.get_device_name())


def timed(routes, repeats=3):
    synced = {name: lambda f=f: (f(), torch.cuda.synchronize()) for name, f in routes.items()}
    return seconds(synced, repeats)


def score(items, **options):
    return lambda: lh.score(model, items, progress=False, **options)


for length in (2048, 8192, 32768):
    item = one_item(model, length)
    tokens = lh.Prompt.build(model, item).tokens
    resting = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    score(item)()
    extra = (torch.cuda.max_memory_allocated() - resting) / 1e9
    routes = {
        "bare pass": lambda tokens=tokens: bare_pass(plain, tokens),
        "four detectors": score(item),
        "effect": score(item, detectors="effect"),
    }
    times = timed(routes)
    grid = lh.needle_grid(model, lh.builtin_needles(count=2), lengths=length, depths=10)
    times["sweep, for each trial"] = timed({"": score(grid)}, 1)[""] / len(grid)
    table(f"{length} tokens; four detectors take {extra:.1f} GB", times, "bare pass")
