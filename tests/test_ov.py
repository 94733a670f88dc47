"""OV maps in real units, relations, and their verdicts and figures."""

import pickle

import families
import naive
import numpy as np
import pytest
import torch
from built import four_heads
from samples import assert_close

import lensheads as lh
from lensheads.circuits import typical
from lensheads.models import native
from lensheads.models.handle import handle_of
from lensheads.results.logit_map import LogitMap

BOS = 256


def centred(logits):
    return logits - logits.mean(dim=-1, keepdim=True)


@pytest.fixture(scope="module")
def built():
    return four_heads()


@pytest.mark.parametrize("family", families.FAMILIES)
def test_a_row_is_the_heads_real_effect_on_the_centred_logits(loaded, family, monkeypatch):
    """With [BOS, token] as the typical passage, the first two layers' frozen scales are real."""
    monkeypatch.setattr(handle_of(loaded(family)), "typical", None)
    monkeypatch.setattr(typical, "typical_tokens", lambda _: torch.tensor([[BOS, 77]]))
    model, plain = loaded(family), families.tiny(family)
    run = naive.run(plain, [BOS, 77])
    for layer in {0, 1} & set(run.attention):
        with torch.no_grad():
            real = naive.through_final_norm(plain, run.write(layer, 2, 1)[1], run.final[1])
        real = centred(real @ plain.get_output_embeddings().weight.detach().T)
        found = lh.ov_map(model, layer, 2, sources=[5, 77], outputs=range(260))
        assert (found.state, found.position_only) == ("residual", None)
        assert_close(found.token_only.values[1], real, 1e-3)
        best = lh.top_tokens(model, layer, 2, sources=77, k=3)
        assert_close(best.promoted_logit.tolist(), real.topk(3).values, 1e-3)
        assert_close(best.suppressed_logit.tolist(), real.topk(3, largest=False).values, 1e-3)


@torch.no_grad()
def test_a_deep_head_reads_block_0_at_the_passages_median_scale(loaded):
    plain, tokenizer = families.tiny("gpt2"), families.byte_tokenizer()
    passage = [BOS, *tokenizer.encode(typical.PASSAGE, add_special_tokens=False)][:128]
    scale = (naive.run(plain, passage).final[1:].var(dim=-1, correction=0) + 1e-5).sqrt().median()
    stream = plain(torch.tensor([[BOS, 5], [BOS, 9]]), output_hidden_states=True).hidden_states[1]
    block, head = plain.transformer.h[2], slice(36, 48)
    values = block.attn.c_attn(block.ln_1(stream[:, 1]))[:, 96:]
    write = centred(values[:, head] @ block.attn.c_proj.weight[head])
    logits = centred(write * plain.transformer.ln_f.weight / scale @ plain.lm_head.weight.T)
    found = lh.ov_map(loaded("gpt2"), "L2H3", sources=[5, 9]).token_only
    assert_close(found.values, logits[:, [5, 9]])


@torch.no_grad()
def test_maps_follow_the_weights_and_ignore_a_shift_of_all_logits(folder_of):
    model = lh.load(folder_of("llama"), device="cpu")

    def cells():
        return lh.ov_map(model, 1, 2, sources="digits").token_only.values

    before = cells()
    model.original_model.lm_head.weight.add_(torch.linspace(-3, 3, 48))
    assert_close(cells(), before, 1e-3)
    model.original_model.model.embed_tokens.weight.data[:256].mul_(
        50
    )  # the typical scale must follow
    changed = cells()
    handle_of(model).typical = None
    assert torch.equal(cells(), changed)


def test_maps_describe_the_weights_whatever_hooks_and_edits_are_on(loaded):
    model = loaded("gemma2")

    def measure():
        handle_of(model).typical = None
        ov, qk = lh.ov_map(model, 2, 1, sources="digits"), lh.qk_map(model, 2, 1, keys="digits")
        return torch.stack([ov.token_only.values, qk.values])

    plain = measure()
    with model.hooks(fwd_hooks=[("blocks.0.hook_mlp_out", lambda x, hook: x[:, 5] * x)]):
        model(torch.arange(8)[None])  # the hook needs a prompt longer than a map's rows
        assert_close(measure(), plain)
    with lh.removed(model, ["L0H0", "L2H1"]):
        assert_close(measure(), plain)


