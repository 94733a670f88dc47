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
ARTICLE = "“Which Heads Read Your Context?”"


def demo(
    out: c.Out = Path("out/demo"),
    model: Annotated[str, Option(help="The real model.")] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    device: c.Device = None,
    dtype: c.Dtype = None,
) -> None:
    """Run the detectors on a constructed model and on a real LLM, and draw a toy's OV maps."""
    from lensheads import files, folders

    with folders.output(out, "demo", writes=["demo.json", "report.html", "heatmaps.html"]) as held:
        folder = held.path
        with held.adding() as draft:
            about = {"about": "`lensheads demo` rewrites what it wrote in this folder."}
            files.write_json(draft / "demo.json", about)

        roles = "0 matches the question, 1 moves the answer, 2 rests"
        c.say(f"1. Three constructed heads: {roles}", "bold")
        _experiment(lh.toys.three_heads(), [lh.toys.INFERRED, lh.toys.COPIED], held, "three-heads")

        c.say("\n2. A trained toy that finds the largest of five digits", "bold")
        draw_circuits(lh.toys.max_digit(), folder / "max-digit", None, None, "html", overwrite=True)

        c.say(f"\n3. A real model: {model}", "bold")
        try:
            real = c.load(model, device, dtype)
        except ModelError as error:
            c.say(f"This part is missing. {error}\nThe first two parts are in {folder}.")
            return
        items = [lh.Item(NOTES.format(fact=f), f, QUESTION, "30", id=n) for n, f in FACTS.items()]
        versions = _experiment(
            real, items, held, re.sub(r"[^\w.-]", "-", Path(model).resolve().name)
        )
        c.show(f"Beside the article {ARTICLE}", beside_the_article(*versions))
        c.say("Its notes are other sentences around the same fact. One item is an illustration.")
        c.say(f"\nHeatmaps: {folder / 'heatmaps.html'}\nExplorer: {folder / 'report.html'}")


def beside_the_article(inferred: Any, copied: Any) -> Any:
    """What the article reports for its model, and the same for these two results."""
    import pandas as pd

    def shared(first: Any, second: Any) -> int:
        return len(set(first.top(10)) & set(second.top(10)))

    def found_by_wu(result: Any) -> set[Any]:
        return set(result["wu"].top(result["wu"].values.numel()))

    qrhead, locos = inferred["qrhead"], inferred["locos"]
    copiers = found_by_wu(copied)
    correlation = float(qrhead.compare(locos)["correlation"][0])
    rows = [
        ("heads in the model", int(locos.values.isfinite().sum()), 448),
        ("inferred: heads that wu finds", len(found_by_wu(inferred)), 0),
        ("inferred: heads in both qrhead's and locos's top 10", shared(qrhead, locos), 0),
        ("inferred: rank correlation of qrhead and locos", round(correlation, 2), -0.04),
        ("copied: heads that wu finds", len(copiers), 8),
        ("copied: those in locos's top 10", len(copiers & set(copied["locos"].top(10))), 5),
        ("copied: those in qrhead's top 10", len(copiers & set(copied["qrhead"].top(10))), 0),
        ("top 10 that qrhead keeps between versions", shared(qrhead, copied["qrhead"]), 8),
        ("top 10 that locos keeps between versions", shared(locos, copied["locos"]), 1),
    ]
    return pd.DataFrame(rows, columns=["", "this model", "Qwen3-0.6B"], dtype=object)


def _experiment(model: Any, items: list[Any], held: Any, name: str) -> list[Any]:
    """The same answer, inferred from "half a minute" and copied from "30 seconds"."""
    from lensheads.plots.export import save_page

    result = c.with_head_types(lh.score(model, items, own_answers=True), model)
    versions = [result.where(id=item.id) for item in items]
    figures = []
    for item, version in zip(items, versions, strict=True):
        c.show_result(version, repr(item.fact))
        [trial] = version.records
        holds = "holds" if trial.reply_correct else "does not hold"
        c.say(
            f"Asked {item.question!r}, the model says {trial.output!r}, which {holds} the answer."
        )
        figures.append(version.plot(f"{name}: “{item.fact}” The supplied answer is 30."))
    kept = versions[0].compare(versions[1]).frame.drop(columns="second")
    c.show(
        "Between the two versions: top-10 heads kept", kept.rename(columns={"first": "detector"})
    )

    figures.append(versions[0]["locos"].plot(against=versions[0]["qrhead"]))
    saved = result.save(held.path / name, overwrite=True)
    with held.adding() as draft:
        result.explore().save(draft / "report.html")
        save_page(figures, draft / "heatmaps.html")
    with c.adding_to_result(saved) as draft:
        lh.write_items(items, draft / "items.jsonl")
    return versions
