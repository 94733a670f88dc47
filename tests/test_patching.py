"""Patching and the search, against plain loops of hooks and what is known of GPT-2."""

import json
import pickle
import sys
from dataclasses import replace

import families
import pandas as pd
import pytest
import torch
from naive_patching import Plain
from samples import GPT2, ITEM, assert_close, items

import lensheads as lh
from lensheads.causal import search
from lensheads.causal.patcher import Patcher
from lensheads.cli import main
from lensheads.engine.budget import Budget

TEXT, OTHER = "Long ago, on a cold day, Ann ran to", "Long ago, on a cold day, Bob ran to"
PAIR = {"target": "a", "against": "b", "baseline": OTHER}


def ids_of(text):
    return [256, *families.byte_tokenizer().encode(text, add_special_tokens=False)]


OWN, THEIRS, (A, B) = ids_of(TEXT), ids_of(OTHER), ids_of("ab")[1:]


def fall(plain, *part, **options):
    intact, patched = plain.run(OWN)[0][-1], plain.patched(OWN, THEIRS, *part, **options)[-1]
    return float(intact[A] - intact[B] - patched[A] + patched[B])


def agree(found, expected):
    assert abs(expected) > 1e-5
    assert float(found) == pytest.approx(expected, rel=1e-2, abs=2e-5)


@pytest.mark.parametrize("family", families.FAMILIES)
def test_every_site_and_path(loaded, family):
    model, plain = loaded(family), Plain(families.tiny(family))
    first, *_, last = plain.attentions
    for site in ("output", "query", "key", "value", "pattern"):
        found = lh.patch(model, TEXT, site=site, layers=first, **PAIR)
        agree(found.values[first, 1], fall(plain, first, site, 1))
        if family == "gemma4":  # whose last layer reads the keys and values of an earlier one
            found = lh.patch(model, TEXT, site=site, layers=last, **PAIR)
            agree(found.values[last, 1], fall(plain, last, site, 1))
    agree(lh.patch(model, TEXT, site="mlp", layers=1, **PAIR).values[1], fall(plain, 1, "mlp", 0))
    top = 1 if family == "gemma4" else 2  # the last layer to make keys and values of its own
    stream = lh.patch(model, TEXT, site="residual", layers=top, **PAIR)
    agree(stream.values[top, 27], fall(plain, top, "residual", 0, 27))
    into = [(layer, head) for layer in plain.attentions if layer > first for head in (0, 3)]
    for via in ("query", "key", "value"):
        found = lh.patch(model, TEXT, into=into, via=via, **PAIR)
        if family not in ("qwen3.5", "jamba"):  # whose recurrent layers the loop cannot hold still
            agree(found.values[first, 2], fall(plain, first, "output", 2, into=into, via=via))
        assert found.values[last].eq(0).all() and found.values[first].ne(0).all()


@pytest.mark.parametrize("site", ["output", "query", "key", "pattern", "mlp"])
def test_by_position(llama, site):
    found, plain = (
        lh.patch(llama, TEXT, site=site, by_position=True, **PAIR),
        Plain(families.tiny("llama")),
    )
    values = found.values[1] if site == "mlp" else found.values[1, 3]
    agree(values[28], fall(plain, 1, site, 0 if site == "mlp" else 3, 28))
    assert values[:26].eq(0).all()
    assert (found.positions, found.position_tokens[26]) == (list(range(len(OWN))), "A")
    assert found.plot().data[0].z.shape[1] == len(OWN)


def test_paths_from_an_mlp_and_into_the_logits(llama, toy):
    into = [(1, 1), (2, 0)]
    found = lh.patch(llama, TEXT, site="mlp", into=into, via="value", **PAIR)
    agree(found.values[0], fall(Plain(families.tiny("llama")), 0, "mlp", 0, into=into, via="value"))
    options = {"target": 7, "against": 6, "baseline": "36162"}  # with no norm, both are linear
    direct = lh.attribute(toy, "37162", **options)
    assert_close(lh.patch(toy, "37162", into="logits", **options).values, direct.heads.values)
    assert_close(
        lh.patch(toy, "37162", **options).plot(against=direct).data[1].y, direct.heads.values[0]
    )


