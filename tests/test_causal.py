"""Interventions and the retriever."""

from dataclasses import replace

import families
import naive
import pytest
import torch
from samples import ITEM, assert_close, items

import lensheads as lh
from lensheads.causal.controls import PASSAGES, random_heads
from lensheads.models.adapter import ModelAdapter
from lensheads.models.pretrained import wrap

DOCUMENTS = ["Cats purr a lot.", "Dogs bark at </s> night.", "Cats purr a lot.", "Owls hoot."]


def test_removing_the_mover_loses_the_answer(three):
    without = {
        head: lh.ablate(three, lh.toys.INFERRED, (0, head), mode="zero") for head in range(3)
    }
    assert [without[head].accuracy for head in range(3)] == [1, 0, 1]
    assert without[1].intact_accuracy == 1


def test_ablating_the_toy(toy):
    lists = lh.toys.all_lists()[::997]
    tokens = lh.toys.digit_tokens(lists)

    def to_mean(z, hook):
        z[:, -1, 1:] = z[:, -1, 1:].mean(0)

    logits = toy.run_with_hooks(tokens, fwd_hooks=[("blocks.0.attn.hook_z", to_mean)])[:, -1]
    found = lh.ablate(toy, lists, ["L0H1", "L0H2", "L0H3"], calibration=lists)
    assert torch.equal(found.right[1], logits.argmax(-1) == lists.amax(1))
    assert found.accuracy < found.intact_accuracy == 1


def test_forcing_the_toy(toy):
    def look_at_3(pattern, hook):
        pattern[:, 2, -1] = torch.eye(11)[3]
        return pattern

    tokens = lh.toys.digit_tokens("72519")
    with torch.no_grad():
        expected = toy.run_with_hooks(tokens, fwd_hooks=[("blocks.0.attn.hook_pattern", look_at_3)])
    forced = lh.force(toy, "72519", {(0, 2): 3})
    assert_close(forced.logits, expected[0, -1])
    assert forced.intact_answer == "9"
    with pytest.raises(lh.LensheadsError, match="add up to 1"):
        lh.force(toy, "72519", {(0, 2): [1.0] * 11})


def test_generating_with_heads_removed(llama):
    prompt, heads = lh.Prompt.build(llama, ITEM), [(0, 0), (1, 1), (2, 3)]
    options = {"max_new_tokens": 6, "do_sample": False, "verbose": False, "stop_at_eos": False}
    intact = llama.generate(prompt.tokens, **options)
    with lh.removed(llama, heads, calibration=items(3), start=prompt.start):
        written = llama.generate(prompt.tokens, **options)
        logprobs = llama(written)[0].log_softmax(-1).detach()
    assert (
        written[0, -6:].tolist() == logprobs[-7:-1].argmax(-1).tolist() != intact[0, -6:].tolist()
    )
    expected = lh.ablate(llama, ITEM, heads, calibration=items(3)).logprob
    assert sum(logprobs[i - 1, prompt.ids[i]] for i in prompt.answer) == pytest.approx(
        expected, abs=1e-4
    )
    assert torch.equal(llama.generate(prompt.tokens, **options), intact)


def test_a_mode_that_cannot_act_is_refused():
    model = wrap("deaf", families.tiny("llama"), families.byte_tokenizer())
    query = model.blocks[0].attn.q
    object.__setattr__(query, "forward", query.original_component.forward)
    with pytest.raises(lh.LensheadsError, match="would do nothing"):
        lh.ablate(model, ITEM, (0, 0), mode="query-zero")


@pytest.mark.parametrize("family", ["gemma3", "qwen3.5"])
def test_knockout_equals_one_ablation_at_a_time(loaded, family):
    model, held_out = loaded(family), items(2) + items(1, filler=7)
    result = lh.score(model, ITEM, detectors=["qrhead", "locos"])
    curves = lh.knockout(model, held_out, {**result, "mine": ["L1H0"]}, ks=[0, 1, 3])
    for name in result:
        alone = [lh.ablate(model, held_out, result[name].top(k)) for k in curves.ks]
        assert_close(curves.logprob[name], [a.logprob for a in alone], 1e-5)
    assert "mine has only 1 top head, so larger k remove no more." in curves.notes
    assert curves.to_frame().removed.tolist()[-3:] == [0, 1, 1]

    losses = []
    for opening, rest in PASSAGES:
        tokens = torch.tensor(
            [[256, *model.tokenizer.encode(opening + rest, add_special_tokens=False)]]
        )
        losses += model(tokens, return_type="loss", loss_per_token=True)[
            0, 1 + len(opening) :
        ].tolist()
    assert curves.text_loss["locos"][0] == pytest.approx(sum(losses) / len(losses), abs=1e-4)
    assert curves.text_loss["locos"][2] != curves.text_loss["locos"][0]


