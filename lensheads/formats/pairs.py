"""Pairs of prompts for patching: a prompt, its baseline, and what to measure."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from pydantic import BaseModel, ConfigDict

from lensheads.errors import LensheadsError
from lensheads.files import PathLike
from lensheads.formats.fields import need, texts, written
from lensheads.formats.records import Record, is_json, read_records

_NAMES = {
    "prompt": "clean clean_prompt",
    "baseline": "corrupt corrupted corrupt_prompt corrupted_prompt baseline_prompt counterfactual",
    "target": "answer correct correct_answer",
    "against": "incorrect wrong incorrect_answer wrong_answer",
}
_ALIASES = {alias: name for name, aliases in _NAMES.items() for alias in aliases.split()}
_REQUIRED = ("prompt", "baseline", "target")


@dataclass(frozen=True)
class Pair:
    """The arguments of `lh.patch` for one prompt. A prompt is text, or a list of chat messages."""

    prompt: str | list[dict[str, Any]] = field(hash=False)
    baseline: str | list[dict[str, Any]] = field(hash=False)
    target: str
    _: KW_ONLY
    against: str | None = None
    id: str | None = None


class _Message(BaseModel):
    model_config = ConfigDict(extra="allow")
    role: str
    content: str


class _Chat(BaseModel):
    messages: list[_Message]


def read_pairs(path: PathLike) -> list[Pair]:
    """Read `prompt`, `baseline`, `target`, and optionally `against` and `id`, from JSON Lines, a
    JSON list, CSV or TSV. Every space is kept, since " Mary" and "Mary" are different tokens.
    """
    table, compares = not is_json(path), set[bool]()

    def build(record: Record) -> list[Pair]:
        need(record, *_REQUIRED)
        named = texts(record, "target", "against", "id")
        named |= {name: _prompt(record, name, table) for name in ("prompt", "baseline")}
        if table:
            _check_spaces(named)
        pair = Pair(**named)
        if pair.against == pair.target:
            raise LensheadsError(f"'target' and 'against' are both {pair.target!r}.")
        compares.add(pair.against is not None)
        if len(compares) > 1:  # a logit difference and a log-probability have no common mean
            raise LensheadsError("Give 'against' for every pair or for none.")
        return [pair]

    return read_records(path, _REQUIRED, build, _ALIASES, exact=True)


def _prompt(record: Record, name: str, table: bool) -> str | list[dict[str, Any]]:
    value = written(record[name]) if table and record[name].startswith("[{") else record[name]
    if isinstance(value, list) and value:
        return _Chat.model_validate({"messages": value}).model_dump()["messages"]
    return texts(record, name)[name]


def _check_spaces(named: dict[str, Any]) -> None:
    """A space typed after a comma must not pass for part of a prompt."""
    cells = {name: value for name, value in named.items() if isinstance(value, str)}
    for name, value in cells.items():
        if value.startswith(' "') and value.endswith('"'):
            raise LensheadsError(f"The field {name!r} has a space before its quotes. Remove it.")
    if cells.get("prompt", "").startswith(" ") != cells.get("baseline", "").startswith(" "):
        raise LensheadsError(
            "Only one of 'prompt' and 'baseline' starts with a space. Every space counts in this "
            "file, so remove any that only follow a separator."
        )
