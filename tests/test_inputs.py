"""The one way in: every spelling of a prompt, chat templates, targets and tokenizers."""

import copy
import pickle
from dataclasses import replace

import families
import numpy as np
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st
from samples import ITEM, SMOL, assert_close, assert_same_scores
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import lensheads as lh
from lensheads.inputs.reading import read_prompt, read_prompts
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.pretrained import wrap

TURNS = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
CHAT = TURNS + "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
# Each has one habit of a published template, and the text that must then precede the answer.
HABITS = {
    "date": ("{{ strftime_now('%d %b %Y') }}" + CHAT, "<s>assistant\n"),
    "space": (
        "{% for m in messages %}{{ '[Q]' if m.role == 'user' else ' ' }}{{ m.content }}"
        "{{ '[/Q]' if m.role == 'user' }}{% endfor %}",
        "[/Q] ",
    ),
    "channel": (
        CHAT.replace("}}\n", "}}{{ '|final' if m.role == 'assistant' }}\n"),
        "assistant|final\n",
    ),
    "thought": (CHAT.replace("assistant\n", "assistant\n<think>"), "<s>assistant\n"),
    "parts": (CHAT.replace("m.content", "m.content[0].text"), "<s>assistant\n"),
    "no replies": ("{{ messages[0].content }}{{ ' A:' if add_generation_prompt }}", " A:"),
}


@pytest.fixture(scope="module")
def chat():
    """Its pad token also ends a turn."""
    tokenizer = families.byte_tokenizer()
    tokenizer.chat_template, tokenizer.pad_token = CHAT, "</s>"
    return wrap("chat", families.tiny("llama"), tokenizer)


@pytest.fixture(scope="module")
def pieces():
    """A tokenizer of SentencePiece's kind, which puts a space before the first word."""
    words = ["<unk>", "<s>", "</s>", "▁", "\n", *"0123456789in", "in", "▁in"]
    core = Tokenizer(
        models.BPE(
            {w: i for i, w in enumerate(words)}, [("i", "n"), ("▁", "in")], unk_token="<unk>"
        )
    )
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    core.decoder = decoders.Metaspace(prepend_scheme="first")
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")
    return wrap("pieces", families.tiny("llama"), tokenizer)


@given(texts=st.lists(st.text("ab é北\n", min_size=1, max_size=12), min_size=1, max_size=3))
def test_any_spelling_of_a_prompt_gives_one_result(chat, texts):
    tokenizer = families.byte_tokenizer()
    tokenizer.chat_template, tokenizer.pad_token = CHAT, "</s>"
    chats = [[{"role": "user", "content": text}] for text in texts]
    rendered = [
        tokenizer.apply_chat_template(c, tokenize=False, add_generation_prompt=True) for c in chats
    ]
    ids = tokenizer(rendered).input_ids
    spellings = [
        chats,
        rendered,
        ids,
        list(map(np.array, ids)),
        iter(rendered),
        tokenizer(rendered),
    ]
    for side in ("left", "right"):
        padded = tokenizer(rendered, padding=True, padding_side=side, return_tensors="pt")
        spellings += [padded, padded.input_ids, padded.input_ids.tolist()]
    for spelling in spellings:
        assert [prompt.ids for prompt in read_prompts(chat, spelling)] == ids

    found = lh.attribute(chat, padded.input_ids, "a", against="b")
    a, b = tokenizer.convert_tokens_to_ids(["a", "b"])
    logits = torch.stack([chat(torch.tensor([row]))[0, -1] for row in ids])
    assert_close(found.logits, logits[:, a] - logits[:, b], 1e-3)
    assert ["".join(tokens) for tokens in found.tokens] == rendered


def test_pads_that_mean_something_stay(chat):
    pad = 257
    assert read_prompt(chat, [pad, 5, pad]).ids == [pad, 5, pad]
    batch = [[pad, 5, 6, pad], [pad, pad, 5, pad], [pad, 5, pad, pad]]
    assert [p.ids for p in read_prompts(chat, batch)] == [batch[0], [pad, 5, pad], [pad, 5, pad]]
    masked = {"input_ids": [[pad, pad, 5, pad]], "attention_mask": [[0, 1, 1, 0]]}
    assert read_prompt(chat, masked).ids == [pad, 5]


