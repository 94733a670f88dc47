"""`lensheads cite`, and the files that it reads."""

import json

import pandas as pd
import pytest

import lensheads as lh
from lensheads.citing import batch
from lensheads.cli import common
from lensheads.cli.cite import cite
from lensheads.formats.asked import Asked, read_asked

PASSAGES = ["Ann has a cat.", "=Bob is 14."]
CONTEXT = "Ann has a cat. Bob is 14."
ROWS = [
    {"id": "007", "context": CONTEXT, "question": "Age?", "answer": 14, "against": "45"},
    {"passages": PASSAGES, "question": "Is it so that Ann has a cat."},
    {"prompt": f"{CONTEXT} He is", "passages": ["Bob is 14."], "answer": " 14"},
]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def run(tmp_path, llama, monkeypatch):
    monkeypatch.setattr(common, "load", lambda *_: llama)

    def command(rows=ROWS, **options):
        cite("llama", write(tmp_path / "q.jsonl", rows), tmp_path / "out", max_tokens=4, **options)
        tables = (tmp_path / "out" / name for name in (batch.ANSWERS, batch.SOURCES))
        return [pd.read_csv(table, dtype={"id": str, "answer": str}) for table in tables]

    return command


def test_the_tables_hold_the_librarys_numbers(run, llama, tmp_path):
    answers, sources = run()
    numbered = f"[1] {PASSAGES[0]}\n\n[2] {PASSAGES[1]}"
    expected = [
        lh.cite(llama, lh.Item(CONTEXT, "Bob is 14.", "Age?", "14", against="45")),
        lh.cite(llama, lh.Item(numbered, "Bob", ROWS[1]["question"]), PASSAGES, max_tokens=4),
        lh.cite(llama, f"{CONTEXT} He is", ["Bob is 14."], answer=" 14"),
    ]
    for index, cited in enumerate(expected):
        own = sources[sources.question == index]
        assert list(own["drop"]) == pytest.approx(cited.drop.tolist(), abs=1e-4)
        assert list(own.push) == pytest.approx(cited.push.tolist(), abs=1e-4)
        assert list(own.sort_values("rank").source) == cited.top(9)
        assert answers.source[index] == cited.top(1)[0]
    assert (answers.id[0], answers.answer[0], answers.against[0]) == ("007", "14", 45)
    assert sources.text[3] == "'=Bob is 14." and (tmp_path / "out" / "report.html").exists()
    generated, _ = run(answers="generated", overwrite=True)
    assert generated.answer[0] != "14" and generated.against.isna().all()


def test_a_stopped_run_continues(run, monkeypatch):
    calls = []

    def stopping(*args, **options):
        calls.append(options["passages"])
        if len(calls) == 3:
            raise KeyboardInterrupt
        return lh.cite(*args, **options)

    monkeypatch.setattr(batch, "cite", stopping)
    with pytest.raises(KeyboardInterrupt):
        run()
    with pytest.raises(lh.LensheadsError, match=r"other settings \(delete\)"):
        run(delete=True)
    resumed = run()
    assert calls[2:] == [["Bob is 14."]] * 2
    assert run()[1].equals(resumed[1]) and len(calls) == 4
    assert run(overwrite=True)[1].equals(resumed[1]) and len(calls) == 7
    with pytest.raises(lh.LensheadsError, match=r"other settings \(questions\)"):
        run(ROWS[:2])


def test_the_folder_and_every_question_are_checked_first(run, tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "cite", None)
    with pytest.raises(lh.LensheadsError, match=r"Question 3, 'Why\?': The prompt has"):
        run([*ROWS, {"context": "Long. " * 300, "question": "Why?"}])
    monkeypatch.setattr(common, "load", None)
    (tmp_path / "out").mkdir(exist_ok=True)
    (tmp_path / "out" / "mine.txt").write_text("mine")
    with pytest.raises(lh.LensheadsError, match="already holds something else"):
        run()


def test_an_empty_reply_is_noted_and_the_run_goes_on(run, llama, monkeypatch):
    config = llama.original_model.generation_config
    monkeypatch.setattr(config, "eos_token_id", list(range(260)))
    answers, sources = run()
    assert answers.notes[1] == "The model's reply is empty." and set(sources.question) == {0, 2}
    assert run(ROWS[1:2], overwrite=True)[1].empty


def test_other_tools_files(tmp_path):
    squad = {
        "context": CONTEXT,
        "question": "Age?",
        "answers": [{"text": "14", "answer_start": 22}],
    }
    paragraphs = [{"title": "Bob", "paragraph_text": "He is 14."}]
    musique = {"id": "m", "question": "Age?", "paragraphs": paragraphs, "answer": "14"}
    assert read_asked(write(tmp_path / "q.jsonl", [squad, musique])) == [
        Asked("Age?", CONTEXT, answer="14"),
        Asked("Age?", "[1] Bob\nHe is 14.", ["Bob\nHe is 14."], answer="14", id="m"),
    ]
    pd.DataFrame(ROWS[1:2]).to_csv(tmp_path / "q.csv", sep=";")
    assert read_asked(tmp_path / "q.csv")[0].passages == PASSAGES


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"question": "Age?"}, "line 1: There are no sources"),
        ({"context": CONTEXT}, "'question' is missing"),
        ({"question": "Age?", "passages": ["a", ""]}, "Document 1 is empty"),
        ({"question": "Age?", "context": CONTEXT, "against": "45"}, "'against' needs an 'answer'"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, cause):
    with pytest.raises(lh.LensheadsError, match=cause):
        read_asked(write(tmp_path / "q.jsonl", [row]))
