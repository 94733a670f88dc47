"""Under TransformerLens 3.9: a user's own HookedTransformer, with every analysis function."""

import json
from pathlib import Path

import families
import pytest
import torch
from samples import ITEM, assert_close, assert_same_scores, items
from transformer_lens import HookedTransformer

import lensheads as lh

SIZES = {"n_layers": 2, "d_model": 32, "n_heads": 4, "d_head": 8, "n_ctx": 1024, "d_vocab": 260}
KINDS = {
    "plain": {"act_fn": "gelu"},
    "grouped": {
        "act_fn": "silu",
        "normalization_type": "RMS",
        "n_key_value_heads": 2,
        "positional_embedding_type": "rotary",
        "use_normalization_before_and_after": True,
    },
}


def built(settings):
    torch.manual_seed(0)
    model = HookedTransformer(settings | {"device": "cpu"})
    for weight in model.parameters():
        weight.data.add_(0.2 * torch.randn_like(weight))
    return model


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    model = built(SIZES | KINDS[request.param])
    model.tokenizer = families.byte_tokenizer()
    return model


@pytest.mark.hub
def test_gpt2_against_the_reference():
    reference = json.loads((Path(__file__).parent / "data" / "gpt2.json").read_text())
    case = reference["cases"]["prefixed"]
    raw = HookedTransformer.from_pretrained_no_processing("gpt2", device="cpu")
    item = lh.Item(**case["item"])
    result = lh.score(raw, item)
    for name, scores in result.items():
        assert_close(scores.values, case["scores"][name])
    folded = HookedTransformer.from_pretrained("gpt2", device="cpu")
    assert lh.score(folded, item).settings["weights"] == "folded and centred"
    assert lh.score(folded, item, answers="generated").accuracy == 1
    copies = lh.copy_scores(folded)
    assert min(copies.values[9, 9], copies.negative[10, 7]) > 0.9


def test_engine_hooks_and_cache_agree(model):
    many = items(3)
    together = lh.score(model, many, final_norm=True, own_answers=True)
    prompt = lh.Prompt.build(model, many[1])
    cache, null = (model.run_with_cache(p.tokens)[1] for p in (prompt, prompt.null))
    cached = lh.score_cache(model, prompt, cache, null_cache=null, final_norm=True)
    assert_same_scores(together.take([1]), cached)
    hooks = lh.Hooks(model, prompt, detectors="locos", final_norm=True)
    model.run_with_hooks(prompt.tokens, fwd_hooks=hooks.fwd_hooks)
    assert_close(hooks.result()["locos"].values, cached["locos"].values)
    trace = lh.trace(model, many[1], [(1, 2)], effect=True)
    effect = lh.score(model, many, detectors="effect")["effect"]
    assert_close(trace["effect"][0, trace.fact].sum(), effect.per_item[1, 1, 2], 1e-3)


def test_circuits(model):
    tokens = torch.arange(12)[None]
    assert lh.attribute(model, tokens, 5, centred=False).total == pytest.approx(
        model(tokens)[0, -1, 5].item(), abs=1e-4
    )
    ov = lh.ov_map(model, 1, 3, sources=[4, 5], state="embedding")
    expected = model.W_E[4:6] @ model.W_V[1, 3] @ model.W_O[1, 3] @ model.W_U[:, 4:6]
    assert_close(ov.token_only.values, expected)
    own = torch.arange(0, 260, 7)
    best = (model.W_E[own] @ model.W_V[0, 3] @ model.W_O[0, 3] @ model.W_U).topk(100).indices
    found = (best == own[:, None]).any(1)
    assert 0 < found.sum() < len(own)
    scores = lh.copy_scores(model, own, k=100, state="embedding")
    assert torch.equal(scores.per_item[:, 0, 3], found.float())


@pytest.mark.parametrize("mode", ["zero", "query-zero"])
def test_interventions(model, mode):
    prompt = lh.Prompt.build(model, ITEM)

    def zero(x, hook):
        x[:, prompt.start :, 1] = 0

    name = "blocks.0.attn.hook_" + ("z" if mode == "zero" else "q")
    with torch.no_grad():
        logprobs = model.run_with_hooks(prompt.tokens, fwd_hooks=[(name, zero)])[0].log_softmax(-1)
    expected = sum(logprobs[i - 1, prompt.ids[i]] for i in prompt.answer)
    curves = lh.knockout(model, ITEM, {"mine": [(0, 1)]}, ks=[1], mode=mode)
    assert_close(curves.logprob["mine"], [expected])
    forced = lh.force(model, prompt, {(0, 1): 3})
    assert not torch.allclose(forced.logits, forced.intact_logits)


def test_retriever(model):
    item = lh.Item("One two. Three four.", "Three four.", "Which?")
    ranked = dict(lh.Retriever(model, [(0, 1)]).rank_sentences(item.question, item.context))
    assert_close(ranked[item.fact], lh.score(model, item)["qrhead"].values[0, 1])


def test_a_users_own_digit_model():
    toy = built(SIZES | {"n_layers": 1, "d_vocab": 14, "n_ctx": 12, "attn_only": True})
    lh.toys.set_task(toy, "max")
    scores = toy.run_with_cache(lh.toys.digit_tokens("44444"))[1]["attn_scores", 0][0, 2, -1]
    assert_close(lh.qk_map(toy, 0, 2).values[:, 4], scores[1:10:2])


@pytest.mark.parametrize("call", [lambda: lh.load("gpt2"), lh.toys.max_digit, lh.toys.three_heads])
def test_loading_says_that_it_needs_version_4(call):
    with pytest.raises(lh.LensheadsError, match="needs TransformerLens 4"):
        call()


def test_patching_looking_and_edits(model):
    own, other = torch.arange(12)[None], torch.arange(12)[None].index_fill(1, torch.tensor(4), 99)
    theirs = model.run_with_cache(other)[1]["z", 0]

    def take(z, hook):
        z[:, :, 2] = theirs[:, :, 2]

    intact, patched = (
        model.run_with_hooks(own, fwd_hooks=hooks)[0, -1].detach()
        for hooks in ([], [("blocks.0.attn.hook_z", take)])
    )
    found = lh.patch(model, own, 5, against=6, baseline=other)
    assert_close(found.values[0, 2], (intact - patched)[5] - (intact - patched)[6], 1e-3)
    assert lh.patch(model, own, 5, baseline=other, into="L1H0").values[0].ne(0).all()
    pattern = model.run_with_cache(own)[1]["pattern", 1][0, 3]
    assert_close(lh.look(model, own).pattern("L1H3").values, pattern)

    with lh.edited(model, lh.Edit("residual", 1, positions=13, scale=-3)):
        written = model.generate(
            own, max_new_tokens=4, do_sample=False, stop_at_eos=False, verbose=False
        )
        written = written.clone()  # generation runs in inference mode
        edited = model(written)[0]
    assert torch.equal(edited[11:-1].argmax(-1), written[0, 12:])
    assert (edited - model(written)[0]).abs().amax(-1).gt(1e-4).tolist()[12:14] == [False, True]
