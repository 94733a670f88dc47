"""`lensheads cite`: which source did each answer rest on?"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lensheads.cli import common as c

_PAGE, _ON_PAGE = "report.html", 50


def cite(
    model: c.Model,
    questions: Annotated[
        Path, Argument(help="JSON Lines, JSON, CSV or TSV: question, and context or passages.")
    ],
    out: c.Out = Path("cite"),
    answers: Annotated[
        str, Option(help="'supplied' where the file has one, or always 'generated'.")
    ] = "supplied",
    measure: Annotated[int, Option(help="How many sources get a drop, by their pushes.")] = 12,
    delete: Annotated[
        bool, Option("--delete", help="Delete each source instead of hiding it. Slower.")
    ] = False,
    max_tokens: Annotated[int, Option(help="The longest reply to generate.")] = 128,
    overwrite: c.Overwrite = False,
    template: c.Template = None,
    system: c.System = None,
    chat_template: c.ChatTemplate = None,
    device: c.Device = None,
    dtype: c.Dtype = None,
    device_map: c.DeviceMap = None,
) -> None:
    """Find which passage or sentence each answer rested on. It resumes."""
    from lensheads import files, folders
    from lensheads.citing import batch
    from lensheads.formats.asked import read_asked
    from lensheads.inputs.template import Template
    from lensheads.inputs.tokens import tokenizer_of
    from lensheads.report.citation import HEAD_CELLS, entry_of, questions_page
    from lensheads.resumable import Run

    asked = read_asked(questions)
    form = Template.of(c.template_of(template, system, chat_template))
    settings = batch.Settings(answers, measure, delete, max_tokens, form)
    writes = [batch.ANSWERS, batch.SOURCES, _PAGE]

    def for_page(index: int, cited: Any) -> Any:
        name, cells = f"{index}. {batch.name_of(asked[index])}", HEAD_CELLS // len(asked[:_ON_PAGE])
        return entry_of(cited, name, cells) if index < _ON_PAGE else None

    with folders.output(out, batch.KIND, overwrite=overwrite, writes=writes) as folder:
        loaded = c.load(model, device, dtype, device_map)
        tokenizer_of(loaded)
        run = Run(out, batch.KIND, batch.identity_of(loaded, asked, settings), overwrite=overwrite)
        with run.held():
            if not (run.finished and {batch.ANSWERS, batch.SOURCES} <= folder.written) or overwrite:
                records = batch.cite_all(run, loaded, asked, settings, for_page)
                with run.finishing() as draft:
                    batch.write_tables(draft, asked, records)
                    if entries := [record["page"] for record in records if record.get("page")]:
                        page = questions_page(entries, run.identity["model"], len(asked))
                        files.write(draft / _PAGE, page.html)
        _show(folder.path / batch.ANSWERS)
        c.say("".join(f"\nWrote {out / name}" for name in writes if name in folder.written))


def _show(path: Path) -> None:
    import pandas as pd

    from lensheads import files
    from lensheads.inputs.text import counted, shorten

    def brief(text: str) -> str:
        return shorten(" ".join(files.unguard(text).split()), 60)

    texts = dict.fromkeys(["asked", "answer", "text", "notes"], brief)
    with files.reading(path):
        frame = pd.read_csv(path, converters=texts, dtype={"source": str})
        shown = frame[["asked", "answer", "source", "drop", "text"]].head(10)
    c.show("Each answer's leading source" + ", for the first ten" * (len(frame) > 10), shown)
    if noted := int(frame.notes.astype(bool).sum()):
        c.say(f"\n{path.name} has notes on {counted(noted, 'question')}.")
