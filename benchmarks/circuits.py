"""OV maps and copy scores: python benchmarks/circuits.py"""

import torch
from common import extra_gigabytes, seconds, table

import lensheads as lh

toy = lh.toys.max_digit()
routes = {
    "maps": lambda: [
        (ov.maps, ov.verdict) for ov in (lh.ov_map(toy, 0, head) for head in range(4))
    ],
    "training": lambda: lh.toys.train_max_digit(seed=1, progress=False),
}
times = seconds(routes)
print(f"All maps of the toy's four heads: {1000 * times['maps']:.1f} ms")
print(f"Training a toy: {times['training']:.1f} s")

gpt2, ids = lh.load("openai-community/gpt2", device="cpu"), torch.arange(1000, 31000, 300)
found = {}


def ours():
    found["ours"] = lh.copy_scores(gpt2, ids, progress=False).values


@torch.no_grad()
def loop():
    """Head by head, with TransformerLens's own matrices, and for the positive sign alone."""
    tokens = torch.stack([torch.full_like(ids, 50256), ids], dim=1)
    stream, scores = gpt2(tokens, stop_at_layer=1), torch.zeros(12, 12)
    for layer, block in enumerate(gpt2.blocks):
        attn, states = block.attn, block.ln1(stream)[:, 1]
        for head in range(12):
            if layer == 0:
                write = gpt2.W_E[ids] @ attn.W_V[head] @ attn.W_O[head]
            else:
                write = gpt2.ln_final((states @ attn.W_V[head] + attn.b_V[head]) @ attn.W_O[head])
            best = (write @ gpt2.W_U).topk(5).indices
            scores[layer, head] = (best == ids[:, None]).any(dim=1).float().mean()
    found["loop"] = scores


print(f"Extra memory for copy scores: {extra_gigabytes(ours):.2f} GB")
times = seconds({"lensheads": ours, "loop over heads": loop})
table("Copy scores of GPT-2's 144 heads over 100 tokens", times, "lensheads")
print(f"  largest difference: {(found['ours'] - found['loop']).abs().max():.2g}")
