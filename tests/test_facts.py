"""Scores for each of an item's facts, and an item's rival answer."""

from dataclasses import replace

import pytest
import torch
from samples import assert_close, items

import lensheads as lh

FACTS = ["Key: ab ba.", "Rain fell", "old town"]  # not in the context's order
ITEM = lh.Item(
    "Rain fell on the old town. Key: ab ba.", FACTS, "Key?", "ab", id="many", system="Hi"
)
ALL = ["wu", "qrhead", "locos", "attention", "effect"]


@pytest.fixture(scope="module")
def result(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    lh.score(llama, [*items(2), ITEM], detectors=ALL, out=folder, page=False)
    return lh.read_result(folder)


def test_each_fact_against_an_item_that_has_it_alone(llama, result):
    by_fact = result.by_fact(ITEM)
    assert by_fact.facts == FACTS
    for fact, scores in zip(FACTS, by_fact, strict=True):
        alone = lh.score(llama, replace(ITEM, fact=fact))
        for name in alone:
            assert_close(scores[name].fact, alone[name].fact)
        assert_close(scores["qrhead"].values, alone["qrhead"].values)


def test_a_baseline_leaves_out_every_fact(llama, result):
    prompt, trace = lh.Prompt.build(llama, ITEM), lh.trace(llama, ITEM, "L1H2", effect=True)
    rest = sorted(set(prompt.context) - set(prompt.fact))
    own = prompt.fact_parts[-1]
    first = result.by_fact("many")[0]
    push = trace["push"][0]
    assert_close(first["locos"].values[1, 2], push[own].sum() - len(own) * push[rest].mean())
    assert_close(first["effect"].values[1, 2], trace["effect"][0, own].sum())


@pytest.mark.parametrize("protocol", ["default", "authors"])
def test_facts_add_up_to_the_item(llama, protocol):
    result = lh.score(llama, ITEM, detectors=ALL, protocol=protocol)
    for name in ALL:
        assert_close(sum(fact[name].values for fact in result.by_fact()), result[name].values)


def test_naming_an_item(result):
    [only] = result.by_fact(0)
    assert_close(only["locos"].values, result["locos"].per_item[0], 0)
    frame = result.take([2]).by_fact().to_frame()
    assert frame.groupby("fact_text").size().to_dict() == dict.fromkeys(FACTS, 5 * 12)
    assert len({panel.zmax for panel in result.by_fact(2).plot().select_traces("heatmap")}) == 1
    for wrong in (None, "nobody", replace(ITEM, question="Who?")):
        with pytest.raises(lh.LensheadsError, match="Name one item"):
            result.by_fact(wrong)


def test_tokens(llama, result):
    assert "".join(result.tokens[2]) == lh.Prompt.build(llama, ITEM).text
    assert list(result.take([2, 0]).tokens) == [1, 0]


def test_the_rival_answer(llama):
    asked = [
        replace(item, against=rival)
        for item, rival in zip(items(3), ["qrs", None, "q"], strict=True)
    ]
    found = lh.score(llama, asked).trials.against_logprob
    assert found.isna().tolist() == [False, True, False]
    for row in (0, 2):
        prompt = lh.Prompt.build(
            llama, replace(asked[row], answer=asked[row].against, against=None)
        )
        with torch.no_grad():
            logprobs = llama(prompt.tokens)[0].log_softmax(dim=-1)
        assert_close(found[row], sum(logprobs[i - 1, prompt.ids[i]] for i in prompt.answer))
