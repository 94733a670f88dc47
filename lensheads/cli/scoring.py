"""`lensheads score`, `sweep` and `report`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import lensheads as lh
from lensheads.cli import common as c
from lensheads.errors import LensheadsError


def score(
    model: c.Model,
    items: c.Items,
    out: c.Out,
    detectors: c.Detectors = None,
    protocol: c.Protocol = "default",
    answers: c.Answers = "supplied",
    template: c.Template = None,
    final_norm: c.FinalNorm = False,
    device: c.Device = None,
    dtype: c.Dtype = None,
    device_map: c.DeviceMap = None,
) -> None:
    """Score every head on your items. Run it again to continue an interrupted run."""
    read = lh.read_items(items)
    run = _Run(out, detectors, protocol, answers, template, final_norm)
    result = run.score(run.load(model, device, dtype, device_map), read)
    if run.leads:
        _summarise(result, out)
        if not detectors and read[0].answer is None:
            c.say(f"Only qrhead ran: the other detectors need a field 'answer' in {items}.")


def sweep(
    model: c.Model,
    out: c.Out,
    needles: Annotated[Path | None, Option(help="Your needles, Wu's, or a NoLiMa set.")] = None,
    haystack: Annotated[Path | None, Option(help="A text file, or a folder of them.")] = None,
    lengths: Annotated[str, Option(help="Prompt lengths in tokens.")] = "256,512",
    depths: Annotated[str, Option(help="How many, or fractions such as 0.0,0.5.")] = "4",
    kind: Annotated[str, Option(help="Built-in needles: literal, inferred or both.")] = "both",
    count: Annotated[int, Option(help="How many built-in needles.")] = 20,
    seed: Annotated[int, Option(help="Draws the needles and the filler.")] = 0,
    detectors: c.Detectors = None,
    protocol: c.Protocol = "default",
    answers: c.Answers = "supplied",
    template: c.Template = None,
    final_norm: c.FinalNorm = False,
    device: c.Device = None,
    dtype: c.Dtype = None,
    device_map: c.DeviceMap = None,
) -> None:
    """Find a model's retrieval heads, with needles at many lengths and depths. It resumes too."""
    from lensheads.sweeps.grid import checked_depths, checked_lengths

    if needles:
        hidden = lh.read_needles(needles, seed=seed)
    else:
        hidden = lh.builtin_needles(kind, count=count, seed=seed)
    text = lh.read_haystack(haystack) if haystack else None
    sizes = checked_lengths(c.listed(lengths, "--lengths", int))
    places = checked_depths(
        int(depths) if depths.isdecimal() else c.listed(depths, "--depths", float)
    )
    run = _Run(out, detectors, protocol, answers, template, final_norm)
    loaded = run.load(model, device, dtype, device_map)
    shared: dict[str, Any] = {"seed": seed, "template": run.options["template"]}
    result = run.score(
        loaded, lh.needle_grid(loaded, hidden, text, lengths=sizes, depths=places, **shared)
    )
    if not run.leads:
        return
    if not needles and not (out / "held-out.jsonl").exists():
        unseen = lh.builtin_needles(kind, count=count, split="held-out", seed=seed)
        shared |= {"lengths": min(sizes), "depths": [0.25, 0.75], "split": "held-out"}
        lh.write_items(lh.needle_grid(loaded, unseen, **shared), out / "held-out.jsonl")
    _summarise(result, out)


def report(folder: Annotated[Path, Argument(help="A result folder.")]) -> None:
    """Print a saved result, and rebuild its pages. No model is needed."""
    result = lh.read_result(folder)
    result.explore().save(folder / "report.html", overwrite=True)
    _summarise(result, folder)


class _Run:
    """What `score` and `sweep` share. Mistakes are found before the model loads."""

    def __init__(
        self,
        out: Path,
        detectors: str | None,
        protocol: str,
        answers: str,
        template: str | None,
        final_norm: bool,
    ) -> None:
        from lensheads.detectors import choose
        from lensheads.scoring.journal import Journal
        from lensheads.scoring.processes import Processes

        self.options: dict[str, Any] = {
            "out": out,
            "detectors": c.listed(detectors, "--detectors", str),
            "protocol": protocol,
            "answers": answers,
            "template": c.with_line_breaks(template),
            "final_norm": final_norm,
        }
        choose(self.options["detectors"], protocol, answered=True)
        Journal(out).check_usable()
        self._processes = Processes(distributed=True)
        self.leads = self._processes.rank == 0

    def load(self, name: str, device: Any, dtype: str | None, device_map: str | None) -> Any:
        if self._processes.size > 1 and device_map:
            raise LensheadsError(
                "--device-map gives one process every GPU. Run it without a launcher."
            )
        own = self._processes.device if device in (None, "cuda") else None
        return c.load(name, own or device, dtype, device_map)

    def score(self, model: Any, items: Any) -> Any:
        try:
            return lh.score(model, items, own_answers=True, distributed=True, **self.options)
        except KeyboardInterrupt:
            c.say("\nStopped. Finished items are saved, and the same command continues.")
            raise


def _summarise(result: Any, out: Path) -> None:
    from lensheads.plots.export import save_page
    from lensheads.results.trial import OUT_OF_MEMORY

    trials = result.trials
    kinds = trials["kind"].dropna().unique() if "kind" in trials else []
    parts = {f"{kind} needles": result.where(kind=kind) for kind in kinds if len(kinds) > 1}
    figures = []
    for title, part in (parts or {result.settings["model"]: result}).items():
        if len(part):
            c.show_result(part, title)
            figures += _sweep_figures(part, title) if "depth" in trials else []
        c.say("\n" + repr(part).split("\n")[0] + ".")
    if figures:
        c.say(f"Plots: {save_page(figures, out / 'sweep.html')}")
    c.say(f"Scores: {out / 'scores.csv'}\nExplorer: {out / 'report.html'}")
    if failed := result.dropped.get(OUT_OF_MEMORY):
        raise LensheadsError(
            f"{failed} trials ran out of memory. The same command tries them again."
        )


def _sweep_figures(result: Any, title: str) -> list[Any]:
    figures = [result.plot(title), result.grid().plot()]
    for scores in result.values():
        if scores.top(1) and len(scores.per_item) > 1:
            tables = scores.stability(), scores.settling(), scores.grid(scores.top(1)[0])
            figures += [table.plot() for table in tables]
    return figures
