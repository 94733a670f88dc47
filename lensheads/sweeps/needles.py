"""Built-in needles and filler, drawn with a seed from `tasks.toml`."""

import random
import re
import tomllib
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from lensheads.errors import check_choice, check_count
from lensheads.inputs.items import Needle

SPLITS = ("detection", "held-out")
KINDS = ("literal", "inferred")
RIVALS = 2


def builtin_needles(
    kind: str = "both", *, count: int = 20, split: str = "detection", seed: int = 0
) -> list[Needle]:
    """Needles with two rivals each. A task's "detection" and "held-out" splits share nothing.

    `kind` is "literal", "inferred" (the answer is not in the context), "both", or one task's name.
    """
    tasks = _source()["tasks"]
    check_choice("kind of needle", kind, ["both", *KINDS, *tasks])
    check_choice("split", split, SPLITS)
    half, draw = slice(SPLITS.index(split), None, 2), random.Random(f"{kind} {split} {seed}")
    adjectives, nouns = _source()["adjectives"].split(), _source()["nouns"].split()[half]
    subjects = [(adjective, noun) for adjective in adjectives for noun in nouns]
    kinds = [
        [name for name, task in tasks.items() if wanted in (name, task["kind"])]
        for wanted in (KINDS if kind == "both" else [kind])
    ]

    needles = []
    for i, subject in enumerate(
        draw.sample(subjects, check_count("count", count, 1, len(subjects)))
    ):
        turn, which = divmod(i, len(kinds))
        name = kinds[which][turn % len(kinds[which])]
        task = tasks[name]
        others = zip(
            draw.sample([word for word in adjectives if word != subject[0]], RIVALS),
            draw.sample([word for word in nouns if word != subject[1]], RIVALS),
            strict=True,
        )
        values = draw.sample(task["values"].split()[half], 1 + RIVALS)
        pairs = [value.replace("_", " ").split("=") for value in values]
        fact, *rivals = (
            task["fact"].format(subject=" ".join(thing), value=pair[0])
            for thing, pair in zip([subject, *others], pairs, strict=True)
        )
        needle = Needle(
            fact=fact,
            question=task["question"].format(subject=" ".join(subject)),
            answer=pairs[0][-1],
            answer_prefix=task["answer_prefix"].format(subject=" ".join(subject)),
            rivals=rivals,
            id=f"{name}-{'-'.join(subject)}",
            tags={"kind": task["kind"], "task": name},
        )
        needles.append(needle)
    return needles


def filler(split: str = "detection", seed: int = 0) -> Iterator[str]:
    """Varied sentences without end, none of which holds a built-in answer."""
    words: dict[str, Sequence[str]] = _source()["filler"]
    draw = random.Random(f"filler {split} {seed}")

    def fill(slot: re.Match[str]) -> str:
        choice = draw.choice(words[slot[1].lower()])
        return choice.capitalize() if slot[1].istitle() else choice

    while True:
        yield re.sub(r"\{(\w+)\}", fill, draw.choice(words["forms"]))


@cache
def _source() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("tasks.toml").read_text(encoding="utf-8"))
