"""Pages in a real browser with no network. A test module gets the fixtures with

    pytest_plugins = ["browsing"]

PYTEST_DONT_REWRITE, since the helpers are imported before that line is read.
"""

import pytest

DESKTOP, NOTEBOOK, PHONE = (1280, 800), (850, 800), (390, 800)
CELL = (676, 800)  # what JupyterLab leaves of NOTEBOOK for an output, with our own margins
MARKUP = "<img src=x onerror=alert(1)></script><b>{{ 7 }}</b>"


@pytest.fixture(scope="module")
def browser(chromium):
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """visit(page) opens a Page and returns the tab, or with `framed`, the frame that a notebook
    would show. Any error, dialog or request to the network fails the test.
    """
    problems = []
    context = browser.new_context(offline=True)
    context.set_default_timeout(20_000)
    tab = context.new_page()
    tab.on("console", lambda message: problems.append(message.text))
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("dialog", lambda dialog: (problems.append(dialog), dialog.dismiss()))
    tab.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))

    def go(page, *, size=DESKTOP, address="", framed=False):
        path = tmp_path / "page.html"
        cell = f'<!doctype html><meta charset="utf-8">{page._repr_html_()}'
        path.write_text(cell if framed else page.html, encoding="utf-8")
        tab.set_viewport_size({"width": size[0], "height": size[1]})
        tab.goto("about:blank")
        tab.goto(path.as_uri() + address)
        return tab.frames[1] if framed else tab

    yield go
    context.close()
    assert not problems, problems


def shown(tab, selector):
    """The numbers that these elements show."""
    return [float(text) for text in tab.locator(selector).all_inner_texts()]


def titled(tab, selector):
    """The numbers in these elements' tooltips."""
    titles = tab.locator(selector).evaluate_all("nodes => nodes.map(node => node.title)")
    return [float(title.rpartition(": ")[2]) for title in titles]


def near(values):
    """Equal to the three digits that a page shows."""
    return pytest.approx([float(value) for value in values], rel=6e-3, abs=1e-8)


def back(tab):
    """Press Back, and wait until the page has followed."""
    tab.evaluate(
        "new Promise(done => { addEventListener('hashchange', () => done()); history.back() })"
    )


def fits(tab):
    """Whether the page needs no sideways scrolling."""
    return tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
