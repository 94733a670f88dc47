"""30 knockout conditions, beside a full pass for each: python benchmarks/knockout.py [MODEL]"""

import sys

import torch
from common import SMALL, one_item, plain, seconds, stock_kernels, table

import lensheads as lh

stock_kernels()
name = sys.argv[1] if len(sys.argv) > 1 else SMALL
model, stock = lh.load(name, device="cpu"), plain(name)
item = one_item(model, 2048)
prompt, size = lh.Prompt.build(model, item), model.cfg.d_head
detection = lh.needle_grid(
    model, lh.builtin_needles(count=4, split="held-out"), lengths=200, depths=1
)
heads = lh.score(model, detection, progress=False)["locos"].top(29)
found = {}


def ours():
    curves = lh.knockout(
        model,
        item,
        {"locos": heads},
        ks=range(30),
        calibration=item,
        controls=False,
        progress=False,
    )
    found["ours"] = torch.tensor(curves.logprob["locos"])


@torch.no_grad()
def full_passes():
    """Fused attention and the answer's logits only. The intact pass also takes the means."""
    means, removed, logprobs = {}, [], []

    def edit(layer, z):
        z = z[0, prompt.start :].view(len(prompt.ids) - prompt.start, -1, size)
        mean = means.setdefault(layer, z.mean(dim=0))
        for head in (head for at, head in removed if at == layer):
            z[:, head] = mean[head]

    for layer, block in enumerate(stock.model.layers):
        block.self_attn.o_proj.register_forward_pre_hook(lambda _, a, n=layer: edit(n, a[0]))
    for k in range(30):
        removed[:] = heads[:k]
        out = stock(prompt.tokens, use_cache=False, logits_to_keep=torch.tensor(prompt.answer) - 1)
        logprobs.append(
            out.logits[0].log_softmax(-1).gather(1, prompt.tokens[:, prompt.answer].T).sum()
        )
    found["full"] = torch.stack(logprobs)


times = seconds({"lensheads": ours, "a full pass for each": full_passes}, 1)
table(f"{name}: 30 conditions at {len(prompt.ids)} tokens", times, "lensheads")
print(f"  largest difference in log-probability: {(found['ours'] - found['full']).abs().max():.2g}")
