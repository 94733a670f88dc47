import copy
import pickle
from contextlib import ExitStack

import families
import numpy as np
import pytest
import torch
from browsing import MARKUP

import lensheads as lh
from lensheads.circuits import look as looking

TEXT = "Ann met Bob. It rained. Then Ann left"  # longer than a tiny model's sliding window
pytestmark = pytest.mark.filterwarnings("ignore:A forward hook edited hook_scale")


def close(found, expected, tolerance=2e-4):
    found, expected = (torch.tensor(x.tolist()).float() for x in (found, expected))
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance, equal_nan=True)


@torch.no_grad()
def frozen_logits(model, ids, *edits):
    """Centred logits under these edits, with all else as in the plain run: every later sublayer's
    output, and the scale of each norm that follows attention. What changes is the direct effect.
    """
    tokens, layer = torch.tensor([ids]), edits[0].where[0].layer
    names = [f"blocks.{layer}.{name}" for name in ("hook_mlp_out", "ln1_post.hook_scale")]
    for later in range(layer + 1, model.cfg.n_layers):
        names += [f"blocks.{later}.hook_{name}_out" for name in ("attn", "mlp")]
    names = [name for name in [*names, "ln_final.hook_scale"] if name in model.hook_dict]
    held = {}

    def hold(name):
        return name, lambda tensor, hook: held.setdefault(name, tensor.clone())

    def logits():
        raw = model.run_with_hooks(tokens, fwd_hooks=list(map(hold, names)))[0].double()
        if (cap := getattr(model.cfg, "output_logits_soft_cap", None) or 0) > 0:
            raw = cap * torch.atanh(raw / cap)
        return raw - raw.mean(dim=-1, keepdim=True)

    with ExitStack() as stack:
        for name, module in model.original_model.named_modules():
            if name.endswith("post_per_layer_input_norm"):  # ends Gemma 4's third sublayer
                _, keep = hold(name)
                stack.enter_context(module.register_forward_hook(lambda m, x, y, f=keep: f(y, m)))
        plain = logits()
        with lh.edited(model, *edits):
            return plain - logits()


@pytest.mark.parametrize("family", families.FAMILIES)
def test_patterns_and_predictions_are_hugging_faces(loaded, family):
    view = lh.look(loaded(family), TEXT)
    with torch.no_grad():
        stock = families.tiny(family)(torch.tensor([view.ids]), output_attentions=True)
    patterns = [pattern for pattern in stock.attentions if pattern is not None]
    for layer, pattern in zip(view.run.layers, patterns, strict=True):
        for head in range(view.shape[1]):
            close(view.pattern((layer, head)).values, pattern[0, head], 2e-5)
    best = stock.logits[0].softmax(dim=-1).topk(10)
    close(view.forecast.probabilities, best.values, 2e-5)
    assert torch.equal(view.forecast.ids[:, 0], best.indices[:, 0])


@pytest.mark.parametrize("family", families.FAMILIES)
def test_writes_and_pushes_are_what_an_edit_takes_away(loaded, family):
    model = loaded(family)
    view = lh.look(model, TEXT)
    head, predicted = (max(view.run.layers), 3), view.forecast.ids[:, :1]
    lost = frozen_logits(model, view.ids, lh.Edit("output", head, scale=0))
    for position in 5, -1:
        table, size = view.writes(head, position, k=4), 2e-3
        close(table["promoted_logit"], lost[position].topk(4).values, size)
        close(table["suppressed_logit"], lost[position].topk(4, largest=False).values, size)
        assert table["promoted"][0] == view.vocabulary.label(int(lost[position].argmax()))
        close(view.heads(position).values[head], lost[position, predicted[position, 0]], size)
        close(
            view.heads(position, target=7, against=9).values[head],
            -lost[position, 7:10:2].diff()[0],
            size,
        )

    hide = torch.ones(len(view.ids)).index_fill(0, torch.tensor(20), 0)
    lost = frozen_logits(model, view.ids, lh.Edit("pattern", head, scale=hide))
    assert lost.abs().max() > 1e-2
    close(view.pushes(head).values[:, 20], lost.take_along_dim(predicted, 1)[:, 0], 2e-3)
    close(view.sources(head, target="a")["push"][20], lost[-1, view.vocabulary.one("a")], 2e-3)


def test_an_early_heads_write_is_its_direct_effect(llama):
    view = lh.look(llama, TEXT)
    lost = frozen_logits(llama, view.ids, lh.Edit("output", "L0H1", scale=0))
    close(view.writes("L0H1")["promoted_logit"], lost[-1].topk(10).values)


