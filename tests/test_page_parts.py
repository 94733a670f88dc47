"""What all pages share, on a small page whose numbers are known."""

import re
import zlib

import pandas as pd
import plotly.graph_objects as go
import pytest
from browsing import MARKUP, NOTEBOOK, PHONE, back, fits, titled

from lensheads.report.page import Page, figures_page
from lensheads.report.sections import Section

pytest_plugins = ["browsing"]

BODY = """
document.querySelector("aside").append(make("select", {name: "unit"}, new Option("a"), new Option("b")));
const paint = headPanel(document.querySelector("aside")), run = tokenRun(data.tokens);
holdView(
  (asked) => ({
    head: pick(asked.head, headNames()),
    unit: pick(asked.unit, ["a", "b"]),
    at: pick(asked.at, range(data.tokens.length)),
  }),
  ({ head, unit, at }) => {
    paint({ values: data.scores, unit, chosen: head });
    const options = { chosen: at, choose: (at) => go({ at }), weights: data.weights };
    document.querySelector("main").replaceChildren(
      make("h2", {}, `${headTitle(head)} ${unit} ${at}`), run.draw(data.values, options));
  });
"""  # noqa: E501


def small_page(tokens=("a", " b"), values=None, start=None, **more):
    data = {"layers": 2, "heads": 3, "scores": [1, 3, 0, 3, -2, 0.5], "tokens": list(tokens)}
    data |= {"values": values or [1] * len(tokens)} | more
    page = Page.render("base.html", data=data, start=start, summary="L0H1 leads.")
    return Page(page.html.replace("</body>", f"<script>{BODY}</script></body>"), page.summary)


def lefts(tab):
    spans = tab.locator(".tokens span")
    return spans.evaluate_all("spans => spans.map(span => span.getBoundingClientRect().left)")


@pytest.mark.parametrize("framed", [False, True])
def test_back_restores_the_menus_and_the_panels(visit, framed):
    tab = visit(small_page(start={"head": "L1H2"}), framed=framed)
    assert tab.inner_text("h2") == "L1H2 a 0"
    tab.click('[data-head="L0H1"]')
    tab.select_option("select", "b")
    tab.click('[data-position="1"]')
    assert tab.inner_text("h2") == "L0H1 b 1"
    for heading in ("L0H1 b 0", "L0H1 a 0", "L1H2 a 0"):
        back(tab)
        assert tab.inner_text("h2") == heading
        assert tab.input_value("select") == heading.split()[1]
        assert tab.get_attribute('.map [aria-selected="true"]', "data-head") == heading[:4]


def test_a_link_a_reload_and_a_return_keep_the_view(visit):
    tab = visit(small_page(start={"head": "L1H2"}), address="#head=L1H0&unit=nonsense")
    assert tab.inner_text("h2") == "L1H0 a 0"
    tab.select_option("select", "b")
    tab.reload()
    assert (tab.inner_text("h2"), tab.input_value("select")) == ("L1H0 b 0", "b")
    tab.goto("about:blank")
    tab.go_back()
    assert (tab.inner_text("h2"), tab.input_value("select")) == ("L1H0 b 0", "b")


def test_tied_heads_share_a_rank_and_types_are_named(visit):
    tab = visit(small_page(types={"L1H0": MARKUP}))
    leaders = [" ".join(text.split()) for text in tab.locator(".heads button").all_inner_texts()]
    assert leaders == ["=1 L0H1 3", f"=1 L1H0 3 {MARKUP}", "3 L0H0 1", "4 L1H2 0.5", "L1H1 -2"]


@pytest.mark.parametrize(("lowest", "start"), [(-1, "-2"), (0, "0")])
def test_a_scale_has_a_negative_half_only_where_values_do(visit, lowest, start):
    tab = visit(small_page(scores=[lowest, 2, 1, 1, 1, 1]))
    assert tab.inner_text(".scale").split() == [start, "2"]


def test_a_characters_tokens_are_added_together(visit):
    tokens, values = ["北", "", "", "京", "", "e", "\u0301", "👩", "\u200d", "🚀"], list(range(10))
    tab = visit(small_page(tokens, values))
    assert tab.locator(".tokens span").all_inner_texts() == ["北", "京", "e\u0301", "👩\u200d🚀"]
    assert titled(tab, ".tokens span") == [3, 7, 11, 24]
    tab = visit(small_page(["北", ""], [1, 5], weights=[3, 1]))
    assert titled(tab, ".tokens span") == [2]


def test_arabic_is_joined_and_runs_right_to_left(visit):
    def width(tab):
        spans = tab.locator(".tokens span")
        return sum(spans.evaluate_all("s => s.map(span => span.getBoundingClientRect().width)"))

    text = "NFL يستضيف ملعب جميل"
    whole = width(visit(small_page([text])))
    tab = visit(small_page([text[:3], *text[3:]]))
    assert lefts(tab) == sorted(lefts(tab), reverse=True)
    assert width(tab) == pytest.approx(whole, abs=1)  # separate letters are far wider


def test_lines_break_between_words_only(visit):
    tab = visit(small_page([" 1", "9", ",", "8", "4", "0", " har", "bo", "ur"] * 40), size=PHONE)
    spans = tab.locator(".tokens span")
    lines = spans.evaluate_all("s => s.map(span => [...span.getClientRects()].at(-1).top)")
    breaks = [i for i in range(1, len(lines)) if lines[i] > lines[i - 1]]
    assert len(breaks) > 5
    assert {i % 9 for i in breaks} <= {0, 6}


def test_on_a_phone_a_choice_brings_its_detail_into_view(visit):
    tab = visit(small_page(layers=40, scores=[1] * 120), size=(390, 500))
    assert tab.locator("h2").bounding_box()["y"] > 500
    tab.click('[data-head="L39H1"]')
    assert 0 <= tab.locator("h2").bounding_box()["y"] < 50
    assert fits(tab)


def test_a_printed_page_keeps_its_colours(visit):
    tab = visit(small_page())
    streams = re.findall(rb"stream\n(x.*?)\nendstream", tab.pdf(print_background=False), re.S)
    assert any(b".1294 .4 .6745 rg" in zlib.decompress(stream) for stream in streams)  # the blue


def test_a_notebook_that_drops_the_frame_shows_the_summary(visit):
    tab = visit(small_page(), framed=True).page
    assert not tab.is_visible("text=L0H1 leads.")
    tab.evaluate("document.querySelectorAll('iframe, style').forEach(node => node.remove())")
    assert tab.is_visible("text=L0H1 leads.")


def test_a_page_of_figures_holds_plotly_once(visit):
    figure = go.Figure(go.Bar(y=[1, 2, 3]), {"width": 800})
    table = pd.DataFrame({MARKUP: [MARKUP, None], "value": [0.12345, float("nan")]})
    inner = Section("Inner", [figure, table])
    page = figures_page("Title", [Section(MARKUP, [MARKUP, figure, inner])])
    assert len(page.html) < 2_500_000
    assert len(figures_page("Title", [Section("Table", [table])]).html) < 50_000
    tab = visit(page, size=NOTEBOOK)
    tab.wait_for_function("document.querySelectorAll('.bars .point').length === 6")
    assert tab.locator("h2, h3").all_inner_texts() == [MARKUP, "Inner"]
    assert tab.locator("td").all_inner_texts() == [MARKUP, "0.123", "–", "–"]
    assert fits(tab)
