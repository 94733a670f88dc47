"""Patching every head's output, beside TransformerLens: python benchmarks/patching.py [long]"""

import sys
import time

import torch
from common import SMALL, extra_gigabytes, one_item, seconds, stock_kernels, table
from transformer_lens import patching

import lensheads as lh

PAIRS = [("Mary", "John"), ("Tom", "Anna"), ("Paul", "Amy"), ("Dan", "Sarah")]
PAIRS += [pair[::-1] for pair in PAIRS]
SENTENCE = "{} {} and {} went to the store, {} gave a drink to"


def ioi(model, opening):
    """`opening` is the baseline's first word, which is "When" in the prompts."""
    texts = [SENTENCE.format("When", a, b, b) for a, b in PAIRS]
    others = [SENTENCE.format(opening, a, b, a) for a, b in PAIRS]
    own, theirs = (model.to_tokens(t, prepend_bos=opening == "When") for t in (texts, others))
    names = torch.tensor([[model.to_single_token(f" {name}") for name in pair] for pair in PAIRS])
    found = {}

    def metric(logits):
        target, against = logits[:, -1].gather(1, names).T
        return (target - against).mean()

    def ours():
        options = {"against": names[:, 1], "baseline": theirs, "progress": False}
        found["ours"] = lh.patch(model, own, names[:, 0], **options).values

    @torch.no_grad()
    def peer():
        cache = model.run_with_cache(theirs, names_filter=lambda name: name.endswith("hook_z"))[1]
        patched = patching.get_act_patch_attn_head_out_all_pos(model, own, cache, metric)
        found["peer"] = metric(model(own)) - patched

    times = seconds({"lensheads": ours}, 3) | seconds({"TransformerLens": peer}, 1)
    differs = "the name" if opening == "When" else "the first token too"
    table(f"Eight pairs of {own.shape[1]} tokens, where {differs} differs", times, "lensheads")
    print(f"  largest difference: {(found['ours'] - found['peer']).abs().max():.2g}")


def long_context(model):
    """TransformerLens makes one whole pass for each head, and one of those is timed."""
    item = one_item(model, 2048)
    [(start, end)] = item.spans
    other = lh.Item(
        item.context[:start] + "It is a secret." + item.context[end:],
        "secret",
        item.question,
        item.answer,
        answer_prefix=item.answer_prefix,
    )
    began = time.perf_counter()
    extra = extra_gigabytes(lambda: lh.patch(model, item, baseline=other, progress=False))
    times = {"lensheads": time.perf_counter() - began}

    def hook(z, hook):
        z[:, -29:, 3] = 0

    tokens, hooks = lh.Prompt.build(model, item).tokens, [("blocks.15.attn.hook_z", hook)]
    with torch.no_grad():
        [one] = seconds({"": lambda: model.run_with_hooks(tokens, fwd_hooks=hooks)}, 1).values()
    times["TransformerLens, from one pass"] = one * model.cfg.n_layers * model.cfg.n_heads
    table(
        f"After a context, {tokens.shape[1]} tokens in all; {extra:.2f} GB extra",
        times,
        "lensheads",
    )


stock_kernels()
if "long" in sys.argv:
    long_context(lh.load(SMALL, device="cpu"))
else:
    gpt2 = lh.load("openai-community/gpt2", device="cpu")
    ioi(gpt2, "When")
    ioi(gpt2, "After")
