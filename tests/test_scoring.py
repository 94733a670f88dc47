"""Prompts, the engine's promises, hooks, and bad input."""

from dataclasses import replace

import families
import naive
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import ITEM, assert_close, assert_same_scores, items
from transformer_lens.model_bridge import TransformerBridge

import lensheads as lh
from lensheads.engine.budget import Budget
from lensheads.engine.prefix import PrefixCache
from lensheads.inputs.text import find_answer, sentence_spans
from lensheads.models.adapter import ModelAdapter
from lensheads.models.fused import modules_of
from lensheads.models.pretrained import wrap
from lensheads.scoring.generated import rouge1_recall


def from_cache(model, item, **options):
    prompt = lh.Prompt.build(model, item)
    cache, null = (model.run_with_cache(p.tokens)[1] for p in (prompt, prompt.null))
    return lh.score_cache(model, prompt, cache, null_cache=null, **options)


def test_three_heads_give_the_articles_table(three):
    inferred, copied = (lh.score(three, item) for item in (lh.toys.INFERRED, lh.toys.COPIED))
    assert_close(inferred["qrhead"].fact, [[0.70, 0.30, 0.05]])
    assert_close(inferred["qrhead"].baseline, [[0.10, 0.20, 0.05]])
    assert_close(inferred["qrhead"].values, [[0.60, 0.10, 0]])
    assert_close(inferred["locos"].values, [[0.07, 0.90, 0.01]])
    assert_close(copied["wu"].values, [[1, 0, 0]])
    assert inferred["wu"].top(3) == []
    assert "no answer token occurs in the fact" in inferred["wu"].note
    sentences = lh.trace(three, lh.toys.INFERRED, [(0, 1), (0, 2)]).by_sentence()
    assert_close(sentences[sentences.fact].write.tolist(), [3.0, 0.2])
    assert sentences.answer[4] == pytest.approx(0.8)


def test_prompt_text(llama):
    item = lh.Item("A {question} </s> b.", "b.", "Q {0}?", 30, answer_prefix="It is ")
    prompt = lh.Prompt.build(llama, item)
    assert prompt.text == "<s>A {question} </s> b.\n\nQuestion: Q {0}?\nAnswer: It is 30"
    assert len(prompt.ids) == len(prompt.text) - len("<s>") + 1
    assert prompt.answer == [len(prompt.ids) - 2, len(prompt.ids) - 1]
    custom = lh.Prompt.build(llama, item, template="{x} {context}\n{question}\n")
    assert custom.text == "<s>{x} A {question} </s> b.\nQ {0}?\nIt is 30"


def test_trace_sums_to_the_scores(llama):
    result, heads = lh.score(llama, ITEM), [(2, 1), (0, 3)]
    trace = lh.trace(llama, ITEM, heads)
    for view, terms in [
        ("question", result["qrhead"].fact),
        ("null", result["qrhead"].baseline),
        ("answer", result["attention"].fact),
        ("push", result["locos"].fact),
    ]:
        assert_close(trace[view][:, trace.fact].sum(1), [terms[head] for head in heads])
    one_step = lh.trace(llama, replace(ITEM, answer="a"), heads)
    assert_close(one_step["answer"] * one_step["write"], one_step["push"])


def test_hooks_in_a_users_own_run(llama):
    prompt = lh.Prompt.build(llama, ITEM)
    hooks = lh.Hooks(llama, prompt)
    llama.run_with_hooks(prompt.tokens, fwd_hooks=hooks.fwd_hooks)
    assert list(hooks.result()) == ["wu", "locos", "attention"]
    llama.run_with_hooks(prompt.null.tokens, fwd_hooks=hooks.null_hooks)
    assert_same_scores(hooks.result(), lh.score(llama, ITEM))
    _, cache = llama.run_with_cache(prompt.tokens, names_filter=hooks.names, remove_batch_dim=True)
    assert_close(
        lh.score_cache(llama, prompt, cache)["locos"].values, hooks.result()["locos"].values
    )


def test_a_cache_of_other_tokens_is_refused(llama):
    prompt = lh.Prompt.build(llama, ITEM)
    with pytest.raises(lh.LensheadsError, match="exactly the prompt's tokens"):
        lh.score_cache(llama, prompt, llama.run_with_cache(prompt.tokens[:, 1:])[1])
    with pytest.raises(lh.LensheadsError, match="other tokens"):
        lh.score_cache(llama, prompt, llama.run_with_cache(prompt.tokens.flip(1))[1])
    with pytest.raises(lh.LensheadsError, match="null_cache"):
        lh.score_cache(llama, prompt, llama.run_with_cache(prompt.tokens)[1], detectors="qrhead")


