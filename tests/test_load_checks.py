"""What is checked when a model is first seen, and the reasons for which one is refused."""

from dataclasses import replace

import families
import naive
import pytest
import torch
import transformers as hf
from samples import ITEM, assert_close, assert_same_scores, items
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.model_bridge.generalized_components import EmbeddingBridge

import lensheads as lh
from lensheads.models.check import open_model
from lensheads.models.families import FAMILIES

REFUSED = {kind: family.unsupported for kind, family in FAMILIES.items() if family.unsupported}


def in_memory(model):
    return lh.load(model, tokenizer=families.byte_tokenizer())


def own_bridge(model):
    model.config.architectures = [type(model).__name__]  # as a saved checkpoint has it
    tokenizer = families.byte_tokenizer()
    return TransformerBridge.boot_transformers("mine", hf_model=model, tokenizer=tokenizer)


def test_a_bridge_that_disagrees_with_hugging_face_is_an_error(monkeypatch):
    forward = EmbeddingBridge.forward
    monkeypatch.setattr(EmbeddingBridge, "forward", lambda *args: 1.05 * forward(*args))
    with pytest.raises(lh.LensheadsError, match="differently from Hugging Face"):
        in_memory(families.tiny("llama"))


@pytest.mark.parametrize("build", [in_memory, own_bridge])
def test_a_cache_that_cannot_be_continued_is_found_out(monkeypatch, build):
    """With no entry to say so, Jamba still gets whole passes, or else it has been mended."""
    monkeypatch.delitem(FAMILIES, "jamba")
    model = build(families.tiny("jamba"))
    prompts = (lh.Prompt.build(model, item) for item in (ITEM, replace(ITEM, question="N/A")))
    expected = naive.scores(families.tiny("jamba"), *prompts)
    assert_close(lh.score(model, ITEM)["locos"].values, expected["locos"])


@pytest.mark.parametrize("family", ["deepseek-v3", "llama4"])
def test_a_bridge_that_the_user_made(loaded, family):
    model = own_bridge(families.tiny(family))
    assert open_model(model).keeps_cache
    assert_same_scores(lh.score(model, items(3)), lh.score(loaded(family), items(3)))


def test_a_users_gemma_4_is_sent_to_load():
    with pytest.raises(lh.LensheadsError, match=r"hides the scales.*lh\.load"):
        lh.score(own_bridge(families.tiny("gemma4")), ITEM)


def test_what_a_family_lacks_is_named(loaded):
    for family in ("gemma4", "deepseek-v3"):
        with pytest.raises(lh.LensheadsError, match="no W_V"):
            lh.ov_map(loaded(family), "L0H0", sources="digits", state="embedding")
    model, borrowed = loaded("gemma4"), lh.Edit("value", "L3H0", scale=0)
    with pytest.raises(lh.LensheadsError, match="values of layer 1"), lh.edited(model, borrowed):
        lh.score(model, ITEM)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        *REFUSED.items(),
        ("t5", "an encoder and a decoder"),
        ("vit", "not a causal language model"),
        ("glm4v", "its text side"),
        ("dbrx", "TransformerLens has no hooks"),
    ],
)
def test_an_unsupported_family_is_refused_from_its_config_alone(tmp_path, kind, reason):
    hf.AutoConfig.for_model(kind).save_pretrained(tmp_path)
    with pytest.raises(lh.LensheadsError) as refusal:
        lh.load(tmp_path)
    assert reason in str(refusal.value)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (dict(word_embed_proj_dim=24), "another width"),
        (dict(do_layer_norm_before=False), "add its"),
    ],
)
def test_the_two_ways_in_which_opt_350m_differs(change, reason):
    with pytest.raises(lh.LensheadsError, match=reason):
        in_memory(families.tiny("opt", **change))


def test_float64_is_refused_with_the_way_out():
    wide = families.tiny("llama").double()
    for call in (lambda: in_memory(wide), lambda: lh.score(own_bridge(wide), ITEM)):
        with pytest.raises(lh.LensheadsError, match=r"float64.*float32"):
            call()


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt-neox"])
def test_training_the_users_model_never_leaves_the_bridge_half_changed(family):
    model = families.tiny(family)
    bridge = in_memory(model)
    with torch.no_grad():
        for weight in model.parameters():
            weight.mul_(1.1)
    if family == "gpt-neox":
        with pytest.raises(lh.LensheadsError, match=r"lh\.load again"):
            lh.score(bridge, ITEM)
    else:
        assert_same_scores(lh.score(bridge, ITEM), lh.score(in_memory(model), ITEM))