def test_knockout_says_when_the_items_are_not_held_out(three, tmp_path):
    result = lh.score(three, lh.toys.INFERRED)
    with pytest.warns(UserWarning, match="same items"):
        curves = lh.knockout(three, lh.toys.INFERRED, result, ks=[0, 1], mode="zero")
    assert (curves.accuracy["locos"], curves.accuracy["qrhead"]) == ([1, 0], [1, 1])
    assert curves.random_accuracy["locos"] == [1, 1]
    assert curves.heads_to_halve["locos"] == 1
    assert "same items" in (curves.save(tmp_path) / "knockout.json").read_text()


def test_random_heads_match_layers_and_avoid_the_top(llama):
    top = [lh.Head(0, 0), lh.Head(2, 1), lh.Head(2, 2), lh.Head(2, 3)]
    draws = [random_heads(ModelAdapter(llama), top, seed) for seed in range(5)]
    assert len(set(map(tuple, draws))) > 1
    for drawn in draws:
        assert [head.layer for head in drawn] == [0, 2, 1, 1]  # layer 2 has one head to spare
        assert len(set(drawn + top)) == 8


@pytest.mark.parametrize("family", ["llama", "gemma2", "qwen3.5", "opt"])
def test_retriever_against_whole_passes(loaded, family):
    model, heads = loaded(family), [(1, 0), (1, 3)]
    retriever = lh.Retriever(model, heads)
    context = "\n\n".join(f"[{i + 1}] {text}" for i, text in enumerate(DOCUMENTS))
    for question in ("Who barks?", "And who hoots at night?"):
        ranked = retriever.rank(question, DOCUMENTS)
        assert [score for _, score in ranked] == sorted((s for _, s in ranked), reverse=True)
        for index, score in ranked:
            start = context.index(f"[{index + 1}] ") + 4
            item = lh.Item(context, (start, start + len(DOCUMENTS[index])), question, "x")
            prompts = (lh.Prompt.build(model, i) for i in (item, replace(item, question="N/A")))
            expected = naive.scores(families.tiny(family), *prompts)["qrhead"]
            assert score == pytest.approx(float(sum(expected[head] for head in heads)), abs=1e-5)


def test_retriever_runs_no_deeper_layer_and_rereads_nothing():
    model = wrap("shallow", families.tiny("llama"), families.byte_tokenizer())
    retriever, runs = lh.Retriever(model, [(1, 2)]), {0: [], 2: []}
    for layer, lengths in runs.items():
        output = model.blocks[layer].attn.o

        def counting(x, lengths=lengths, forward=output.forward):
            lengths.append(x.shape[1])
            return forward(x)

        object.__setattr__(output, "forward", counting)
    retriever.rank("First?", DOCUMENTS)
    runs[0].clear()
    retriever.rank("Second?", DOCUMENTS)
    assert runs == {0: [len("\n\nQuestion: Second?")], 2: []}
    with pytest.raises(lh.LensheadsError, match="window is 1024"):
        retriever.rank("Too many?", DOCUMENTS * 20)


def test_sentences_recall_and_ndcg(three):
    retriever, item = lh.Retriever(three, [(0, 0)]), lh.toys.INFERRED
    assert retriever.rank_sentences(item.question, item.context)[0] == (
        item.fact,
        pytest.approx(0.6),
    )
    documents = ["Logs rotate daily Retries", item.fact, "use backoff"]
    found = retriever.evaluate(
        [lh.Question(item.question, documents, gold) for gold in ([1], [0, 1], [])]
    )
    assert found.recall(1) == 0.75
    assert found.ndcg() == pytest.approx((1 + (1 + 0.5) / (1 + 0.63093)) / 2, abs=1e-4)