def test_a_users_own_model_with_no_tokenizer():
    """It has norms, MLPs and rotary positions, and only ids and labels for its tokens."""
    from transformer_lens.model_bridge import TransformerBridge

    sizes = {"d_vocab": 9, "n_ctx": 6, "n_layers": 2, "n_heads": 2, "d_model": 16, "d_head": 8}
    torch.manual_seed(0)
    model = TransformerBridge.boot_native(
        sizes | {"d_mlp": 32, "act_fn": "gelu", "positional_embedding_type": "rotary"}, device="cpu"
    )
    lh.toys.label(model, list("abcdefghi"))
    atlas, found = lh.atlas(model, pairs={"a": "b", 1: 2}), lh.ov_map(model, "L1H1").token_only
    assert (found.rows, found.unit) == (list("abcdefghi"), "logits")
    assert found.values.sum(dim=1).abs().max() < 1e-5 < found.values.abs().max()  # centred
    assert_close(atlas["copying"].values[1, 1], found.margins.mean())
    assert lh.top_tokens(model, "L1H1", k=1).promoted.tolist() == found.summary()["argmax"].tolist()
    assert lh.copy_scores(model, k=4).per_item.shape == (9, 2, 2)
    near, far = (lh.qk_map(model, "L1H1", distance=distance).values for distance in (1, 5))
    assert near.shape == (9, 9)
    assert not torch.allclose(near, far)


def test_a_toy_of_another_task_and_length():
    model = lh.toys.train("min", length=3, layers=2, steps=20, progress=False)
    found = lh.ov_map(model, "L1H2")
    circuit = model.W_V[1, 2] @ model.W_O[1, 2] @ model.W_U
    assert_close(found.position_only.values, (model.W_pos[[1, 3, 5]] @ circuit).detach())
    lists = lh.toys.all_lists(3)
    lists = lists[lists.amin(dim=1) == 4]
    tokens = torch.tensor([[10, a, 11, b, 11, c, 12] for a, b, c in lists.tolist()])
    rows = model.run_with_cache(tokens)[1]["blocks.1.attn.hook_pattern"][:, 2, -1, 1::2].detach()
    qk = lh.qk_map(model, "L1H2")
    assert_close(qk.attention_to_answer[4], (rows * (lists == 4)).sum(dim=1).mean())
    assert "minimum" in qk.verdict


def test_every_spelling_of_a_head(llama):
    for function, values in [
        (lambda *a, **k: lh.ov_map(*a, sources="digits", **k), lambda m: m.token_only.values),
        (lambda *a, **k: lh.qk_map(*a, keys="digits", **k), lambda m: m.values),
        (lambda *a, **k: lh.top_tokens(*a, sources="1", **k), lambda m: m.promoted_logit),
    ]:
        expected = values(function(llama, layer=1, head=2)).tolist()
        for head in [("L1H2",), ((1, 2),), (lh.Head(1, 2),), (np.int64(1), torch.tensor(2))]:
            assert values(function(llama, *head)).tolist() == expected
        assert values(function(llama, 2, 1)).tolist() != expected


def test_heads_built_to_copy_shift_and_suppress(built):
    copier, shifter, suppressor, silent = (lh.ov_map(built, 0, head) for head in range(4))
    assert copier.token_only.margins.tolist() == [1] * 10
    assert copier.verdict == (
        "A copy circuit for these tokens: 10 of 10 diagonal margins are positive in the "
        "token-only map (on average, own token +1 logits and margin 1)."
    )
    assert shifter.token_only.row_argmax.tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 9, 0]
    assert shifter.verdict.startswith("Not a copy circuit: 0 of 10")
    assert suppressor.verdict.startswith("A suppressor")
    assert "own token -2 logits and negated margin 2" in suppressor.verdict
    assert "writes nothing" in silent.verdict
    scores = lh.copy_scores(built, k=1)
    assert (scores.values.tolist(), scores.negative.tolist()) == ([[1, 0, 0, 0]], [[0, 0, 1, 0]])


