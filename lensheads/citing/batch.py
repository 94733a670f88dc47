"""Cite a file's questions, saving each as it is done, so that a stopped run continues.

answers.csv     a row for each question: its answer, its leading source and any notes
sources.csv     a row for each source of each question: its rank, drop, push and leading heads
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from lensheads import files, identity
from lensheads.citing.cite import EmptyReply, cite
from lensheads.citing.sources import find_sources
from lensheads.errors import check_choice, check_count
from lensheads.fingerprints import digest
from lensheads.formats.asked import Asked
from lensheads.formats.records import located
from lensheads.inputs.prompt import PromptTemplate
from lensheads.inputs.reading import read_prompt
from lensheads.inputs.targets import with_targets
from lensheads.inputs.template import Template
from lensheads.inputs.text import shorten
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.check import open_model
from lensheads.progress import text_bar
from lensheads.results.citation import Citation
from lensheads.resumable import Run

KIND, ANSWERS, SOURCES = "citation", "answers.csv", "sources.csv"
_SOURCE_COLUMNS = ["question", "id", "source", "rank", "drop", "push", "heads", "text"]

Record = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    answers: str  # "supplied" takes the file's, where it has one
    measure: int
    delete: bool
    max_tokens: int
    template: Template

    def __post_init__(self) -> None:
        check_choice("answers", self.answers, ("supplied", "generated"))
        check_count("measure", self.measure)
        check_count("max_tokens", self.max_tokens, 1)


def identity_of(model: Any, questions: Sequence[Asked], settings: Settings) -> Record:
    """All that decides a run's numbers."""
    asked = digest([digest(astuple(question)) for question in questions])
    own = {"questions": asked, "chat_template": digest(model.tokenizer.chat_template)}
    return identity.of_model(open_model(model)) | asdict(settings) | own


def cite_all(
    run: Run,
    model: Any,
    questions: Sequence[Asked],
    settings: Settings,
    for_page: Callable[[int, Citation], Any],
) -> list[Record]:
    """A record of each question, with what `for_page` makes of its citation."""
    done = {int(name): part.record for name, part in run.parts().items()}
    left = [index for index in range(len(questions)) if index not in done]
    for index in left:  # a bad question is found before any work
        with located(f"Question {index}, {name_of(questions[index])!r}"):
            _check(model, _arguments(model, questions[index], settings))
    for index in text_bar(left, desc="Citing", initial=len(done), total=len(questions)):
        asked = questions[index]
        try:
            cited = cite(model, **_arguments(model, asked, settings), progress=False)
            done[index] = _record(cited) | {"page": for_page(index, cited)}
        except EmptyReply:
            done[index] = {"answer": {"notes": "The model's reply is empty."}, "sources": []}
        run.save(str(index), done[index])
    return [done[index] for index in range(len(questions))]


def write_tables(folder: Path, questions: Sequence[Asked], records: Sequence[Record]) -> None:
    answers, sources = [], []
    for index, (asked, record) in enumerate(zip(questions, records, strict=True)):
        which = {"question": index, "id": asked.id}
        answers.append(which | {"asked": asked.question} | record["answer"])
        sources += [which | row for row in record["sources"]]
    columns = ["question", "id", "asked", "answer", "against", "logprob", "source", "drop", "push"]
    frame = pd.DataFrame(answers, columns=[*columns, "text", "notes"])
    files.write_csv(folder / ANSWERS, frame.astype({"source": "Int64"}))
    files.write_csv(folder / SOURCES, pd.DataFrame(sources, columns=_SOURCE_COLUMNS))


def name_of(asked: Asked) -> str:
    return shorten(asked.question or asked.id or "a whole prompt")


def _arguments(model: Any, asked: Asked, settings: Settings) -> Record:
    """Those of `cite`. A rival is compared with a supplied answer only."""
    answer = asked.answer if settings.answers == "supplied" else None
    template = replace(settings.template, system=asked.system or settings.template.system)
    shared = {name: getattr(settings, name) for name in ("measure", "delete", "max_tokens")}
    shared |= {"passages": asked.passages, "template": template}
    if asked.prompt is not None:
        return shared | {
            "prompt": asked.prompt,
            "answer": answer,
            "against": answer and asked.against,
        }
    filled = PromptTemplate.of(model, template).fill(
        asked.context, [], asked.question, asked.answer_prefix, answer
    )
    return shared | {"prompt": replace(filled, item=asked)}  # which spells its `against`


def _check(model: Any, arguments: Record) -> None:
    prompt = read_prompt(model, arguments["prompt"], arguments["template"])
    find_sources(Vocabulary(model), prompt, arguments["passages"])
    if prompt.target or arguments.get("answer"):
        with_targets(model, [prompt], arguments.get("answer"), arguments.get("against"))


def _record(cited: Citation) -> Record:
    order, frame = cited.top(len(cited.sources)), cited.to_frame()
    frame["rank"] = pd.Series(range(1, len(order) + 1), index=order)
    frame["heads"] = [" ".join(map(str, cited.heads(source).top(3))) for source in frame.source]
    rows = frame.to_dict("records")
    answer = {"answer": cited.answer, "against": cited.against, "logprob": cited.logprob}
    return {"answer": rows[order[0]] | answer | {"notes": " ".join(cited.notes)}, "sources": rows}
