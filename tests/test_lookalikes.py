"""One comparison with Hugging Face for each family that is built like one in test_families.py."""

from dataclasses import replace

import families
import naive
import pytest
import torch
from calls import CALLS, assert_near
from samples import ITEM, assert_close, items

import lensheads as lh


@pytest.mark.parametrize("family", families.LOOKALIKES)
def test_text_models(family):
    plain = families.tiny(family)
    compare(plain, lh.load(plain, tokenizer=families.byte_tokenizer()))


@pytest.mark.parametrize("kind", families.MULTIMODAL)
def test_the_text_side_of_multimodal_checkpoints(kind, tmp_path):
    plain = families.tiny_multimodal(kind)
    for part in (plain, families.byte_tokenizer()):
        part.save_pretrained(tmp_path)
    compare(plain, lh.load(tmp_path, device="cpu"))


def compare(plain, model):
    # The shortest prompt comes first, so that it is the one that a batch pads.
    many = [ITEM, *items(1, filler=2)]
    prompt, null = (lh.Prompt.build(model, i) for i in (ITEM, replace(ITEM, question="N/A")))
    result = lh.score(model, many)
    for name, expected in naive.scores(plain, prompt, null).items():
        assert_close(result[name].per_item[0], expected)
    assert result["locos"].per_item[0].nan_to_num().any()

    def silence(_, args):
        args[0][0, prompt.start :, naive.head_slice(plain, 1, 2)] = 0

    with naive.output_projections(plain)[1].register_forward_pre_hook(silence):
        expected = naive.answer_logprob(plain, prompt)
    assert_close(lh.ablate(model, many, "L1H2", mode="zero").logprobs[1, 0], expected, 1e-5)

    logits = plain(prompt.tokens).logits[0, -1]
    parts = lh.attribute(model, prompt.ids, 7, against=9).per_input
    assert_close(parts.sum(), logits[7] - logits[9], 1e-3)

    half = lh.load(plain, tokenizer=families.byte_tokenizer(), dtype=torch.bfloat16)
    assert_near(
        lh.score(half, ITEM, detectors="locos")["locos"].values,
        result["locos"].per_item[0],
        "score",
    )
    assert_near(*(CALLS["ov_map"](m)[0] for m in (half, model)), "ov_map")
