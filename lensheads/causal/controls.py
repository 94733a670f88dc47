"""The controls of a knockout: is the damage particular to these heads, and to retrieval?"""

import random
from collections.abc import Sequence
from typing import Any

from lensheads.inputs.items import Item
from lensheads.inputs.reading import Tokenized, read_prompts
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.adapter import ModelAdapter
from lensheads.results.head import Head

# The first sentence of a passage stands for the context; the loss is taken over the rest.
PASSAGES = [
    (
        "Bread begins with very little.",
        " Flour, water and salt are mixed into a dough, and yeast is added to make it rise. As the "
        "yeast feeds on sugars in the flour, it gives off a gas that is trapped in thousands of "
        "small bubbles. The baker then shapes the loaf, lets it rest in a warm place, and puts it "
        "into a hot oven until the crust turns brown.",
    ),
    (
        "The train was late again.",
        " She sat down on a bench, opened her book and tried to read, but the same page would not "
        "make sense. People around her were checking their phones and complaining to one another. "
        "When the lights finally appeared at the far end of the platform, she realised that she "
        "had left her ticket on the kitchen table.",
    ),
    (
        "Prices rose more slowly last month.",
        " According to figures released on Tuesday, the cost of food and fuel fell for the first "
        "time in more than a year. Economists said that the central bank was now unlikely to raise "
        "interest rates at its next meeting, although some warned that it was too early to tell "
        "whether the trend would continue.",
    ),
]

# A search checks its choices on other text, so that the passages above stay a fair control.
GUARD_PASSAGES = [
    (
        "The river had risen overnight.",
        " By morning the lower fields were under water, and the farmer had moved his sheep to the "
        "hill behind the church. Nobody in the village could remember a wetter spring, although "
        "the older people said that it had been worse when they were children.",
    ),
    (
        "A battery stores energy in chemical form.",
        " When it is connected to a circuit, electrons flow from one end to the other, and that "
        "current can light a lamp or turn a motor. Over time the materials inside are used up, "
        "so the battery must be charged again or thrown away.",
    ),
]

# Questions that a model answers from its weights: (question, answer_prefix, answer).
RECALL = [
    ("What is the capital of France?", "The capital of France is", "Paris"),
    ("What is the capital of Japan?", "The capital of Japan is", "Tokyo"),
    ("Which day follows Monday?", "The day after Monday is", "Tuesday"),
    ("Which month follows March?", "The month after March is", "April"),
    ("What is the opposite of hot?", "The opposite of hot is", "cold"),
    ("What is the largest planet?", "The largest planet is", "Jupiter"),
    ("Who wrote Hamlet?", "Hamlet was written by William", "Shakespeare"),
    ("What do bees make?", "Bees make", "honey"),
    ("What is water made of?", "Water is made of hydrogen and", "oxygen"),
    ("What is the largest ocean?", "The largest ocean is the", "Pacific"),
    ("Which language is spoken in Brazil?", "People in Brazil speak", "Portuguese"),
    ("What does the Earth orbit?", "The Earth orbits the", "Sun"),
]


def text_controls(model: Any, passages: Sequence[tuple[str, str]] = PASSAGES) -> list[Tokenized]:
    vocabulary, controls = Vocabulary(model), []
    for opening, rest in passages:
        start = len(vocabulary.bos() + vocabulary.split(opening))
        ids = (vocabulary.bos() + vocabulary.split(opening + rest))[: vocabulary.window]
        controls.append(Tokenized(ids[: start + 1], start, target=ids[start + 1 :]))
    return controls


def recall_controls(model: Any, template: Any) -> list[Tokenized]:
    context = "Here is a quiz. Answer from memory."
    items = [Item(context, "quiz", q, answer, answer_prefix=p) for q, p, answer in RECALL]
    return read_prompts(model, items, template)


def random_heads(adapter: ModelAdapter, top: Sequence[Head], seed: int) -> list[Head]:
    """For each top head, another from its layer, or from the nearest layer that has one left."""
    pool = [Head(layer, head) for layer in adapter.layers for head in range(adapter.n_heads)]
    random.Random(seed).shuffle(pool)
    taken = set(top)
    pool = [head for head in pool if head not in taken]
    drawn = []
    for head in top[: len(pool)]:
        drawn.append(min(pool, key=lambda other: abs(other.layer - head.layer)))
        pool.remove(drawn[-1])
    return drawn
