"""Questions to cite: each with its sources, and perhaps an answer. No fact is labelled."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from lensheads.errors import LensheadsError
from lensheads.files import PathLike
from lensheads.formats.fields import answer_fields, need, several, texts
from lensheads.formats.questions import as_documents, question_of
from lensheads.formats.records import Record, Skipped, read_records
from lensheads.formats.squad import is_squad, squad_items
from lensheads.inputs.items import Item
from lensheads.inputs.text import numbered

_ALIASES = {"documents": "passages", "contexts": "passages", "messages": "prompt"}
_TEXTS = ("question", "context", "answer_prefix", "against", "system", "id")


@dataclass(frozen=True)
class Asked:
    """A question about a context; or a whole `prompt`, as text or chat messages."""

    question: str = ""
    context: str = ""
    passages: list[str] | str | None = None  # as `lh.cite` takes them
    prompt: Any = None
    answer: str | None = None
    answer_prefix: str | None = None
    against: str | None = None
    system: str | None = None
    id: str | None = None


def read_asked(path: PathLike) -> list[Asked]:
    """Read JSON Lines, a JSON list, CSV or TSV; or SQuAD, MuSiQue or QRHead's questions."""
    return read_records(path, ("question",), _asked, _ALIASES)


def _asked(record: Record) -> Iterable[Asked | Skipped]:
    if is_squad(record):
        return (
            Asked(item.question, item.context, answer=item.answer, id=item.id)
            if isinstance(item, Item)
            else item
            for item in squad_items(record)
        )
    fields = texts(record, *_TEXTS) | {"answer": answer_fields(record)["answer"]}
    if "against" in fields and fields["answer"] is None:
        raise LensheadsError("'against' needs an 'answer' to be compared with.")
    if "passages" in record:
        fields["passages"] = as_documents(several(record, "passages"))
    elif "paragraphs" in record and "context" not in record:
        question = question_of(record)
        fields |= {"passages": question.documents, "id": question.id}
    elif "context" not in record:
        raise LensheadsError("There are no sources: give a 'context', or a list of 'passages'.")

    if "prompt" in record:
        fields.setdefault("passages", fields.get("context"))
        return [Asked(prompt=record["prompt"], **fields)]
    need(record, "question")
    if "context" not in fields:
        fields["context"] = numbered(fields["passages"])[0]
    for name in ("answer", "answer_prefix", "against"):  # the template supplies their spaces
        fields[name] = fields.get(name) and fields[name].strip()
    return [Asked(**fields)]
