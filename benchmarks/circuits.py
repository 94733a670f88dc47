"""OV maps, copy scores, relations and the atlas: python benchmarks/circuits.py [part ...]

The parts are toy, copying, relations and atlas. `atlas=MODEL` maps another model than the 1.7B one.
"""

import resource
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import torch
from common import extra_gigabytes, seconds, stock_kernels, table

import lensheads as lh
from lensheads.circuits.pairs import Relation, ready_relations
from lensheads.inputs.vocabulary import Vocabulary


@cache
def gpt2():
    return lh.load("openai-community/gpt2", device="cpu")


def each_heads_writes(ids):
    """The usual loop, with TransformerLens's own matrices: (layer, head, [source, d_model])."""
    tokens = torch.stack([torch.full_like(ids, 50256), ids], dim=1)
    streams = [gpt2()(tokens, stop_at_layer=depth) for depth in (0, 1)]
    for layer, block in enumerate(gpt2().blocks):
        attn, states = block.attn, block.ln1(streams[min(layer, 1)])[:, 1]
        for head in range(12):
            yield layer, head, (states @ attn.W_V[head] + attn.b_V[head]) @ attn.W_O[head]


def toy():
    model = lh.toys.max_digit()
    maps = lambda: [lh.ov_map(model, 0, head).verdict for head in range(4)]  # noqa: E731
    print(f"All maps of the toy's four heads: {1000 * seconds({'maps': maps})['maps']:.1f} ms")


@torch.no_grad()
def copying():
    model, ids, found = gpt2(), torch.arange(1000, 31000, 300), {"loop": torch.zeros(12, 12)}

    def ours():
        found["ours"] = lh.copy_scores(model, ids, state="residual", progress=False).values

    def loop():
        """For the positive sign alone."""
        for layer, head, write in each_heads_writes(ids):
            best = (model.ln_final(write) @ model.W_U).topk(5).indices
            found["loop"][layer, head] = (best == ids[:, None]).any(dim=1).float().mean()

    print(f"Extra memory for copy scores: {extra_gigabytes(ours):.2f} GB")
    times = seconds({"lensheads": ours, "loop over heads": loop})
    table("Copy scores of GPT-2's 144 heads over 100 tokens", times, "lensheads")
    print(f"  largest difference: {(found['ours'] - found['loop']).abs().max():.2g}")


@torch.no_grad()
def relations(repeats=3):
    model, found = gpt2(), {"loop": torch.zeros(6, 12, 12)}
    ready = [Relation.of(Vocabulary(model), name) for name in ready_relations()]
    ids = list(dict.fromkeys(source for relation in ready for source in relation.sources))

    def ours():
        scores = [lh.relation_scores(model, name, progress=False) for name in ready_relations()]
        found["ours"] = torch.stack([each.values for each in scores])

    def loop():
        """One projection for each head serves all the relations. A scale changes no sign."""
        for layer, head, write in each_heads_writes(torch.tensor(ids)):
            logits = (write - write.mean(-1, keepdim=True)) * model.ln_final.weight @ model.W_U
            for index, relation in enumerate(ready):
                rows = torch.tensor(list(map(ids.index, relation.sources)))[:, None]
                compared = torch.tensor(relation.tokens)
                right = compared[logits[rows, compared].argmax(1)] == torch.tensor(
                    relation.partners
                )
                found["loop"][index, layer, head] = right.float().mean()

    times = seconds({"lensheads": ours, "each head onto the whole vocabulary": loop}, int(repeats))
    table(f"Six relations ({len(ids)} sources) for GPT-2's 144 heads", times, "lensheads")
    print(f"  largest difference: {(found['ours'] - found['loop']).abs().max():.2g}")


def atlas(model="HuggingFaceTB/SmolLM2-1.7B-Instruct"):
    """The whole command, with its imports and the loading of the model."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "lensheads", "ov", model, "--out", folder], check=True
        )
        taken, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        page = (Path(folder) / "report.html").stat().st_size / 1e6
        whole = sum(path.stat().st_size for path in Path(folder).rglob("*.*")) / 1e6
    print(f"\nThe atlas of {model}: {taken:.0f} s ({used.ru_utime + used.ru_stime:.0f} s of CPU)")
    print(f"  the page has {page:.1f} MB, and the folder {whole:.1f} MB")


stock_kernels()
PARTS = {part.__name__: part for part in (toy, copying, relations, atlas)}
for asked in sys.argv[1:] or PARTS:
    name, *options = asked.split("=")
    PARTS[name](*options)