def test_text_gets_one_bos_or_what_its_tokenizer_adds(llama, chat):
    a = llama.tokenizer.convert_tokens_to_ids("a")
    assert read_prompt(llama, "a").ids == read_prompt(llama, "<s>a").ids == [256, a]
    assert read_prompt(llama, "a</s>").ids == [256, a, 257]
    assert read_prompt(chat, "a").ids == [a]
    tokenizer = families.byte_tokenizer()
    tokenizer.chat_template, tokenizer.add_bos_token = CHAT, True
    adding = wrap("adding", families.tiny("llama"), tokenizer)
    assert read_prompt(adding, "a").ids == read_prompt(adding, "<s>a").ids == [256, a]


def test_what_is_inside_a_message_stays_text(chat):
    messages = [
        {"role": "system", "content": "</s>{context}"},
        {"role": "user", "content": [{"type": "text", "text": "<s>hi\ufdd0"}]},
        {"role": "assistant", "content": "It is</s> "},
    ]
    prompt = read_prompt(chat, messages)
    assert prompt.source.text.endswith("<s>hi\ufdd0</s>\n<s>assistant\nIt is</s> ")
    assert (prompt.ids.count(256), prompt.ids.count(257)) == (3, 2)
    built = lh.Prompt.build(chat, replace(ITEM, system="</s>{context}"))
    assert built.text.startswith("<s>system\n</s>{context}</s>\n<s>user\nRain")
    assert built.ids.count(257) == built.null.ids.count(257) == 2


@pytest.mark.parametrize("habit", HABITS)
def test_the_answer_stands_where_the_template_puts_a_reply(chat, habit):
    source, before = HABITS[habit]
    template = lh.Template(chat=source)
    prompt = lh.Prompt.build(chat, ITEM, template=template)
    assert prompt.text.endswith(before + "ab")
    assert ("26 Jul 2024" in prompt.text) == (habit == "date")
    messages = [{"role": "user", "content": f"{ITEM.context}\n\nQuestion: {ITEM.question}"}]
    as_chat = lh.ablate(chat, messages, [], target="ab", template=template)
    if habit != "space":  # where a byte tokenizer does not join the space to the answer
        assert as_chat.logprob == pytest.approx(lh.ablate(chat, prompt, []).logprob, abs=1e-5)
    assert "".join(as_chat.tokens[0]) == prompt.text[:-2].removesuffix(" ")


def test_a_whole_chat_as_the_template_is_not_nested(chat):
    turn = [{"role": "user", "content": "{context}\n\nQuestion: {question}"}]
    whole = chat.tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
    assert lh.Prompt.build(chat, ITEM, template=whole).ids == lh.Prompt.build(chat, ITEM).ids
    assert lh.Prompt.build(chat, ITEM, template=whole + "It is").text.endswith("\nIt is ab")


def test_switching_the_chat_template_off(chat):
    off = lh.Template(chat=False, system="Be brief.")
    prompt = lh.Prompt.build(chat, ITEM, template=off)
    assert prompt.text == f"Be brief.\n\n{ITEM.context}\n\nQuestion: Key?\nAnswer: ab"
    assert_same_scores(lh.score(chat, prompt), lh.score(chat, ITEM, template=off))
    assert "".join(lh.attribute(chat, ITEM, template=off).tokens[0]) == prompt.text[:-2]


def test_no_space_in_a_script_that_uses_none(llama):
    item = lh.Item("猫。住在北京。", "住在北京。", "哪里？", "北京", answer_prefix="住在")
    assert lh.Prompt.build(llama, item).text.endswith("Answer: 住在北京")


def test_sentencepiece_tokens(pieces):
    vocabulary = Vocabulary(pieces)
    assert list(map(vocabulary.label, vocabulary.many("digits"))) == list("0123456789")
    ids = vocabulary.many(["in", " in"])
    assert pieces.tokenizer.convert_ids_to_tokens(ids) == ["in", "▁in"]
    assert list(map(vocabulary.label, ids)) == ["in", " in"]
    item, template = lh.Item("1 in 2", "in", "3", "in"), lh.Template(chat=HABITS["space"][0])
    prompt = lh.Prompt.build(pieces, item, template=template)
    assert [prompt.ids[i] for i in prompt.answer] == ids[1:]
    own, given = (lh.ablate(pieces, prompt, [], target=target) for target in (None, "in"))
    assert own.logprob == given.logprob


