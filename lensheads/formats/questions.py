"""Questions for the retriever, in the formats of QRHead, MuSiQue and SQuAD."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from lensheads.errors import LensheadsError, check_count, plain
from lensheads.files import PathLike
from lensheads.formats.fields import fact_of, need, texts
from lensheads.formats.records import Record, Skipped, read_records
from lensheads.formats.squad import is_squad, squad_items
from lensheads.inputs.items import Item
from lensheads.inputs.text import Span, bare_sentence_spans, counted


@dataclass(frozen=True)
class Question:
    """`documents` is a list of texts. `gold` holds indices into it, counting from 0, or is True or
    False for each document. It is kept as indices.
    """

    question: str
    documents: Any
    gold: Any = ()
    id: str | None = None
    document_ids: Sequence[str] = ()
    context: str | None = None  # if given, the documents are its sentences, ranked where they stand

    def __post_init__(self) -> None:
        object.__setattr__(self, "documents", as_documents(self.documents))
        object.__setattr__(self, "gold", _indices(self.gold, len(self.documents)))


def as_documents(documents: Any) -> list[str]:
    many = isinstance(documents, Iterable) and not isinstance(documents, str | Mapping)
    if not (listed := list(plain(documents)) if many else []):
        raise LensheadsError("Give a list of documents. rank_sentences takes a single text.")
    for index, document in enumerate(listed):
        if not isinstance(document, str) or not document.strip():
            raise LensheadsError(f"Document {index} is empty, or is not text.")
    return listed


def _indices(gold: Any, documents: int) -> list[int]:
    gold = plain(gold)
    many = isinstance(gold, Iterable) and not isinstance(gold, str)
    listed = list(map(plain, gold)) if many else [gold]
    if listed and all(isinstance(flag, bool) for flag in listed):
        if len(listed) != documents:
            raise LensheadsError(
                f"gold has {counted(len(listed), 'flag')} for {counted(documents, 'document')}."
            )
        return [index for index, flag in enumerate(listed) if flag]
    indices = [check_count("A gold index", index, 0, documents - 1) for index in listed]
    if len(set(indices)) < len(indices) == documents and max(indices) <= 1:
        raise LensheadsError(f"gold={indices} could be indices or flags. For flags, use booleans.")
    return indices


class _Paragraph(BaseModel):
    idx: str | None = None
    title: str | None = None
    text: str | None = Field(None, validation_alias=AliasChoices("paragraph_text", "text"))
    is_supporting: bool | None = None

    @property
    def document(self) -> str:
        return "\n".join(part for part in (self.title, self.text) if part and part.strip())


class _Entry(BaseModel):
    id: str | None = Field(None, validation_alias=AliasChoices("idx", "id"))
    question: str
    paragraphs: list[_Paragraph] = Field(min_length=1)
    gt_docs: list[str] = []


def read_questions(path: PathLike) -> list[Question]:
    """Read questions over paragraphs, as QRHead and MuSiQue give them; or SQuAD or items, whose
    sentences are the documents, and whose fact, if there is one, is the gold.
    """
    return read_records(path, ("context", "question"), _questions)


def _questions(record: Record) -> Iterable[Question | Skipped]:
    if is_squad(record):
        return (
            _over_sentences(item.spans, item.context, item.question, item.id)
            if isinstance(item, Item)
            else item
            for item in squad_items(record)
        )
    if "paragraphs" in record and "context" not in record:
        return [question_of(record)]
    need(record, "context", "question")
    fields = texts(record, "context", "question", "id")
    facts = Item(fact=fact_of(record), **fields).spans if "fact" in record else []
    return [_over_sentences(facts, **fields)]


def _over_sentences(
    facts: list[Span], context: str, question: str, id: str | None = None
) -> Question:
    spans = bare_sentence_spans(context)
    gold = [any(a < end and start < b for start, end in facts) for a, b in spans]
    sentences = [context[start:end] for start, end in spans]
    return Question(question, sentences, gold, id, sentences, context)


def question_of(record: Record) -> Question:
    """The gold paragraphs are those that `gt_docs` names, or else those that are supporting."""
    entry = _Entry.model_validate(record)
    names = [str(place) if p.idx is None else p.idx for place, p in enumerate(entry.paragraphs)]
    if len(set(names)) < len(names):
        raise LensheadsError("Two paragraphs have the same idx.")
    if unknown := [name for name in entry.gt_docs if name not in names]:
        raise LensheadsError(f"The field 'gt_docs' names {unknown[0]!r}, which no paragraph has.")
    named = [name in entry.gt_docs for name in names]
    gold = named if entry.gt_docs else [bool(p.is_supporting) for p in entry.paragraphs]
    return Question(entry.question, [p.document for p in entry.paragraphs], gold, entry.id, names)
