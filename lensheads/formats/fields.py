"""A record's fields as values. A table's cell may hold a list or a dict, as pandas writes one."""

import ast
import json
import re
from typing import Any

from lensheads.errors import LensheadsError
from lensheads.formats.records import Record
from lensheads.formats.stream import JSON, Number
from lensheads.inputs.text import shorten

ALIASES = {"answer_aliases": "aliases"}

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_BRACKETED = re.compile(r"\[.*\]|\(.*\)", re.S)


def need(record: Record, *names: str) -> dict[str, Any]:
    for name in names:
        if name not in record:
            raise LensheadsError(f"The field {name!r} is missing or empty.")
    return {name: record[name] for name in names}


def texts(record: Record, *names: str) -> dict[str, Any]:
    """These optional fields, with JSON numbers as plain text."""
    return {name: _text(name, record[name]) for name in names if name in record}


def several(record: Record, name: str) -> list[str]:
    """An optional field that holds one text or a list of them."""
    value = written(record.get(name, []))
    if isinstance(value, str) and re.match(r"""\[(['"]|np\.)""", value) and value.endswith("]"):
        raise LensheadsError(f"The field {name!r} holds a broken list: {shorten(value)}")
    return [_text(name, part) for part in (value if isinstance(value, list) else [value])]


def answer_fields(record: Record) -> dict[str, Any]:
    """`answer` and `aliases`. Of several right answers, the first is the answer."""
    given = record.get("answer")
    if isinstance(given, str) and not re.match(r"""\[['"]""", given):
        answers = [str(given)]  # "[1, 2]" and "(a)" are answers as they stand
    else:
        answers = several(record, "answer" if "answer" in record else "answers")
    others = answers[1:] + several(record, "aliases")
    aliases = [alias for alias in others if alias.strip()]
    return {"answer": answers[0] if answers else None, "aliases": aliases}


def fact_of(record: Record) -> Any:
    """Text that is in the context, or else a span (two whole numbers) or a list of either."""

    def part(fact: Any) -> Any:
        if not isinstance(fact, list):
            return str(fact) if isinstance(fact, Number) else fact
        if len(fact) == 2 and all(isinstance(edge, Number) and edge.isdecimal() for edge in fact):
            return tuple(map(int, fact))
        return list(map(part, fact))

    fact = record["fact"]
    return part(fact if isinstance(fact, str) and fact in str(record["context"]) else written(fact))


def tags_of(record: Record) -> dict[str, Any]:
    """The field `tags`, if it is a dict. A column of free text by that name is not ours."""
    tags = written(record.get("tags"))
    pairs = tags.items() if isinstance(tags, dict) else ()
    return {
        name: json.loads(v) if isinstance(v, Number) else v for name, v in pairs if v is not None
    }


def written(value: Any) -> Any:
    """The list or dict that a text spells out, in JSON or as Python prints it. Others pass."""
    if not isinstance(value, str) or not re.match(r"[\[({]", value):
        return value
    try:
        return JSON.decode(value)
    except (ValueError, RecursionError):
        pass
    # NumPy prints no commas, and Python would join the neighbouring texts into one.
    bare = _BRACKETED.fullmatch(value) and not _QUOTED.sub("", value[1:-1]).strip()
    source = f"[{','.join(_QUOTED.findall(value))}]" if bare else value
    try:
        parsed = ast.literal_eval(source)
        return JSON.decode(json.dumps(parsed)) if isinstance(parsed, list | tuple | dict) else value
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise LensheadsError(
            f"The field {name!r} must be text or a number, not {shorten(repr(value))}."
        )
    return str(value)
