"""`lh.cite`, against Hugging Face's own masks and plain passes."""

import functools
import pickle

import families
import pytest
import torch

import lensheads as lh
from lensheads.citing.drop import hiding
from lensheads.models.check import open_model

PASSAGES = ["Ann has a cat.", "Bob is 14.", "Eve sings."]
TEXT = f"Notes: {' '.join(PASSAGES)} Age?"
ANSWER = " 14 y"
tiny = functools.cache(families.tiny)


def ids_of(text):
    return families.byte_tokenizer()(text, add_special_tokens=False).input_ids


def place(passage, text=TEXT):
    """One token for each byte, after a BOS."""
    start = 1 + len(text[: text.index(passage)].encode())
    return range(start, start + len(passage.encode()))


@torch.no_grad()
def logprobs(hf, text, answer, hide=None, start=None):
    """Each answer token's. From `start` on, a padding mask covers the hidden positions."""
    ids, target = torch.tensor([[256, *ids_of(text + answer)]]), ids_of(answer)
    if hide is None:
        logits = hf(ids).logits
    else:
        mask, positions = torch.ones_like(ids), torch.arange(ids.shape[1])[None]
        mask[0, hide.start : hide.stop] = 0
        cache = hf(ids[:, :start], use_cache=True).past_key_values
        # Jamba's cache loses its state when it is given several tokens.
        size, pieces = 1 if hf.config.model_type == "jamba" else ids.shape[1], []
        for first in range(start, ids.shape[1], size):
            new = slice(first, first + size)
            options = {"attention_mask": mask[:, : new.stop], "position_ids": positions[:, new]}
            pieces.append(hf(ids[:, new], past_key_values=cache, **options).logits)
        logits = torch.cat(pieces, dim=1)
    return logits[0, -len(target) - 1 : -1].log_softmax(-1)[range(len(target)), target]


def drops(hf, answer=ANSWER, text=TEXT):
    start, intact = place(PASSAGES[-1], text).stop, logprobs(hf, text, answer)
    hidden = [logprobs(hf, text, answer, place(p, text), start) for p in PASSAGES]
    return intact[:, None] - torch.stack(hidden, dim=1)


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=3e-4, rtol=1e-3, equal_nan=True)


@pytest.fixture(scope="module")
def cited(llama):
    return lh.cite(llama, TEXT, PASSAGES, answer=ANSWER)


@pytest.mark.parametrize("family", families.FAMILIES)
def test_drop_is_what_a_mask_gives_and_push_is_the_direct_effect(loaded, family):
    cited = lh.cite(loaded(family), TEXT, PASSAGES, answer=ANSWER)
    expected = drops(tiny(family))
    assert expected.abs().max() > 0.01
    close(cited.drop_by_token, expected)
    assert cited.top(3) == expected.sum(dim=0).argsort(descending=True).tolist()

    credit = lh.attribute(loaded(family), TEXT, ANSWER).by_source()
    for index, passage in enumerate(PASSAGES):
        close(cited.heads(index).values, credit[..., place(passage)].sum(dim=-1))
        close(cited.push[index], credit[..., place(passage)].nansum())
    assert any("recurrent" in note for note in cited.notes) == (family in ("qwen3.5", "jamba"))


@pytest.mark.parametrize("family", ["llama", "gpt2", "mistral", "qwen3.5"])
def test_deletion_is_the_prompt_without_the_source(loaded, family):
    cited = lh.cite(loaded(family), TEXT, PASSAGES, answer=ANSWER, delete=True)
    intact = logprobs(tiny(family), TEXT, ANSWER).sum()
    rest = [logprobs(tiny(family), TEXT.replace(p, ""), ANSWER).sum() for p in PASSAGES]
    close(cited.drop, intact - torch.stack(rest))
    assert cited.logprob == pytest.approx(float(intact), abs=1e-3)


def test_the_answer_is_the_models_own(llama):
    cited = lh.cite(llama, TEXT, PASSAGES, max_tokens=6)
    ids = torch.tensor([[256, *ids_of(TEXT)]])
    reply = tiny("llama").generate(ids, max_new_tokens=6, do_sample=False)[0, -6:]
    assert cited.answer == llama.tokenizer.decode(reply)
    close(cited.drop, lh.cite(llama, TEXT, PASSAGES, answer=reply).drop)
    assert "The reply was cut off at 6 tokens." in cited.notes


def test_an_empty_reply_is_refused(folder_of):
    model = lh.load(folder_of("llama"), device="cpu")
    model.original_model.generation_config.eos_token_id = list(range(260))
    with pytest.raises(lh.LensheadsError, match="reply is empty"):
        lh.cite(model, TEXT, PASSAGES)


