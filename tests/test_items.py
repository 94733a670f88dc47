"""Items, and the plain text that they are made of."""

import numpy as np
import pytest
import torch

import lensheads as lh
from lensheads.inputs.text import gap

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
