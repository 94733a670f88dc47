"""A relation as token ids: from the name of a ready one, or from the user's own pairs."""

import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any, TypeAlias

from lensheads.circuits.sources import within_limit
from lensheads.errors import LensheadsError, check_choice, plain
from lensheads.inputs.text import counted, shorten, visible
from lensheads.inputs.vocabulary import Vocabulary

if TYPE_CHECKING:
    # The name of a ready relation, a dict from source to partner, or (source, partner) pairs.
    Pairs: TypeAlias = str | Mapping[Any, Any] | Iterable[tuple[str | int, str | int]]
else:  # as in aliases.py
    Pairs = Any


@dataclass(frozen=True)
class Relation:
    name: str | None  # of a ready one
    sources: list[int]
    partners: list[int]  # one for each source

    @classmethod
    def of(cls, vocabulary: Vocabulary, pairs: Pairs) -> "Relation":
        if isinstance(pairs, str):
            name, partner_of = pairs, _ready(vocabulary, pairs)
        else:
            name, partner_of = None, _own(vocabulary, pairs)
        if len({*partner_of, *partner_of.values()}) < 2:
            raise LensheadsError("A relation needs pairs, with two or more tokens among them.")
        return cls(name, within_limit(list(partner_of)), list(partner_of.values()))

    @property
    def tokens(self) -> list[int]:
        """The tokens that are compared: partners first, so that a map has them on its diagonal."""
        return list(dict.fromkeys(self.partners + self.sources))

    @property
    def phrase(self) -> str:
        return f"the {self.name} relation" if self.name else "this relation"

    def describe(self, vocabulary: Vocabulary) -> str:
        first = "→".join(visible(vocabulary.label(ids[0])) for ids in (self.sources, self.partners))
        kind = f"{self.name} pair" if self.name else "pair"
        return f"{counted(len(self.sources), kind)} such as {first}"


@cache
def ready_relations() -> dict[str, dict[str, str]]:
    text = (files("lensheads.circuits") / "relations.toml").read_text(encoding="utf-8")
    return {
        name: {f" {a}": f" {b}" for a, b in (pair.split(":") for pair in pairs.split())}
        for name, pairs in tomllib.loads(text).items()
    }


def _ready(vocabulary: Vocabulary, name: str) -> dict[int, int]:
    spelled = name.replace("-", " ").replace("_", " ")
    check_choice("relation", spelled, ready_relations())
    partner_of = {}
    for source, partner in ready_relations()[spelled].items():
        with suppress(LensheadsError):
            partner_of[vocabulary.one(source)] = vocabulary.one(partner)
    unknown = getattr(vocabulary.model.tokenizer, "unk_token_id", None)
    partner_of = {a: b for a, b in partner_of.items() if unknown not in (a, b)}
    if len(partner_of) < 2:
        raise LensheadsError(
            f"The {spelled} relation has too few pairs whose words are single tokens on this model."
        )
    return partner_of


def _own(vocabulary: Vocabulary, given: Pairs) -> dict[int, int]:
    pairs = given.items() if hasattr(given, "items") else plain(given)
    partner_of: dict[int, int] = {}
    for pair in pairs if isinstance(pairs, Iterable) else [pairs]:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise LensheadsError(
                "Give pairs as a dict such as {' one': ' two'}, or name a ready relation "
                f"({', '.join(ready_relations())}). {shorten(repr(pair))} is not a pair."
            )
        source, partner = map(vocabulary.one, pair)
        if partner_of.setdefault(source, partner) != partner:
            raise LensheadsError(f"The source {vocabulary.label(source)!r} has two partners.")
    return partner_of