@pytest.mark.parametrize(("answer", "against"), [("1", "4"), (" 14", " 451")])
def test_against_cites_the_preference(llama, answer, against):
    cited = lh.cite(llama, TEXT, PASSAGES, answer=answer, against=against)
    close(cited.drop, drops(tiny("llama"), answer).sum(0) - drops(tiny("llama"), against).sum(0))
    credit = lh.attribute(llama, TEXT, answer, against=against).by_source()
    close(cited.push, torch.stack([credit[..., place(p)].sum() for p in PASSAGES]))
    assert (cited.answer, cited.against) == (answer, against)


def test_a_part_of_the_reply(llama, cited):
    expected = drops(tiny("llama"))[1:3].sum(dim=0)
    asked = lh.cite(llama, TEXT, PASSAGES, answer=ANSWER, part="14")
    for part in (cited.part("14"), cited.part(slice(1, 3)), asked):
        assert part.answer == "14"
        close(part.drop, expected)
        close(part.heads(1).values, asked.heads(1).values)
    versus = lh.cite(llama, TEXT, PASSAGES, answer=ANSWER, part="14", against="45")
    close(versus.drop, expected - drops(tiny("llama"), " 45")[1:].sum(dim=0))


def test_a_part_is_whole_words_and_whole_characters(llama):
    cited = lh.cite(llama, TEXT, PASSAGES, answer="140 or 14, 北京 or", measure=0)
    assert cited.part("14").steps == range(7, 9)
    assert cited.part("京").steps == range(14, 17)
    for part, cause in [("or", "occurs 2 times"), ("15", "not in"), (slice(50, 60), "no stretch")]:
        with pytest.raises(lh.LensheadsError, match=cause):
            cited.part(part)


def test_many_sources_are_measured_where_they_push_most(llama):
    text = " ".join(f"Fact {n} holds." for n in range(20))
    every = lh.cite(llama, text + " So?", text, answer="ab", measure=None)
    some = lh.cite(llama, text + " So?", text, answer="ab", measure=4)
    measured = ~some.drop.isnan()
    assert len(every.sources) == 20 and not every.drop.isnan().any()
    assert measured[every.push.topk(4).indices].all() and measured.sum() <= 6
    close(some.drop[measured], every.drop[measured])
    assert measured[some.top(int(measured.sum()))].all()
    none = lh.cite(llama, text + " So?", text, answer="ab", measure=0)
    assert none.top(5) == every.push.topk(5).indices.tolist()


def test_every_spelling_of_a_prompt_agrees(llama, cited):
    trimmed = [f"\n{passage} " for passage in PASSAGES]
    for prompt, passages in [
        ([256, *ids_of(TEXT)], PASSAGES),
        (TEXT, " ".join(PASSAGES)),
        (TEXT, trimmed),
        (TEXT, [passage.replace(" ", "\n") for passage in PASSAGES]),
    ]:
        close(lh.cite(llama, prompt, passages, answer=ANSWER).drop, cited.drop)
    close(lh.cite(llama, TEXT, PASSAGES[::-1], answer=ANSWER).drop, cited.drop.flip(0))

    chat = lh.Template(
        chat="{{ bos_token }}{% for m in messages %}{{ m.content|trim }}{% endfor %}"
    )
    messages = [{"role": "user", "content": f" {TEXT}\n"}]
    close(lh.cite(llama, messages, PASSAGES, answer=ANSWER, template=chat).drop, cited.drop)
    item = lh.Item(" ".join(PASSAGES), PASSAGES[1], "Age?", ANSWER)
    of_item = lh.cite(llama, item, template="Notes: {context} {question}")
    assert of_item.sources == PASSAGES
    close(of_item.drop, cited.part("14 y").drop)


def test_the_question_may_come_first(llama):
    text = f"Age? {' '.join(PASSAGES)}\n"
    close(
        lh.cite(llama, text, PASSAGES, answer=ANSWER).drop_by_token, drops(tiny("llama"), text=text)
    )
    ending = lh.cite(llama, text.strip(), PASSAGES, answer=ANSWER)
    assert ending.positions[-1].stop == len(ending.tokens) - 1 and ending.drop.isfinite().all()


