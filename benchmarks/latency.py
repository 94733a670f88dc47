"""The wait at a notebook prompt, for one short prompt on GPT-2: python benchmarks/latency.py"""

import torch
from common import seconds, stock_kernels, table

import lensheads as lh

stock_kernels()
model, text = (
    lh.load("openai-community/gpt2", device="cpu"),
    "When Mary and John went to the store, John gave a drink to",
)
fact = "The gate code is 47."
item = lh.Item(f"It rained. {fact}", fact, "What is the code?", "47")
tokens, heads, names = (
    model.to_tokens(text),
    ["L9H9", "L9H6"],
    {"target": " Mary", "against": " John"},
)
retriever = lh.Retriever(model, heads)


def removed():
    with lh.removed(model, heads):
        model(tokens)


routes = {
    "model(tokens)": lambda: model(tokens),
    "look": lambda: lh.look(model, text),
    "attribute": lambda: lh.attribute(model, text, **names),
    "ablate, zero": lambda: lh.ablate(model, text, heads, mode="zero", **names),
    "ablate, mean": lambda: lh.ablate(model, text, heads, **names),
    "force": lambda: lh.force(model, text, {"L9H9": 4}),
    "model(tokens) under removed": removed,
    "score": lambda: lh.score(model, item),
    "trace": lambda: lh.trace(model, item, heads),
    "cite, with a given answer": lambda: lh.cite(
        model, f"{item.context} The code is", item.context, answer=" 47"
    ),
    "Retriever.rank, a further question": lambda: retriever.rank(
        "What is the code?", ["It rained.", fact]
    ),
    "ov_map": lambda: lh.ov_map(model, "L9H9"),
    "qk_map": lambda: lh.qk_map(model, "L3H0"),
    "top_tokens": lambda: lh.top_tokens(model, "L9H9"),
    "head_types": lambda: lh.head_types(model),
    "relation_scores": lambda: lh.relation_scores(model, "successor"),
}
with torch.no_grad():
    table("Median of seven calls", seconds(routes, 7), "model(tokens)")
