"""What `lh.load` takes, what it leaves untouched, and what it refuses."""

import json
import subprocess
from types import SimpleNamespace

import families
import huggingface_hub
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from samples import ITEM, assert_close, assert_same_scores

import lensheads as lh
from lensheads.models import placement

TOKENS = torch.arange(30)[None]


def in_memory(model, **options):
    return lh.load(model, tokenizer=families.byte_tokenizer(), **options)


def saved(model, folder):
    model.save_pretrained(folder)
    families.byte_tokenizer().save_pretrained(folder)
    return folder


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt-neox"])
def test_a_model_in_memory_and_its_tokenizer_are_left_as_they_were(loaded, family):
    model, tokenizer = families.tiny(family).train(), families.byte_tokenizer()
    model.set_attn_implementation("sdpa")
    tokenizer.pad_token = None

    def state():
        weights = [(key, w.dtype, w.tolist()) for key, w in model.state_dict().items()]
        modes = [(name, type(part), part.training) for name, part in model.named_modules()]
        config = model.config.to_dict(), model.config._attn_implementation
        return weights, modes, config, tokenizer("Hi").input_ids, tokenizer.special_tokens_map

    before = state()
    bridge = lh.load(model, tokenizer=tokenizer)
    assert bridge.W_E.data_ptr() == model.get_input_embeddings().weight.data_ptr()
    assert bridge.cfg.tokenizer_adds_bos is False
    assert_same_scores(lh.score(bridge, ITEM), lh.score(loaded(family), ITEM))
    bridge.enable_compatibility_mode(disable_warnings=True)
    assert lh.load(model, tokenizer=tokenizer, dtype="bfloat16").W_U.dtype == torch.bfloat16
    assert state() == before
    assert model.eval().generate(TOKENS, max_new_tokens=2, min_new_tokens=2).shape == (1, 32)


def test_a_tokenizer_that_adds_a_bos_is_known_to():
    tokenizer = families.byte_tokenizer()
    tokenizer.add_bos_token = True
    assert lh.load(families.tiny("llama"), tokenizer=tokenizer).cfg.tokenizer_adds_bos is True


def test_mistakes_with_a_model_in_memory(llama):
    model, hooked = families.tiny("llama"), families.tiny("llama")
    hooked.model.norm.register_forward_hook(lambda *_: None)
    for call, message in [
        (lambda: lh.load(model), "tokenizer="),
        (lambda: lh.load(model, tokenizer="gpt2"), "got a str"),
        (lambda: in_memory(model, revision="main"), "not for a model in memory"),
        (lambda: in_memory(model.model), "AutoModelForCausalLM"),
        (lambda: in_memory(torch.nn.Linear(2, 2)), "A Linear is not"),
        (lambda: in_memory(llama), "already"),
        (lambda: in_memory(llama.original_model), "rebuilt"),
        (lambda: in_memory(hooked), "hook .model.norm"),
    ]:
        with pytest.raises(lh.LensheadsError, match=message):
            call()


def test_a_multimodal_checkpoint_starts_no_program(tmp_path, monkeypatch):
    model = families.tiny_multimodal("gemma3")
    folder, started = saved(model, tmp_path), []
    monkeypatch.setattr(subprocess, "Popen", lambda command, **_: started.append(command))
    assert_close(lh.load(folder)(TOKENS), model(TOKENS).logits)
    assert started == []


def test_the_tokenizer_and_the_weights_come_from_one_revision(tmp_path, monkeypatch):
    """A hub cache, made here, with two commits that differ in both."""
    repository, models = tmp_path / "models--lab--tiny", {}
    (repository / "refs").mkdir(parents=True)
    for branch, commit in [("main", "a" * 40), ("early", "b" * 40)]:
        models[branch] = families.tiny("llama", rms_norm_eps=0.1 * len(branch))
        tokenizer = families.byte_tokenizer()
        tokenizer.add_tokens([branch])
        for part in (models[branch], tokenizer):
            part.save_pretrained(repository / "snapshots" / commit)
        (repository / "refs" / branch).write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    model = lh.load("lab/tiny", revision="early")
    assert model.tokenizer.convert_ids_to_tokens(259) == "early"
    assert model.cfg.revision == "b" * 40
    assert_close(model(TOKENS), models["early"](TOKENS).logits)