@pytest.mark.parametrize("family", ["llama", "gemma2", "qwen3.5", "gpt2"])
def test_rows_of_a_long_prompt_are_those_of_a_whole_pass(loaded, family, monkeypatch):
    model, text = loaded(family), TEXT * 3
    edit = lh.Edit("output", "L1H0", positions=slice(45, None), scale=0.5, add=0.3)
    with lh.edited(model, edit):
        whole = lh.look(model, text)
        monkeypatch.setattr(looking, "WHOLE", 16)
        monkeypatch.setattr(looking, "LAST", 4)
        last, some = lh.look(model, text), lh.look(model, text, positions=[50, 0, 3, -9, 52])
    assert last.positions == [108, 109, 110, 111] and some.positions == [0, 3, 50, 52, 103]
    for view in last, some:
        rows = view.positions
        close(view.pattern("L1H2").values, whole.pattern("L1H2").values[rows])
        close(view.pushes().values, whole.pushes().values[rows])
        for position in rows[-2:]:
            close(view.heads(position).values, whole.heads(position).values)
            found, expected = (v.writes("L1H0", position)["promoted_logit"] for v in (view, whole))
            close(found, expected)
    with pytest.raises(lh.LensheadsError, match=r"not kept.*positions=\[7\]"):
        last.heads(7)


def test_no_square_is_ever_made_of_a_long_prompt(llama, monkeypatch):
    seen, real = [], looking.AttentionRecorder._close

    def close_layer(self, layer, written):
        seen.append(self._seen["pattern"].shape[-2:])
        real(self, layer, written)

    lh.look(llama, "warm")
    monkeypatch.setattr(looking.AttentionRecorder, "_close", close_layer)
    view = lh.look(llama, "a" * 999)
    assert set(seen) == {(32, 1000)} and view.pattern("L0H0").values.shape == (32, 1000)


def test_heads_and_sources_agree_with_attribute_also_under_edits(llama):
    edits = lh.Edit("output", "L1H1", add=0.5), lh.Edit("value", "L0H1", positions=2, scale=3.0)
    with lh.edited(llama, *edits):
        view = lh.look(llama, TEXT, "x", against="y")
        parts = lh.attribute(llama, TEXT, "x", against="y")
    close(view.heads().values, parts.heads.values)
    close(view.sources()["push"], parts.by_source().sum(dim=(0, 1)))
    close(view.sources(["L0H2", "L2H0"])["push"], parts.by_source()[[0, 2], [2, 0]].sum(dim=0))
    assert view.edits == parts.edits and "L1H1" in repr(view)
    assert view.heads().name == "push toward 'x' minus 'y'"
    assert view.goals[-2].token == view.forecast.ids[-2, 0]


def test_a_users_hook_sees_the_whole_prompt_once(llama):
    lengths = []

    def copy_first(pattern, hook):
        lengths.append(pattern.shape[-2])
        pattern[:, 1, 4] = torch.eye(pattern.shape[-1])[0]
        return pattern

    with llama.hooks([("blocks.1.attn.hook_pattern", copy_first)]):
        view = lh.look(llama, TEXT, positions=[4, 9])
    assert lengths == [len(view.ids)] and view.pattern("L1H1").values[0, 0] == 1


def test_a_hook_on_the_logits_counts_and_one_on_z_is_refused(llama):
    def nudge(z, hook):
        z[:, 3] += 1

    with llama.hooks([("unembed.hook_out", lambda logits, hook: logits + 50 * torch.eye(260)[7])]):
        assert lh.look(llama, TEXT).goals[0].token == 7
    refusal = pytest.raises(lh.LensheadsError, match="does not add up")
    with llama.hooks([("blocks.1.attn.hook_z", nudge)]), refusal:
        lh.look(llama, TEXT)


def test_a_longer_target_is_read_after_the_prompt(llama):
    view = lh.look(llama, TEXT, " 14", against=" 15")
    assert "".join(view.tokens) == f"<s>{TEXT} 1"
    assert list(view.to_frame().toward[-3:]) == [" ", "1", "4 minus 5"]
    assert view.heads(-1).name == "push toward ' '" and "'4' minus '5'" in repr(view)
    parts = lh.attribute(llama, f"{TEXT} 1", "4", against="5")
    close(view.heads(view.positions[-1]).values, parts.heads.values)
    with pytest.raises(lh.LensheadsError, match="only continues"):
        lh.look(llama, TEXT, " 1", against=" 15")


