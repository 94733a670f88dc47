"""Toys, OV and QK maps, copy scores and attribution."""

import json

import families
import naive
import pandas as pd
import pytest
import torch
from samples import assert_close

import lensheads as lh

LISTS = torch.randint(10, (50, 5), generator=torch.Generator().manual_seed(0))


def puzzle(folder, layers, positions):
    """A random checkpoint in Bau Lab's layout, and its forward pass written out."""
    draw = torch.Generator().manual_seed(layers)
    shapes = {"tok_embed": (14, 16), "unembed": (14, 16)} | (
        {"pos_embed": (12, 16)} if positions else {}
    )
    for n in range(layers):
        shapes[f"layers.{n}.W_O"] = (16, 16)
        shapes |= {f"layers.{n}.heads.{h}.W_{m}": (4, 16) for h in range(4) for m in "QKV"}
    w = {name: 0.4 * torch.randn(shape, generator=draw) for name, shape in shapes.items()}
    torch.save({f"{name}.weight": tensor for name, tensor in w.items()}, folder / "model.pt")
    sizes = {"vocab_size": 14, "d_model": 16, "n_heads": 4, "n_layers": layers, "max_seq_len": 12}
    (folder / "config.json").write_text(json.dumps({"model": sizes}))
    (folder / "model.py").write_text("raise SystemExit('this must never run')")

    def forward(tokens):
        x = w["tok_embed"][tokens] + (w["pos_embed"][: tokens.shape[1]] if positions else 0)
        for n in range(layers):
            heads = [[x @ w[f"layers.{n}.heads.{h}.W_{m}"].T for m in "QKV"] for h in range(4)]
            z = [
                torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=True)
                for qkv in heads
            ]
            x = x + torch.cat(z, dim=-1) @ w[f"layers.{n}.W_O"].T
        return x @ w["unembed"].T

    return w, forward


def test_the_bundled_toy_gets_every_list(toy):
    table = lh.toys.accuracy_by_maximum(toy)
    assert table.lists.tolist() == [(m + 1) ** 5 - m**5 for m in range(10)]
    assert (table.accuracy == 1).all()


def test_training_is_seeded_and_saves(tmp_path):
    state = torch.get_rng_state()
    first, again, other = (lh.toys.train_max_digit(seed=s, steps=30) for s in (4, 4, 5))
    tokens = lh.toys.digit_tokens(LISTS)
    assert torch.equal(first(tokens), again(tokens))
    assert not torch.equal(first(tokens), other(tokens))
    assert torch.equal(lh.load(lh.toys.save(first, tmp_path))(tokens), first(tokens))
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(lh.LensheadsError, match="left as it is"):
        lh.toys.save(other, tmp_path)
    (tmp_path / "toy.safetensors").write_bytes(b"cut")
    with pytest.raises(lh.LensheadsError, match="damaged"):
        lh.load(tmp_path)


@pytest.mark.parametrize(("layers", "positions"), [(1, True), (2, True), (1, False)])
def test_puzzle_checkpoints(tmp_path, layers, positions):
    w, forward = puzzle(tmp_path, layers, positions)
    model, tokens = lh.load(tmp_path), lh.toys.digit_tokens(LISTS)
    assert_close(model(tokens), forward(tokens))

    ov = lh.ov_map(model, 0, 3)
    circuit = w["layers.0.heads.3.W_V"].T @ w["layers.0.W_O"][:, 12:].T @ w["unembed"].T
    assert_close(ov.token_only.values, w["tok_embed"][:10] @ circuit)
    if positions:
        both = (w["tok_embed"][:10] + w["pos_embed"][[1, 3, 5, 7, 9], None]) @ circuit
        assert_close(ov.token_position.values, both)
        assert_close(ov.position_mean.values, both.mean(0))
        assert torch.equal(ov.token_position.row_argmax, both[..., :10].argmax(-1))
    else:
        assert ov.position_only is None
        assert "not learned" in ov.absent


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a checkpoint ran code",)


def test_bad_checkpoints(tmp_path):
    puzzle(tmp_path, 1, True)
    checkpoint = tmp_path / "model.pt"
    checkpoint.write_bytes(checkpoint.read_bytes()[:900])
    with pytest.raises(lh.LensheadsError, match="damaged"):
        lh.load(tmp_path)
    torch.save({"tok_embed.weight": Trap()}, checkpoint)
    with pytest.raises(lh.LensheadsError, match="more than tensors"):
        lh.load(tmp_path)


def test_saved_maps(toy, llama, tmp_path):
    ov = lh.ov_map(toy, 0, 3)
    folder = ov.save(tmp_path / "toy")
    assert_close(lh.read_map(folder / "token_only.csv").margins, ov.token_only.margins)
    assert len(pd.read_csv(folder / "diagonal_summary.csv")) == 10 + 50 + 10
    assert json.loads((folder / "metadata.json").read_text())["verdict"] == ov.verdict
    with pytest.raises(lh.LensheadsError, match="left as it is"):
        lh.ov_map(toy, 0, 2).save(folder)
    signs = lh.ov_map(llama, 1, 0, sources=["=", "-", "a"]).save(tmp_path / "signs", figures=None)
    assert (signs / "token_only.csv").read_text().startswith("source,'=,'-,a\n'=,")
    assert lh.read_map(signs / "token_only.csv").rows == ["=", "-", "a"]


