"""The citation page in a browser: its numbers are the library's."""

from dataclasses import replace

import pytest
from browsing import MARKUP, PHONE, back, fits, near, shown, titled

import lensheads as lh
from lensheads.report.citation import entry_of, questions_page

pytest_plugins = ["browsing"]

PASSAGES = ["Ann has a cat.", MARKUP, "Bob is 14.", "北京很大。"]
TEXT = f"Notes: {' '.join(PASSAGES)} Age?"
REPLY = "Bob is 14. He <b>sings</b>."


@pytest.fixture(scope="module")
def cited(llama):
    return lh.cite(llama, TEXT, PASSAGES, answer=REPLY)


def word(tab, text):
    return tab.locator(f'#reply [data-position="{REPLY.index(text)}"]')


def assert_shows(tab, cited):
    order = cited.top(5)
    assert shown(tab, "#leaders .drop") == near(cited.drop[order])
    assert shown(tab, "#leaders .push") == near(cited.push[order])
    assert titled(tab, "#prompt span") == near(cited.drop)
    assert titled(tab, "[data-head]") == near(cited.heads(order[0]).values.flip(0).flatten())


@pytest.mark.parametrize("framed", [False, True])
def test_choosing_a_part_of_the_reply(visit, cited, framed):
    tab = visit(cited.explore(), framed=framed)
    assert tab.inner_text("#reply") == REPLY and tab.inner_text("#prompt") == f"<s>{TEXT}"
    assert_shows(tab, cited)
    word(tab, "ob").click()
    assert_shows(tab, cited.part("Bob"))
    word(tab, "14").click(modifiers=["Shift"])
    assert_shows(tab, cited.part("Bob is 14"))
    tab.select_option("#part", label="He <b>sings</b>.")
    assert_shows(tab, cited.part("He <b>sings</b>."))
    word(tab, "is").drag_to(word(tab, "4"), target_position={"x": 6, "y": 8})
    assert_shows(tab, cited.part("is 14"))


def test_choosing_a_source_and_a_head(visit, cited):
    typed = replace(cited, find_types=lambda: {"L1H2": "induction"})
    tab = visit(typed.part("14").explore(), size=PHONE)
    assert "induction" in tab.get_attribute('[data-head="L1H2"]', "title")
    part, source = cited.part("14"), cited.part("14").top(4)[-1]
    tab.locator(f'#prompt [data-source="{source}"]').dispatch_event("click")
    assert titled(tab, "[data-head]") == near(part.heads(source).values.flip(0).flatten())
    assert titled(tab, "#reply span") == near(cited.drop_by_token[:, source])
    tab.click('[data-head="L1H2"]')
    assert titled(tab, "#prompt span") == near([part.heads(i).values[1, 2] for i in range(4)])
    back(tab)
    assert titled(tab, "#prompt span") == near(part.drop)
    tab.select_option("#colour", "push")
    assert titled(tab, "#prompt span") == near(part.push) and fits(tab)


def test_several_questions_and_what_is_left_out(visit, llama, cited):
    versus = lh.cite(llama, TEXT, PASSAGES, answer="14", against="451")
    pushes = lh.cite(llama, TEXT, PASSAGES, answer="14", measure=0)
    entries = [entry_of(cited, "a"), entry_of(versus, MARKUP), entry_of(pushes, "c", cells=1)]
    tab = visit(questions_page(entries, "llama", 9), address="#part=0-3&source=99&head=L9H9")
    assert_shows(tab, cited.part("Bob"))
    assert "3 of the 9 questions" in tab.inner_text("header")
    tab.select_option("#question", "1")
    assert_shows(tab, versus)
    tab.select_option("#question", "2")
    assert titled(tab, "#prompt span") == near(pushes.push) and tab.is_visible("#map")
    assert "No drop was measured" in tab.inner_text("#notes")
    tab.click(f'#leaders [data-source="{pushes.top(2)[1]}"]')
    assert tab.is_visible("#no-heads") and not tab.is_visible("#map")
