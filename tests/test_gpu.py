"""On a GPU, every function gives what it gives on the CPU."""

import families
import pytest
import torch
from calls import BACKWARD, CALLS, LONG, ONE_OF_EACH, assert_near
from samples import assert_close, items

import lensheads as lh

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("family", families.FAMILIES)
def test_float32_equals_the_cpu(folder_of, loaded, family):
    on_gpu = lh.load(folder_of(family), device="cuda", dtype="float32")
    for call in (ONE_OF_EACH | CALLS).values():
        for ours, theirs in zip(call(on_gpu), call(loaded(family)), strict=True):
            assert_close(torch.as_tensor(ours).cpu(), theirs, 1e-2)


@pytest.mark.parametrize("options", [{}, {"device_map": "auto"}])
def test_bfloat16_is_the_default_and_stays_close(folder_of, llama, options):
    model = lh.load(folder_of("llama"), **options)
    assert (model.W_U.device.type, model.W_U.dtype) == ("cuda", torch.bfloat16)
    for name, call in (CALLS | LONG | BACKWARD).items():
        for ours, theirs in zip(call(model), call(llama), strict=True):
            assert_near(ours, theirs, name)


def test_a_long_prompt_in_float32_takes_no_square_of_memory():
    plain, length = families.tiny("llama", head_dim=16, max_position_embeddings=1 << 15), 20_000
    model = lh.load(plain, tokenizer=families.byte_tokenizer(), device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    lh.score(model, items(1, filler=length // 49))
    assert torch.cuda.max_memory_allocated() - before < 4 * length**2  # one head's pattern


def test_toys(toy):
    on_gpu = lh.load("max-digit", device="cuda")
    assert_close(lh.qk_map(on_gpu, 0, 1).values, lh.qk_map(toy, 0, 1).values)
    assert_close(*(lh.ov_map(m, 0, 1).token_position.values for m in (on_gpu, toy)))
    assert lh.toys.predict(on_gpu, "31415").tolist() == [5]
    three = lh.load("three-heads", device="cuda")
    assert_close(lh.score(three, lh.toys.INFERRED)["locos"].values, [[0.07, 0.9, 0.01]])
