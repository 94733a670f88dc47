"""QK maps against the attention of the plain Hugging Face model, with the same states injected."""

import itertools
import pickle
from contextlib import ExitStack

import families
import naive
import pytest
import torch
from samples import assert_close

import lensheads as lh

QUERIES, KEYS, BOS = [5, 77], [9, 77, 140], 256


def block_of(plain, layer):
    projection = naive.output_projections(plain)[layer]
    parts = next(name for name, part in plain.named_modules() if part is projection).split(".")
    return plain.get_submodule(".".join(parts[: parts.index(str(layer)) + 1]))


@torch.no_grad()
def injected(plain, layer, distance):
    """Head 3's attention on [query, key] rows of [reference, key, fillers…, query]."""
    ids = torch.tensor([[BOS, token] for token in range(260)])
    states = plain(ids, output_hidden_states=True).hidden_states[min(layer, 1)][:, 1]
    rows = [[1, k, *[2] * (distance - 1), q] for q, k in itertools.product(QUERIES, KEYS)]
    rows = torch.tensor(rows)
    with ExitStack() as stack:
        for fed in range(layer + 1):  # Gemma 4's last layers borrow the keys of earlier ones
            if fed in naive.output_projections(plain):
                feed = block_of(plain, fed).register_forward_pre_hook
                stack.enter_context(feed(lambda _, given: (states[rows], *given[1:])))
        patterns = [a for a in plain(rows, output_attentions=True).attentions if a is not None]
    pattern = dict(zip(naive.output_projections(plain), patterns, strict=True))[layer]
    return pattern[:, 3, -1].view(len(QUERIES), len(KEYS), -1), states[rows]


@pytest.mark.parametrize("family", families.FAMILIES)
def test_scores_are_the_models_own(loaded, family):
    model, plain = loaded(family), families.tiny(family)
    layers = list(naive.output_projections(plain))
    for layer, distance in [(layers[0], 1), (layers[-1], 4)]:
        found = lh.qk_map(model, layer, 3, queries=QUERIES, keys=KEYS, distance=distance)
        attention, _ = injected(plain, layer, distance)
        # The log of a ratio of weights is a difference of scores, here from the reference's.
        scores = (attention[..., 1] / attention[..., 0]).log()
        assert_close(found.values - found.values[:, :1], scores - scores[:, :1], 1e-3)
        assert found.distance == distance


@pytest.mark.parametrize("family", ["gpt2", "qwen3", "gemma2"])
def test_scores_have_the_models_own_offset_too(loaded, family):
    model, seen = loaded(family), []
    _, states = injected(families.tiny(family), 2, 3)
    hooks = [
        ("blocks.2.hook_resid_pre", lambda _, hook: states),
        ("blocks.2.attn.hook_attn_scores", lambda scores, hook: seen.append(scores.detach())),
    ]
    model.run_with_hooks(torch.zeros(states.shape[:2], dtype=torch.long), fwd_hooks=hooks)
    found = lh.qk_map(model, "L2H3", queries=QUERIES, keys=KEYS, distance=3)
    assert_close(found.values.flatten(), seen[0][:, 3, -1, 1])
    assert ("at distance 3" in repr(found)) == (family != "gpt2")


def test_named_tokens_on_the_toy(toy):
    found = pickle.loads(pickle.dumps(lh.qk_map(toy, 0, 1, queries=["ANS", "3"], keys="digits")))
    expected = toy.W_E[[12, 3]] @ toy.W_Q[0, 1] @ (toy.W_E[:10] @ toy.W_K[0, 1]).T / 4
    assert_close(found.values, expected.detach())
    assert found.to_frame()["query"].tolist() == ["ANS", "3"]
    assert found.own == {1: 3}
    assert_close(found.plot().data[0].z.copy(), expected.detach())


def test_a_key_beyond_the_window_is_refused(loaded):
    model = loaded("mistral")
    window = model.original_model.config.sliding_window
    inside = lh.qk_map(model, 1, 0, keys="digits", distance=window - 1)
    assert inside.values.abs().max() < 100
    with pytest.raises(lh.LensheadsError, match="window is shorter"):
        lh.qk_map(model, 1, 0, keys="digits", distance=window)
    with pytest.raises(lh.LensheadsError, match="distance must be"):
        lh.qk_map(model, 1, 0, keys="digits", distance=0)


def test_scores_that_are_no_product_are_refused(llama, monkeypatch):
    monkeypatch.setattr(llama.blocks[1].attn.hook_attn_scores, "forward", torch.square)
    with pytest.raises(lh.LensheadsError, match="not a scaled"):
        lh.qk_map(llama, 1, 0, keys="digits")
