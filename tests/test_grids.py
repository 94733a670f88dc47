"""Needle grids, on a model whose tokens are bytes."""

import json
import textwrap
from collections import Counter

import numpy as np
import pytest
import torch

import lensheads as lh

NEEDLE = lh.Needle("The code is 47.", "Code?", "47", aliases=["forty-seven"])
SENTENCE = "The river runs past the old mill and on through the wide meadows to the sea. "
GATES = [lh.Needle(f"Gate {n} is {n * 3}.", f"Gate {n}?", n * 3) for n in "abcdefg"]


def grid(model, haystack=None, needles=(NEEDLE,), **options):
    return lh.needle_grid(model, needles, haystack, **{"lengths": 400} | options)


def around(item):
    [(start, end)] = item.spans
    return item.context[:start], item.context[end:]


def test_a_wrapped_line_is_not_a_sentence(llama):
    items = grid(llama, textwrap.fill(SENTENCE * 30, 50), lengths=900, depths=11)
    assert {around(item)[0].rstrip()[-4:] for item in items} == {"", "sea."}
    assert items[0].aliases == ("forty-seven",)


@pytest.mark.parametrize("length", [100, 256, 1000])
@pytest.mark.parametrize(
    "haystack",
    [json.dumps([[n, n] for n in range(900)], separators=",:"), "word " * 900, "猫" * 2000],
    ids=["json", "words", "han"],
)
def test_a_haystack_with_no_full_stop_fits_any_length(llama, haystack, length):
    for item in grid(llama, haystack, lengths=length, depths=3):
        before, after = around(item)
        assert max(length - 80, length / 2) <= len(lh.Prompt.build(llama, item).ids) <= length
        assert haystack.replace(" ", "").startswith((before + after).replace(" ", ""))
        if length == 1000:
            assert len(before) / len(before + after) == pytest.approx(item.tags["depth"], abs=0.05)


def test_a_long_sentence_is_cut_rather_than_left_out(llama):
    [item] = grid(llama, "Hi. Then " + "on and " * 65 + "on. " + SENTENCE * 9, depths=1)
    assert 370 < len(lh.Prompt.build(llama, item).ids) <= 400


def test_chinese_gets_no_spaces(llama):
    needle = lh.Needle("密码是47。", "密码？", "47")
    assert not any(" " in item.context for item in grid(llama, "小明有一只猫。" * 99, [needle]))


@pytest.mark.filterwarnings("error")
def test_a_haystack_warns_only_if_it_repeats(llama):
    grid(llama, SENTENCE * 5)
    with pytest.warns(UserWarning, match="repeats"):
        grid(llama, SENTENCE)


def test_a_haystack_may_be_a_path(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "essays").mkdir()
    (path := tmp_path / "essays" / "my haystack.txt").write_text(SENTENCE * 20)
    for name in (path, "essays/my haystack.txt", "essays"):
        assert grid(llama, name) == grid(llama, SENTENCE * 20)
    for name in ("haystack.txt", "data/essays"):
        with pytest.raises(lh.LensheadsError, match=f"Cannot read {name}"):
            grid(llama, name)


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_arrays_and_their_scalars_are_numbers(llama, array):
    plain = {"lengths": [300, 400], "depths": [0.25, 1], "seed": 3, "per_haystack": 1}
    assert grid(llama, **{name: array(v) for name, v in plain.items()}) == grid(llama, **plain)
    assert grid(llama, lengths=array([300])[0], depths=array([2])[0]) == grid(
        llama, lengths=300, depths=2
    )


def test_one_depth_or_a_count(llama):
    depths = [grid(llama, depths=given)[0].tags["depth"] for given in (1, [1], 0.25)]
    assert depths == [0.5, 1, 0.25]
    with pytest.raises(lh.LensheadsError, match="a depth or a count"):
        grid(llama, depths=1.0)


def test_needles_share_haystacks_and_each_visits_every_depth(llama):
    items = grid(llama, "Rain fell. " * 200, GATES, lengths=[800, 1000], depths=5, per_haystack=5)
    alone = grid(llama, "Rain fell. " * 200, GATES, lengths=[800, 1000], depths=5)
    assert sorted(item.id for item in items) == sorted(item.id for item in alone)
    haystacks = Counter((item.tags["haystack"], item.context) for item in items)
    assert sorted(haystacks.values()) == [3] * 10 + [4] * 10
    assert len({item.tags["haystack"] for item in items}) == 20
    for item in items:
        before, _ = around(item)
        assert item.context[slice(*item.spans[0])] == f"{item.question[:-1]} is {item.answer}."
        assert 0 <= item.tags["length"] - len(lh.Prompt.build(llama, item).ids) < 25
        depth = before.count("Rain") / item.context.count("Rain")
        assert depth == pytest.approx(item.tags["depth"], abs=0.02)


@pytest.mark.parametrize(
    "other",
    [
        lh.Needle("The gate code is 9.", "What is the gate code?", 9),
        lh.Needle("The gate code is 4.", "Which number opens it?", 4),
        lh.Needle("The door code is 5.", "What is the door code?", 5, rivals="The gate code is 6."),
    ],
)
def test_needles_that_spoil_each_other_are_kept_apart(llama, other):
    needles = [lh.Needle("The gate code is 4.", "What is the gate code?", 4), other, GATES[0]]
    items = grid(llama, needles=needles, depths=3, per_haystack=3)
    assert [item.context.count("The gate code") for item in items] == [1] * 9
    assert len({item.context for item in items}) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depths": 4}, "7 depths or more"),
        ({"lengths": 120}, "no room.*7 needles"),
        ({"haystack": [f"Text {n}." for n in range(7)]}, "its own haystack"),
    ],
)
def test_needles_that_do_not_fit_are_refused(llama, options, message):
    with pytest.raises(lh.LensheadsError, match=message):
        grid(llama, needles=GATES, **{"depths": 7, "per_haystack": 7} | options)