@torch.no_grad()
@pytest.mark.parametrize("family", ["gpt2", "opt", "qwen3"])
def test_copy_scores_equal_the_full_product(loaded, family):
    """As Wang et al. have it: the write goes through the final norm alone."""
    model, plain, tokens = loaded(family), families.tiny(family), list(range(0, 250, 11))
    scores = lh.copy_scores(model, tokens, k=100)
    writes = torch.stack([naive.run(plain, [256, t]).write(1, 3, 1)[1] for t in tokens])
    norm = plain.get_submodule(naive.final_norm(plain))
    literal = lh.ov_map(model, 0, 1, sources=tokens, outputs=range(260), state="embedding")
    for found, logits in [
        (scores.per_item[:, 1, 3], plain.get_output_embeddings()(norm(writes))),
        (scores.suppression.per_item[:, 1, 3], plain.get_output_embeddings()(norm(-writes))),
        (scores.per_item[:, 0, 1], literal.token_only.values),
    ]:
        expected = (logits.topk(100).indices == torch.tensor(tokens)[:, None]).any(dim=1)
        assert 0 < expected.sum() < len(tokens)
        assert torch.equal(found, expected.float())


@pytest.mark.parametrize("family", ["gpt2", "opt"])
def test_position_maps_use_the_real_position_embedding(loaded, family):
    model = loaded(family)
    stream = model.run_with_cache(torch.tensor([[9, 9, 9, 5]]))[1]["blocks.0.hook_resid_pre"][0, 3]
    attention = model.blocks[1].attn
    ov = lh.ov_map(model, 1, 2, sources=[5, 6], positions=[3], state="embedding")
    expected = stream @ attention.W_V[2] @ attention.W_O[2] @ model.W_U[:, [5, 6]]
    assert_close(ov.token_position.values[0, 0], expected)


def test_qk_map_predicts_the_real_attention(toy, tmp_path):
    qk, lists = lh.qk_map(toy, 0, 3), lh.toys.all_lists()
    lists = lists[lists.amax(1) == 3]
    puzzle(tmp_path, 2, True)
    deep = lh.load(tmp_path)
    assert "unknown" in lh.qk_map(deep, 0, 3).verdict
    lh.toys.set_task(deep, "max")
    for model, layer in [(deep, 1), (toy, 0)]:
        cache = model.run_with_cache(lh.toys.digit_tokens(lists))[1]
        rows = cache[f"blocks.{layer}.attn.hook_pattern"][:, 3, -1].detach()
        on_max = (rows[:, 1:10:2] * (lists == 3)).sum(1).mean()
        assert_close(lh.qk_map(model, layer, 3).attention_to_max[3], on_max)
    assert_close(qk.values[1, lists[:, 1]] - qk.to_self, (rows[:, 3] / rows[:, 10]).log(), 1e-3)


def test_attribution_on_the_toy(toy):
    tokens = lh.toys.digit_tokens(LISTS)
    logits, found = toy(tokens)[:, -1].detach(), lh.attribute(toy, LISTS, 7, against=6)
    torch.testing.assert_close(
        found.per_input.sum(1), logits[:, 7] - logits[:, 6], rtol=0, atol=1e-4
    )
    with lh.removed(toy, [(0, 3)]):  # with one layer, a head's share is what its removal takes away
        without = toy(tokens)[:, -1].detach()
    lost = (logits - without)[:, 7] - (logits - without)[:, 6]
    assert found["L0H3"] == pytest.approx(float(lost.mean()), abs=1e-4)
    change = lh.attribute(toy, "37162", "7", against="6", baseline=[3, 6, 1, 6, 2])
    assert change["embedding"] == 0
    assert change.total == pytest.approx(change.logit, abs=1e-4)
    assert change.plot().data[0].y[-1] == change.logit


def test_attribution_at_any_position(llama):
    tokens = torch.arange(20)[None]
    found = lh.attribute(llama, tokens, 3, position=7, centred=False)
    assert found.total == pytest.approx(llama(tokens)[0, 7, 3].item(), abs=1e-4)
    assert lh.attribute(llama, tokens, 3, position=0, centred=False).total == pytest.approx(
        llama(tokens)[0, 0, 3].item(), abs=1e-4
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda toy, llm: lh.ov_map(toy, 0, 4), "heads from 0 to 3"),
        (lambda toy, llm: lh.ov_map(llm, 0, 0, sources=["ab"]), r"'a' \+ 'b'"),
        (lambda toy, llm: lh.ov_map(llm, 0, 0, sources="digits", positions=[1]), "not learned"),
        (lambda toy, llm: lh.attribute(toy, [1, 2, 3], 3), "five digits"),
        (lambda toy, llm: lh.attribute(toy, "12345", 14), "0 to 13"),
        (lambda toy, llm: lh.score(toy, lh.toys.INFERRED), "tokenizer"),
    ],
)
def test_bad_input(toy, llama, call, message):
    with pytest.raises(lh.LensheadsError, match=message):
        call(toy, llama)
