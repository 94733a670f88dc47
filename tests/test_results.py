"""Ranking, statistics, and saved results."""

import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from samples import assert_close, assert_same_scores, items
from scipy import stats

import lensheads as lh
from lensheads.results.grading import holds_answer
from lensheads.results.trial import Trial

NAN = float("nan")
SAVED = Path(__file__).parent / "data" / "version-1"


def scores_of(per_item, groups=None):
    per_item = torch.as_tensor(per_item, dtype=torch.float32)
    trials = [Trial(i, str(i), group, "", "", "", 1) for i, group in enumerate(groups or [])]
    return lh.HeadScores("made-up", per_item, trials=tuple(trials))


@pytest.fixture(scope="module")
def result(loaded):
    many = [replace(item, id=f"={item.id}") for item in items(6)]
    return lh.score(loaded("qwen3.5"), many, own_answers=True)


def test_top_and_bottom():
    scores = scores_of([[[0, 2, -1], [NAN, NAN, NAN], [2, 3, -4]]])
    assert scores.top(9) == [(2, 1), (0, 1), (2, 0)]
    assert scores.bottom(9) == [(2, 2), (0, 2)]
    assert f"{scores.top(1)} {scores.top(1)[0]}" == "[L2H1] L2H1"
    with pytest.raises(lh.LensheadsError, match="whole number"):
        scores.top(-1)


def test_compare_against_scipy(result):
    row = result.compare(k=3).to_frame().set_index(["first", "second"]).loc["qrhead", "locos"]
    first, second = (result[name].values[[1, 3]].flatten() for name in ("qrhead", "locos"))
    assert row.correlation == pytest.approx(stats.spearmanr(first, second).statistic)
    assert row.overlap == len(set(result["qrhead"].top(3)) & set(result["locos"].top(3)))
    tied = scores_of([[[0, 0, 1, 2]]]).compare(scores_of([[[3, 1, 1, 5]]]))
    assert tied["correlation"][0] == pytest.approx(
        stats.spearmanr([0, 0, 1, 2], [3, 1, 1, 5]).statistic
    )
    assert result.compare(result)["correlation"].dropna().tolist() == pytest.approx(
        [1] * 3 + [1] * (not result["wu"].note)
    )


def test_stability_and_settling():
    noise = torch.randn(100, 1, 4, generator=torch.Generator().manual_seed(0))
    scores = scores_of(noise - noise.mean(0) + torch.tensor([9, 2.001, 2, -5]))
    assert scores.stability(2)["stability"].tolist() == pytest.approx([1, 0.5], abs=0.06)
    found = scores.settling(2)["found"]
    assert 0.5 < found.iloc[0] < found.iloc[-1] == 1


def test_by_group(result):
    values = result["locos"].values
    assert_close(result["locos"].by_group().values[1], [max(values[1, :2]), max(values[1, 2:])])
    assert result["locos"].by_group("mean").fitted((4, 4)).values[3, 0] == values[3, :2].mean()


def test_save_and_read(result, tmp_path):
    again = lh.read_result(result.save(tmp_path / "a run"))
    assert_same_scores(again, result, 0)
    assert (again.records, again.settings) == (result.records, result.settings)
    assert again.explore().html == result.explore().html
    table = pd.read_csv(tmp_path / "a run" / "scores.csv")
    assert_close(table[table.detector == "locos"].score.tolist(), result["locos"].values.flatten())
    assert pd.read_csv(tmp_path / "a run" / "trials.csv").id[0] == "'=item-0"
    assert str(tmp_path.parent) not in (tmp_path / "a run" / "result.json").read_text()


def test_saving_never_overwrites_other_work(result, tmp_path):
    result.save(tmp_path)
    result.save(tmp_path)
    part = result.where(id="=item-1")
    for other in (part, result.take([0]), replace(result, terms=result.terms * 2)):
        with pytest.raises(lh.LensheadsError, match="left as it is"):
            other.save(tmp_path)
    assert len(lh.read_result(tmp_path).records) == 6
    assert len(lh.read_result(part.save(tmp_path, overwrite=True)).records) == 1


@pytest.mark.parametrize("damage", ["cut tensors", "flip a bit", "cut record", "future", "missing"])
def test_damage_is_named(result, tmp_path, damage):
    result.save(tmp_path)
    [tensors], record = tmp_path.glob("*.safetensors"), tmp_path / "result.json"
    content = tensors.read_bytes()
    if damage == "cut tensors":
        tensors.write_bytes(content[:-9])
    elif damage == "flip a bit":
        tensors.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    elif damage == "cut record":
        record.write_text(record.read_text()[:200])
    elif damage == "future":
        record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    else:
        tensors.unlink()
    with pytest.raises(lh.LensheadsError, match=r"damaged|version 99|Cannot read"):
        lh.read_result(tmp_path)


def test_files_of_format_version_1_open():
    """These folders are never regenerated: every release must read them."""
    result = lh.read_result(SAVED / "result")
    assert_close(result["locos"].per_item, [[[0.07, 0.90, 0.01]]] * 2)
    assert_close(result["wu"].values, [[0.5, 0, 0]])
    assert result.trials.id.tolist() == ["inferred", "copied"]
    assert result.traces[0].own_answer == "30"
    assert result.trials.output.tolist() == ["30", "30"]
    assert result.trials.reply_correct.all()
    assert "pushes toward the answer" in result["locos"].about
    assert "nothing to copy" in result.take(0)["wu"].note
    assert "minute" in result.explore().html
    assert lh.toys.predict(lh.load(SAVED / "toy"), ["31415", "00200"]).tolist() == [5, 2]


