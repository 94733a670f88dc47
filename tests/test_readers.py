"""Published data sets, pairs of prompts, and tables that could be misread."""

import json
import pickle
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_formats import CLEAN, HEADER, ROWS, saved

import lensheads as lh
from lensheads.formats import records, stream
from lensheads.formats.pairs import Pair, read_pairs

CONTEXT = "Ada B. Stone built it. It opened in May. It shut in May."


def asked(id, *answers):
    answers = [{"text": text, "answer_start": start} for text, start in answers]
    return {"id": id, "question": "When?", "answers": answers}


SQUAD = {
    CONTEXT: [
        asked("a", ("May", 52), ("in May", 49), ("May", 52)),
        asked("b", ("it. It opened", 20)),  # one character out
        asked("c") | {"is_impossible": True},
    ],
    "It opened in May.": [asked("d", ("May", 13))],
}


@pytest.mark.parametrize("flat", [False, True])
def test_squad(tmp_path, flat):
    content = {"data": [{"paragraphs": [{"context": c, "qas": qas} for c, qas in SQUAD.items()]}]}
    if flat:
        content = [
            qa | {"context": context, "answers": pd.DataFrame(qa["answers"]).to_dict("list")}
            for context, qas in SQUAD.items()
            for qa in qas
        ]
    path = saved(tmp_path, "squad.json", content)
    with pytest.warns(UserWarning, match="of 4 entries, skipped 1 with no answer, 1 whose context"):
        items, questions = lh.read_items(path), lh.read_questions(path)
    assert [(item.id, item.spans, item.answers) for item in items] == [
        ("a", [(41, 56)], ("May", "in May")),
        ("b", [(0, 40)], ("it. It opened",)),
    ]
    assert items[0].group == items[1].group is not None
    assert [(len(q.documents), q.gold) for q in questions] == [(3, [2]), (3, [0, 1])]


def test_musique(tmp_path):
    paragraphs = [
        {"idx": 0, "title": "Museum", "paragraph_text": "", "is_supporting": False},
        {"idx": 1, "title": "Cat", "paragraph_text": "It eats fish.", "is_supporting": True},
    ]
    entry = {"id": "q", "question": "Eats?", "answer": "fish", "answer_aliases": ["cod"]}
    entry["paragraphs"] = paragraphs
    path = saved(tmp_path, "musique.json", [entry, entry | {"answerable": False}])
    expected = lh.Question("Eats?", ["Museum", "Cat\nIt eats fish."], [1], "q", ["0", "1"])
    assert lh.read_questions(path)[0] == expected
    with pytest.warns(UserWarning, match="1 with no answer"):
        [item] = lh.read_items(path)
    assert item.context[slice(*item.spans[0])] == "Cat\nIt eats fish."
    assert (item.id, item.answers) == ("q", ("fish", "cod"))


@pytest.mark.parametrize("array", [list, np.array, torch.tensor, pd.Series])
def test_gold_as_flags_or_indices(array):
    def gold(given):
        return lh.Question("Q?", ["a", "b", "c"], array(given)).gold

    assert gold([False, False, True]) == gold([2]) == [2]
    for unclear, message in (([True, False], "2 flags for 3"), ([0, 0, 1], "indices or flags")):
        with pytest.raises(lh.LensheadsError, match=message):
            gold(unclear)


TEXT = st.text(min_size=1).filter(str.strip) | st.sampled_from(["007", "['a']", "NaN", "\ud800"])
TAGS = st.dictionaries(st.text(), st.text() | st.integers() | st.booleans() | st.floats(0, 1e20))


@given(
    st.sampled_from(["ab", (0, 2), [(3, 5), "ab"], [(0, 2)]]),
    st.fixed_dictionaries(
        dict.fromkeys(("question", "answer"), TEXT),
        optional=dict.fromkeys(("answer_prefix", "system", "id", "group"), TEXT)
        | {"aliases": st.lists(TEXT), "against": st.just("[wrong]"), "tags": TAGS},
    ),
    st.integers(1, 200),
)
def test_written_items_keep_everything(fact, fields, chunk):
    items = [lh.Item("ab cd\r\n\u2028 ef ", fact, **fields)] * 2
    with tempfile.TemporaryDirectory() as folder, patch.object(stream, "_CHUNK", chunk):
        again = lh.read_items(lh.write_items(items, Path(folder) / "a.jsonl"))
    assert again == items
    assert repr(again[0].tags) == repr(items[0].tags)


