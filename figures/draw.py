"""Rebuild the gallery: make figures"""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import lensheads as lh
from lensheads.report.circuits import circuits_page

HERE = Path(__file__).parent


def save(figure, name):
    print(lh.save_figure(figure, HERE / f"{name}.png", scale=1.5, overwrite=True).name)


def photograph(page, name, height):
    with sync_playwright() as driver, tempfile.TemporaryDirectory() as folder:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1280, "height": height})
        tab.goto(page.save(Path(folder) / "page.html").as_uri())
        tab.screenshot(path=HERE / f"{name}.png")


toy = lh.toys.max_digit()
maps, qks = ([view(toy, 0, head) for head in range(4)] for view in (lh.ov_map, lh.qk_map))
save(maps[0].plot(), "toy-ov")
save(maps[0].token_only.plot_margins(), "toy-margins")
save(qks[0].plot(), "toy-qk")
save(lh.attribute(toy, "37162", 7, against=6).plot(), "toy-attribution")
photograph(circuits_page((1, 4), maps, qks), "ov-page", 960)

gpt2 = lh.load("openai-community/gpt2")
save(lh.copy_scores(gpt2, "names").plot(), "gpt2-copy-scores")
save(lh.ov_map(gpt2, 9, 9).plot(), "gpt2-name-mover")

model = lh.load("HuggingFaceTB/SmolLM2-135M-Instruct")
fact = "The ferry leaves from the northern granite pier."
item = lh.Item(
    f"The harbour opens at dawn. Buses wait by the old market. {fact} Tickets are sold on board. "
    "Dogs must be kept on a lead. The last crossing is at dusk.",
    fact,
    "Where does the ferry leave from?",
    "northern granite pier",
    answer_prefix="The ferry leaves from the",
    id="ferry",
)
one = lh.score(model, item, own_answers=True)
photograph(one.explore(), "explorer", 790)
save(lh.trace(model, item, one["locos"].top(2) + one["qrhead"].top(1)).plot(), "trace")

detection, held_out = (
    lh.needle_grid(
        model, lh.builtin_needles("literal", count=12, split=s), lengths=170, depths=2, split=s
    )
    for s in ("detection", "held-out")
)
result = lh.score(model, detection, detectors=["wu", "qrhead", "locos", "effect"])
save(result.plot("Four detectors on SmolLM2-135M-Instruct, over 24 literal needles"), "detectors")
save(result["locos"].plot(against=result["qrhead"]), "locos-against-qrhead")
save(lh.knockout(model, held_out, result, ks=[0, 1, 2, 4, 8, 16]).plot(), "knockout")
