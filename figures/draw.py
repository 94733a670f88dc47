"""Rebuild the gallery: make figures"""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import lensheads as lh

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
save(lh.ov_map(toy, "L0H3").plot(), "toy-ov")
save(lh.ov_map(toy, "L0H3").token_only.plot_margins(), "toy-margins")
save(lh.qk_map(toy, "L0H3").plot(), "toy-qk")
save(lh.attribute(toy, "37162", 7, against=6).plot(), "toy-attribution")

gpt2 = lh.load("openai-community/gpt2")
names = [" Mary", " John", " Tom", " Anna", " Paul", " Sarah"]
save(lh.ov_map(gpt2, "L9H9", sources=names).plot(), "gpt2-name-mover")
photograph(lh.atlas(gpt2).explore("L9H1", colour="successor"), "atlas", 900)

text = "When Mary and John went to the store, {} gave a drink to"
photograph(lh.look(gpt2, text.format("John")).explore("L9H9"), "look", 860)
asked = gpt2, text.format("John"), " Mary"
pair = {"against": " John", "baseline": text.format("Mary")}
save(lh.patch(*asked, **pair).plot(against=lh.attribute(*asked, **pair)), "direct-and-total")
logits = lh.patch(*asked, **pair, into="logits")
queries = lh.patch(*asked, **pair, into=["L9H9", "L9H6", "L10H0"], via="query")
values = lh.patch(*asked, **pair, into=queries.top(4), via="value")
save(lh.diagram(logits, queries, values, k=5), "diagram")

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

passages = [
    "The Harbour Museum opened in 1987, in a former customs house.",
    "Its café is on the second floor, and closes at five.",
    "A ticket to the museum costs 14 euros.",
    "The ferry to the island takes 45 minutes.",
    "The museum's best-known exhibit is a Viking sword.",
]
question = "When did the museum open, and what does a ticket cost?"
chat = [{"role": "user", "content": "\n".join(passages) + "\n\n" + question}]
photograph(lh.cite(model, chat, passages, max_tokens=40).part("1987").explore(), "cite", 700)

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
