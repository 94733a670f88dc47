"""Items from a file: our own fields, SQuAD's, or questions whose fact is their gold paragraphs."""

import json
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path

from lensheads import files
from lensheads.aliases import Items
from lensheads.errors import LensheadsError
from lensheads.files import PathLike
from lensheads.formats.fields import ALIASES, answer_fields, fact_of, need, tags_of, texts
from lensheads.formats.questions import question_of
from lensheads.formats.records import Record, Skipped, read_records
from lensheads.formats.squad import NO_ANSWER, is_squad, squad_items
from lensheads.inputs.items import Item, as_items
from lensheads.inputs.text import numbered

REQUIRED = ("context", "fact", "question")
_TEXTS = ("question", "answer_prefix", "against", "system", "group")


def read_items(path: PathLike) -> list[Item]:
    """Read JSON Lines, a JSON list, CSV or TSV; or SQuAD, MuSiQue or QRHead's questions.

    Answers stay text, as typed. A warning counts the questions that have no answer, no gold
    paragraph or nothing but fact in their context, which are skipped.
    """
    return read_records(path, REQUIRED, _items, ALIASES)


def write_items(items: Items, path: PathLike, *, overwrite: bool = False) -> Path:
    """Write JSON Lines from which `read_items` gives equal items."""
    listed = as_items(items)
    if Path(path).suffix.lower() != ".jsonl":
        raise LensheadsError(f"Items are written as JSON Lines, so {path} must end in .jsonl.")
    return files.write_new(path, b"".join(map(_line, listed)), overwrite)


def _items(record: Record) -> Iterable[Item | Skipped]:
    if is_squad(record):
        return squad_items(record)
    if "paragraphs" in record and "fact" not in record:
        return [_of_paragraphs(record)]
    need(record, *REQUIRED)
    named = texts(record, "context", "id", *_TEXTS) | answer_fields(record)
    return [Item(fact=fact_of(record), tags=tags_of(record), **named)]


def _of_paragraphs(record: Record) -> Item | Skipped:
    asked = question_of(record)
    if "gt_docs" not in record and not any("is_supporting" in p for p in record["paragraphs"]):
        raise LensheadsError("There is no fact: neither 'gt_docs' nor 'is_supporting' is given.")
    if record.get("answerable") is False:
        return NO_ANSWER
    if not asked.gold:
        return Skipped("with no gold paragraph")
    context, spans = numbered(asked.documents)
    named = texts(record, *_TEXTS) | answer_fields(record)
    return Item(context, [spans[i] for i in asked.gold], id=asked.id, tags=tags_of(record), **named)


def _line(item: Item) -> bytes:
    names = sorted(
        (field.name for field in fields(item)), key="context".__eq__
    )  # the long one last
    record = {name: value for name in names if (value := getattr(item, name))}
    if (item.answer or "").startswith("["):  # as bare text, it could be taken for a list
        record["answer"] = [item.answer]
    return f"{json.dumps(record, ensure_ascii=False)}\n".encode(errors="backslashreplace")
