"""Maps and head scores: read as they were meant, and written as other tools need them."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from test_formats import saved

import lensheads as lh
from lensheads.results.head import Head
from lensheads.results.logit_map import LogitMap
from lensheads.results.ov import OVMap

AWKWARD = [" a", "a", ";", ",", "\t", "\n", '"', "=", "'=", "\r", "-1", " ", "�", "�", "source", ""]


def check_saved(ov, folder):
    ov.save(folder, figures=None)
    for name, ours in ov.maps.items():
        again = lh.read_map(folder / f"{name}.csv")
        assert torch.equal(again.values, ours.values)
        for field in ("name", "rows", "columns", "own", "positions", "expected", "unit", "verdict"):
            assert getattr(again, field) == getattr(ours, field)


def test_a_toys_saved_maps(toy, tmp_path):
    check_saved(lh.ov_map(toy, 0, 3), tmp_path / "ov")


def test_a_relations_saved_map(llama, tmp_path):
    check_saved(lh.ov_map(llama, "L1H2", pairs={"a": "b", "b": "c"}), tmp_path / "ov")


@pytest.mark.parametrize(
    ("rows", "columns", "own"),
    [
        (AWKWARD, AWKWARD, range(len(AWKWARD))),
        ([";", "\t"], [";", "\t"], [0, 1]),
        (["a", "b", "c"], ["b", "a"], [1, 0]),
        (["a", "b"], [" a", " b"], []),
        (["1", "2"], ["source"], []),
    ],
)
def test_saved_maps_with_any_labels(tmp_path, rows, columns, own):
    values = torch.randn(len(rows) + 2, len(columns), generator=torch.Generator().manual_seed(0))
    tokens = LogitMap("token-only", values[2:], rows, columns, list(own))
    places = replace(
        tokens, name="position-only", values=values[:2], rows=["0", "1"], by="position"
    )
    check_saved(OVMap("m", Head(0, 0), "embedding", tokens, places, None), tmp_path / "ov")


@pytest.mark.parametrize(
    "text",
    [
        "source;0;1\n0;2,5;-1,5\n1;5;3,25",
        "source,0,1\n0,2.5,−1.5\n1,5,3.25",
        'source,0,1\n0,"2,5","-1,5"\n1,5,"3,25"',
        "source,0.0,1.0\n0,2.5,-1.5\n1,5,3.25",
        ",0,1\n0,2.5,-1.5\n1,5,3.25",
        ",source,0,1\n0,0,2.5,-1.5\n1,1,5,3.25",
        '"0" "1"\n"0" 2.5 -1.5\n"1" 5 3.25',
    ],
)
def test_a_map_however_it_is_written(tmp_path, text):
    assert lh.read_map(saved(tmp_path, "map.csv", text)).margins.tolist() == [4, -1.75]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2.5,1,0\n5,3,1\n4,2,0", "numbers, not labels"),
        ("0,1,2\n0,1,2\n1,5,3", "numbers, not labels"),
        ("a,b,c\n2.5,1,0\n5,3,1\n4,2,0", "numbers, not labels"),
        ("source;a;b\na;1.234,5;1\nb;2;3", "both points and commas"),
        ("source,a,b\na,1,5,2\nb,2,3", "Line 3"),
    ],
)
def test_a_map_that_could_be_misread(tmp_path, text, message):
    with pytest.raises(lh.LensheadsError, match=message):
        lh.read_map(saved(tmp_path, "map.csv", text))


@pytest.mark.parametrize("groups", [2, 3])
@pytest.mark.parametrize("index", [False, True])
def test_gates_under_pandass_header(tmp_path, groups, index):
    gates = np.array([[1, -2e-4, 0.5], [0.25, 0, 1]])[:, :groups]
    pd.DataFrame(gates).to_csv(path := tmp_path / "gates.tsv", sep="\t", index=index)
    if groups == 2 and not index:
        with pytest.raises(lh.LensheadsError, match="pandas"):
            lh.read_scores(path)
    else:
        assert lh.read_scores(path).values.tolist() == gates.clip(0).tolist()


def scores_of(values, **about):
    return lh.HeadScores("mine", torch.as_tensor(values, dtype=torch.float32), **about)


@pytest.mark.parametrize("name", ["lr=0.02", "gates/full_attention_heads.tsv"])
def test_duoattention_gets_its_folder(tmp_path, name):
    scores = scores_of([[[2, 1, 5, 6], [3, 0, 4, 4]]], n_groups=2).by_group()
    path = lh.write_scores(scores, tmp_path / name, format="duoattention")
    folder = path if path.is_dir() else path.parent
    gates = np.loadtxt(folder / "full_attention_heads.tsv", delimiter="\t")
    assert gates.tolist() == lh.read_scores(folder).values.tolist() == [[0, 1], [0.25, 0.5]]
    assert json.loads((folder / "config.json").read_text()).keys() == {"sink_size", "recent_size"}
    (folder / "config.json").write_text(models := '{"model_type": "llama"}')
    with pytest.raises(lh.LensheadsError, match="left as it is"):
        lh.write_scores(scores, folder, format="duoattention", overwrite=True)
    assert (folder / "config.json").read_text() == models


@pytest.mark.parametrize(
    ("model", "options", "loads"),
    [
        ("unsloth/Llama-3.2-1B-Instruct", {}, "unsloth/Llama-3.2-1B-Instruct"),
        ("llama-3.2-1b-instruct", {}, "meta-llama/Llama-3.2-1B-Instruct"),
        ("tuned", {"model_name": "./tuned", "base_class": "llama-3.2-1b-instruct"}, "./tuned"),
    ],
)
def test_qrheads_configuration(tmp_path, model, options, loads):
    scores = scores_of(torch.arange(512).view(1, 16, 32), model=model)
    path = lh.write_scores(scores, tmp_path / "a.yaml", format="qrhead", k=np.int64(2), **options)
    assert yaml.safe_load(path.read_text()) == {
        "attn_head_set": "15-31,15-30",
        "model_base_class": "Llama-3.2-1B-Instruct",
        "model_name_or_path": loads,
    }
    assert lh.read_scores(path).top() == scores.top(2)


@pytest.mark.parametrize(
    ("values", "about", "format", "name", "message"),
    [
        ([[[0, 0]]], {}, "wu", "a.json", "HeadKV divides"),
        ([[[-1, 0]]], {}, "wu", "a.json", "HeadKV divides"),
        ([[[np.nan, 1]]], {"partial": True}, "wu", "a.json", "every head"),
        ([[[1, 1]], [[np.nan, 1]]], {}, "locos", "a.json", "line up"),
        ([[[0, 0]]], {"n_groups": 2}, "duoattention", "a", "same score"),
        ([[[0, 1]]], {"model": "openai-community/gpt2"}, "qrhead", "a.yaml", "runs only"),
        ([[[0, 1]]], {"model": "Qwen/Qwen2.5-7B-Instruct"}, "qrhead", "a.yaml", "another model"),
    ],
)
def test_an_export_that_would_not_work_is_refused(tmp_path, values, about, format, name, message):
    with pytest.raises(lh.LensheadsError, match=message):
        lh.write_scores(scores_of(values, **about), tmp_path / name, format=format)
    assert not list(tmp_path.iterdir())
