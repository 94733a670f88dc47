"""Ordinary mistakes get a message that names the cause, and cost no work."""

import subprocess
import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from samples import ITEM, assert_close

import lensheads as lh
from lensheads.detectors.locos import LOCOS

DOCUMENTS = ["Logs rotate daily.", "The timeout is half a minute."]


def powered(read, power):
    return read.attention**power


def with_a_global(power):
    return eval("lambda read: read.attention ** (lambda: POWER)()", {"POWER": power})


def with_settings(power):
    settings = SimpleNamespace(powers=[torch.tensor(power)])
    return lambda read: powered(read, settings.powers[0])


@pytest.mark.parametrize(
    "credit",
    [
        lambda power: lambda read: read.attention**power,
        lambda power: lambda read, power=power: read.attention**power,
        lambda power: partial(powered, power=power),
        with_a_global,
        with_settings,
    ],
)
def test_a_run_does_not_continue_with_another_parameter(three, tmp_path, credit):
    def score(power):
        detector = lh.Detector("own", credit(power))
        return lh.score(three, lh.toys.INFERRED, detectors=detector, out=tmp_path)["own"].values

    for _ in range(2):
        assert_close(score(1), [[0.7, 0.3, 0.05]])
    with pytest.raises(lh.LensheadsError, match="own_detectors"):
        score(2)


def test_a_run_does_not_continue_with_an_altered_built_in(three, tmp_path):
    lh.score(three, lh.toys.INFERRED, detectors="locos", out=tmp_path)
    with pytest.raises(lh.LensheadsError, match="own_detectors"):
        lh.score(three, lh.toys.INFERRED, detectors=replace(LOCOS, baseline=None), out=tmp_path)


def test_a_fingerprint_is_the_same_in_every_process():
    code = """
import lensheads as lh, pandas as pd
from lensheads.fingerprints import fingerprint
things = [{"a", "b", "c"}, object(), pd.DataFrame({"x": ["y"]}), print]
things.append(things)
print(fingerprint(lh.Detector("own", lambda read: things)))
"""
    first, second = (subprocess.check_output([sys.executable, "-c", code]) for _ in range(2))
    assert first == second


def test_a_credit_may_work_in_place_or_in_numpy(three):
    doubled = lh.Detector("doubled", lambda read: read.attention.mul_(2).numpy())
    result = lh.score(three, lh.toys.INFERRED, detectors=[doubled, "locos"])
    assert_close(result["doubled"].values, [[1.4, 0.6, 0.1]])
    assert_close(result["locos"].values, [[0.07, 0.9, 0.01]])


@pytest.mark.parametrize("name", ["items.jsonl", "figure.html", "page.html"])
def test_a_file_is_replaced_only_on_request(three, tmp_path, name):
    result = lh.score(three, lh.toys.INFERRED)
    save = {
        "items.jsonl": partial(lh.write_items, ITEM),
        "figure.html": partial(lh.save_figure, result.plot()),
        "page.html": result.explore().save,
    }[name]
    (path := tmp_path / name).write_text("mine")
    with pytest.raises(lh.LensheadsError, match="left as it is"):
        save(path)
    assert path.read_text() == "mine"
    save(path, overwrite=True)
    assert save(path).read_text() != "mine"  # the same content again is no loss


def test_overwriting_leaves_no_figure_of_the_old_head(toy, tmp_path):
    lh.ov_map(toy, 0, 3).save(tmp_path)
    (tmp_path / "mine.html").write_text("mine")
    assert (tmp_path / "figures.html").exists()
    lh.ov_map(toy, 0, 2).save(tmp_path, figures=None, overwrite=True)
    assert [path.name for path in tmp_path.glob("*.html")] == ["mine.html"]


def test_a_harmless_looking_ablation_says_why(three):
    wrong = replace(lh.toys.INFERRED, answer="daily")
    [note] = lh.ablate(three, wrong, "L0H1").notes
    assert "answer_prefix" in note
    assert lh.ablate(three, lh.toys.INFERRED, "L0H1", mode="zero").notes == []


def test_groups_do_not_pass_for_heads(llama):
    groups = lh.score(llama, ITEM)["locos"].by_group()
    [(layer, group)] = groups.top(1)
    with pytest.raises(lh.LensheadsError, match=f"L{layer}G{group} is a key-value group"):
        lh.ablate(llama, ITEM, groups.top(1))
    curves = lh.knockout(llama, ITEM, groups, ks=[2], controls=False)
    assert curves.heads["locos"] == [(layer, 2 * group), (layer, 2 * group + 1)]


def test_a_results_own_table_reads_as_the_result(three, tmp_path):
    lh.score(three, lh.toys.INFERRED, out=tmp_path)
    scores = lh.read_scores(tmp_path / "scores.csv", detector="locos")
    assert_close(scores.values, [[0.07, 0.9, 0.01]])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m, r: lh.Question("When?", DOCUMENTS, gold=[2]), "from 0 to 1, not 2"),
        (lambda m, r: lh.Question("When?", DOCUMENTS, gold=DOCUMENTS[1]), "gold index"),
        (lambda m, r: lh.Retriever(m, "all").rank("When?", {"a": "Now."}), "list of documents"),
        (lambda m, r: lh.Retriever(m, "all").rank_sentences("When?", DOCUMENTS), "rank takes"),
        (lambda m, r: lh.Retriever(m, "all").evaluate([ITEM]), "lh.Question"),
        (lambda m, r: lh.Retriever(m, r), "Choose heads"),
        (lambda m, r: lh.ablate(m, ITEM, r["locos"]), "Choose heads"),
        (lambda m, r: lh.trace(m, [ITEM, ITEM], "L0H1"), "one item"),
        (lambda m, r: r["locos"].plot(against="qrhead"), "against="),
        (lambda m, r: lh.save_figure(r, "figure.html"), "Give a figure"),
        (lambda m, r: lh.write_items(ITEM, "items.csv"), "must end in .jsonl"),
        (lambda m, r: lh.write_scores(r["wu"], "wu.yaml", format="wu"), "not YAML"),
    ],
)
def test_the_cause_is_named(three, tmp_path, monkeypatch, mistake, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(lh.LensheadsError, match=message):
        mistake(three, lh.score(three, lh.toys.INFERRED))
    assert not list(tmp_path.iterdir())
