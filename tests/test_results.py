"""Ranking, statistics, and saved results."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from samples import assert_close, assert_same_scores, items
from scipy import stats

import lensheads as lh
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
    with pytest.raises(lh.LensheadsError, match="left as it is"):
        part.save(tmp_path)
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
    assert "minute" in result.explore().html
    assert lh.toys.predict(lh.load(SAVED / "toy"), ["31415", "00200"]).tolist() == [5, 2]
