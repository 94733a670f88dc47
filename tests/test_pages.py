"""Figures, and their export as files."""

import base64
import json
import re

import pytest
import torch
from samples import ITEM

import lensheads as lh
from lensheads.plots.heads import heatmaps


def test_heatmaps_hold_the_scores_on_a_centred_scale(loaded):
    scores = lh.score(loaded("qwen3.5"), ITEM)["locos"]
    [cells] = json.loads(scores.plot().to_json())["data"]
    drawn = torch.frombuffer(bytearray(base64.b64decode(cells["z"]["bdata"])), dtype=torch.float32)
    torch.testing.assert_close(drawn.view(4, 4), scores.values, equal_nan=True)
    assert cells["zmin"] == -cells["zmax"]


@pytest.mark.parametrize("shape", [(1, 4), (30, 9), (32, 32), (80, 64)])
def test_heatmaps_fit_a_notebook(shape):
    panels = [lh.HeadScores(name, torch.ones(1, *shape), model="tiny") for name in "abcde"]
    figure = heatmaps(panels)
    assert figure.layout.title.text.endswith("of tiny")
    start, end = figure.layout.xaxis.domain
    margins = figure.layout.margin.l + figure.layout.margin.r
    assert figure.layout.width <= 800
    assert (end - start) * (figure.layout.width - margins) / shape[1] > 6  # pixels for a head


def test_labels_stay_text(llama):
    figure = lh.ov_map(llama, 0, 0, sources=["<", " ", "$"]).plot()
    assert figure.layout.yaxis.ticktext == ("&lt;", "·", "&#36;")


@pytest.mark.parametrize(
    ("ending", "start"), [("png", rb"\x89PNG"), ("svg", b"<svg"), ("pdf", b"%PDF")]
)
def test_export(chromium, toy, tmp_path, ending, start):
    pytest.importorskip("kaleido")
    path = lh.save_figure(lh.ov_map(toy, 0, 3).plot(), tmp_path / f"map.{ending}")
    assert re.match(start, path.read_bytes())


def test_export_without_chrome(toy, tmp_path, monkeypatch):
    pytest.importorskip("kaleido")
    monkeypatch.setenv("BROWSER_PATH", str(tmp_path / "no-chrome"))
    with pytest.raises(lh.LensheadsError, match="need Chrome or Chromium"):
        lh.save_figure(lh.ov_map(toy, 0, 3).plot(), tmp_path / "map.png")
