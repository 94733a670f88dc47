"""`lensheads demo`: the bundled toys, which need no download, and then a real LLM."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import lensheads as lh
from lensheads.cli import common as c
from lensheads.cli.circuits import draw_circuits
from lensheads.errors import ModelError

NOTES = (
    "The service restarts every Sunday. Old sessions are purged nightly. Uploads are scanned on "
    "arrival. {fact} Failed jobs are queued again. Reports go out by email. "
    "Keys are kept in the vault."
)
FACTS = {"inferred": "The timeout is half a minute.", "copied": "The timeout is 30 seconds."}
QUESTION = "What is the timeout in seconds? Reply with a single number."


def demo(
    out: c.Out = Path("out/demo"),
    model: Annotated[str, Option(help="The real model.")] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    device: c.Device = None,
    dtype: c.Dtype = None,
) -> None:
    """Run the detectors on a constructed model and on a real LLM, and draw a toy's OV maps."""
    from lensheads import files

    folder = files.claim(out, "demo.json", lambda _: True, overwrite=False)
    files.write_json(folder / "demo.json", {"about": "`lensheads demo` rewrites this folder."})

    c.say("1. Three constructed heads: 0 matches the question, 1 moves the answer, 2 rests", "bold")
    _experiment(lh.toys.three_heads(), [lh.toys.INFERRED, lh.toys.COPIED], folder, "three-heads")

    c.say("\n2. A trained toy that finds the largest of five digits", "bold")
    draw_circuits(lh.toys.max_digit(), folder / "max-digit", None, None, "html", overwrite=True)

    c.say(f"\n3. A real model: {model}", "bold")
    try:
        real = c.load(model, device, dtype)
    except ModelError as error:
        c.say(f"This part is missing. {error}\nThe first two parts are in {folder}.")
        return
    items = [lh.Item(NOTES.format(fact=f), f, QUESTION, "30", id=name) for name, f in FACTS.items()]
    _experiment(real, items, folder, re.sub(r"[^\w.-]", "-", Path(model).resolve().name))
    c.say(f"\nHeatmaps: {folder / 'heatmaps.html'}\nExplorer: {folder / 'report.html'}")


def _experiment(model: Any, items: list[Any], folder: Path, name: str) -> None:
    """The same answer, inferred from "half a minute" and copied from "30 seconds"."""
    from lensheads.plots.export import save_page

    result = lh.score(model, items, own_answers=True)
    versions = [result.where(id=item.id) for item in items]
    figures = []
    for item, version in zip(items, versions, strict=True):
        c.show_result(version, repr(item.fact))
        c.say(f"Asked {item.question!r}, the model says {version.traces[0].own_answer!r}.")
        figures.append(version.plot(f"{name}: “{item.fact}” The supplied answer is 30."))
    kept = versions[0].compare(versions[1]).frame.drop(columns="second")
    c.show(
        "Between the two versions: top-10 heads kept", kept.rename(columns={"first": "detector"})
    )

    result.save(folder / name, overwrite=True)
    result.explore().save(folder / "report.html", overwrite=True)
    figures.append(versions[0]["locos"].plot(against=versions[0]["qrhead"]))
    save_page(figures, folder / "heatmaps.html")
