"""Items from a file: `context`, `fact`, `question`, and optionally `answer`, `answer_prefix`, `id`
and `group`. QRHead's questions are items too, whose fact is their gold documents.
"""

import json
from pathlib import Path
from typing import Any

from lensheads import files
from lensheads.errors import LensheadsError
from lensheads.files import PathLike
from lensheads.formats.questions import question_of
from lensheads.formats.records import Record, fact_of, need, read_records, texts
from lensheads.inputs.items import Item, as_items
from lensheads.inputs.text import numbered

REQUIRED = ("context", "fact", "question")


def read_items(path: PathLike) -> list[Item]:
    """Read JSON Lines, a JSON list, CSV or TSV. Answers stay text, as typed."""
    return read_records(path, REQUIRED, _items)


def _items(record: Record) -> list[Item]:
    if "paragraphs" in record:
        asked = question_of(record)
        if not asked.gold:
            raise LensheadsError("The field 'gt_docs' is missing or empty, so there is no fact.")
        context, spans = numbered(asked.documents)
        return [Item(context, [spans[index] for index in asked.gold], asked.question, id=asked.id)]
    fact = fact_of(need(record, *REQUIRED)["fact"])
    fields = texts(record, "context", "question", "answer", "answer_prefix", "id", "group")
    return [Item(fact=fact, **fields)]


def write_items(items: Any, path: PathLike, *, overwrite: bool = False) -> Path:
    """Write JSON Lines that `read_items` reads back."""
    items = as_items(items)
    if Path(path).suffix.lower() != ".jsonl":
        raise LensheadsError(f"Items are written as JSON Lines, so {path} must end in .jsonl.")
    names = ("id", "group", "question", "answer", "answer_prefix", "context")
    records = (
        {name: getattr(item, name) for name in names} | {"fact": item.spans} for item in items
    )
    text = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    return files.write_new(path, text, overwrite)
