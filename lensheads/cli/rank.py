"""`lensheads rank`: use a few heads as a retriever."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import lensheads as lh
from lensheads.cli import common as c
from lensheads.errors import FileError


def rank(
    model: c.Model,
    questions: Annotated[
        Path, Argument(help="QRHead's questions, or items to rank the sentences of.")
    ],
    heads: Annotated[Path, Option(help=c.SCORES)],
    detector: Annotated[str, Option(help="Which of a result folder's rankings.")] = "qrhead",
    k: Annotated[int | None, Option(help="How many heads; by default 16, or a list's own.")] = None,
    out: Annotated[Path | None, Option(help="A CSV file for every ranking.")] = None,
    overwrite: c.Overwrite = False,
    protocol: c.Protocol = "default",
    template: c.Template = None,
    system: c.System = None,
    chat_template: c.ChatTemplate = None,
    device: c.Device = None,
    dtype: c.Dtype = None,
    device_map: c.DeviceMap = None,
) -> None:
    """Rank documents for each question by the attention of a few heads."""
    from lensheads import files
    from lensheads.inputs.text import shorten

    read = lh.read_questions(questions)
    if not heads.exists():
        raise FileError(f"Cannot read {heads}: there is no such file or folder.")
    options: dict[str, Any] = {
        "k": k,
        "protocol": protocol,
        "template": c.template_of(template, system, chat_template),
    }
    with files.output(out, overwrite=overwrite) if out else nullcontext():
        loaded = c.load(model, device, dtype, device_map)
        chosen = lh.read_scores(heads, detector=detector, model=loaded)
        rankings = lh.Retriever(loaded, chosen, **options).evaluate(read)
        frame = rankings.to_frame()
        if out:
            files.write_csv(out, frame)
    best = frame[(frame["rank"] <= 3) & (frame.question < 10)].drop(columns="id")
    c.show(
        "The best three, for the first questions", best.assign(document=best.document.map(shorten))
    )
    c.say(f"\n{rankings!r}" + (f"\nEvery ranking: {out}" if out else ""))
