"""A PEFT adapter counts in every result, however the model reaches lensheads."""

import copy
import json

import families
import pytest
import torch
from calls import BACKWARD, CALLS
from samples import ITEM, assert_close

import lensheads as lh

peft = pytest.importorskip("peft")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

TOKENS = torch.arange(30)[None]
ADAPTERS = {
    "lora": ("llama", dict(target_modules="all-linear")),
    "dora": ("llama", dict(target_modules=["v_proj", "o_proj"], use_dora=True)),
    "fused qkv": ("gpt2", dict(target_modules=["c_attn", "c_proj"])),
    "tied unembedding": ("gpt2", dict(target_modules=["lm_head"])),
    "whole modules": ("llama", dict(target_modules=["q_proj"], modules_to_save=["lm_head"])),
}


def adapted(kind):
    family, settings = ADAPTERS[kind]
    config = peft.LoraConfig(init_lora_weights=False, **settings)
    model = peft.get_peft_model(families.tiny(family), config).eval()
    with torch.no_grad():
        for weight in filter(lambda weight: weight.requires_grad, model.parameters()):
            weight.add_(0.05 * torch.randn_like(weight))
    return model


def in_memory(model):
    return lh.load(model, tokenizer=families.byte_tokenizer())


@pytest.mark.parametrize("kind", ADAPTERS)
def test_in_memory_and_from_a_folder(kind, folder_of, loaded, tmp_path):
    model, family = adapted(kind), ADAPTERS[kind][0]
    model.active_peft_config.base_model_name_or_path = str(folder_of(family))
    model.save_pretrained(tmp_path)
    expected, weights = model(TOKENS).logits, copy.deepcopy(model.state_dict())
    assert (expected - loaded(family)(TOKENS)).abs().max() > 0.1
    for bridge in (in_memory(model), lh.load(tmp_path)):
        assert_close(bridge(TOKENS), expected)
    assert all(weight.equal(weights[key]) for key, weight in model.state_dict().items())
    assert model(TOKENS).logits.equal(expected)
    with model.disable_adapter():
        assert_close(in_memory(model)(TOKENS), loaded(family)(TOKENS))


def own_bridge(model):
    from transformer_lens.model_bridge import TransformerBridge

    inner, tokenizer = model.get_base_model(), families.byte_tokenizer()
    return TransformerBridge.boot_transformers("mine", hf_model=inner, tokenizer=tokenizer)


def literal_map(model):
    return [lh.ov_map(model, 0, 2, sources="digits", state="embedding").token_only.values]


def test_on_a_bridge_that_the_user_made(loaded):
    """The reference is PEFT's own merged model, loaded as any other."""
    model = adapted("lora")
    bridge, merged = own_bridge(model), in_memory(adapted("lora").merge_and_unload())
    names = ("score", "attribute", "ablate", "ov_map", "qk_map", "look")
    for call in (literal_map, BACKWARD["score by effect"], *(CALLS[name] for name in names)):
        for ours, theirs in zip(call(bridge), call(merged), strict=True):
            assert_close(ours, theirs, 1e-3)
    for layer in bridge.original_model.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            layer.enable_adapters(False)
    for call in (literal_map, CALLS["ov_map"]):
        assert_close(call(bridge)[0], call(loaded("llama"))[0], 1e-3)


@pytest.mark.parametrize("kind", ["fused qkv", "tied unembedding", "whole modules"])
def test_a_users_bridge_that_leaves_out_an_adapter_is_refused(kind):
    with pytest.raises(lh.LensheadsError, match=r"leaves out.*lh\.load"):
        lh.score(own_bridge(adapted(kind)), ITEM)


def test_adapters_that_cannot_be_used_are_refused(tmp_path):
    prefix = peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(lh.LensheadsError, match="adds tokens"):
        in_memory(peft.get_peft_model(families.tiny("llama"), prefix))

    model = adapted("lora")
    model.save_pretrained(tmp_path)
    with pytest.raises(lh.LensheadsError, match="names no base"):
        lh.load(tmp_path)

    settings = json.loads((tmp_path / "adapter_config.json").read_text())
    for index, change in enumerate(
        [dict(hidden_size=64), *(dict(num_hidden_layers=n) for n in (2, 4))]
    ):
        families.tiny("llama", **change).save_pretrained(base := tmp_path / str(index))
        settings["base_model_name_or_path"] = str(base)
        (tmp_path / "adapter_config.json").write_text(json.dumps(settings))
        with pytest.raises(lh.LensheadsError, match="does not fit"):
            lh.load(tmp_path, tokenizer=families.byte_tokenizer())

    (tmp_path / "adapter_model.safetensors").rename(tmp_path / "adapter_model.bin")
    with pytest.raises(lh.LensheadsError, match="Pickled"):
        lh.load(tmp_path)
