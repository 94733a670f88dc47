"""Questions for the retriever, in QRHead's format."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from lensheads.errors import LensheadsError, check_count
from lensheads.files import PathLike
from lensheads.formats.records import Record, fact_of, need, read_records, texts
from lensheads.inputs.items import Item
from lensheads.inputs.text import bare_sentence_spans


@dataclass(frozen=True)
class Question:
    """`documents` is a list of texts, and `gold` holds indices into it, counting from 0."""

    question: str
    documents: Any
    gold: Any = ()
    id: str | None = None
    document_ids: Sequence[str] = ()
    context: str | None = None  # if given, the documents are its sentences, ranked where they stand

    def __post_init__(self) -> None:
        documents = as_documents(self.documents)
        many = isinstance(self.gold, Iterable) and not isinstance(self.gold, str)
        last = len(documents) - 1
        gold = [
            check_count("A gold index", i, 0, last) for i in (self.gold if many else [self.gold])
        ]
        object.__setattr__(self, "documents", documents)
        object.__setattr__(self, "gold", gold)


def as_documents(documents: Any) -> list[str]:
    many = isinstance(documents, Iterable) and not isinstance(documents, str | Mapping)
    if not (listed := list(documents) if many else []):
        raise LensheadsError("Give a list of documents. rank_sentences takes a single text.")
    for index, document in enumerate(listed):
        if not isinstance(document, str) or not document.strip():
            raise LensheadsError(f"Document {index} is empty, or is not text.")
    return listed


class _Paragraph(BaseModel):
    idx: str
    title: str | None = None
    paragraph_text: str = Field(pattern=r"\S")


class _Entry(BaseModel):
    idx: str | None = None
    question: str
    paragraphs: list[_Paragraph] = Field(min_length=1)
    gt_docs: list[str] = []


def read_questions(path: PathLike) -> list[Question]:
    """Read `{idx, question, paragraphs: [{idx, title, paragraph_text}], gt_docs}` entries; or
    items, whose sentences are the documents, and whose `fact`, if there is one, is the gold.
    """

    def build(record: Record) -> list[Question]:
        return [_of_item(record) if "context" in record else question_of(record)]

    return read_records(path, ("context", "question"), build)


def _of_item(record: Record) -> Question:
    need(record, "question")
    fields = texts(record, "context", "question", "id")
    facts = Item(fact=fact_of(record["fact"]), **fields).spans if "fact" in record else []
    spans = bare_sentence_spans(fields["context"])
    gold = [
        i for i, (a, b) in enumerate(spans) if any(a < end and start < b for start, end in facts)
    ]
    sentences = [fields["context"][start:end] for start, end in spans]
    return Question(documents=sentences, gold=gold, document_ids=sentences, **fields)


def question_of(record: Record) -> Question:
    entry = _Entry.model_validate(record)
    names = [paragraph.idx for paragraph in entry.paragraphs]
    if len(set(names)) < len(names):
        raise LensheadsError("Two paragraphs have the same idx.")
    if unknown := [name for name in entry.gt_docs if name not in names]:
        raise LensheadsError(f"The field 'gt_docs' names {unknown[0]!r}, which no paragraph has.")
    documents = ["\n".join(filter(None, (p.title, p.paragraph_text))) for p in entry.paragraphs]
    gold = sorted(set(map(names.index, entry.gt_docs)))
    return Question(entry.question, documents, gold, entry.idx, names)
