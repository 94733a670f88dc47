"""Every function gives the CPU's numbers on one pretend device, on two, and in half precision."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from calls import BACKWARD, CALLS, ONE_OF_EACH, assert_near
from samples import assert_close

import lensheads as lh

LAYOUTS = ["gpt2 one", "qwen3.5 one", "llama two tied", "gemma4 two untied"]


def test_pretend_devices_give_the_numbers_of_the_cpu(tmp_path):
    pytest.importorskip("torch", minversion="2.10", reason="needs torch's backends in Python")
    script = Path(__file__).with_name("on_pretend_devices.py")
    subprocess.run([sys.executable, script, tmp_path / "out.pt", *LAYOUTS], check=True)
    found, expected, grouped = torch.load(tmp_path / "out.pt", weights_only=True)
    assert list(found) == LAYOUTS
    assert grouped and not any(grouped)
    failures = []
    for layout, calls in expected.items():
        for name, theirs in calls.items():
            ours = found[layout][name]
            try:
                for outcome in (theirs, ours):
                    assert not isinstance(outcome, str), outcome
                for part, other in zip(ours, theirs, strict=True):
                    assert_close(part, other, 1e-3)
            except AssertionError as error:
                failures.append(f"{name}, on {layout}: {error}")
    assert not failures, "\n\n".join(failures)


def test_every_public_function_that_takes_a_model_is_called():
    public = {name: getattr(lh, name) for name in lh.__all__}
    takers = {n for n, f in public.items() if callable(f) and _first_parameter(f) == "model"}
    assert takers - set(ONE_OF_EACH) == {"needle_grid"}  # which only reads the tokenizer


def _first_parameter(function):
    has_none = isinstance(function, type) and issubclass(function, Exception)
    return None if has_none else next(iter(inspect.signature(function).parameters), None)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_stays_near_float32_in_every_call(folder_of, llama, dtype):
    half = lh.load(folder_of("llama"), device="cpu", dtype=dtype)
    for name, call in (CALLS | BACKWARD).items():
        for ours, theirs in zip(call(half), call(llama), strict=True):
            assert_near(ours, theirs, name)
