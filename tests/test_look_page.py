import json
import re

import pytest
import torch
import typer
from browsing import CELL, MARKUP, PHONE, back, fits, near, shown, titled
from typer.testing import CliRunner

import lensheads as lh
from lensheads.cli.look import look as command
from lensheads.formats.prompts import read_prompt_file
from lensheads.inputs.text import visible
from lensheads.report import look as pages

pytest_plugins = ["browsing"]

TEXT = "Ann met Bob.\nThen Ann"
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def view(llama):
    return lh.look(llama, TEXT, "x", against="y")


@pytest.mark.parametrize("framed", [False, True])
def test_a_token_and_then_a_head_show_the_librarys_numbers(visit, view, framed):
    tab = visit(view.explore(), framed=framed)
    assert "x minus y (the target less its rival)" in tab.inner_text("#finding")
    tab.click('#prompt [data-position="9"]')
    scores, predicted = view.heads(9), view.predictions(9)["token"]
    assert tab.get_attribute("#prompt .chosen", "data-next") == visible(predicted[0])
    assert tab.locator("#predictions .token").count() == 5
    assert titled(tab, ".map td") == near(scores.values.flip(0).flatten())
    assert titled(tab, "#push .tokens span") == near(view.sources(position=9)["push"])

    [head] = scores.top(1)
    tab.click(f'.map [data-head="{head}"]')
    sources, writes = view.sources(head, 9), view.writes(head, 9, k=pages.TOKENS)
    assert shown(tab, "#total") == near([scores.values[head]])
    assert titled(tab, "#attention .tokens span") == near(sources["attention"])
    assert titled(tab, "#push .tokens span") == near(sources["push"])
    assert shown(tab, "#promotes .logit") == near(writes["promoted_logit"])
    assert shown(tab, "#suppresses .logit") == near(writes["suppressed_logit"])
    names = tab.locator("#promotes th").all_text_contents()
    assert names == list(map(visible, writes["promoted"]))
    assert titled(tab, "#along .tokens span") == near(view.pushes(head).values.sum(dim=1))
    back(tab)
    assert tab.inner_text("h2").startswith("All heads") and tab.input_value("#at") == "9"


def test_a_source_colours_the_map_and_the_pattern_chooses_a_position(visit, view):
    tab = visit(view.explore("L1H2", 12))
    heads = [(layer, head) for layer in (2, 1, 0) for head in range(4)]
    for kind in "attention", "push":
        tab.click(f'#{kind} [data-position="5"]')
        assert titled(tab, ".map td") == near(view.sources(h, 12)[kind][5] for h in heads)
    canvas, size = tab.locator("#pattern canvas"), len(view.ids)
    box = canvas.bounding_box()
    cell = {"x": 1.5 * box["width"] / size, "y": 3.5 * box["height"] / size}
    canvas.hover(position=cell)
    assert titled(tab, "#pattern canvas") == near([view.pattern("L1H2").values[3, 1]])
    canvas.click(position=cell)
    assert tab.input_value("#at") == "3" and tab.input_value("#colour") == "total"


def test_every_listed_head_has_its_tokens_and_others_say_how_to_get_them(visit, view, monkeypatch):
    monkeypatch.setattr(pages, "LEADERS", 2)
    tab = visit(view.explore())
    listed = tab.locator("[data-leader]").evaluate_all("b => b.map(b => b.dataset.leader)")
    assert set(tab.locator("[data-story]").all_inner_texts()) == set(listed)
    tab.click(f'[data-story="{listed[-1]}"]')
    assert tab.locator("#promotes").count()
    other = str(view.heads().top(3)[2])
    tab.select_option("#choice", other)
    assert f'.writes("{other}", {len(view.ids) - 1})' in tab.inner_text("#writes")


