"""Needles and haystacks from files: our own fields, Wu's, and NoLiMa's needle sets."""

import random
import re
from pathlib import Path

from pydantic import BaseModel

from lensheads import files
from lensheads.aliases import Count
from lensheads.errors import FileError, LensheadsError, plain
from lensheads.formats.fields import ALIASES, answer_fields, need, several, tags_of, texts
from lensheads.formats.records import Record, read_records
from lensheads.inputs.items import Needle
from lensheads.inputs.tokens import FIRST_NAMES

_WU = {"needle": "fact", "real_needle": "answer"}
_SLOT = re.compile(r"\{(\d+|CHAR)\}")


class _Test(BaseModel):
    input_args: list[str] = []
    gold_answers: list[str] | str = []


class _NoLiMa(BaseModel):
    id: str
    fact: str
    questions: dict[str, str | None]
    tests: dict[str, _Test]
    character_set: list[str] = []
    distractors: dict[str, str] = {}


def read_needles(path: files.PathLike, *, seed: Count = 0) -> list[Needle]:
    """A NoLiMa set gives a needle for each test and kind of question; `seed` picks its names."""

    def build(record: Record) -> list[Needle]:
        if "tests" in record or "questions" in record:
            return _nolima(_NoLiMa.model_validate(record), plain(seed))
        need(record, "fact", "question")
        fields = texts(record, "fact", "question", "answer_prefix", "id") | answer_fields(record)
        return [Needle(**fields, rivals=several(record, "rivals"), tags=tags_of(record))]

    return read_records(path, ("fact", "question"), build, ALIASES | _WU)


def read_haystack(path: files.PathLike) -> str | list[str]:
    """A text file, a folder of .txt files, or numbered parts (`part1/`…), one for each needle."""
    folder = Path(path).expanduser()
    if not folder.is_dir():
        return files.read_text(folder)
    named = ((re.fullmatch(r"part(\d+)", p.name, re.IGNORECASE), p) for p in folder.iterdir())
    parts = {int(match[1]): part for match, part in named if match and part.is_dir()}
    first = 0 if 0 in parts else 1  # HeadKV counts from 0, and Wu from 1
    if missing := [n for n in range(first, first + len(parts)) if n not in parts]:
        raise FileError(
            f"{path} has no part{missing[0]}, so later parts would go to the wrong needle."
        )
    found = [_text_files(part) for _, part in sorted(parts.items()) or [(0, folder)]]
    with files.reading(path):
        size = sum(file.stat().st_size for part in found for file in part)
    if size > files.MAX_BYTES:
        raise FileError(f"{path} holds {size:,} bytes of text; the limit is {files.MAX_BYTES:,}.")
    haystacks = ["\n".join(map(files.read_text, part)) for part in found]
    return haystacks if parts else haystacks[0]


def _text_files(folder: Path) -> list[Path]:
    found = sorted(p for p in folder.glob("[!.]*") if p.suffix.lower() == ".txt")
    if not found:
        raise FileError(f"{folder} holds no .txt files.")
    return found


def _nolima(entry: _NoLiMa, seed: int) -> list[Needle]:
    needles = []
    for name, test in entry.tests.items():
        person = random.Random(f"{entry.id} {name} {seed}").choice(
            entry.character_set or FIRST_NAMES
        )
        slots = {"CHAR": person} | {str(i): arg for i, arg in enumerate(test.input_args, 1)}
        golds = [test.gold_answers] if isinstance(test.gold_answers, str) else test.gold_answers
        for kind, question in entry.questions.items():
            if not question:
                continue
            asks_who = "{CHAR}" in entry.fact and "{CHAR}" not in question
            if not golds and not asks_who:
                raise LensheadsError(f"Test {name!r} has no answer: no {{CHAR}} or gold_answers.")
            needle = Needle(
                fact=_filled(entry.fact, slots),
                question=_filled(question, slots),
                answer=_filled(golds[0], slots) if golds else person,
                aliases=[_filled(gold, slots) for gold in golds[1:]],
                rivals=[_filled(entry.distractors[kind], slots)]
                if kind in entry.distractors
                else (),
                id=f"{entry.id}-{name}-{kind}",
                tags={"kind": kind},
            )
            needles.append(needle)
    return needles


def _filled(text: str, slots: dict[str, str]) -> str:
    if unknown := [slot for slot in _SLOT.findall(text) if slot not in slots]:
        raise LensheadsError(f"The field 'input_args' has nothing for {{{unknown[0]}}}.")
    return _SLOT.sub(lambda slot: slots[slot[1]], text)
