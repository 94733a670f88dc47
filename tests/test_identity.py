"""A folder never returns another run's scores."""

import random
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch
from samples import assert_same_scores, items

import lensheads as lh
from lensheads import identity
from lensheads.detectors import PROTOCOLS
from lensheads.fingerprints import Opaque, fingerprint

ITEMS = items(2)
POINT = "blocks.0.hook_resid_post"


@pytest.fixture(scope="module")
def model(folder_of):
    return lh.load(folder_of("llama"), device="cpu")


@pytest.fixture
def folder(model, tmp_path):
    lh.score(model, ITEMS, out=tmp_path, page=False)
    return tmp_path


def refused(model, folder, because, asked=ITEMS):
    with pytest.raises(lh.LensheadsError, match=f"other settings .*{because}"):
        lh.score(model, asked, out=folder)


def test_the_last_number_of_any_weight_counts(model, folder):
    for weight in model.parameters():
        last = (-1,) * weight.ndim
        before = weight.data[last].clone()
        weight.data[last] = torch.nextafter(before, before + 1)
        try:
            refused(model, folder, "weights_digest")
        finally:
            weight.data[last] = before
    lh.score(model, ITEMS, out=folder)


def test_a_model_loaded_again_continues(folder, folder_of):
    again = lh.load(folder_of("llama"), device="cpu")
    assert_same_scores(lh.score(again, ITEMS, out=folder), lh.read_result(folder), 0)


def test_configuration_counts(model, folder, monkeypatch):
    monkeypatch.setattr(model.original_model.config, "rms_norm_eps", 0.1)
    refused(model, folder, "configuration_digest")


@pytest.mark.parametrize("change", [{"aliases": ["q"]}, {"against": "q"}, {"tags": {"a": 1}}])
def test_every_field_of_an_item_counts(model, folder, change):
    refused(model, folder, "items", [replace(ITEMS[0], **change), ITEMS[1]])


def test_only_a_run_with_a_folder_reads_the_weights(model, monkeypatch):
    monkeypatch.setattr(identity, "tensor_digest", lambda _: pytest.fail("a weight was hashed"))
    assert "weights_digest" not in lh.score(model, ITEMS).settings


def test_overwriting_scores_again(model, folder):
    (folder / "notes.txt").write_text("mine")
    other = lh.score(model, ITEMS[:1], out=folder, overwrite=True)
    assert lh.read_result(folder).records == other.records
    assert len(list(folder.glob("tensors-*"))) == len(lh.read_items(folder / "items.jsonl")) == 1
    assert (folder / "notes.txt").exists()


def in_a_module(scale):
    settings = ModuleType("my_settings")
    settings.SCALE = scale
    return lambda x: x * settings.SCALE


def in_a_class(scale):
    class Scaler:
        SCALE = scale

        def __call__(self, x):
            return self.scaled(x)

        def scaled(self, x):
            return x * self.SCALE

    return Scaler()


def in_a_layer(scale):
    layer = torch.nn.Linear(2, 1, bias=False)
    layer.weight.data = torch.tensor([[scale, -scale]], dtype=torch.float32)  # one sum for all
    return lambda x: layer(x)


def in_a_dataclass(scale):
    @dataclass
    class Settings:
        scale: float

    return partial(lambda x, settings: x * settings.scale, settings=Settings(scale))


@pytest.mark.parametrize(
    "make",
    [
        in_a_module,
        in_a_class,
        in_a_layer,
        in_a_dataclass,
        lambda scale: torch.no_grad()(lambda x: x * scale),
        lambda scale: partial(torch.mul, other=torch.full((2,), scale).bfloat16()),
        lambda scale: {"scale": scale}.get,
        lambda scale: np.ones(2).reshape(scale, -1),
    ],
)
def test_a_fingerprint_follows_what_code_reaches(make):
    assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * float(Path("scale.txt").read_text()),
        lambda x: x + torch.randn_like(x),
        lambda x: x * random.gauss(),
        lambda x: x * np.random.default_rng().gamma(1),
        lambda x: x * len(sys.argv),
        lambda x, scales=iter([1, 2]): x * next(scales),  # noqa: B008
    ],
)
def test_what_cannot_be_followed_never_matches(function):
    with pytest.raises(Opaque):
        fingerprint(function)
    with pytest.warns(UserWarning, match="cannot be continued"):
        assert identity.fingerprint(function) != identity.fingerprint(function)


def scaling(scale):
    return lambda x, hook: x * scale


UNDER = {
    "a hook": lambda model, n: model.hooks(fwd_hooks=[(POINT, scaling(n))]),
    "a torch hook": lambda model, n: model.blocks[0].mlp.register_forward_hook(
        lambda module, args, output: output * n
    ),
    "an edit": lambda model, n: lh.edited(model, lh.Edit("mlp", 0, add=torch.full((48,), n / 9))),
    "an edit's function": lambda model, n: lh.edited(model, lh.Edit("mlp", 0, to=lambda x: x * n)),
}


@pytest.mark.parametrize("kind", UNDER)
def test_hooks_and_edits_count(model, folder, kind, recwarn):
    which, plain = "edits" if "edit" in kind else "hooks", lh.read_result(folder)
    with UNDER[kind](model, 2):
        refused(model, folder, which)
        changed = lh.score(model, ITEMS, out=folder, overwrite=True, page=False)
    assert not changed["locos"].values.allclose(plain["locos"].values)
    assert "Scored under" in repr(lh.read_result(folder)) and not plain.conditions
    with UNDER[kind](model, 2):
        assert_same_scores(lh.score(model, ITEMS, out=folder), changed, 0)
    with UNDER[kind](model, 3):
        refused(model, folder, f"{which}_digest")
    refused(model, folder, which)
    assert not [warning for warning in recwarn if "continued" in str(warning.message)]


def test_a_hook_that_reads_a_file_never_gets_saved_scores(model, tmp_path):
    file, folder = tmp_path / "scale.txt", tmp_path / "run"
    hook = POINT, lambda x, hook: x * float(file.read_text())
    with model.hooks(fwd_hooks=[hook]), pytest.warns(UserWarning, match="cannot be continued"):
        file.write_text("2")
        first = lh.score(model, ITEMS, out=folder, page=False)
        file.write_text("3")
        refused(model, folder, "hooks_digest")
        second = lh.score(model, ITEMS, out=folder, overwrite=True, page=False)
    assert not first["locos"].values.allclose(second["locos"].values)


def test_a_detectors_version_counts(model, folder, monkeypatch):
    newer = [replace(detector, version=detector.version + 1) for detector in PROTOCOLS["default"]]
    monkeypatch.setitem(PROTOCOLS, "default", newer)
    refused(model, folder, "detector_versions")
