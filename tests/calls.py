"""One call of every public function that takes a language model, to compare across devices and
precisions. Each returns a list of tensors or numbers.
"""

import torch
from samples import ITEM, items

import lensheads as lh

HEADS = [(1, 0), (1, 3)]
TEXTS, OTHERS = ["Some text", "More"], ["Same time", "Mare"]


def assert_near(ours, theirs, name):
    """For half precision: the error is a small part of the whole, and absent cells are the same."""
    ours, theirs = (torch.as_tensor(x).detach().float().cpu() for x in (ours, theirs))
    assert ours.isnan().equal(theirs.isnan()), name
    assert (ours - theirs).nan_to_num().norm() < 0.4 * theirs.nan_to_num().norm(), name


def scores(result):
    """All but `wu`, which jumps where two keys nearly tie."""
    return [result[name].per_item for name in result if name != "wu"]


def cached(model):
    prompt = lh.Prompt.build(model, ITEM)
    cache = model.run_with_cache(prompt.tokens)[1]
    return scores(lh.score_cache(model, prompt, cache, final_norm=True))


def hooked(model):
    prompt = lh.Prompt.build(model, ITEM)
    hooks = lh.Hooks(model, prompt, detectors="locos")
    model.run_with_hooks(prompt.tokens, fwd_hooks=hooks.fwd_hooks)
    return scores(hooks.result())


def knocked_out(model, controls=False):
    curves = lh.knockout(model, items(2), {"mine": HEADS}, ks=[2], seeds=1, controls=controls)
    return [*curves.logprob.values(), *curves.text_loss.values()]


def removed(model):
    with lh.removed(model, HEADS, calibration=items(2)):
        return [model(lh.Prompt.build(model, ITEM).tokens)[0, -1]]


def retrieved(model):
    return [
        [score for _, score in sorted(lh.Retriever(model, HEADS).rank("Who?", ["A b.", "C d."]))]
    ]


def looked(model):
    view = lh.look(model, TEXTS[0])
    return [
        view.pattern("L1H2").values,
        view.pushes().values,
        view.writes("L1H2")["promoted_logit"].tolist(),
    ]


def edited(model):
    with lh.edited(model, lh.Edit("value", (1, 0), positions=3, add=torch.ones(1))):
        return [lh.attribute(model, TEXTS[0], "a", against="b").per_input]


def patched(model, **options):
    return [lh.patch(model, TEXTS[0], "a", against="b", baseline=OTHERS[0], **options).values]


def cited(model):
    found = lh.cite(model, "A b. C d. Who?", ["A b.", "C d."], answer=" x")
    return [found.push, found.drop]


def ablated(model, **options):
    return [lh.ablate(model, items(2), HEADS, **options).logprobs]


# The first word of a name is the function's. More words mark a variant.
CALLS = {
    "score": lambda m: scores(lh.score(m, items(3))),
    "score as the authors do": lambda m: scores(lh.score(m, ITEM, protocol="authors"))[-1:],
    "score through the final norm": lambda m: scores(lh.score(m, ITEM, final_norm=True)),
    "score_cache": cached,
    "Hooks": hooked,
    "trace": lambda m: [lh.trace(m, ITEM, HEADS)["push"]],
    "Retriever": retrieved,
    "attribute": lambda m: [lh.attribute(m, TEXTS, "a", against="b").per_input],
    "ablate": ablated,
    "ablate a query": lambda m: ablated(m, mode="query-mean", scope="everywhere"),
    "edited": edited,
    "patch": lambda m: patched(m, site="key", layers=1),
    "look": looked,
    "cite": cited,
    "head_types": lambda m: [scores.values for scores in lh.head_types(m, length=6).values()],
    "atlas": lambda m: [
        lh.atlas(m, HEADS, sources="digits").maps["copying"][1, 0].token_only.values
    ],
    "knockout": knocked_out,
    "removed": removed,
    "force": lambda m: [lh.force(m, TEXTS[0], {(1, 0): 2}).logits],
    "ov_map": lambda m: [lh.ov_map(m, 1, 2, sources="digits").token_only.values],
    "top_tokens": lambda m: [
        lh.top_tokens(m, 1, 2, sources="digits").select_dtypes("float").values.tolist()
    ],
    "copy_scores": lambda m: [lh.copy_scores(m, list(range(40)), k=130).values],
    "relation_scores": lambda m: [
        lh.relation_scores(m, dict(zip("abcd", "efgh", strict=True))).margins.values
    ],
    "qk_map": lambda m: [lh.qk_map(m, 1, 2, queries="digits", keys="digits").values],
}
# These take other routes through the engine, and seconds each.
LONG = {
    "patch a path": lambda m: patched(m, into=[(2, 1)]),
    "patch the stream": lambda m: patched(m, site="residual"),
    "ablate by resampling": lambda m: [
        lh.ablate(m, TEXTS, HEADS, target="a", mode="resample", baseline=OTHERS).logprobs
    ],
    "knockout with controls": lambda m: knocked_out(m, controls=True),
    "score long contexts": lambda m: scores(lh.score(m, items(2, filler=12))),
    "score with own answers": lambda m: scores(lh.score(m, items(2), own_answers=True)),
}
BACKWARD = {
    "needed_heads": lambda m: [lh.needed_heads(m, items(2), k=1).log_odds],
    "score by effect": lambda m: scores(lh.score(m, items(2), detectors="effect")),
    "trace with effect": lambda m: [lh.trace(m, ITEM, HEADS, effect=True)["effect"]],
}
ONE_OF_EACH = {name: call for name, call in (CALLS | BACKWARD).items() if " " not in name}
ONE_OF_EACH["score"] = BACKWARD["score by effect"]