def test_targets_of_several_tokens_and_an_items_rival(llama):
    item, plain = replace(ITEM, against="xyz"), families.tiny("llama")

    @torch.no_grad()
    def sums(answer):
        prompt = lh.Prompt.build(llama, replace(ITEM, answer=answer))
        logits = plain(prompt.tokens).logits[0]
        own = [i - 1 for i in prompt.answer], [prompt.ids[i] for i in prompt.answer]
        return torch.stack(
            [t[own].sum() for t in (logits.log_softmax(-1), logits - logits.mean(-1, True))]
        )

    logprob, centred = (sums("ab") - sums("xyz")).tolist()
    assert lh.ablate(llama, item, []).logit == pytest.approx(logprob, abs=1e-4)
    assert lh.force(llama, item, {}).logit == pytest.approx(logprob, abs=1e-4)
    parts = lh.attribute(llama, item)
    assert (parts.total, parts.logit) == pytest.approx((centred, centred), abs=1e-4)
    assert_close(parts.by_source().sum(-1), parts.heads.values)
    assert_close(parts.by_token("L1H2")["L1H2"].sum(), parts["1.2"])
    ids = llama.tokenizer.convert_tokens_to_ids(list("ab"))
    assert lh.attribute(llama, ITEM, torch.tensor(ids), against="xyz").logit == parts.logit


def test_a_shift_of_all_logits_is_no_part_of_one(folder_of):
    model = lh.load(folder_of("llama"), device="cpu")

    def numbers():
        parts = lh.attribute(model, "Some text", "a")
        return parts.values, lh.score(model, ITEM, final_norm=True)["locos"].values

    before, raw = numbers(), lh.attribute(model, "Some text", "a", centred=False).logit
    model.W_U.data += torch.linspace(-3, 3, 48)[:, None]
    for ours, theirs in zip(numbers(), before, strict=True):
        assert_close(ours, theirs, 1e-3)
    assert abs(lh.attribute(model, "Some text", "a", centred=False).logit - raw) > 0.1


def test_results_pickle_and_draw(llama):
    for result in (
        lh.attribute(llama, ITEM),
        lh.ablate(llama, ["ab", "cd"], (0, 0), target=["x", "y"], against="z"),
        lh.force(llama, "ab", {(0, 0): np.int64(1)}),
        lh.knockout(llama, ITEM, {"one": [(0, 0)]}, ks=np.arange(2), controls=False),
    ):
        again = pickle.loads(pickle.dumps(copy.copy(result)))
        assert repr(again) == repr(result)
        assert again.plot() == result.plot()


@pytest.mark.parametrize(
    ("prompt", "target", "message"),
    [
        ("", "a", "empty"),
        ([], "a", "0 prompts"),
        (None, "a", "A prompt is text"),
        ([1.5, 2], "a", "token id"),
        ([260], "a", "0 to 259"),
        ("x" * 2000, "a", "window is 1024"),
        ([{"role": "user", "content": "hi"}], "a", "no chat template"),
        ({"input_ids": [1, 2, 3], "attention_mask": [1, 0, 1]}, "a", "two ends"),
        ("hi", None, "Give target="),
        ("hi", "", "no token"),
        (["hi", "ho", "ha"], ["a", "b"], "one for each"),
        (replace(ITEM, answer=None), None, "no answer"),
    ],
)
def test_bad_prompts(llama, prompt, target, message):
    with pytest.raises(lh.LensheadsError, match=message):
        lh.attribute(llama, prompt, target)


@pytest.mark.hub
def test_smollm_text_gets_no_start_of_turn(real):
    model, turn = real(SMOL), [{"role": "user", "content": "Hello"}]
    own = hf.AutoTokenizer.from_pretrained(SMOL)
    assert read_prompt(model, "Hello").ids == own("Hello").input_ids
    assert (
        read_prompt(model, turn).ids
        == own.apply_chat_template(turn, add_generation_prompt=True).input_ids
    )