@pytest.mark.parametrize("method", ["bitsandbytes", "gptq", "awq", "compressed-tensors"])
def test_quantised_models_are_refused_before_the_weights_load(tmp_path, method):
    model = families.tiny("llama")
    model.config.save_pretrained(tmp_path)  # and nothing else
    edit_config(tmp_path, quantization_config={"quant_method": method})
    model.config.quantization_config = {"quant_method": method}
    for call in (lambda: lh.load(tmp_path), lambda: in_memory(model)):
        with pytest.raises(lh.LensheadsError, match=f"quantised with {method}"):
            call()


def test_mxfp4_experts_become_plain_weights(tmp_path):
    """Each byte holds two four-bit codes, and 32 weights share a power of two."""
    codes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    codes = torch.cat([codes, -codes])
    model = families.tiny("gpt-oss", hidden_size=64)
    file = saved(model, tmp_path) / "model.safetensors"
    tensors = load_file(file)
    for name, weight in model.named_parameters():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, inputs, outputs = weight.shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16))
            powers = torch.randint(-6, -3, blocks.shape[:3])
            pairs = torch.stack([codes[blocks % 16], codes[blocks // 16]], dim=-1)
            weight.data = (pairs.flatten(3) * 2.0 ** powers[..., None]).flatten(2).mT
            del tensors[name]
            tensors |= {f"{name}_blocks": blocks.byte(), f"{name}_scales": (powers + 127).byte()}
    save_file(tensors, file)
    edit_config(tmp_path, quantization_config={"quant_method": "mxfp4"})
    assert_same_effect_and_logits(lh.load(tmp_path), model)


def test_fp8_becomes_plain_weights(tmp_path):
    model = families.tiny("qwen3")
    file = saved(model, tmp_path) / "model.safetensors"
    tensors = load_file(file)
    for name, weight in model.named_parameters():
        if name.endswith("proj.weight"):
            scales = 1 + torch.rand(len(weight) // 16, weight.shape[1] // 16)
            tensors |= {name: weight.data.to(torch.float8_e4m3fn), f"{name}_scale_inv": scales}
            weight.data = tensors[name].float() * torch.kron(scales, torch.ones(16, 16))
    save_file(tensors, file)
    edit_config(
        tmp_path, quantization_config={"quant_method": "fp8", "weight_block_size": [16, 16]}
    )
    assert_same_effect_and_logits(lh.load(tmp_path), model)


def assert_same_effect_and_logits(bridge, model):
    assert_close(bridge(TOKENS), model(TOKENS).logits)
    effects = (lh.score(m, ITEM, detectors="effect") for m in (bridge, in_memory(model)))
    assert_same_scores(*effects)


@pytest.fixture
def four_gpus(monkeypatch):
    """CUDA's answers about itself, and an allocation that only notes the device."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    monkeypatch.setattr(
        torch, "empty", lambda size, device: SimpleNamespace(device=torch.device(device))
    )


def test_each_launched_process_takes_its_own_gpu(four_gpus, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "2")
    assert str(placement.default_device()) == str(placement.checked_device("cuda")) == "cuda:2"
    assert str(placement.checked_device("cuda:1")) == "cuda:1"


def test_a_gpu_defaults_to_bfloat16_but_not_for_pythia(four_gpus):
    gpu, cpu = torch.device("cuda"), torch.device("cpu")
    assert placement.default_dtype(hf.LlamaConfig(), gpu) == torch.bfloat16
    assert placement.default_dtype(hf.LlamaConfig(), cpu) == torch.float32
    assert placement.default_dtype(hf.GPTNeoXConfig(), gpu) == torch.float32


def test_pythia_in_memory_is_widened_and_others_stay():
    """`from_pretrained` gives Pythia its checkpoint's float16 unasked."""
    assert in_memory(families.tiny("gpt-neox").half()).W_U.dtype == torch.float32
    assert in_memory(families.tiny("llama").half()).W_U.dtype == torch.float16