def test_an_item_brings_its_target_and_a_toy_needs_none(llama, toy):
    item = lh.Item("The pin is 47. It rains.", "The pin is 47.", "Pin?", "47")
    assert lh.look(llama, item).to_frame().toward.sum().endswith("47")
    view = pickle.loads(pickle.dumps(lh.look(toy, [3, 9, 1, 4, 2])))
    assert view.predictions()["token"][0] == "9"
    close(view.heads().values, lh.attribute(toy, [3, 9, 1, 4, 2]).heads.values)


def test_sentences_sum_their_tokens(llama):
    view = lh.look(llama, TEXT)
    tokens, sentences = view.sources("L1H2"), view.sources("L1H2", by="sentence")
    assert list(sentences["sentence"]) == ["<s>", "Ann met Bob. ", "It rained. ", "Then Ann left"]
    close(sentences["push"][2], tokens["push"][14:25].sum())
    close(view.pattern("L1H2").by_sentence().iloc[-1], sentences["attention"])
    frame = view.pattern("L1H2").to_frame()
    close(frame[frame["query"] == 37].value, tokens["attention"])
    assert (frame.source <= frame["query"]).all()


def test_figures_show_white_space_and_keep_text_as_text(llama):
    view = lh.look(llama, f"a b. {MARKUP}")
    assert "·" in repr(view.sources()) and view.sources()["token"][2] == " "
    figure = view.pattern("L0H1").plot()
    assert "·" in figure.layout.xaxis.ticktext and np.isnan(figure.data[0].z[0, 1])
    close(figure.data[0].z[-1], view.pattern("L0H1").values[-1])
    close(view.plot("L2H1", by="token").data[0].z[1], view.sources("L2H1")["push"])
    for shown in (
        view.plot(by="sentence"),
        view.pushes().plot(by="sentence"),
        view.sources(by="sentence").plot(),
        view.sources("L0H0").plot(),
        view.writes("L0H0").plot(),
        view.predictions().plot(),
    ):
        labels = [*(shown.layout.xaxis.ticktext or ()), *shown.layout.yaxis.ticktext]
        assert "<" not in "".join(labels) and shown.layout.width <= 800


def test_it_pickles_whole(loaded):
    view = lh.look(loaded("gemma2"), TEXT)
    again = pickle.loads(pickle.dumps(view))
    assert repr(again) == repr(view) and "before the cap" in repr(again)
    assert again.writes("L1H1").frame.equals(view.writes("L1H1").frame)
    assert copy.copy(again).find_types() == view.find_types()


def test_changed_weights_are_noticed(folder_of):
    model = lh.load(folder_of("llama"), device="cpu")
    view = lh.look(model, TEXT)
    model.blocks[1].attn.o.weight.data[:, 12:24] = 0
    for ask in view.heads, view.pushes, lambda: view.writes("L1H1"):
        with pytest.raises(lh.LensheadsError, match="weights have changed"):
            ask()
    assert "weights have changed" in repr(view)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: lh.look(m, ["a", "b"]), "one prompt"),
        (lambda m: lh.look(m, "ab", against="c"), "Give target"),
        (lambda m: lh.look(m, "ab", positions=[3]), "from -3 to 2"),
        (lambda m: lh.look(m, "ab", positions="last"), "whole number"),
        (lambda m: lh.look(m, "ab", positions=slice(9, None)), "holds none"),
        (lambda m: lh.look(m, "ab").pattern("L9H0"), "no head L9H0"),
        (lambda m: lh.look(m, "ab").heads(target="cd"), "not one token"),
        (lambda m: lh.look(m, "ab").sources([]), "one head or more"),
        (lambda m: lh.look(m, "ab").plot(by="word"), "token, sentence"),
    ],
)
def test_mistakes_are_named(llama, call, message):
    with pytest.raises(lh.LensheadsError, match=message):
        call(llama)


@pytest.mark.hub
def test_gpt2s_name_mover_reads_and_writes_mary(real):
    model = real("openai-community/gpt2")
    view = lh.look(model, "When Mary and John went to the store, John gave a drink to")
    assert set(map(str, view.heads().top(2))) == {"L9H9", "L9H6"}
    assert view.tokens[view.pattern("L9H9").values[-1].argmax()] == " Mary"
    assert view.writes("L9H9")["promoted"][0].strip() == "Mary"
    assert view.writes("L10H7")["suppressed"][0].strip() == "Mary"
    lost = frozen_logits(model, view.ids, lh.Edit("output", "L9H9", scale=0))
    close(view.writes("L9H9")["promoted_logit"], lost[-1].topk(10).values, 2e-3)
