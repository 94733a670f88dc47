"""Files as people save them, and as other tools read them."""

import csv
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from samples import assert_close, items

import lensheads as lh

HEADER = "context,fact,question,answer,answer_prefix"
ROWS = [
    '"Née à Zürich; 北京, oui. Code 007.",Code 007.,Which?,007,It is',
    "No data. So N/A.,So N/A.,What?,N/A,",
]
CLEAN = [
    lh.Item(
        "Née à Zürich; 北京, oui. Code 007.", "Code 007.", "Which?", "007", answer_prefix="It is"
    ),
    lh.Item("No data. So N/A.", "So N/A.", "What?", "N/A"),
]


def saved(folder, name, content):
    path = folder / name
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def separated(separator):
    cells = csv.reader([HEADER, *ROWS])
    return "\n".join(separator.join(f'"{cell}"' for cell in row) for row in cells)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join([HEADER, *ROWS]),
        "\ufeff" + "\r\n".join([HEADER, *ROWS, ""]),
        separated(";"),
        separated("\t"),
        "\n".join([" Context , FACT,Question,Answer,Answer Prefix", *ROWS]),
        "\n".join(["My items; draft 2,,,", "", HEADER, ",,,,", ROWS[0], "", ROWS[1]]),
        "\n".join([f"notes,{HEADER},", *(f"x,{row}," for row in ROWS)]),
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert lh.read_items(saved(tmp_path, "my items.CSV", text)) == CLEAN


def test_json(tmp_path):
    line = '{"Context": "It costs 1.50 now.", "fact": [9, 13], "question": "Cost?", '
    line += '"answer": 1.50, "id": 7}'
    expected = [lh.Item("It costs 1.50 now.", (9, 13), "Cost?", "1.50", id="7")] * 2
    assert lh.read_items(saved(tmp_path, "a.jsonl", f"\ufeff{line}\r\n\r\n{line}\n")) == expected
    assert lh.read_items(saved(tmp_path, "a.json", f"[{line},\n{line}]")) == expected


def test_a_very_long_cell(tmp_path):
    [item] = lh.read_items(saved(tmp_path, "a.csv", f"{HEADER}\n{'word ' * 99_999}end.,end.,Q?,A"))
    assert len(item.context) == 499_999


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "context,question\nx,y", "line 1.*no column 'fact'"),
        ("a.csv", f'{HEADER}\n"a\nb c",c,Q,A\nd e,e,,A', "line 4.*'question' is missing"),
        ("a.csv", f"{HEADER}\na b,z,Q,A", "line 2.*fact 'z' is not in"),
        ("a.csv", f"{HEADER}\na, b,b,Q,A,P,extra", "line 2.*more cells"),
        ("a.csv", f'{HEADER}\n"a b,b,Q,A', "line 2"),
        ("a.csv", f"{HEADER},Answer\na b,b,Q,A,,B", "'answer' is given twice"),
        ("a.csv", HEADER, "no entries"),
        ("a.jsonl", '\n{"context": "a b", "fact": "b", "question": "Q"}\n{"context"', "line 3"),
        ("a.jsonl", '{"context": "a b", "fact": "b", "question": "Q", "answer": true}', "'answer'"),
    ],
)
def test_a_bad_row_is_named(tmp_path, name, text, message):
    with pytest.raises(lh.LensheadsError, match=f"{name}.*{message}"):
        lh.read_items(saved(tmp_path, name, text))


WORDS = st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1).map(lambda t: f"<{t}>")


@given(WORDS, WORDS, WORDS, st.sampled_from(",;\t"))
def test_items_round_trip(rest, question, answer, separator):
    item = lh.Item(f"{rest}\n\x02", "\x02", question, answer)
    with tempfile.TemporaryDirectory() as folder:
        [again] = lh.read_items(lh.write_items([item], Path(folder) / "a.jsonl"))
        with (table := Path(folder) / "a.csv").open("w", newline="", encoding="utf-8") as file:
            rows = [HEADER.split(","), [item.context, item.fact, question, answer]]
            csv.writer(file, delimiter=separator).writerows(rows)
        assert lh.read_items(table) == [item]
    assert (again.context, again.spans, again.question, again.answer) == (
        item.context,
        item.spans,
        question,
        answer,
    )


def test_wus_needles_and_haystacks(llama, tmp_path):
    lines = [
        {"needle": f"Go to pier {i}.", "question": "Where?", "real_needle": f"Pier {i}"}
        for i in range(11)
    ]
    for i in range(11):
        (tmp_path / f"part{i + 1}").mkdir()
        saved(tmp_path / f"part{i + 1}", "a.txt", f'{{"rows": "Stack {i}. ' * 50)
    needles = lh.read_needles(saved(tmp_path, "needles.jsonl", "\n".join(map(json.dumps, lines))))
    grid = lh.needle_grid(llama, needles, lh.read_haystack(tmp_path), lengths=200, depths=1)
    assert all(f"Stack {i}. " in item.context for i, item in enumerate(grid))
    assert len(lh.Prompt.build(llama, grid[0]).answer_in_fact) == len("pier 0")