def test_a_relation_known_by_construction(built):
    scores = lh.relation_scores(built, "successor")  # the digits' eight pairs
    assert scores.values.tolist() == [[0, 1, 0, 0]]
    assert scores.margins.values.tolist() == [[-1, 1, 0, 0]]  # a copier loses to the source itself
    backward = lh.relation_scores(built, {digit + 1: digit for digit in range(9)})
    assert backward.values.tolist() == [[0, 0, 0, 0]]
    pairs = [("1", "2"), ("2", "3"), ("5", "3")]
    found = lh.ov_map(built, "L0H1", pairs=pairs)
    assert found.token_only.margins.tolist() == [1, 1, 0]  # 6 is no rival: it is in no pair
    assert found.verdict.startswith("Mostly implements this relation: 2 of 3")
    assert found.token_only.summary().partner.tolist() == ["2", "3", "3"]
    boxes = next(trace for trace in found.plot().data if trace.name == "partner")
    assert np.round(boxes.x[::6]).tolist() == [2, 3, 3]


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "qwen3.5"])
def test_relation_scores_equal_the_margins_of_the_whole_vocabulary(loaded, family):
    model, pairs = loaded(family), {3: 4, 4: 5, 9: 5, 20: 3, 7: 7}
    scores, tokens = lh.relation_scores(model, pairs), {*pairs, *pairs.values()}
    for head in [(1, 0), (1, 3)]:
        rows = lh.ov_map(model, head, sources=list(pairs), outputs=range(260)).token_only.values
        margins = [
            row[partner] - max(row[token] for token in tokens - {partner})
            for row, partner in zip(rows, pairs.values(), strict=True)
        ]
        assert_close(scores.margins.per_item[:, *head], margins)
        assert_close(lh.ov_map(model, head, pairs=pairs).token_only.margins, margins)
        assert_close(scores.values[head], sum(m > 0 for m in margins) / 5)
    assert scores.values[0].isnan().all() == (family == "qwen3.5")
    assert_close(
        pickle.loads(pickle.dumps(scores)).to_frame().margin, scores.margins.values.ravel()
    )


def test_the_toys_verdict_counts_with_and_without_position(toy):
    for head, alone in [(2, 7), (3, 9)]:
        first, second, third = lh.ov_map(toy, 0, head).verdict.split(". ")
        assert f"{alone} of 10 diagonal margins are positive in the token-only map" in first
        assert "10 of 10 diagonal margins are positive in the token + mean position map" in second
        positive = int((lh.ov_map(toy, 0, head).token_position.margins > 0).sum())
        assert f"{positive} of 50" in third


def test_a_rank_one_map_has_two_positive_margins():
    values = torch.outer(torch.tensor([3.0, 1, -1, -2]), torch.tensor([2.0, 1, 0, -4, 99]))
    view = LogitMap("token-only", values, list("abcd"), list("abcde"), [0, 1, 2, 3])
    assert view.margins.tolist() == [3, -1, -4, 8]
    assert view.row_argmax.tolist() == [0, 0, 3, 3]
    assert "2 of 4" in view.verdict
    assert "rank one" in view.verdict
    assert "faint" not in view.verdict
    faint = LogitMap("token-only", torch.eye(4).roll(1, 0) / 100, *[list("abcd")] * 2, [0, 1, 2, 3])
    assert "faint" in faint.verdict
    assert "rank one" not in faint.verdict


def test_the_promised_number_of_sources():
    sizes = {"d_vocab": 5001, "n_ctx": 8, "n_layers": 1, "n_heads": 1, "d_model": 4, "d_head": 4}
    draw = torch.Generator().manual_seed(0)
    weights = {
        name: torch.randn([sizes[axis] for axis in axes], generator=draw)
        for name, axes in native.AXES.items()
    }
    model = native.build("wide", weights)
    found = lh.ov_map(model, 0, 0, sources=range(5000))
    assert found.token_only.values.shape == (5000, 5000)
    assert found.position_only.values.shape == (5, 5000)
    page = lh.atlas(model, sources=range(5000)).explore()  # what the command builds
    assert len(page.html) < 1_000_000
    with pytest.raises(lh.LensheadsError, match="limit is 5,000"):
        lh.ov_map(model, 0, 0, sources=range(5001))


