import pickle

import families
import pytest
import torch

import lensheads as lh
from lensheads.circuits.head_types import type_labels


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt-oss", "qwen3.5"])
def test_scores_are_hugging_faces_attention_to_each_place(loaded, family):
    types = lh.head_types(loaded(family), length=6)
    ids = torch.tensor(types.ids)
    assert (ids[:, 0] == 256).all() and torch.equal(ids[:, 1:7], ids[:, 7:])
    with torch.no_grad():
        found = families.tiny(family)(ids, output_attentions=True).attentions
    patterns = torch.stack([layer for layer in found if layer is not None])
    steps = torch.arange(7, 13)
    places = {
        "previous-token": steps - 1,
        "duplicate-token": steps - 6,
        "induction": steps - 5,
        "sink": steps * 0,
    }
    assert list(types) == list(places)
    for name, sources in places.items():
        values = types[name].values
        expected = patterns[..., steps, sources].mean(dim=(1, 3))
        torch.testing.assert_close(values[~values[:, 0].isnan()], expected, atol=1e-5, rtol=1e-4)


def test_an_edit_changes_the_scores_but_not_a_pages_labels(llama):
    before, labels = lh.head_types(llama), type_labels(llama)
    with lh.removed(llama, ["L0H0", "L0H1"], mode="zero"):
        after = lh.head_types(llama)
        assert type_labels(llama) == labels
    assert after.edits and not before.edits
    assert torch.equal(after["sink"].values[0], before["sink"].values[0])
    assert not torch.allclose(after["sink"].values[1], before["sink"].values[1])


def test_a_users_hook_counts(llama):
    def previous(pattern, hook):
        pattern[:, 2] = torch.eye(pattern.shape[-1]).roll(-1, dims=1).tril()
        return pattern

    with llama.hooks([("blocks.1.attn.hook_pattern", previous)]):
        types = lh.head_types(llama)
        assert "L1H2" not in type_labels(llama)
    assert types.labels["L1H2"] == "previous-token"
    assert pickle.loads(pickle.dumps(types)).to_frame().type[6] == "previous-token"
    assert "previous-token: L1H2 1" in repr(types)
    assert types.plot().data


def test_what_cannot_be_typed_is_refused(llama, toy):
    with pytest.raises(lh.LensheadsError, match="lists of digits"):
        lh.head_types(toy)
    assert type_labels(toy) == {}
    with pytest.raises(lh.LensheadsError, match="length"):
        lh.head_types(llama, length=2)


@pytest.mark.hub
def test_the_known_heads_of_gpt2(real):
    types = lh.head_types(real("openai-community/gpt2"))
    known = {
        "previous-token": {"L4H11"},
        "duplicate-token": {"L3H0", "L0H5", "L0H1"},
        "induction": {"L5H5", "L5H1", "L6H9", "L7H10", "L7H2"},
    }
    for name, heads in known.items():
        assert set(map(str, types[name].top(len(heads)))) == heads
        assert {types.labels[head] for head in heads} == {name}