@pytest.mark.parametrize(
    ("text", "passages", "starts"),
    [
        ("Go. Stop. Go. So?", ["Go.", "Stop.", "Go."], [0, 4, 10]),
        ("Al is in. Bo says Al is in. So?", ["Al is in.", "Bo says Al is in."], [0, 10]),
        ("Item 12, Item 1, so?", ["Item 1"], [9]),
        ("北京。上海。哪里？", ["上海。"], [9]),
    ],
)
def test_each_passage_finds_its_own_place(llama, text, passages, starts):
    for prompt in (text, [256, *ids_of(text)]):
        cited = lh.cite(llama, prompt, passages, answer="x", measure=0)
        sizes = [len(passage.encode()) for passage in passages]
        assert cited.positions == [
            range(1 + a, 1 + a + n) for a, n in zip(starts, sizes, strict=True)
        ]


@pytest.mark.parametrize(
    ("passages", "options", "cause"),
    [
        (["Zed is 3."], {}, "Passage 0, 'Zed is 3.', is not in the prompt"),
        (["a"], {"prompt": "a b a c"}, "occurs 2 times in the prompt, and is listed 1 time"),
        ([PASSAGES[0]] * 2, {}, "occurs 1 time in the prompt, and is listed 2 times"),
        ([PASSAGES[0], " "], {}, "Passage 1 must be some text"),
        ([], {}, "Got 0 sources"),
        (None, {}, "Give the passages"),
        (["?"], {}, "last token"),
        (PASSAGES, {"measure": -1}, "measure must be"),
        (PASSAGES, {"answer": ""}, "makes no token"),
        (PASSAGES, {"answer": "a", "against": "a"}, "same tokens"),
    ],
)
def test_mistakes_are_named(llama, passages, options, cause):
    with pytest.raises(lh.LensheadsError, match=cause):
        lh.cite(llama, passages=passages, **{"prompt": TEXT} | options)


def test_a_head_that_reads_almost_only_the_hidden_source(llama):
    scores = torch.tensor([[0.0, 40, 41, 1], [0, 400, 400, 1]])
    hidden = hiding(open_model(llama), range(1, 3), 3).to(scores.softmax(dim=-1))
    close(hidden[0], torch.tensor([0, -torch.inf, -torch.inf, 1]).softmax(dim=-1))
    assert hidden[1].isfinite().all() and not hidden[1, 1:3].any()


def test_a_source_that_opens_the_prompt(llama):
    """Its first token is not hidden. Deleting it leaves no context at all."""
    ids, passages = [256, *ids_of(TEXT)], ["<s>" + TEXT.removesuffix(" Age?")]
    hf, stop = tiny("llama"), place(PASSAGES[-1]).stop
    intact = logprobs(hf, TEXT, ANSWER)
    hidden = lh.cite(llama, ids, passages, answer=ANSWER)
    close(hidden.drop_by_token[:, 0], intact - logprobs(hf, TEXT, ANSWER, range(1, stop), stop))
    rest = lh.cite(llama, ids[stop:], ["Age"], answer=ANSWER, measure=0).logprob
    deleted = lh.cite(llama, ids, passages, answer=ANSWER, delete=True)
    close(deleted.drop[0], intact.sum() - rest)


def test_edits_and_hooks_count(llama, cited):
    hf = families.tiny("llama")
    hf.model.layers[1].self_attn.o_proj.weight.data[:, 24:36] = 0
    with lh.edited(llama, lh.Edit("output", "L1H2", scale=0)):
        edited = lh.cite(llama, TEXT, PASSAGES, answer=ANSWER)
    close(edited.drop_by_token, drops(hf))
    assert len(edited.edits) == 1 and edited.heads(0).values[1, 2] == 0

    with llama.hooks([("blocks.1.attn.hook_z", lambda z, hook: z)]):
        hooked = lh.cite(llama, TEXT, PASSAGES, answer=ANSWER)
    close(hooked.drop, cited.drop)
    close(hooked.push, cited.push)


def test_it_says_when_no_source_matters(llama, cited):
    with lh.edited(llama, lh.Edit("value", [(n, h) for n in range(3) for h in range(2)], to=0)):
        deaf = lh.cite(llama, TEXT, PASSAGES, answer=ANSWER)
    assert "No source matters" in repr(deaf)
    assert cited.drop.max() > 0.7 and not cited.notes


def test_the_result_pickles_and_draws(cited):
    copy = pickle.loads(pickle.dumps(cited))
    assert copy.to_frame().equals(cited.to_frame()) and list(copy.to_frame().text) == PASSAGES
    assert list(cited.plot().data[0].x) == cited.drop.tolist()
    assert list(cited.plot().data[1].x) == cited.push.tolist()
    close(torch.tensor(cited.plot_tokens().data[0].z), cited.drop_by_token.T)