@pytest.mark.parametrize("family", ["opt", "gemma2", "gpt-oss"])
def test_half_precision(folder_of, loaded, family):
    half, full = lh.load(folder_of(family), device="cpu", dtype="bfloat16"), loaded(family)
    for measure in [
        lambda model: lh.ov_map(model, 1, 2, sources="digits").token_only.values,
        lambda model: lh.relation_scores(model, {1: 2, 2: 3}).margins.values,
        lambda model: lh.qk_map(model, 1, 2, keys="digits").values,
    ]:
        assert measure(half).dtype == torch.float32
        assert_close(measure(half), measure(full), 0.1)
    hits = [lh.copy_scores(model, "digits", k=100).per_item for model in (half, full)]
    assert 0.1 < hits[1].mean() < 0.9 < (hits[0] == hits[1]).float().mean()


def test_figures_for_a_paper(llama):
    found = lh.ov_map(llama, 1, 2, sources=["<", " ", "$"])
    figure = found.plot(title="<b>Mine", colour_range=(-1, 3), marks=[("<", "$")])
    layout = figure.layout
    assert layout.title.text == "&lt;b&gt;Mine"
    assert "L1H2 of llama" in layout.annotations[-1].text
    assert layout.yaxis.ticktext == ("&lt;", "·", "&#36;")
    assert (layout.coloraxis.cmin, layout.coloraxis.cmax) == (-1, 3)
    assert dict(layout.coloraxis.colorscale)[0.25] == "rgb(255, 255, 255)"
    cells, box = figure.data
    assert_close(cells.z.copy(), found.token_only.values)
    assert (round(box.y[0]), round(box.x[0])) == (0, 2)
    assert len(found.plot(marks=False).data) == 1


def test_cells_have_the_digits_to_show_a_margin():
    values = torch.tensor([[26.84, 26.81], [1.0, 5.0]])
    figure = LogitMap("token-only", values, ["a", "b"], ["a", "b"], [0, 1]).plot()
    assert figure.data[0].texttemplate == "%{z:.2f}"


def test_figures_fit_a_notebook_and_labels_have_room(toy, llama):
    many = lh.ov_map(llama, 1, 2, sources=range(200)).plot()
    layout = many.layout
    across = layout.width - layout.margin.l - layout.margin.r
    assert across / len(layout.xaxis.ticktext) >= 11 == layout.xaxis.tickfont.size
    wide = LogitMap("token-only", torch.ones(1, 1001), ["a"], ["b"] * 1001, []).plot()
    assert wide.data[0].z.shape == (1, 1000)
    assert "first 1,000" in wide.layout.annotations[-1].text
    ov = lh.ov_map(toy, 0, 3)
    others = ov.token_position.plot(), ov.token_only.plot_margins(), lh.qk_map(toy, 0, 3).plot()
    assert max(figure.layout.width for figure in (many, ov.plot(), *others)) <= 800


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: lh.copy_scores(m, {"a": "b"}), "relation_scores"),
        (lambda m: lh.ov_map(m, 0, 0, sources={"a": "b"}), "pairs="),
        (lambda m: lh.ov_map(m, 0, 0, sources="a", pairs={"a": "b"}), "not both"),
        (lambda m: lh.ov_map(m, 1), "such as 'L3H1'"),
        (lambda m: lh.ov_map(m), "Name a head"),
        (lambda m: lh.relation_scores(m, "plural"), "Choose from: successor"),
        (lambda m: lh.relation_scores(m, "capital"), "too few pairs"),
        (lambda m: lh.relation_scores(m, {"a": "bc"}), r"'b' \+ 'c'"),
        (lambda m: lh.relation_scores(m, ["ab", "cd"]), "not a pair"),
        (lambda m: lh.relation_scores(m, [("a", "b"), ("a", "c")]), "two partners"),
        (lambda m: lh.relation_scores(m, {}), "needs pairs"),
        (lambda m: lh.ov_map(m, 0, 0, sources="digits").plot(colour_range=(1, 0)), "low, high"),
        (lambda m: lh.ov_map(m, 0, 0, sources="digits").plot(marks=[("1", "x")]), "no cell"),
    ],
)
def test_bad_input(llama, call, message):
    with pytest.raises(lh.LensheadsError, match=message):
        call(llama)