@pytest.mark.parametrize(
    "budget", [Budget(1024, 256, 4096), Budget(20, 4, 50)], ids=["batched", "chunked"]
)
def test_a_set_of_prompts_with_longer_targets(llama, monkeypatch, budget):
    monkeypatch.setattr(Budget, "of", lambda adapter: budget)
    texts, others, plain = [TEXT, "A cat sat"], [OTHER, "A owl sat"], Plain(families.tiny("llama"))
    found = lh.patch(llama, texts, ["xy", "z"], against="uvw", baseline=others, site="value")

    def logprob(logits, ids, count):
        return float(logits[:-1].log_softmax(-1)[range(len(ids) - 1), ids[1:]][-count:].sum())

    for row, target in enumerate(["xy", "z"]):
        m = []
        for ending in (target, "uvw"):
            own, theirs = ids_of(texts[row] + ending), ids_of(others[row] + ending)
            runs = (
                plain.run(own)[0],
                plain.patched(own, theirs, 1, "value", 2),
                plain.run(theirs)[0],
            )
            m.append(torch.tensor([logprob(logits, own, len(ending)) for logits in runs]))
        intact, patched, baseline = (m[0] - m[1]).tolist()
        agree(found.per_prompt[row, 1, 2], intact - patched)
        assert_close(found.unpatched[:, row], [intact, baseline])
    low, high, _ = found.interval()
    assert_close((high - low) / 2, 12.706 * found.per_prompt.std(0) / 2**0.5, 1e-3)


def test_other_lengths_line_up_at_their_ending(llama):
    other, plain = (
        replace(ITEM, context=ITEM.context.replace("ab ba", "xyz zyx"), fact="old"),
        Plain(families.tiny("llama")),
    )
    prompt, base = lh.Prompt.build(llama, ITEM), lh.Prompt.build(llama, other)
    theirs = plain.run(base.ids)[1][1, "output"][:, base.start :, 2]

    def change(z):
        z[:, prompt.start :, 2] = theirs
        return z

    steps = [i - 1 for i in prompt.answer], [prompt.ids[i] for i in prompt.answer]
    intact, patched = (
        plain.run(prompt.ids, c)[0].log_softmax(-1)[steps].sum()
        for c in ({}, {(1, "output"): change})
    )
    agree(lh.patch(llama, ITEM, baseline=other).values[1, 2], float(intact - patched))

    with pytest.raises(
        lh.LensheadsError, match=r"part at position 3: \['c', 'a'.*\['m', 'o'.*'ending'"
    ):
        lh.patch(llama, "A cat sat", "a", baseline="A mouse sat")
    ending = lh.patch(
        llama, "A cat sat", "a", baseline="A mouse sat", scope="ending", by_position=True
    )
    last = lh.patch(llama, "A cat sat", "a", baseline="A mouse sat", start=-1)
    assert ending.position_tokens == list(" sat")
    assert_close(ending.values[..., -1], last.values, 1e-3)


def test_under_hooks_and_edits(llama):
    steer = torch.linspace(-3, 3, 48)
    with lh.edited(llama, lh.Edit("residual", 1, positions=[3, 30], add=steer)):
        edited = lh.patch(llama, TEXT, into="L2H1", **PAIR)

    def hook(x, hook):
        return x.index_add(1, torch.tensor([3, 30]), steer.expand(1, 2, -1))

    with llama.hooks([("blocks.1.hook_resid_pre", hook)]):
        assert_close(lh.patch(llama, TEXT, into="L2H1", **PAIR).values, edited.values, 1e-3)
    assert not torch.allclose(
        lh.patch(llama, TEXT, into="L2H1", **PAIR).values, edited.values, atol=1e-3
    )


def test_transformer_lens_agrees(llama):
    from transformer_lens import patching

    own, theirs = torch.tensor([OWN]), torch.tensor([THEIRS])

    def metric(logits):
        return logits[0, -1, A] - logits[0, -1, B]

    with torch.no_grad():
        cache, intact = llama.run_with_cache(theirs)[1], metric(llama(own))
        heads = patching.get_act_patch_attn_head_out_all_pos(llama, own, cache, metric)
        stream = patching.get_act_patch_resid_pre(llama, own, cache, metric)
    assert_close(lh.patch(llama, TEXT, **PAIR).values, intact - heads, 1e-3)
    assert_close(lh.patch(llama, TEXT, site="residual", **PAIR).values, intact - stream, 1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": TEXT}, "same tokens"),
        ({"site": "z"}, "Choose from: output"),
        ({"via": "query"}, "into="),
        ({"into": "L1H0", "via": "pattern"}, "query, key, value"),
        ({"into": "L1H0", "site": "residual"}, "starts at a head"),
        ({"baseline": "x" + TEXT, "scope": "ending", "site": "pattern"}, "as long"),
        ({"layers": 9}, "layer"),
        ({"start": 99}, "start"),
    ],
)
def test_bad_requests(llama, options, message):
    with pytest.raises(lh.LensheadsError, match=message):
        lh.patch(llama, TEXT, **PAIR | options)


def test_a_baseline_that_the_model_cannot_tell_apart_is_refused(three):
    other = replace(lh.toys.INFERRED, context=lh.toys.INFERRED.context.replace("Logs", "use"))
    with pytest.raises(lh.LensheadsError, match="changes nothing"):
        lh.patch(three, lh.toys.INFERRED, baseline=other)


