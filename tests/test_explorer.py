"""A result's report in a real browser. Its numbers are compared with the result's own."""

import shlex
from dataclasses import replace

import families
import pytest
import torch
from browsing import CELL, MARKUP, NOTEBOOK, PHONE, back, fits, near, shown, titled
from samples import ITEM, items

import lensheads as lh
from lensheads.report.folder import add_knockout, write_report
from lensheads.report.page import Page
from lensheads.results.head import Head, as_head
from lensheads.results.head_types import HeadTypes

pytest_plugins = ["browsing"]

ITEM_SCORES, MEAN_SCORES = "#ranks .item.score", "#ranks .mean.score"
LONG_ID = "a-long-path/" * 8


@pytest.fixture(scope="module")
def sweep(llama):
    """Two kinds of needle, three of each, at two lengths and two depths."""
    needles = [
        lh.Needle(fact=f"Key {i} is 7{i}.", question="Key?", answer=answer, tags={"kind": kind})
        for i in range(3)
        for kind, answer in (("literal", f"7{i}"), ("inferred", "z"))
    ]
    grid = lh.needle_grid(llama, needles, "Rain fell. " * 40, lengths=[110, 140], depths=2)
    return lh.score(llama, grid)


def opened(path):
    return Page(path.read_text(encoding="utf-8"))


def test_each_column_holds_the_traces_numbers(visit, loaded):
    model = loaded("qwen3.5")
    item = replace(ITEM, context=f"{MARKUP}. {ITEM.context}", question=MARKUP, id=MARKUP)
    result = lh.score(model, [item, *items(2)], own_answers=True)
    tab = visit(result.explore())
    tab.click('[data-head="L1H2"]')
    for key in ("ArrowUp", "ArrowUp", "ArrowLeft"):
        tab.locator('.map [tabindex="0"]').press(key)
    assert tab.inner_text("#head") == "L3H1"
    assert shown(tab, ITEM_SCORES) == near(s.per_item[0, 3, 1] for s in result.values())
    sums = lh.trace(model, item, [(3, 1)]).by_sentence()
    for view in ("question", "null", "answer", "write", "push"):
        assert shown(tab, f'[data-view="{view}"] b') == near(sums[view])
    assert tab.locator("#tokens tr.fact").count() == sums.fact.sum()
    assert MARKUP in "".join(tab.locator('[data-view="push"] span').all_text_contents())
    assert MARKUP in tab.inner_text("#asked")
    assert tab.locator("img").count() == 0


def test_effect_has_its_column(visit, llama):
    result = lh.score(llama, ITEM, detectors=["locos", "effect"])
    tab = visit(result.explore(head="L0H1", detector="effect"))
    sums = lh.trace(llama, ITEM, "L0H1", effect=True).by_sentence()
    assert sums.effect.any()
    assert shown(tab, '[data-view="effect"] b') == near(sums.effect)


def test_a_few_items_open_on_the_first_ones_own_leader(visit, llama):
    result = lh.score(llama, items(3))
    tab = visit(result.explore())
    assert tab.inner_text("#head") == str(result.take([0])["locos"].top(1)[0])
    assert tab.inner_text('[data-detector="locos"] .item.rank').startswith("1 of")
    assert tab.locator(MEAN_SCORES).count() == 0


def test_a_mean_stands_apart_from_the_item_and_counts_no_dropped_ones(visit, llama):
    result = lh.score(llama, items(6))
    terms, records = result.terms.clone(), list(result.records)
    terms[:, :, 4], records[4] = torch.nan, replace(records[4], dropped="it was too long")
    result = replace(result, terms=terms, records=tuple(records))
    tab = visit(result.explore(head=(1, 2)))
    assert tab.locator("#ranks thead th").all_inner_texts() == ["On this item", "Mean of 5 items"]
    assert "1 dropped, because it was too long" in tab.inner_text("#lead")
    assert shown(tab, MEAN_SCORES) == near(s.values[1, 2] for s in result.values())
    tab.select_option("#item", "item-5")
    assert shown(tab, ITEM_SCORES) == near(s.per_item[-1, 1, 2] for s in result.values())


