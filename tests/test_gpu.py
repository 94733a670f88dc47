"""On a GPU, every function gives what it gives on the CPU."""

import families
import pytest
import torch
from samples import ITEM, assert_close, everything

import lensheads as lh

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("family", families.FAMILIES)
def test_float32_equals_the_cpu(folder_of, loaded, family):
    on_gpu = lh.load(folder_of(family), device="cuda", dtype="float32")
    for ours, theirs in zip(everything(on_gpu), everything(loaded(family)), strict=True):
        assert_close(ours, theirs, 2e-3)
    effects = (
        lh.score(m, ITEM, detectors="effect")["effect"].values for m in (on_gpu, loaded(family))
    )
    assert_close(*effects, 1e-2)


@pytest.mark.parametrize("options", [{}, {"device_map": "auto"}])
@pytest.mark.parametrize("family", ["llama", "gemma3", "qwen3.5", "gpt2"])
def test_bfloat16_is_the_default_and_stays_close(folder_of, loaded, family, options):
    model = lh.load(folder_of(family), **options)
    assert (model.W_U.device.type, model.W_U.dtype) == ("cuda", torch.bfloat16)
    for ours, theirs in zip(everything(model), everything(loaded(family)), strict=True):
        assert_close(ours, theirs, 0.3)


def test_toys(toy):
    on_gpu = lh.load("max-digit", device="cuda")
    assert_close(lh.qk_map(on_gpu, 0, 1).values, lh.qk_map(toy, 0, 1).values)
    assert_close(*(lh.ov_map(m, 0, 1).token_position.values for m in (on_gpu, toy)))
    assert lh.toys.predict(on_gpu, "31415").tolist() == [5]
    three = lh.load("three-heads", device="cuda")
    assert_close(lh.score(three, lh.toys.INFERRED)["locos"].values, [[0.07, 0.9, 0.01]])
