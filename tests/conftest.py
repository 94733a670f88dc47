import functools
import os
import shutil

import families
import pytest
import torch
from hypothesis import settings
from jaxtyping import install_import_hook

# Every annotation in the package, shapes included, is checked while the tests run.
install_import_hook("lensheads", "beartype.beartype")

import lensheads as lh  # noqa: E402
from lensheads.models.adapter import has_bridge  # noqa: E402

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


def pytest_ignore_collect(collection_path):
    """Under TransformerLens 3.9 only a user's own HookedTransformer is supported."""
    if collection_path.name.startswith("test_"):
        return (collection_path.name == "test_hooked_transformer.py") == has_bridge() or None
    return None


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """The folder of a tiny model, as `save_pretrained` writes it."""

    @functools.cache
    def saved(family):
        folder = tmp_path_factory.mktemp("models") / family
        families.tiny(family).save_pretrained(folder)
        families.byte_tokenizer().save_pretrained(folder)
        return folder

    return saved


@pytest.fixture(scope="session")
def loaded(folder_of):
    """Shared models. A test that changes one must load its own."""
    return functools.cache(lambda family: lh.load(folder_of(family), device="cpu"))


@pytest.fixture(scope="session")
def real():
    @functools.cache
    def load(name):
        return lh.load(name, device="cpu")

    return load


@pytest.fixture(scope="session")
def llama(loaded):
    return loaded("llama")


@pytest.fixture(scope="session")
def toy():
    return lh.toys.max_digit()


@pytest.fixture(scope="session")
def three():
    return lh.toys.three_heads()


@pytest.fixture(scope="session")
def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium or Chrome on the PATH")
    return path