def test_version_1_saves_again_whole(tmp_path):
    old = lh.read_result(SAVED / "result")
    new = lh.read_result(old.save(tmp_path / "new"))
    assert json.loads((tmp_path / "new" / "result.json").read_text())["format_version"] == 2
    assert (new.records, new.settings) == (old.records, old.settings)
    assert new.explore().html == old.explore().html
    record = shutil.copytree(SAVED / "result", tmp_path / "old") / "result.json"
    old.save(record.parent)
    assert record.read_bytes() == (SAVED / "result" / "result.json").read_bytes()


def test_a_page_is_written_unless_it_is_declined(tmp_path):
    code = f"""
import sys, lensheads as lh
lh.read_result({str(SAVED / "result")!r}).save({str(tmp_path)!r}, page=False)
assert "lensheads.report" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not (tmp_path / "report.html").exists()
    assert (lh.read_result(tmp_path).save(tmp_path) / "report.html").exists()


MASK = [False, False, True, False, False, True]


@pytest.mark.parametrize(
    "rows",
    [
        MASK,
        np.array(MASK),
        list(np.array(MASK)),
        torch.tensor(MASK),
        pd.Series(MASK).iloc[::-1],
        pd.Series(MASK, dtype=object),
        pd.Series([2, 5]),
        (2, -1),
        torch.tensor([2, 5]),
        slice(2, None, 3),
    ],
)
def test_any_spelling_of_rows(result, rows):
    taken = result.take(rows)
    assert taken.trials.id.tolist() == ["=item-2", "=item-5"]
    assert_close(taken["locos"].per_item, result["locos"].per_item[[2, 5]], 0)


@pytest.mark.parametrize("rows", [MASK[:3], [False] * 6, [True, 2], [6], [0.5], "0", True, []])
def test_bad_rows(result, rows):
    with pytest.raises(lh.LensheadsError, match=r"mask|no trial|whole number"):
        result.take(rows)


@pytest.mark.parametrize("two", [np.int64(2), torch.tensor(2)])
def test_scalars(result, two):
    scores = result["locos"]
    assert result.take(two).records == result.records[2:3]
    assert repr(scores.stability(two)) == repr(scores.stability(2))
    assert repr(scores.settling(two)) == repr(scores.settling(2))
    assert repr(result.compare(k=two)) == repr(result.compare(k=2))
    assert scores.by_group(n_groups=two).shape == (4, 2)
    length = result.records[0].tokens
    assert json.dumps(result.where(tokens=two * 0 + length).settings["where"])


def test_results_pickle(three):
    tagged = replace(lh.toys.INFERRED, tags={"length": 28, "depth": 0.5})
    result = lh.score(three, [tagged, lh.toys.COPIED])
    scores = result["locos"]
    tables = result.compare(), result.grid(), scores.stability(), scores.settling()
    for thing in (result, scores, *tables, scores.grid("L0H1"), result.by_fact(0)):
        again = pickle.loads(pickle.dumps(thing))
        assert repr(again) == repr(thing)
        assert again.plot().to_json() == thing.plot().to_json()


WALK = "take a walk in Chaoyang Park and have a cup of Espresso in the evening"


@pytest.mark.parametrize(
    ("reply", "answers", "holds"),
    [
        ("The timeout in seconds is 30 seconds", ["30"], True),
        ("It is 300 seconds", ["30"], False),
        ("Thirty.", ["30", "thirty"], True),
        ("Walking in Chaoyang Park, and having a cup of espresso in the evening.", [WALK], True),
        ("Take a walk in the city in the evening.", [WALK], False),
        ("It opens at 9 on every day of the week", ["opens at 8 on every day of the week"], False),
        ("New Jersey or York", ["New York"], False),
    ],
)
def test_grading_a_reply(reply, answers, holds):
    assert holds_answer(reply, answers) == holds


@pytest.mark.parametrize("answers", ["supplied", "generated"])
def test_a_reply_is_graded_apart_from_the_supplied_answer(three, answers):
    """The toy says "30". Here that is only an alias, and the supplied answer is another word."""
    item = replace(lh.toys.INFERRED, answer="minute", aliases=["30"])
    result = lh.score(three, item, answers=answers, own_answers=True)
    [trial] = result.records
    assert (trial.output, trial.reply_correct) == ("30", True)
    assert trial.correct == (answers == "generated")
    assert "own reply holds the answer on 1 of 1 item" in repr(result)
    assert ("top prediction, token by token, on 0 of 1" in repr(result)) == (answers == "supplied")
    assert "right" not in repr(result)
    if answers == "generated":
        assert_close(result["locos"].values, [[0.07, 0.90, 0.01]])


def test_each_kind_is_kept_in_detail(three):
    kinds = ["b" if row in (1, 2) else "a" for row in range(12)]
    result = lh.score(three, [replace(lh.toys.COPIED, tags={"kind": kind}) for kind in kinds])
    assert [trace.index for trace in result.traces] == [0, 1, 2, 11]


def test_files_of_format_version_2_open():
    """Nor is this folder ever regenerated."""
    result = lh.read_result(SAVED.parent / "version-2" / "result")
    assert_close(result["locos"].per_item[1], [[0.07, 0.90, 0]])
    assert_close(result.by_fact("two facts")[1]["locos"].fact, [[0.07, 0.90, 0]])
    assert "L0H2" in result.conditions
    assert result.trials.reply_correct.all()
    assert result.trials.against_logprob[0] < result.trials.logprob[0]
    assert result.tokens[1][-1].strip() == "30"
    assert "minute" in result.explore().html