@pytest.mark.parametrize("chunk", [1, 7, 10_000])
def test_json_is_read_in_pieces(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(stream, "_CHUNK", chunk)
    entry = {"context": "a 😀 b", "fact": [0, 1], "question": "Q", "answer": -1.5e-7, "x": False}
    text = json.dumps([entry] * 3, indent=1)
    assert (
        lh.read_items(saved(tmp_path, "a.json", text))
        == [lh.Item("a 😀 b", (0, 1), "Q", "-1.5e-07")] * 3
    )
    for damaged, line in ((text[:-2], 31), (text.replace("},", "}", 1), 12), (text[:20], 3)):
        with pytest.raises(lh.LensheadsError, match=f"line {line}: not valid JSON"):
            lh.read_items(saved(tmp_path, "a.json", damaged))


@pytest.mark.parametrize("listed", [list, tuple, np.array, json.dumps])
def test_lists_that_pandas_wrote(tmp_path, listed):
    rivals = ["Bob's code is 1.", 'Al said "2", twice.']
    row = {"fact": "It is 3.", "question": "Q?", "answer": 3, "rivals": listed(rivals)}
    pd.DataFrame([row | {"aliases": listed(["three"]), "tags": {"n": 1}}]).to_csv(
        tmp_path / "n.csv"
    )
    expected = lh.Needle("It is 3.", "Q?", 3, rivals=rivals, aliases="three", tags={"n": 1})
    assert lh.read_needles(tmp_path / "n.csv") == [expected]


def test_a_cell_that_only_looks_like_a_list(tmp_path):
    text = (
        'context,fact,question,answer\n"x = [1, 2] here","[1, 2]",Q,"[1, 2]"\nab cd,"(3, 5)",Q,(a)'
    )
    assert [
        (item.spans, item.answers) for item in lh.read_items(saved(tmp_path, "a.csv", text))
    ] == [
        ([(4, 10)], ("[1, 2]",)),
        ([(3, 5)], ("(a)",)),
    ]


@pytest.mark.parametrize(
    "second",
    [
        f"\ufeff{HEADER}\n{ROWS[1]}",
        '\ufeff"Context","Fact","Answer","Question"\nNo data. So N/A.,So N/A.,N/A,What?',
    ],
)
def test_two_files_joined(tmp_path, second):
    assert lh.read_items(saved(tmp_path, "a.csv", f"{HEADER}\n{ROWS[0]}\n{second}")) == CLEAN


@pytest.mark.parametrize(
    "shifted",
    ["a b,b,Well, which?,x", "a b,b,Where?,Paris, France", "a b,b,How many?,1,000"],
)
@pytest.mark.parametrize("ending", ["", ","])
@pytest.mark.parametrize("alone", [False, True])
def test_a_row_shifted_by_a_comma(tmp_path, shifted, ending, alone):
    """The last column is empty, and the file may leave out its cells."""
    sound = [] if alone and ending else [f"a b,b,Q?,x{ending}"]
    text = "\n".join([HEADER, shifted + ending, *sound])
    with pytest.raises(lh.LensheadsError, match=r"line 2.*quotes"):
        lh.read_items(saved(tmp_path, "a.csv", text))


@pytest.mark.parametrize(
    "rows", ["a b,b,Q?,x,,\na b,b,Q?,x,,", "a b, b, Q?, x", 'a b,b,"Q?", x', "a b,b,Q?, x,"]
)
def test_spare_commas_and_spaces_shift_nothing(tmp_path, rows):
    items = lh.read_items(saved(tmp_path, "a.csv", f"{HEADER}\n{rows}"))
    assert set(items) == {lh.Item("a b", "b", "Q?", "x")}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-16"])
@pytest.mark.parametrize("read", [lh.read_items, lh.read_haystack, lh.read_map, lh.read_scores])
def test_utf16_is_refused(tmp_path, read, encoding):
    (path := tmp_path / "a.txt").write_text("0.5\t0.25\n1\t0\n", encoding=encoding)
    with pytest.raises(lh.LensheadsError, match="not UTF-8"):
        read(path)


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (stream, "MAX_BYTES", "bytes"),
        (stream, "MAX_ENTRY", "one entry"),
        (records, "MAX_MEMORY", "Split"),
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_limits(tmp_path, monkeypatch, module, limit, message, name):
    frame = pd.DataFrame([{"context": "a " * 999 + "b", "fact": "b", "question": "Q"}])
    text = frame.to_csv() if name == "a.csv" else frame.to_json(orient="records", lines=True)
    monkeypatch.setattr(module, limit, 1000)
    with pytest.raises(lh.LensheadsError, match=message):
        lh.read_items(saved(tmp_path, name, text))


def test_haystack_parts_from_zero(tmp_path):
    for n in (0, 1, 3):
        (tmp_path / f"part{n}").mkdir()
        saved(tmp_path / f"part{n}", "p.txt", f"Text {n}.")
    with pytest.raises(lh.LensheadsError, match="no part2"):
        lh.read_haystack(tmp_path)
    (tmp_path / "part3").rename(tmp_path / "part2")
    assert lh.read_haystack(tmp_path) == ["Text 0.", "Text 1.", "Text 3."]


@pytest.mark.parametrize(
    "names", ["prompt baseline target against", "Clean Corrupted Correct Incorrect"]
)
@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl"])
def test_pairs_keep_every_space(tmp_path, names, name):
    chat = [{"role": "user", "content": "Hi, you"}]
    rows = [
        ["Al met Bo, so Bo saw", "Al met Bo, so Al saw ", " Al", "Bo"],
        [chat, chat * 2, "\n", " "],
    ]
    frame, path = pd.DataFrame(rows, columns=names.split()), tmp_path / name
    if name == "a.jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_csv(path, sep="," if name == "a.csv" else "\t")
    pairs = read_pairs(path)
    assert pairs == [Pair(*row[:3], against=row[3]) for row in rows]
    assert pickle.loads(pickle.dumps(pairs)) == pairs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prompt, baseline, target\na, b, c", "a space follows each"),
        ("prompt,baseline,target\na, b, c", "line 2.*starts with a space"),
        ('prompt,baseline,target\na,b, " c"', "before its quotes"),
        ("prompt,baseline,target,against\na,b,c,d\na,b,c,", "line 3.*every pair or for none"),
        ("prompt,baseline,target,against\na,b,c,c", "both 'c'"),
        ("prompt,baseline,target\na,,c", "'baseline' is missing"),
    ],
)
def test_unclear_pairs(tmp_path, text, message):
    with pytest.raises(lh.LensheadsError, match=message):
        read_pairs(saved(tmp_path, "a.csv", text))
