"""The retriever beside all heads and BM25: python benchmarks/retriever.py [MODEL]

Each question has ten one-sentence documents of one form. A "shared" question names its document's
subject. An "unshared" one asks by a country, while the document names only a city.
The heads are QRHead's top 16 on 24 detection questions of both kinds.
"""

import random
import re
import sys

from common import LARGER, seconds, table
from rank_bm25 import BM25Okapi

import lensheads as lh
from lensheads.inputs.text import numbered
from lensheads.sweeps.needles import filler

model = lh.load(sys.argv[1] if len(sys.argv) > 1 else LARGER)


def questions(split, sets):
    """Five questions of each kind for each set of documents."""
    asked = {"shared": [], "unshared": []}
    for seed in range(sets):
        needles = lh.builtin_needles("country", count=150, split=split, seed=seed)
        needles = list({needle.answer: needle for needle in needles}.values())
        random.Random(seed).shuffle(needles)
        documents = [needle.fact for needle in needles]
        for gold in random.Random(seed).sample(range(len(needles)), 5):
            texts = needles[gold].question, f"Which one comes from {needles[gold].answer}?"
            for kind, text in zip(asked, texts, strict=True):
                asked[kind].append(lh.Question(text, documents, [gold]))
    return asked


def as_item(question):
    context, spans = numbered(question.documents)
    return lh.Item(context, spans[question.gold[0]], question.question)


def bm25_accuracy(asked):
    """A tie for the top place counts as a fair draw."""

    def words(text):
        return re.findall(r"\w+", text.lower())

    total = 0
    for question in asked:
        scores = BM25Okapi(list(map(words, question.documents))).get_scores(
            words(question.question)
        )
        total += (scores[question.gold[0]] == scores.max()) / (scores == scores.max()).sum()
    return total / len(asked)


detection = [as_item(q) for asked in questions("detection", 3).values() for q in asked[:12]]
heads = lh.score(model, detection, progress=False)["qrhead"]
print("| questions | 16 heads | all heads | BM25 |")
for kind, asked in questions("held-out", 20).items():
    ours = [
        lh.Retriever(model, h).evaluate(asked, progress=False).recall(1) for h in (heads, "all")
    ]
    print(f"| {len(asked)} {kind} | {ours[0]:.0%} | {ours[1]:.0%} | {bm25_accuracy(asked):.0%} |")

sentences = filler()
documents = [" ".join(next(sentences) for _ in range(7)) for _ in range(20)]
retriever = lh.Retriever(model, heads)
routes = {
    "first question": lambda: (
        retriever.reset(),
        retriever.rank("Who mended the gate?", documents),
    ),
    "second question": lambda: retriever.rank("Where was it crowded last spring?", documents),
}
size = len(model.tokenizer.encode(numbered(documents)[0]))
table(f"20 documents, {size} tokens", seconds(routes), "first question")