def test_ties_and_an_all_zero_map_are_explained(visit, llama):
    result = lh.score(llama, [ITEM, replace(ITEM, answer="zz", id="inferred")])
    terms = torch.zeros_like(result.terms)
    terms[0, 0, 0, 1, :3] = torch.tensor([0.5, 1, 1])
    tab = visit(replace(result, terms=terms).explore(detector="wu", head="L1H2"))
    assert tab.inner_text('[data-detector="wu"] .rank').startswith("=1 of")
    tab.click('[data-leader="L1H0"]')
    assert tab.inner_text('[data-detector="wu"] .rank').startswith("3 of")
    tab.select_option("#item", "inferred")
    assert "nothing to copy" in tab.inner_text("#map .reason")


def test_back_restores_every_menu_and_panel(visit, sweep):
    tab = visit(sweep.explore(head="L1H1", head_types={(1, 1): "induction"}))
    assert tab.inner_text("#head") == "L1H1 (induction)"

    def state():
        menus = tab.locator("select").evaluate_all("menus => menus.map(menu => menu.value)")
        return menus, tab.inner_text("body")

    states = []
    for menu, value in (("#filter", "kind:inferred"), ("#detector", "qrhead"), ("#map-of", "item")):
        states.append(state())
        tab.select_option(menu, value)
        assert state() != states[-1]
    last = state()
    tab.reload()
    assert state() == last
    while states:
        back(tab)
        assert state() == states.pop()


def test_types_come_from_the_settings_or_from_head_types(visit, sweep):
    noted = replace(sweep, settings=sweep.settings | {"head_types": {"L1H1": "sink"}})
    assert visit(noted.explore(head="L1H1")).inner_text("#head") == "L1H1 (sink)"
    scores = {"induction": lh.HeadScores("induction", torch.ones(1, 2, 4))}
    page = noted.explore(head="L1H1", head_types=HeadTypes("tiny", scores, [], [], []))
    assert visit(page).inner_text("#head") == "L1H1 (induction)"


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ({"head": "L9H9"}, "no head L9H9"),
        ({"detector": "locus"}, "locus"),
        ({"item": "nobody"}, "nobody"),
        ({"head_types": {"induction": ["L1H1"]}}, "a label to each head"),
    ],
)
def test_a_wrong_opening_view_is_refused(llama, option, cause):
    with pytest.raises(lh.LensheadsError, match=cause):
        lh.score(llama, ITEM).explore(**option)


def test_a_characters_bytes_and_long_ids(visit, llama):
    fact = "渡轮从码头出发。"
    asked = [lh.Item(f"港口开放。{fact}", fact, "哪里？", "码头", id=LONG_ID + n) for n in "ab"]
    result = lh.score(llama, asked)
    tab = visit(result.explore(head="L1H1", item=LONG_ID + "b"), size=PHONE)
    assert len(set(tab.locator("#item option").all_text_contents())) == 2
    assert LONG_ID + "b" in tab.inner_text("#asked")
    assert fits(tab)

    trace = result.traces[1].only([Head(1, 1)])
    push, write, weight = (trace[v][0, trace.fact].view(-1, 3) for v in ("push", "write", "answer"))
    mean_write = (write * weight).sum(dim=1) / weight.sum(dim=1)
    assert tab.locator('.fact [data-view="push"] span').all_inner_texts() == list(fact)
    assert titled(tab, '.fact [data-view="push"] span') == near(push.sum(dim=1))
    assert titled(tab, '.fact [data-view="write"] span') == near(mean_write)


def test_a_notebook_shows_the_map_and_the_table_together(visit, llama):
    frame = visit(lh.score(llama, ITEM).explore(), size=CELL, framed=True)
    heads, fact = (frame.locator(name).first.bounding_box() for name in (".map", "tr.fact"))
    assert heads["x"] + heads["width"] < fact["x"]
    assert max(box["y"] + box["height"] for box in (heads, fact)) < 780
    assert frame.is_visible("#tokens thead")
    assert fits(frame)


