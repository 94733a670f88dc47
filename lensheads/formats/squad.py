"""SQuAD and XQuAD, as published or a question to a line. An answer's sentences are its fact."""

import hashlib
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, field_validator

from lensheads.errors import LensheadsError
from lensheads.formats.records import Record, Skipped, located
from lensheads.inputs.items import Item
from lensheads.inputs.text import Span, bare_sentence_spans, shorten

NO_ANSWER = Skipped("with no answer")

_sentences = lru_cache(maxsize=1)(bare_sentence_spans)  # a paragraph's questions come together


class _Answer(BaseModel):
    text: str
    answer_start: int


class _Asked(BaseModel):
    id: str | None = None
    question: str
    answers: list[_Answer] = []
    is_impossible: bool = False

    @field_validator("answers", mode="before")
    @classmethod
    def _by_answer(cls, answers: Any) -> Any:
        """Hugging Face's copies hold a list of texts and a list of starts."""
        if isinstance(answers, dict) and all(isinstance(v, list) for v in answers.values()):
            rows = zip(*answers.values(), strict=True)
            return [dict(zip(answers, row, strict=True)) for row in rows]
        return answers


class _Paragraph(BaseModel):
    context: str
    qas: list[_Asked]


class _Article(BaseModel):
    paragraphs: list[_Paragraph]


class _File(BaseModel):
    data: list[_Article]


def is_squad(record: Record) -> bool:
    answers = record.get("answers")
    listed = isinstance(answers, list) and all(isinstance(answer, dict) for answer in answers)
    flat = "context" in record and "fact" not in record and (listed or isinstance(answers, dict))
    return flat or ("question" not in record and isinstance(record.get("data"), list))


def squad_items(record: Record) -> Iterator[Item | Skipped]:
    if "question" in record:
        paragraph = _Paragraph.model_validate({"context": record["context"], "qas": [record]})
        paragraphs = [paragraph]
    else:
        paragraphs = [
            p for article in _File.model_validate(record).data for p in article.paragraphs
        ]
    for paragraph in paragraphs:
        for asked in paragraph.qas:
            with located(f"question {asked.id or shorten(asked.question, 40)!r}"):
                item = _item(paragraph.context, asked)
            yield item


def _item(context: str, asked: _Asked) -> Item | Skipped:
    answers = [answer for answer in asked.answers if answer.text.strip()]
    if asked.is_impossible or not answers:
        return NO_ANSWER
    start, end = _place(context, answers[0])
    touched = [(a, b) for a, b in _sentences(context) if a < end and start < b]
    if len(touched) == len(_sentences(context)):
        return Skipped("whose context is all fact")
    answer, *aliases = (answer.text for answer in answers)
    digest = hashlib.sha256(context.encode(errors="replace")).hexdigest()[:12]
    return Item(
        context,
        (touched[0][0], touched[-1][1]),
        asked.question,
        answer,
        aliases=aliases,
        id=asked.id,
        group=f"paragraph-{digest}",  # its questions are not independent
    )


def _place(context: str, answer: _Answer) -> Span:
    """Where the answer stands. In translations, `answer_start` can be a little out."""
    text, start = answer.text.strip(), max(answer.answer_start, 0)
    near = context.find(text, start), context.rfind(text, 0, start + len(text))
    if not (found := [at for at in near if at >= 0]):
        raise LensheadsError(f"The answer {shorten(text)!r} is not in the context.")
    start = min(found, key=lambda at: abs(at - answer.answer_start))
    return start, start + len(text)
