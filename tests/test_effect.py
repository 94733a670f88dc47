"""The effect detector against finite differences, in whole passes of the plain model."""

from dataclasses import replace

import families
import naive
import pytest
import torch
from samples import ITEM, assert_close, items

import lensheads as lh
from lensheads.detectors.effect import EFFECT
from lensheads.models.adapter import ModelAdapter


@torch.no_grad()
def log_odds(plain, prompt, gates):
    """Gate one layer at a time, each time running again to see what the next layer reads."""
    handles = []
    for layer, projection in naive.output_projections(plain).items():
        run = naive.run(plain, prompt.ids)
        read = torch.stack([run.read(layer, head, prompt.fact) for head in range(4)], dim=1)
        read[: prompt.start] = 0
        share = run.attention[layer][:, :, prompt.fact].sum(dim=-1).T[..., None]
        lost = ((1 - gates[layer, :, None]) * share * read).flatten(1)
        handles.append(projection.register_forward_pre_hook(lambda _, a, lost=lost: a[0] - lost))
    logprobs = plain(prompt.tokens).logits[0].double().log_softmax(-1)
    for handle in handles:
        handle.remove()
    own = torch.stack([logprobs[i - 1, prompt.ids[i]] for i in prompt.answer])
    return float((own - torch.log1p(-own.exp())).mean())


@pytest.mark.parametrize("family", ["llama", "gpt2", "opt", "gemma2", "qwen3.5", "olmo", "granite"])
def test_credits_are_finite_differences(loaded, family):
    model, plain = loaded(family), families.tiny(family).double()
    prompt, adapter = lh.Prompt.build(model, ITEM), ModelAdapter(model)
    halfway = replace(EFFECT, midpoints=1)
    slopes, gates = (
        lh.score(model, ITEM, detectors=halfway)["effect"].values,
        torch.full(adapter.shape, 0.5),
    )
    for head in [(adapter.layers[0], 1), (adapter.layers[-1], 2)]:
        nudge = torch.zeros(adapter.shape)
        nudge[head] = 0.002
        slope = (
            log_odds(plain, prompt, gates + nudge) - log_odds(plain, prompt, gates - nudge)
        ) / 0.004
        assert float(slopes[head]) == pytest.approx(slope, rel=0.02, abs=1e-3)


@pytest.mark.parametrize("family", ["llama", "gemma3", "qwen3.5"])
def test_scores_add_up_to_closing_the_gate(loaded, family):
    model, plain = loaded(family), families.tiny(family)
    prompt, shape = lh.Prompt.build(model, ITEM), ModelAdapter(model).shape
    whole = log_odds(plain, prompt, torch.ones(shape)) - log_odds(plain, prompt, torch.zeros(shape))
    fine = replace(EFFECT, midpoints=48)
    total = lh.score(model, ITEM, detectors=fine)["effect"].values.nansum()
    assert float(total) == pytest.approx(whole, rel=0.01)


def test_batches_and_traces_agree(llama):
    many = items(3)
    together = lh.score(llama, many, detectors="effect")["effect"]
    trace = lh.trace(llama, many[2], [(0, 1), (2, 2)], effect=True)
    assert_close(trace["effect"][:, trace.fact].sum(1), together.per_item[2, [0, 2], [1, 2]], 1e-3)


def test_the_mover_has_the_effect(three):
    scores = lh.score(three, lh.toys.INFERRED, detectors="effect")["effect"]
    assert scores.top(1) == [(0, 1)]
