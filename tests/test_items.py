"""Items, and the plain text that they are made of."""

from unicodedata import normalize

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lensheads as lh
from lensheads.inputs.text import gap, sentence_spans

CONTEXT = "Rain fell. The key is ab. Sun rose."


@pytest.mark.parametrize(
    "written",
    [
        "It is| Paris",
        "It is| 北京",
        "Answer:| .NET",
        "It is| -5",
        'It is| "Up"',
        'He said "go"| twice',
        "It is James'| dog",
        "It costs 5 €| each",
        "수도는| 서울",
        "الجواب هو| ٣٠",
        "小红住在|北京",
        "答案是|30",
        "答案:|北京",
        "共有3|个",
        "Answer：|Paris",
        "サーバー|A",
        "คำตอบคือ|30",
        "ចម្លើយគឺ|30",
        "It costs $|5",
        "Ticket #|5",
        "The code is AB-|12",
        'It is "|Up',
        "It is “|Up",
        "It is **|Up",
        "It is (|B",
        "It is 5|%",
        "Answer:\n|Paris",
        "|Paris",
        "It is|",
    ],
)
def test_a_prefix_and_an_answer_join_as_they_are_written(written):
    before, after = written.split("|")
    assert before + gap(before, after.strip()) + after.strip() == before + after


def test_each_fact_keeps_its_place():
    item = lh.Item(CONTEXT, ["Sun rose.", (11, 25), "key is"], "Key?")
    assert item.fact_spans == [(26, 35), (11, 25), (15, 21)]
    assert item.spans == [(11, 25), (26, 35)]


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_arrays_and_their_scalars_are_numbers(array):
    start, end = span = array([11, 25])
    expected = lh.Item(CONTEXT, (11, 25), "Key?", "11", id="25", tags={"n": 11})
    for fact in (span, (start, end)):
        item = lh.Item(CONTEXT, fact, "Key?", start, id=end, tags={"n": start})
        assert item == expected
        assert type(item.tags["n"]) is int
    assert lh.Item(CONTEXT, array([[26, 35], [0, 4]]), "Key?").fact_spans == [(26, 35), (0, 4)]


def test_right_and_wrong_answers():
    item = lh.Item(CONTEXT, "ab", "Key?", 30, aliases=["thirty ", 30, "thirty"], against=" 40")
    assert (item.answers, item.against) == (("30", "thirty"), "40")
    assert lh.Item(CONTEXT, "ab", "Key?", "a", aliases="bc").aliases == ("bc",)
    with pytest.raises(lh.LensheadsError, match="is a right answer"):
        lh.Item(CONTEXT, "ab", "Key?", "a", aliases=["b"], against="b")
    with pytest.raises(lh.LensheadsError, match="give an answer too"):
        lh.Item(CONTEXT, "ab", "Key?", aliases=["b"])


@pytest.mark.parametrize("context_form", ["NFC", "NFD"])
@pytest.mark.parametrize("fact_form", ["NFC", "NFD"])
def test_a_fact_matches_under_either_normal_form(context_form, fact_form):
    fact = "Zoë lives in 서울, not Việt Nam."
    context = normalize(context_form, f"Café first. {fact} Then more.")
    [(start, end)] = lh.Item(context, normalize(fact_form, fact), "Where?").spans
    assert context[start:end] == normalize(context_form, fact)


def test_a_fact_in_both_forms_is_ambiguous():
    with pytest.raises(lh.LensheadsError, match="more than once"):
        lh.Item("One café. One cafe\u0301. More.", "One café.", "Q?")


@pytest.mark.parametrize(
    "cut",
    [
        "It was built by Ada B. Stone. |Dr. Lee opened it.",
        "The river runs past the\nold mill to the sea. |Then\nit ends in the wide bay.",
        "He turned to the window and\nsaid to the rest of us:--\n\n|Go.",
        "load on node a: 0.51\n|load on node b: 0.72",
        "Title\n|The text starts on this line.\n\n|Next paragraph",
        "10:01 start the job\n|10:02 stop the job\n|10:03 error 5\n",
        "\n\n小明有一只猫。|小红住在北京！",
        '"'
        + "|".join(["It rained on the way to the old mill, Dr. Lee told them. "] * 30)
        + '|So it goes." ',
        "ما هذا؟ |هذا كتاب.",
        "|".join(["It rained on day 12 of the trip. "] * 400),
        "|".join(["小明有一只猫。"] * 1500),
    ],
    ids=lambda cut: cut[:12],
)
def test_sentences(cut):
    text = cut.replace("|", "")
    assert [text[start:end] for start, end in sentence_spans(text)] == cut.split("|")


@given(st.lists(st.sampled_from([*'aB .\n"(。\ud800', "word " * 500, " " * 4000, "x" * 4001])))
def test_sentences_tile_any_text(parts):
    text = "".join(parts)
    sentences = [text[start:end] for start, end in sentence_spans(text)]
    assert "".join(sentences) == text
    assert all(sentence and len(sentence.strip()) <= 1000 for sentence in sentences)
