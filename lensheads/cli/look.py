"""`lensheads look`."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import lensheads as lh
from lensheads.cli import common as c
from lensheads.errors import LensheadsError

_ENDINGS = (".json", ".jsonl", ".txt")  # a prompt that is such a name means that file


def look(
    model: c.Model,
    text: Annotated[
        str | None, Argument(help="The prompt, or a .json or .txt file. For a toy: 3,9,1,4,2.")
    ] = None,
    file: Annotated[
        Path | None, Option(help="The prompt as a file: chat messages if .json or .jsonl, or text.")
    ] = None,
    out: Annotated[Path, Option(help="The page to write.")] = Path("look.html"),
    target: Annotated[str | None, Option(help="What should follow, such as ' Paris'.")] = None,
    against: Annotated[str | None, Option(help="A rival to set the target against.")] = None,
    positions: Annotated[
        str | None, Option(help="Those to keep: 100:140 or 5,9,-1. Past 512 tokens, the last 32.")
    ] = None,
    head: Annotated[str | None, Option(help="The head to open on, such as L9H9.")] = None,
    chat_template: c.ChatTemplate = None,
    overwrite: c.Overwrite = False,
    device: c.Device = None,
    dtype: c.Dtype = None,
    device_map: c.DeviceMap = None,
) -> None:
    """Show what every head reads and writes on one prompt, as a page."""
    from lensheads import files
    from lensheads.inputs.digits import task_of
    from lensheads.results.head import as_head

    prompt, kept = _prompt(text, file), _positions(positions)
    template = c.template_of(None, None, chat_template)
    chosen = None if head is None else as_head(head)
    with files.output(out, overwrite=overwrite):
        loaded = c.load(model, device, dtype, device_map)
        if task_of(loaded) and isinstance(prompt, str):
            prompt = c.listed(prompt, "A toy's prompt", int)
        view = lh.look(loaded, prompt, target, against=against, positions=kept, template=template)
        path = view.explore(chosen).save(out, overwrite=overwrite)
    _show(view, chosen)
    c.say(f"\nEvery position and head: {path}")


def _prompt(text: str | None, file: Path | None) -> Any:
    from lensheads.formats.prompts import read_prompt_file

    if (text is None) == (file is None):
        raise LensheadsError("Give the prompt either as text or as --file.")
    if text and text.lower().endswith(_ENDINGS) and (" " not in text or os.path.isfile(text)):  # noqa: PTH113 - Path raises on a long text
        file = Path(text)
    return text if file is None else read_prompt_file(file)


def _positions(text: str | None) -> Any:
    if text is None or ":" not in text:
        return c.listed(text, "--positions", int)
    try:
        return slice(*(int(end) if end.strip() else None for end in text.split(":")))
    except (TypeError, ValueError):
        raise LensheadsError(f"--positions takes a range such as 100:140, not {text!r}.") from None


def _show(view: Any, chosen: Any) -> None:
    import pandas as pd

    from lensheads.inputs.text import visible

    position = view.positions[view.focus]
    predictions, scores, types = view.predictions(position), view.heads(position), view.find_types()
    c.show(
        predictions.title, predictions.frame.head(5).assign(token=lambda f: f.token.map(visible))
    )
    rows = []
    for head in scores.top(5) if chosen is None else [chosen]:
        source = int(view.pattern(head).values[view.focus].argmax())
        promoted = view.writes(head, position, k=3)["promoted"]
        reads, promotes = visible(view.tokens[source]), " ".join(map(visible, promoted))
        rows.append((str(head), types.get(str(head)), float(scores.values[head]), reads, promotes))
    frame = pd.DataFrame(rows, columns=["head", "type", "push", "reads most", "promotes"])
    c.show(f"Heads' {scores.name}, in {scores.unit}", frame)