def test_the_command_continues(folder_of, llama, tmp_path, monkeypatch):
    pairs = [
        {"prompt": t, "baseline": o, "target": "a", "against": "b"}
        for t, o in [(TEXT, OTHER), ("<b>x", "<i>x")]
    ]
    (tmp_path / "pairs.json").write_text(json.dumps(pairs))
    words = ["patch", folder_of("llama"), tmp_path / "pairs.json", "--out", tmp_path / "out"]
    monkeypatch.setattr(sys, "argv", ["lensheads", *map(str, words)])
    ran, layer = [], Patcher.layer

    def failing(self, index, width):
        ran.append(index)
        if len(ran) == 2:
            raise KeyboardInterrupt
        return layer(self, index, width)

    monkeypatch.setattr(Patcher, "layer", failing)
    for code in (130, 0):
        with pytest.raises(SystemExit) as stop:
            main()
        assert stop.value.code == code
    assert ran == [0, 1, 1, 2]
    expected = lh.patch(llama, [TEXT, "<b>x"], "a", against="b", baseline=[OTHER, "<i>x"])
    assert_close(
        pd.read_csv(tmp_path / "out" / "patch.csv").value.tolist(), expected.values.flatten()
    )
    assert "&lt;b&gt;x" in (tmp_path / "out" / "report.html").read_text()
    assert repr(pickle.loads(pickle.dumps(expected))) == repr(expected)


@pytest.mark.hub
def test_the_ioi_circuit_of_gpt2(real):
    model, text = real(GPT2), "When Mary and John went to the store, {} gave a drink to"
    asked = model, text.format("John"), " Mary"
    options = {"against": " John", "baseline": text.format("Mary")}
    outputs = lh.patch(*asked, **options)
    assert {(8, 10), (8, 6), (5, 5), (9, 9)} < set(outputs.top(6))
    assert outputs.right.all() and "never" not in outputs.summary
    assert "never" in lh.patch(*asked[:2], "Mary", layers=11, **options).summary
    assert outputs.bottom(2) == [(10, 7), (11, 10)]
    movers = [(9, 9), (9, 6), (10, 0)]
    queries = lh.patch(*asked, into=movers, via="query", **options)
    assert set(queries.top(4)) == {(8, 10), (8, 6), (7, 9), (7, 3)}
    cut = lh.ablate(*asked[:2], queries.top(4), target=" Mary", mode="resample", **options)
    assert cut.logit < 0 < cut.intact_logit == pytest.approx(outputs.logit, abs=1e-4)

    intact = lh.attribute(*asked, against=" John")
    with lh.removed(model, movers):
        backed = lh.attribute(*asked, against=" John")
    assert backed["L9H9"] == 0
    assert backed.minus(intact)["L9H9"] == -intact["L9H9"]
    assert all(backed[head] > intact[head] + 0.2 for head in ("L10H10", "L11H2", "L10H7"))
    texts = [note.text for note in lh.diagram(outputs, queries).layout.annotations]
    assert {"L8H10", "L9H9", "logits", f"{queries.values[8, 10]:+.2f}"} <= set(texts)


def test_the_search_removes_the_worst_head_each_time(llama, monkeypatch):
    monkeypatch.setattr(search, "FINALISTS", 12)
    monkeypatch.setattr(search, "FROM_EACH", 12)
    monkeypatch.setattr(search, "MOST_DAMAGE", 9)
    many = items(4)
    found, chosen = lh.needed_heads(llama, many, k=2), []
    for _ in range(2):
        others = {lh.Head(n, h) for n in range(3) for h in range(4)} - set(chosen)
        left = {head: lh.ablate(llama, many, [*chosen, head]).logprobs[1] for head in others}
        odds = {head: float((p - torch.log1p(-p.exp())).mean()) for head, p in left.items()}
        chosen.append(min(odds, key=odds.get))
    assert found.heads == chosen
    assert found.log_odds[-1] == pytest.approx(odds[chosen[-1]], abs=1e-4)
    with pytest.warns(UserWarning, match="same items"):
        assert lh.knockout(llama, many, found, ks=[2], controls=False).heads == {"search": chosen}
    assert pickle.loads(pickle.dumps(found)).plot() == found.plot()


def test_the_search_spares_a_head_that_breaks_the_model(folder_of):
    model = lh.load(folder_of("llama"), device="cpu")
    breaking = lh.needed_heads(model, items(4), k=1).heads[0]
    with pytest.MonkeyPatch.context() as patch:
        loss = search._Search._text_loss
        patch.setattr(
            search._Search,
            "_text_loss",
            lambda self, heads: loss(self, heads) * (1 + (breaking in heads)),
        )
        assert breaking not in lh.needed_heads(model, items(4), k=3).heads


def test_the_search_finds_the_mover(three):
    assert lh.needed_heads(three, lh.toys.INFERRED, k=1).heads == [(0, 1)]