def test_a_page_that_is_cut_keeps_the_largest_cells_and_says_so(visit, llama, monkeypatch):
    monkeypatch.setattr(pages, "MOST_BYTES", 200_000)
    view = lh.look(llama, TEXT * 10)
    page = view.explore("L2H1", 100)
    assert len(re.search(r'id="data">(.*?)</script>', page.html, re.S)[1].encode()) < 201_000
    tab = visit(page)
    assert "holds 24 of the 211 positions" in tab.inner_text("header")
    titles = tab.locator("#attention .tokens span").evaluate_all("s => s.map(s => s.title)")
    values = {j: t.rpartition(": ")[2] for j, t in enumerate(titles)}
    kept = {j: float(value) for j, value in values.items() if value != "left out"}
    attention = view.pattern("L2H1").values[100]
    assert int(attention.argmax()) in kept and len(kept) < len(titles)
    assert list(kept.values()) == near(attention[list(kept)])
    assert "left out" in tab.inner_text("#attention-key")


def test_the_longest_whole_prompt_and_a_longer_one_stay_under_ten_megabytes(llama):
    ids = torch.randint(256, (1000,), generator=torch.Generator().manual_seed(0))
    for view in lh.look(llama, ids[:512]), lh.look(llama, ids, positions=slice(None)):
        assert 2e6 < len(view.explore()._repr_html_().encode()) < 10e6


@pytest.mark.parametrize("size", [CELL, PHONE])
def test_text_stays_text_and_the_page_fits(visit, llama, size):
    tab = visit(lh.look(llama, f"{MARKUP} 東京").explore("L0H0"), size=size)
    assert tab.text_content("#attention") == f"<s>{MARKUP} 東京" and fits(tab)
    tab.click("#to-all")
    assert fits(tab)


def test_types_edits_and_layers_without_heads(visit, loaded, monkeypatch):
    monkeypatch.setattr(
        "lensheads.circuits.head_types.type_labels", lambda _: {"L3H1": "induction"}
    )
    model = loaded("qwen3.5")
    with lh.removed(model, "L1H0"):
        view = lh.look(model, TEXT, positions=[2, 7])
    tab = visit(view.explore("L3H1"), address="#at=99&head=L3H1&colour=push&source=1")
    assert tab.inner_text("h2").startswith("L3H1 (induction)") and tab.input_value("#at") == "7"
    assert "L1H0" in tab.inner_text("header")
    tab.click('.map [data-head="L0H0"]')
    assert tab.inner_text("h2").startswith("All heads")


def run(*arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_command_writes_the_librarys_page(folder_of, view, tmp_path):
    out = tmp_path / "page.html"
    arguments = folder_of("llama"), TEXT, "--target", "x", "--against", "y", "--out", out
    done = run(*arguments)
    assert done.exit_code == 0 and str(view.heads().top(1)[0]) in done.output
    assert out.read_text(encoding="utf-8") == view.explore().html
    assert "exists" in str(run("no such model", *arguments[1:]).exception)
    done = run("max-digit", "3,9,1,4,2", "--out", out, "--overwrite", "--positions", "-2:")
    assert done.exit_code == 0 and "push toward '9'" in done.output


def test_the_command_reads_a_chat(llama, tmp_path, monkeypatch):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    monkeypatch.setattr(llama.tokenizer, "chat_template", template)
    monkeypatch.setattr("lensheads.cli.common.load", lambda *_: llama)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chat.json").write_text(json.dumps(CHAT))
    assert run("model", "chat.json").exit_code == 0
    assert (tmp_path / "look.html").read_text("utf-8") == lh.look(llama, CHAT).explore().html
    assert "Cannot read" in str(run("model", "missing.json").exception)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.json", "\ufeff" + json.dumps(CHAT, indent=1), CHAT),
        ("a.json", json.dumps({"model": "m", "messages": CHAT}), CHAT),
        ("a.jsonl", "\r\n".join(map(json.dumps, CHAT)), CHAT),
        ("a.txt", "one\r\ntwo \r\n", "one\ntwo "),
        ("a.jsonl", 2 * (json.dumps({"messages": CHAT}) + "\n"), "one chat"),
        ("a.json", '[{"from": "human", "value": "Hi"}]', 'needs a "role"'),
        ("a.md", "\n", "no prompt"),
    ],
)
def test_a_prompt_in_a_file(tmp_path, name, content, expected):
    (path := tmp_path / name).write_bytes(content.encode())
    if expected in (CHAT, "one\ntwo "):
        assert read_prompt_file(path) == expected
    else:
        with pytest.raises(lh.LensheadsError, match=expected):
            read_prompt_file(path)