def test_a_detector_of_ones_own(llama):
    def loud(read):
        return read.attention * read.values.norm(dim=-1)[:, :, None]

    found = lh.score(llama, ITEM, detectors=["wu", lh.Detector("loud", loud)])["loud"]
    prompt = lh.Prompt.build(llama, ITEM)
    cache = llama.run_with_cache(prompt.tokens)[1]
    rows = cache["blocks.1.attn.hook_pattern"][0, 3, [i - 1 for i in prompt.answer]].mean(0)
    norms = cache["blocks.1.attn.hook_v"][0, :, 1].norm(dim=-1)
    assert_close(found.values[1, 3], (rows * norms)[prompt.fact].sum())
    with pytest.raises(lh.LensheadsError, match="must be"):
        lh.score(llama, ITEM, detectors=lh.Detector("flat", lambda read: read.attention[0]))


def test_items_with_no_answer_get_qrhead(llama):
    result = lh.score(llama, replace(ITEM, answer=None))
    assert list(result) == ["qrhead"]
    assert_close(result["qrhead"].values, lh.score(llama, ITEM)["qrhead"].values)
    with pytest.raises(lh.LensheadsError, match="Item 1 has no answer"):
        lh.score(llama, [ITEM, replace(ITEM, answer=None)])


MIXED = items(4) + items(3, filler=7)


@pytest.fixture(scope="module")
def one_by_one(loaded):
    return [from_cache(loaded("gemma2"), item) for item in MIXED]


@given(
    order=st.lists(st.integers(0, len(MIXED) - 1), min_size=1, max_size=5),
    budget=st.builds(
        Budget, st.integers(20, 400), st.sampled_from([2, 60, 500]), st.integers(1, 2000)
    ),
)
def test_scores_do_not_depend_on_batch_chunk_or_order(loaded, one_by_one, order, budget):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Budget, "of", lambda adapter: budget)
        result = lh.score(loaded("gemma2"), [MIXED[i] for i in order])
    for row, i in enumerate(order):
        assert_same_scores(result.take([row]), one_by_one[i])


def test_a_shared_beginning_is_read_once(llama, monkeypatch):
    read, extend = [], PrefixCache.extend

    def counting(self, tails, **options):
        read.append(sum(map(len, tails)))
        extend(self, tails, **options)

    monkeypatch.setattr(PrefixCache, "extend", counting)
    many = items(6, filler=12)
    lh.score(llama, many)
    contexts = [(p := lh.Prompt.build(llama, item)).ids[: p.start] for item in many]
    assert sum(read) == len({tuple(ids[: n + 1]) for ids in contexts for n in range(len(ids))})


def test_a_bridge_that_the_user_booted(llama):
    own = TransformerBridge.boot_transformers(
        "own", hf_model=families.tiny("llama"), tokenizer=families.byte_tokenizer()
    )
    assert_same_scores(lh.score(own, items(3, filler=8)), lh.score(llama, items(3, filler=8)))


@pytest.mark.parametrize("change", ["data", "hook", "replace", "process", "move"])
def test_the_fused_copy_never_hides_a_change(folder_of, change):
    model = lh.load(folder_of("gpt2"), device="cpu")
    before = lh.score(model, ITEM)
    if change == "data":
        model.blocks[0].attn.v.weight.data[:12] *= -2
    elif change == "hook":
        model.add_hook(
            "blocks.0.hook_mlp_out", lambda x, hook: x.index_fill(1, torch.tensor(30), 0)
        )
    elif change == "replace":
        inner = model.blocks[0].attn.o.original_component
        inner.weight = torch.nn.Parameter(inner.weight * 2)
    elif change == "process":
        model.enable_compatibility_mode(disable_warnings=True)
    else:
        model.to(torch.bfloat16, print_details=False).to(torch.float32, print_details=False)
    assert ModelAdapter(model).fused_copy is None
    after = lh.score(model, ITEM)
    assert_same_scores(after, from_cache(model, ITEM))
    assert change == "move" or not torch.allclose(after["locos"].values, before["locos"].values)


@pytest.mark.parametrize("switch", [16, 48, 500])
def test_rotary_tables_that_switch_with_length(switch):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": switch}
    rope |= {"short_factor": [1.0] * 6, "long_factor": [4.0] * 6}
    settings = {"rope_parameters": rope, "original_max_position_embeddings": switch}
    model = wrap("phi", families.tiny("phi3", **settings), families.byte_tokenizer())
    prompt = lh.Prompt.build(model, ITEM)
    expected = naive.scores(families.tiny("phi3", **settings), prompt, prompt.null)
    assert_close(lh.score(model, ITEM)["locos"].values, expected["locos"])


