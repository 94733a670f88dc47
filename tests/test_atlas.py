"""The atlas: its scores, its command, and its page in a real browser."""

import pickle
import sys

import families
import pandas as pd
import pytest
import torch
from browsing import MARKUP, NOTEBOOK, PHONE, back, fits, near, shown, titled
from built import four_heads
from samples import assert_close

import lensheads as lh
from lensheads.cli import main
from lensheads.report import circuits as report

pytest_plugins = ["browsing"]

PAIRS = {"a": "b", "b": "c", "x": "c"}


@pytest.fixture(scope="module")
def atlas(llama):
    return lh.atlas(llama, sources="digits", pairs=PAIRS)


@pytest.fixture(scope="module")
def built():
    return four_heads()


@pytest.fixture
def ov(tmp_path, monkeypatch, capsys):
    def run(*words):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["lensheads", "ov", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or capsys.readouterr().out

    return run


def test_scores_are_those_of_each_heads_own_map(llama, atlas):
    for head in [(0, 1), (2, 3)]:
        cells = lh.ov_map(llama, head, sources="digits").token_only.values
        others = cells[~torch.eye(10, dtype=torch.bool)].view(10, 9)
        assert_close(atlas["copying"].values[head], (cells.diag() - others.amax(1)).mean())
        assert_close(atlas["suppression"].values[head], (others.amin(1) - cells.diag()).mean())
    alone = lh.relation_scores(llama, PAIRS)
    assert_close(atlas["your pairs"].margins.per_item, alone.margins.per_item)
    assert "too few pairs" in atlas.missing["capital"]
    frame = pickle.loads(pickle.dumps(atlas)).to_frame()
    assert frame["your pairs"].tolist() == alone.values.flatten().tolist()
    assert atlas.plot().layout.width <= 800


def test_only_some_heads(llama, atlas):
    some = lh.atlas(llama, ["L2H3", "L2H1"], sources="digits")
    assert some["copying"].values.isfinite().nonzero().tolist() == [[2, 1], [2, 3]]
    assert_close(some["copying"].values[2, 1::2], atlas["copying"].values[2, 1::2])


def test_the_command_swaps_its_own_files_only(ov, tmp_path, folder_of, toy):
    said = ov(folder_of("llama"), "--sources", "digits", "--pairs", "a:b,b:c")
    assert "your pairs" in said
    assert len(pd.read_csv(tmp_path / "ov" / "heads.csv")) == 12
    assert pd.read_csv(tmp_path / "ov" / "L2H3" / "diagonal_summary.csv").partner[1] == "c"
    (tmp_path / "ov" / "L2H3" / "mine.txt").write_text("notes")
    assert "maps of llama, and is left as it is" in ov("max-digit", "--head", 3)
    assert lh.ov_map(toy, 0, 3).verdict in ov("max-digit", "--head", 3, "--overwrite")
    left = [path.name for path in (tmp_path / "ov").glob("L*/*")]
    assert left == ["mine.txt"]
    assert not (tmp_path / "ov" / "heads.csv").exists()


def test_the_command_checks_before_it_loads(ov, tmp_path):
    (tmp_path / "ov").mkdir()
    (tmp_path / "ov" / "report.html").write_text("mine")
    assert "in the way" in ov("./no-such-model", "--overwrite")
    assert "source:partner" in ov("./no-such-model", "--pairs", "a:b,c")


def test_a_toys_page(visit, toy):
    tab = visit(lh.atlas(toy).explore(), size=NOTEBOOK)
    found, qk = lh.ov_map(toy, 0, 2), lh.qk_map(toy, 0, 2)
    tab.click('[data-head="L0H2"]')
    assert tab.inner_text("#verdict") == found.verdict
    assert titled(tab, "#token-position td") == near(found.position_mean.values.flatten())
    tab.select_option("#position", "5")
    assert titled(tab, "#token-only td") == near(found.token_only.values.flatten())
    assert titled(tab, "#token-position td") == near(found.token_position.values[2].flatten())
    assert titled(tab, "#position-only td") == near(found.position_only.values.flatten())
    assert titled(tab, "#qk-scores td") == near(qk.values.flatten())
    dotted = tab.locator("#token-only .best").evaluate_all("all => all.map(c => c.cellIndex - 1)")
    assert dotted == found.token_only.row_argmax.tolist()
    assert shown(tab, "#margins td:last-child") == near(found.token_only.margins)
    assert shown(tab, "#singular td:last-child") == near(found.token_only.singular_values[:6])
    assert shown(tab, "#to-answer td:last-child") == near(qk.attention_to_max)
    assert fits(tab)


def test_a_suppressor_is_red_and_leaders_are_ranked_by_strength(visit, built):
    tab = visit(lh.atlas(built).explore())
    assert titled(tab, ".map td") == [1, 0, -2, 0]
    assert tab.inner_text("#head").startswith("L0H0")
    tab.select_option("#colour", "suppression")
    assert titled(tab, ".map td") == [-1, 0, 2, 0]
    assert tab.locator("[data-leader]").first.get_attribute("data-leader") == "L0H2"
    tab.select_option("#colour", "successor")
    assert titled(tab, ".map td") == [0, 1, 0, 0]
    tab.click('[data-leader="L0H1"]')
    assert tab.inner_text("#verdict").startswith("Implements the successor relation: 8 of 8")


def test_the_address_holds_the_view(visit, llama, atlas):
    def state():
        menus = tab.input_value("#colour"), tab.input_value("#choice")
        return *menus, tab.inner_text("#verdict"), titled(tab, "#token-only td")

    def expected(colour, head, **tokens):
        found = lh.ov_map(llama, head, **tokens)
        return colour, head, found.verdict, near(found.token_only.values.flatten())

    tab = visit(atlas.explore("L1H2"))
    assert state() == expected("your pairs", "L1H2", pairs=PAIRS)
    tab.select_option("#colour", "copying")
    tab.click('[data-head="L2H0"]')
    tab.reload()
    assert state() == expected("copying", "L2H0", sources="digits")
    back(tab)
    assert state() == expected("copying", "L1H2", sources="digits")
    back(tab)
    assert state() == expected("your pairs", "L1H2", pairs=PAIRS)


def test_heads_are_coloured_and_named_by_type(visit, llama, atlas, monkeypatch):
    found = lh.head_types(llama)["induction"]
    [leader] = found.top(1)
    labels = {str(leader): "induction"}
    monkeypatch.setitem(vars(atlas.types), "labels", labels)  # a random model has no clear type
    tab = visit(atlas.explore(colour="induction"))
    assert titled(tab, ".map td") == near(found.values.flip(0).flatten())
    assert tab.inner_text("#head") == f"{leader} (induction)"
    with lh.removed(llama, "L0H0"):
        assert "induction" not in lh.atlas(llama, sources="digits")


def test_a_large_page_says_which_maps_it_leaves_out(visit, built, monkeypatch):
    monkeypatch.setattr(report, "_ALL_CELLS", 0)
    monkeypatch.setattr(report, "_FEWEST", 1)
    tab = visit(lh.atlas(built).explore("L0H0", colour="successor"))
    assert 'lh.ov_map(model, "L0H0", pairs="successor")' in tab.inner_text("#left-out")
    assert not tab.is_visible("#token-only")
    assert shown(tab, "#margins td:last-child") == [-1] * 8
    tab.click('[data-head="L0H1"]')
    assert tab.is_visible("#token-only")


def test_tokens_stay_text_and_a_phone_reaches_the_detail(visit):
    tokenizer = families.byte_tokenizer()
    tokenizer.add_tokens([MARKUP])
    model = lh.load(families.tiny("llama"), tokenizer=tokenizer)
    tab = visit(lh.atlas(model, sources=[MARKUP, *range(30)]).explore(), size=PHONE)
    assert MARKUP.replace(" ", "·") in tab.inner_text("#token-only")
    tab.click('[data-head="L1H1"]')
    assert abs(tab.locator("#head").bounding_box()["y"]) < 100
    assert fits(tab)


def test_maps_without_margins_still_have_a_page(visit, llama):
    tab = visit(lh.atlas(llama, "L1H2", sources="a", outputs=["b", "c"]).explore())
    assert tab.inner_text("#verdict").startswith("No verdict")
    assert len(titled(tab, "#token-only td")) == 2