def test_nolima(tmp_path):
    who = {
        "id": "1",
        "needle": "{CHAR} rows on {1}.",
        "questions": {"onehop": "Who was near {2}?", "twohop": "Who was in {3}, near {2}?"},
        "character_set": ["Ada"],
        "tests": {"T1": {"input_args": ["the Cam", "Ely", "England"]}},
    }
    what = {"id": 2, "needle": "It is {1}.", "questions": {"direct": "Hue?"}}
    what["tests"] = {"T": {"input_args": ["teal"], "gold_answers": ["teal"]}}
    needles = lh.read_needles(saved(tmp_path, "set.json", [who, what]))
    assert [(n.fact, n.question, n.answer) for n in needles] == [
        ("Ada rows on the Cam.", "Who was near Ely?", "Ada"),
        ("Ada rows on the Cam.", "Who was in England, near Ely?", "Ada"),
        ("It is teal.", "Hue?", "teal"),
    ]


def test_qrhead_questions(tmp_path):
    paragraphs = [
        {"idx": 5, "title": "T", "paragraph_text": "One."},
        {"idx": "b", "paragraph_text": "Two."},
    ]
    entry = {"idx": 0, "question": "Q?", "paragraphs": paragraphs, "gt_docs": ["b", 5]}
    path = saved(tmp_path, "q.json", [entry])
    assert lh.read_questions(path) == [
        lh.Question("Q?", ["T\nOne.", "Two."], [0, 1], "0", ["5", "b"])
    ]
    [item] = lh.read_items(path)
    assert [item.context[a:b] for a, b in item.spans] == ["T\nOne.", "Two."]
    with pytest.raises(lh.LensheadsError, match=r"entry 1.*gt_docs"):
        lh.read_questions(saved(tmp_path, "q.json", [entry | {"gt_docs": [9]}]))


@given(arrays(np.float32, (3, 11, 4), elements=st.floats(-4, 4, width=32)))
def test_scores_round_trip(values):
    scores = lh.HeadScores("s", torch.from_numpy(values), n_groups=2)
    best = scores.values.view(11, 2, 2).amax(-1)
    assume(best.min() < best.max() > 0)
    with tempfile.TemporaryDirectory() as folder:
        back = {
            kind: lh.read_scores(lh.write_scores(scores, Path(folder) / kind, format=kind))
            for kind in ("wu", "locos", "qrhead", "duoattention")
        }
    assert torch.equal(back["locos"].per_item, scores.per_item)
    assert torch.equal(back["qrhead"].values, scores.values)
    assert back["wu"].top(44) == scores.top(44)
    assert_close(
        back["duoattention"].values, ((best - best.min()) / (best.max() - best.min())).nan_to_num()
    )


def test_exports_suit_their_readers(loaded, tmp_path):
    model = loaded("qwen3.5")
    scores = lh.score(model, items(3))["locos"]

    def text(kind, name):
        return lh.write_scores(scores, tmp_path / name, format=kind).read_text()

    [line] = text("wu", "wu.json").splitlines()
    assert list(json.loads(line)) == [f"{layer}-{head}" for layer in range(4) for head in range(4)]
    assert all(values and min(values) >= 0 for values in json.loads(line).values())
    locos = json.loads(text("locos", "locos.json"))
    assert locos["trial_ids"] == ["item-0", "item-1", "item-2"]
    assert (locos["scores"]["0-0"], len(locos["scores"]["1-0"])) == ([], 3)
    text("qrhead", "heads.json")
    assert lh.Retriever(model, lh.read_scores(tmp_path / "heads.json"), k=2).heads == scores.top(2)
    text("duoattention", "duo.tsv")
    table = np.loadtxt(tmp_path / "duo.tsv", delimiter="\t")
    assert (table.shape, table.min(), table.max()) == ((4, 2), 0, 1)
    with pytest.raises(lh.LensheadsError, match="left as it is"):
        text("locos", "wu.json")


def test_all_heads_need_a_model(llama, tmp_path):
    path = saved(tmp_path, "all.yaml", 'attn_head_set: "full_heads"')
    assert len(lh.Retriever(llama, lh.read_scores(path, model=llama)).heads) == 12
    with pytest.raises(lh.LensheadsError, match="model="):
        lh.read_scores(path)


@pytest.mark.parametrize(
    "text",
    [
        '{"0-0": [1',
        '{"a": [1]}',
        '{"0-0": ["x"]}',
        "{}",
        '{"9999-0": [1]}',
        "0,5\t0.3",
        "0\t1\n1",
        "",
    ],
)
def test_bad_scores(tmp_path, text):
    with pytest.raises(lh.LensheadsError, match=r"scores\.txt"):
        lh.read_scores(saved(tmp_path, "scores.txt", text))


@pytest.mark.parametrize(
    "text",
    [
        "source,a,b\na,2,1\nb,5,3",
        "My map;;\n\nsource;a;b;\na;2;1;\nb;5;3;",
        "s, a, b\na, 2, 1\nb, 5, 3",
    ],
)
def test_maps_as_people_save_them(tmp_path, text):
    assert lh.read_map(saved(tmp_path, "map.csv", text)).margins.tolist() == [1, -2]
    for damaged in (text + "\nTotal,7,4", text + "\nEnd", "one\nlabel\neach"):
        with pytest.raises(lh.LensheadsError, match=r"map\.csv"):
            lh.read_map(saved(tmp_path, "map.csv", damaged))


def test_a_fact_is_found_across_other_white_space():
    assert lh.Item("So. It is\u00a0half\na minute.", "is half a", "Q?").spans == [(7, 16)]