def test_the_model_is_left_as_it_was(folder_of):
    model = lh.load(folder_of("gpt2"), device="cpu")
    expected = lh.score(model, ITEM, detectors=["locos", "effect"])
    model.train()

    def state():
        return [
            (m.training, len(m._forward_hooks), len(m._forward_pre_hooks))
            for m in modules_of(model).values()
        ]

    before = state()
    with torch.inference_mode():
        assert_same_scores(lh.score(model, ITEM, detectors=["locos", "effect"]), expected)
    with pytest.raises(ZeroDivisionError):
        lh.score(model, ITEM, detectors=lh.Detector("broken", lambda read: 1 / 0))
    assert state() == before
    assert all(weight.grad is None for weight in model.parameters())


def test_a_hook_that_edits_z_is_refused(llama):
    edit = ("blocks.1.attn.hook_z", lambda z, hook: z * torch.tensor([1, 0, 1, 1])[:, None])
    with llama.hooks(fwd_hooks=[edit]), pytest.raises(lh.LensheadsError, match="edits z"):
        lh.score(llama, ITEM)


def test_models_whose_credits_do_not_add_up_are_refused():
    def doubled(module):
        kind = type(module)
        forward = {"forward": lambda *args, **kwargs: 2 * kind.forward(*args, **kwargs)}
        module.__class__ = type(kind.__name__, (kind,), forward)

    scaled = families.tiny("llama")
    doubled(scaled.model.layers[1].self_attn.o_proj)
    with pytest.raises(lh.LensheadsError, match="does not add up"):
        wrap("scaled", scaled, families.byte_tokenizer())
    doubling = families.tiny("llama")
    doubled(doubling.model.layers[1])
    with pytest.raises(lh.LensheadsError, match="residual stream"):
        wrap("doubling", doubling, families.byte_tokenizer())


def test_nan_is_never_a_score(folder_of):
    model = lh.load(folder_of("llama"), device="cpu")
    model.W_E.data[lh.Prompt.build(model, ITEM).ids[3]] = torch.nan
    with pytest.raises(lh.LensheadsError, match="gave NaN"):
        lh.score(model, ITEM)


@pytest.mark.parametrize(
    ("fact", "message"),
    [
        ("The cat sad.", "nearest passage is 'The cat sat.'"),
        ("The", r"characters 0 and 13.*character span"),
        (" ", "empty"),
        ([], "empty"),
        ((3, 3), "empty"),
        ((5, 500), "does not lie inside"),
        (["The cat sat.", "The dog ran."], "all fact"),
        (None, "must be text"),
    ],
)
def test_bad_facts(fact, message):
    with pytest.raises(lh.LensheadsError, match=message):
        lh.Item("The cat sat. The dog ran.", fact, "Who?")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"detectors": ["lotus"]}, "'lotus'.*wu, qrhead, locos"),
        ({"protocol": "paper"}, "default, authors"),
        ({"answers": "mine"}, "supplied, generated"),
        ({"template": "{question} {context}"}, "then {question}"),
        ({"items": []}, "0 items"),
        ({"items": "text"}, "lh.Item"),
        ({"items": replace(ITEM, context=ITEM.context + "x" * 2000)}, "2066 tokens.*1024"),
        ({"model": "gpt2"}, "lh.load"),
    ],
)
def test_bad_options(llama, options, message):
    with pytest.raises(lh.LensheadsError, match=message):
        lh.score(**{"model": llama, "items": ITEM} | options)


@pytest.mark.parametrize(
    ("output", "answer", "found"),
    [
        ("300 seconds", "30", None),
        ("30.5 or 1,30", "30", None),
        ("It is 30.", "30", "30"),
        ("in PARIS, France", "Paris", "PARIS"),
        ("Parisian", "Paris", None),
        ("Это МОСКВА.", "Москва", "МОСКВА"),
        ("Москвами", "Москва", None),
        ("答案是北京。", "北京", "北京"),
        ("是30秒", "30", "30"),
        ("a cafe\u0301 here", "café", "cafe\u0301"),
        ("costs $5 (net)", "$5", "$5"),
    ],
)
def test_finding_an_answer(output, answer, found):
    span = find_answer(output, answer)
    assert (span and output[slice(*span)]) == found


def test_rouge_recall_stems_and_clips():
    assert rouge1_recall("walking the dogs the", "The dog walked") == 0.75


@given(st.text() | st.text("a .\n", min_size=600, max_size=900))
def test_sentences_tile_the_text(text):
    assert "".join(text[start:end] for start, end in sentence_spans(text)) == text
