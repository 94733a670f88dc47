"""Every function at its usual size and at ten times that: python benchmarks/scale.py [UNIT ...]

The model is tiny and random, so what shows is the library's own time and memory.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from common import extra_gigabytes, one_item

import lensheads as lh
from lensheads.models.pretrained import wrap
from lensheads.results.trial import Trial

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from families import byte_tokenizer, tiny

llama = tiny("llama", max_position_embeddings=40_000)
llama.set_attn_implementation("sdpa")  # as lh.load gives
model = wrap("tiny", llama, byte_tokenizer())
toy, heads, quiet = lh.toys.max_digit(), [(1, 0), (2, 1)], {"progress": False}
scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)


def many(count):
    return [lh.Item(f"Rain fell. Box {i} is red.", "red", "Hue?", "red") for i in range(count)]


def other(item):
    return replace(item, context="X" + item.context[1:])


def large_result(count):
    """Four detectors' scores for 80 layers of 64 heads."""
    trials = tuple(Trial(i, str(i), None, "", "", "", 1) for i in range(count))
    terms = torch.randn(2, 4, count, 80, 64)
    return replace(lh.score(model, many(1)), records=trials, terms=terms, traces=())


def at_length(call):
    return (3200, 32_000), lambda n: one_item(model, n), call


def fresh():
    return Path(tempfile.mkdtemp(dir=folder))


CASES = {
    "score, items": ((200, 2000), many, lambda x: lh.score(model, x, **quiet)),
    "score with out=, items": (
        (200, 2000),
        many,
        lambda x: lh.score(model, x, out=fresh(), **quiet),
    ),
    "score generated, items": (
        (20, 200),
        lambda n: [replace(item, answer="&") for item in many(n)],  # which this model often writes
        lambda x: lh.score(model, x, answers="generated", **quiet),
    ),
    "ablate, items": ((200, 2000), many, lambda x: lh.ablate(model, x, heads, **quiet)),
    "knockout, items": ((20, 200), many, lambda x: lh.knockout(model, x, {"h": heads}, **quiet)),
    "score, tokens": at_length(lambda x: lh.score(model, x, **quiet)),
    "effect, tokens": at_length(lambda x: lh.score(model, x, detectors="effect", **quiet)),
    "trace, tokens": at_length(lambda x: lh.trace(model, x, heads).by_sentence()),
    "attribute, tokens": at_length(lambda x: lh.attribute(model, x, "a", **quiet)),
    "force, tokens": at_length(lambda x: lh.force(model, x, {heads[0]: 1})),
    "look, tokens": at_length(lambda x: lh.look(model, x).explore()),
    "cite, tokens": at_length(lambda x: lh.cite(model, x, progress=False)),
    "patch, tokens": at_length(lambda x: lh.patch(model, x, baseline=other(x), **quiet)),
    "ablate everywhere, tokens": at_length(
        lambda x: lh.ablate(model, x, heads, mode="zero", scope="everywhere", **quiet)
    ),
    "patch, items": (
        (20, 200),
        many,
        lambda x: lh.patch(model, x, baseline=list(map(other, x)), **quiet),
    ),
    "needed_heads, items": ((24, 240), many, lambda x: lh.needed_heads(model, x, k=4, **quiet)),
    "ablate, digit lists": (
        (10_000, 100_000),
        lambda n: lh.toys.all_lists()[:n],
        lambda x: lh.ablate(toy, x, (0, 1), **quiet),
    ),
    "needle_grid, tokens": ((3200, 32_000), int, lambda n: lh.needle_grid(model, lengths=n)),
    "rank, documents": (
        (20, 200),
        lambda n: [f"Document {i} is about nothing at all. " * 3 for i in range(n)],
        lambda x: lh.Retriever(model, heads).rank("What?", x),
    ),
    "attribute, digit lists": (
        (1000, 10_000),
        lambda n: lh.toys.all_lists()[:n],
        lambda x: lh.attribute(toy, x, 7, **quiet),
    ),
    "ov_map, tokens": ((25, 250), range, lambda x: lh.ov_map(model, 1, 0, sources=x).verdict),
    "copy_scores, tokens": ((25, 250), range, lambda x: lh.copy_scores(model, x, **quiet)),
    "qk_map, tokens": ((25, 250), range, lambda x: lh.qk_map(model, 1, 0, queries=x, keys=x)),
    "top_tokens, tokens": ((25, 250), range, lambda x: lh.top_tokens(model, 1, 0, sources=x)),
    "relation_scores, pairs": (
        (25, 250),
        lambda n: {i: i + 1 for i in range(n)},
        lambda x: lh.relation_scores(model, x),
    ),
    "read_items, items": (
        (2000, 20_000),
        lambda n: lh.write_items(many(n), fresh() / "items.jsonl"),
        lh.read_items,
    ),
    "save 80 × 64, items": ((200, 2000), large_result, lambda x: x.save(fresh())),
    "read_result 80 × 64, items": (
        (200, 2000),
        lambda n: large_result(n).save(fresh()),
        lh.read_result,
    ),
    "stability and settling 80 × 64, items": (
        (200, 2000),
        lambda n: large_result(n)["locos"],
        lambda x: (x.stability(), x.settling()),
    ),
    "write and read_scores 80 × 64, items": (
        (200, 2000),
        lambda n: large_result(n)["locos"],
        lambda x: lh.read_scores(lh.write_scores(x, fresh() / "s.json", format="locos")),
    ),
}

lh.score(model, many(2), out=fresh())  # imports and first-use checks
for name, (sizes, make, call) in CASES.items():
    if not name.endswith(tuple(sys.argv[1:]) or ""):
        continue
    cells = []
    for size in sizes:
        given, start = make(size), time.perf_counter()
        extra = extra_gigabytes(lambda given=given, call=call: call(given))
        cells.append(f"{size:,}: {time.perf_counter() - start:.2f} s, {extra:.2f} GB")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
