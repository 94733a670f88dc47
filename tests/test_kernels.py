"""The private CPU kernels, on and off, at sizes where they engage."""

from collections import Counter
from functools import partial

import families
import pytest
import torch
from samples import assert_same_scores, items

import lensheads as lh
from lensheads.models import kernels
from lensheads.models.pretrained import wrap

DETECTORS = ["qrhead", "locos", "effect"]  # effect takes gradients
LONG = items(3, filler=12)  # later ones continue the first one's cache


@pytest.fixture(scope="module")
def wide():
    model = families.tiny("llama", hidden_size=256, intermediate_size=512, num_hidden_layers=2)
    model.set_attn_implementation("sdpa")
    for weight in model.parameters():
        weight.data *= 0.3 if weight.ndim > 1 else 1
    return wrap("wide", model, families.byte_tokenizer())


@pytest.fixture
def calls(monkeypatch):
    """Counts each private route's uses, with oneDNN taken to win every timing."""
    if not (kernels._onednn_works() and kernels._two_parts_work()):
        pytest.skip("this build of PyTorch lacks the private kernels")
    counts = Counter()
    for name in ("onednn_linear", "in_two_parts"):

        def counting(name, route, *args, **kwargs):
            counts[name, torch.is_grad_enabled()] += 1
            return route(*args, **kwargs)

        monkeypatch.setattr(kernels, name, partial(counting, name, getattr(kernels, name)))
    monkeypatch.setattr(kernels, "_wins", {})
    monkeypatch.setattr(kernels, "_MARGIN", 1e9)
    return counts


def test_on_equals_off_forward_and_backward(wide, calls, monkeypatch):
    fast = lh.score(wide, LONG, detectors=DETECTORS)
    assert set(calls) == {
        ("onednn_linear", False),
        ("onednn_linear", True),
        ("in_two_parts", False),
    }
    calls.clear()
    for probe in ("_onednn_works", "_two_parts_work"):
        monkeypatch.setattr(kernels, probe, lambda: False)
    assert_same_scores(fast, lh.score(wide, LONG, detectors=DETECTORS))
    assert not calls


def test_a_route_that_loses_its_timing_is_not_used(wide, calls, monkeypatch):
    monkeypatch.setattr(kernels, "_MARGIN", 0)
    lh.score(wide, LONG[0])
    calls.clear()
    lh.score(wide, LONG[0])
    assert ("onednn_linear", False) not in calls


@pytest.mark.parametrize(
    "fault", [lambda *a, **k: torch.zeros(1), lambda *a, **k: torch.ops.aten.gone()]
)
@pytest.mark.parametrize(
    "probe, route", [("_onednn_works", "onednn_linear"), ("_two_parts_work", "in_two_parts")]
)
def test_a_wrong_or_absent_operator_fails_its_probe(monkeypatch, probe, route, fault):
    monkeypatch.setattr(kernels, route, fault)
    assert not getattr(kernels, probe).__wrapped__()
