"""The pages in a real browser with no network, and the figures."""

import base64
import json
import re
from dataclasses import replace

import families
import pytest
import torch
from browsing import MARKUP, near, shown
from samples import ITEM, items

import lensheads as lh
from lensheads.models.pretrained import wrap
from lensheads.report.circuits import circuits_page
from lensheads.results.head import as_head

pytest_plugins = ["browsing"]


def test_explorer(visit, loaded):
    model = loaded("qwen3.5")
    item = replace(ITEM, context=f"{MARKUP}. {ITEM.context}", question=MARKUP, id=MARKUP)
    result = lh.score(model, [item, *items(2)], own_answers=True)
    tab = visit(result.explore())
    tab.click('[data-head="L1H2"]')
    assert shown(tab, "#ranks td:nth-child(2)") == near(s.values[1, 2] for s in result.values())

    tab.select_option("#item", "0")
    for key in ("ArrowUp", "ArrowUp", "ArrowLeft"):
        tab.locator('.map [tabindex="0"]').press(key)
    assert tab.inner_text("#head") == "L3H1"
    assert shown(tab, "#ranks td:nth-child(2)") == near(
        s.per_item[0, 3, 1] for s in result.values()
    )
    sums = lh.trace(model, item, [(3, 1)]).by_sentence()
    for view in ("question", "null", "answer", "write", "push"):
        assert shown(tab, f'[data-view="{view}"] b') == near(sums[view])
    assert tab.locator("#tokens tr.fact").count() == sums.fact.sum()
    assert MARKUP in "".join(tab.locator('[data-view="push"] span').all_text_contents())
    assert MARKUP in tab.inner_text("#asked")
    assert tab.locator("img").count() == 0

    tab.select_option("#detector", label="qrhead")
    tab.locator("#leaders button").first.click()
    assert tab.inner_text("#head") == str(result.take([0])["qrhead"].top(1)[0])
    assert tab.inner_text('[data-detector="qrhead"] td:nth-child(3)') == "1 of 8"


def test_a_long_context_keeps_the_page_small(visit):
    large = families.tiny(
        "llama", max_position_embeddings=9000, num_hidden_layers=6, num_attention_heads=12
    )
    model = wrap("long", large, families.byte_tokenizer())
    needle = lh.Needle(fact="The key is 7.", question="Key?", answer=7)
    result = lh.score(model, lh.needle_grid(model, [needle], lengths=8000, depths=[0.9, 1]))
    assert len(result.explore().html.encode()) < 10_000_000
    tab = visit(result.explore())
    assert "leading heads" in tab.inner_text("#kept")
    tab.select_option("#item", "0")
    assert tab.locator("#tokens tbody tr").count() < 15  # so the fact is near the top
    total = result.traces[0].only([as_head(tab.inner_text("#head"))])["question"].sum()
    assert [sum(shown(tab, '[data-view="question"] b'))] == near([total])
    before = tab.locator("#tokens span").count()
    tab.locator("#tokens button", has_text="more sentences").first.press("Enter")
    tab.locator("#tokens tr:focus button").press("Enter")
    assert 0 < before < tab.locator("#tokens span").count() < 8000


def test_circuits_page(visit, toy):
    maps, qks = ([f(toy, 0, head) for head in range(4)] for f in (lh.ov_map, lh.qk_map))
    tab = visit(circuits_page((1, 4), maps, qks))
    tab.click('[data-head="L0H3"]')
    tab.select_option("#position", label="5")
    assert tab.inner_text("#verdict") == maps[3].verdict

    def cells(name):
        titles = tab.locator(f"#{name} td").evaluate_all("cells => cells.map(cell => cell.title)")
        return [float(title.split(": ")[1]) for title in titles]

    assert cells("token-only") == near(maps[3].token_only.values.flatten())
    assert cells("token-position") == near(maps[3].token_position.values[2].flatten())
    assert cells("position-only") == near(maps[3].position_only.values.flatten())
    assert cells("qk-scores") == near(qks[3].values.flatten())
    assert shown(tab, "#margins td:last-child") == near(maps[3].token_only.margins)
    assert shown(tab, "#singular td:last-child") == near(maps[3].token_only.singular_values)


def test_heatmaps_hold_the_scores_on_a_centred_scale(loaded):
    scores = lh.score(loaded("qwen3.5"), ITEM)["locos"]
    [cells] = json.loads(scores.plot().to_json())["data"]
    drawn = torch.frombuffer(bytearray(base64.b64decode(cells["z"]["bdata"])), dtype=torch.float32)
    torch.testing.assert_close(drawn.view(4, 4), scores.values, equal_nan=True)
    assert cells["zmin"] == -cells["zmax"]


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