@pytest.mark.parametrize(("tag", "value"), [("kind", "inferred"), ("length", 140)])
def test_a_filter_gives_that_parts_ranking_intervals_and_grid(visit, sweep, tag, value):
    scores = sweep.where(**{tag: value})["locos"]
    tab = visit(sweep.explore())
    tab.select_option("#intervals select", f"{tag}:{value}")
    tab.click(f'[data-leader="{(head := scores.top(2)[1])}"]')
    assert tab.inner_text("#ranks thead th:last-child") == "Mean of 12 items"
    assert titled(tab, ".map td") == near(scores.values.flip(0).flatten())

    table, cells = scores.stability(), '[data-intervals="locos"] td:nth-child'
    ranges = [text.split(" to ") for text in tab.locator(f"{cells}(5)").all_inner_texts()]
    assert tab.locator(f"{cells}(2)").all_inner_texts() == table["head"].tolist()
    assert [float(low) for low, _ in ranges] == near(table["low"])
    assert [float(high) for _, high in ranges] == near(table["high"])
    stays = [float(text[:-1]) / 100 for text in tab.locator(f"{cells}(6)").all_inner_texts()]
    assert stays == pytest.approx(table["stability"].tolist(), abs=0.0051)
    assert scores.interval().scope in tab.inner_text('[data-intervals="locos"]')

    grid = scores.grid(head).frame.sort_values(["depth", "length"])
    assert shown(tab, "#grids section:last-child td") == near(grid.value)


def test_a_filter_without_detail_offers_to_trace_one_of_its_own_items(visit, sweep):
    literal = sweep.where(kind="literal").traces
    tab = visit(replace(sweep, traces=literal).explore(), address="#filter=kind:inferred")
    assert not tab.is_visible("#asked td")
    assert shlex.split(tab.inner_text("#command"))[-1] == sweep.where(kind="inferred").records[0].id


def test_knockout_curves_join_the_report_of_their_scores(visit, llama, sweep, tmp_path):
    folder = sweep.save(tmp_path / "run")
    options = {"ks": [0, 2], "controls": False}
    for mode in ("zero", "mean", "zero"):
        curves = lh.knockout(llama, items(2), {MARKUP: sweep["locos"]}, mode=mode, **options)
        add_knockout(folder, curves)
    tab = visit(opened(write_report(lh.read_result(folder), folder)), size=NOTEBOOK)
    tab.wait_for_function("document.querySelectorAll('.js-plotly-plot .gtitle').length === 2")
    drawn = tab.evaluate("[...document.querySelectorAll('.js-plotly-plot')].at(-1)._fullData")
    assert any(trace["name"].startswith("&lt;img") for trace in drawn)
    assert "Knockout curves" in tab.inner_text("nav")
    assert fits(tab)

    other = sweep.where(kind="literal")
    assert "Knockout curves" not in opened(write_report(other, folder)).html


def test_a_long_context_keeps_the_page_small(visit, llama, tmp_path):
    shape = {"num_hidden_layers": 6, "num_attention_heads": 12}
    large = families.tiny("llama", max_position_embeddings=9000, **shape)
    model = lh.load(large, tokenizer=families.byte_tokenizer())
    needle = lh.Needle(fact="The key is 7.", question="Key?", answer=7, id="it's")
    result = lh.score(model, lh.needle_grid(model, [needle], lengths=8000, depths=[0.9, 1]))
    curves = lh.knockout(llama, ITEM, {"mine": ["L0H0"]}, ks=[0, 1], controls=False)
    report = add_knockout(result.save(tmp_path / "my run"), curves)
    assert report.stat().st_size < 10_000_000

    tab = visit(Page(""))
    tab.goto(report.as_uri())
    assert tab.locator("#tokens tbody tr").count() < 15  # so the fact is near the top
    total = result.traces[0].only([as_head(tab.inner_text("#head"))])["question"].sum()
    assert [sum(shown(tab, '[data-view="question"] b'))] == near([total])
    before = tab.locator("#tokens span").count()
    tab.locator("#tokens button", has_text="more sentences").first.press("Enter")
    tab.locator("#tokens tr:focus button").press("Enter")
    assert 0 < before < tab.locator("#tokens span").count() < 8000

    assert 0 < tab.locator(".map .marked").count() < 60
    tab.locator(".map .marked").first.click()
    *start, folder, _, head, _, item = shlex.split(tab.inner_text("#command"))
    assert start == ["lensheads", "trace", result.settings["model"]]
    assert (folder, head, item) == (str(report.parent), tab.inner_text("#head"), "it's/8000/0.9")
