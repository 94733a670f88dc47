"""`lensheads score`, `sweep` and `report`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import lensheads as lh
from lensheads.cli import common as c
from lensheads.errors import LensheadsError

_HELD_OUT = "held-out.jsonl"


def score(
    model: c.Model,
    items: c.Items,
    out: c.Out,
    overwrite: c.Overwrite = False,
    detectors: c.Detectors = None,
    protocol: c.Protocol = "default",
    answers: c.Answers = "supplied",
    template: c.Template = None,
    system: c.System = None,
    chat_template: c.ChatTemplate = None,
    final_norm: c.FinalNorm = False,
    device: c.Device = None,
    dtype: c.Dtype = None,
    device_map: c.DeviceMap = None,
) -> None:
    """Score every head on your items. Run it again to continue an interrupted run."""
    read = lh.read_items(items)
    wording = c.template_of(template, system, chat_template)
    run = _Run(out, overwrite, detectors, protocol, answers, wording, final_norm)
    with run.held():
        result = run.score(run.load(model, device, dtype, device_map), read)
        if run.leads:
            _report(result, out)
            if not detectors and read[0].answer is None:
                c.say(f"Only qrhead ran: the other detectors need a field 'answer' in {items}.")


def sweep(
    model: c.Model,
    out: c.Out,
    needles: Annotated[Path | None, Option(help="Your needles, Wu's, or a NoLiMa set.")] = None,
    haystack: Annotated[Path | None, Option(help="A text file, or a folder of them.")] = None,
    lengths: Annotated[str, Option(help="Prompt lengths in tokens.")] = "256,512",
    depths: Annotated[
        str | None, Option(help="How many (by default 4), or fractions such as 0.0,0.5.")
    ] = None,
    per_haystack: Annotated[int, Option(help="Needles that share one context; faster.")] = 1,
    kind: Annotated[str, Option(help="Built-in needles: literal, inferred or both.")] = "both",
    count: Annotated[int, Option(help="How many built-in needles.")] = 20,
    seed: Annotated[int, Option(help="Draws the needles and the filler.")] = 0,
    overwrite: c.Overwrite = False,
    detectors: c.Detectors = None,
    protocol: c.Protocol = "default",
    answers: c.Answers = "supplied",
    template: c.Template = None,
    system: c.System = None,
    chat_template: c.ChatTemplate = None,
    final_norm: c.FinalNorm = False,
    device: c.Device = None,
    dtype: c.Dtype = None,
    device_map: c.DeviceMap = None,
) -> None:
    """Find a model's retrieval heads, with needles at many lengths and depths. It resumes too."""
    from lensheads.sweeps.grid import checked_depths, checked_lengths, checked_per_haystack

    if needles:
        hidden = lh.read_needles(needles, seed=seed)
    else:
        hidden = lh.builtin_needles(kind, count=count, seed=seed)
    text = lh.read_haystack(haystack) if haystack else None
    sizes = checked_lengths(c.listed(lengths, "--lengths", int))
    depths = str(max(4, per_haystack)) if depths is None else depths
    places = checked_depths(
        int(depths) if depths.isdecimal() else c.listed(depths, "--depths", float)
    )
    layout: dict[str, Any] = {"lengths": sizes, "depths": places}
    layout["per_haystack"] = checked_per_haystack(per_haystack, places)
    wording = c.template_of(template, system, chat_template)
    run = _Run(out, overwrite, detectors, protocol, answers, wording, final_norm)
    shared: dict[str, Any] = {"seed": seed, "template": wording}
    with run.held():
        loaded = run.load(model, device, dtype, device_map)
        result = run.score(loaded, lh.needle_grid(loaded, hidden, text, **layout, **shared))
        if not run.leads:
            return
        if not needles and not (out.expanduser() / _HELD_OUT).exists():
            unseen = lh.builtin_needles(kind, count=count, split="held-out", seed=seed)
            shared |= {"lengths": min(sizes), "depths": [0.25, 0.75], "split": "held-out"}
            with c.adding_to_result(out) as draft:
                lh.write_items(lh.needle_grid(loaded, unseen, **shared), draft / _HELD_OUT)
        _report(result, out)


def report(folder: c.ResultFolder) -> None:
    """Print a saved result, and rebuild its page. No model is needed."""
    with c.held_result(folder) as result:
        _report(result, folder)


class _Run:
    """What `score` and `sweep` share. Mistakes are found before the model loads."""

    def __init__(
        self,
        out: Path,
        overwrite: bool,
        detectors: str | None,
        protocol: str,
        answers: str,
        template: Any,
        final_norm: bool,
    ) -> None:
        from lensheads.detectors import choose
        from lensheads.scoring.processes import Processes

        self.options: dict[str, Any] = {
            "out": out,
            "overwrite": overwrite,
            "detectors": c.listed(detectors, "--detectors", str),
            "protocol": protocol,
            "answers": answers,
            "template": template,
            "final_norm": final_norm,
        }
        choose(self.options["detectors"], protocol, answered=True)
        self._processes = Processes(distributed=True)
        self.leads = self._processes.rank == 0

    @contextmanager
    def held(self) -> Iterator[None]:
        """The first process checks and locks the folder, and all learn if it could not."""
        from lensheads import folders
        from lensheads.results import store

        names = [*store.NAMES, store.ITEMS, store.PAGE]
        out, overwrite = self.options["out"], self.options["overwrite"]
        output = folders.output(out, store.KIND, overwrite=overwrite, writes=names)
        with ExitStack() as stack:
            self._processes.first(lambda: stack.enter_context(output))
            yield

    def load(self, name: str, device: Any, dtype: str | None, device_map: str | None) -> Any:
        if self._processes.size > 1 and device_map:
            raise LensheadsError(
                "--device-map gives one process every GPU. Run it without a launcher."
            )
        own = self._processes.device if device in (None, "cuda") else None
        return c.load(name, own or device, dtype, device_map)

    def score(self, model: Any, items: Any) -> Any:
        from lensheads.results import store

        try:
            fixed: dict[str, Any] = {"own_answers": True, "distributed": True, "page": False}
            result = lh.score(model, items, **fixed, **self.options)
        except KeyboardInterrupt:
            c.say("\nStopped. Finished items are saved, and the same command continues.")
            raise
        if self.leads and "head_types" not in result.settings:
            result = c.with_head_types(result, model)
            with c.adding_to_result(self.options["out"], dropping=store.TENSORS) as draft:
                store.write_record(result, draft)
        return result


def _report(result: Any, out: Path) -> None:
    """Write the folder's page, and print the result."""
    from lensheads.report.folder import write_report
    from lensheads.results.trial import OUT_OF_MEMORY

    write_report(result, out)
    trials = result.trials
    kinds = trials["kind"].dropna().unique() if "kind" in trials else []
    parts = {f"{kind} needles": result.where(kind=kind) for kind in kinds if len(kinds) > 1}
    for title, part in (parts or {result.settings["model"]: result}).items():
        if len(part):
            c.show_result(part, title)
        lines = [repr(part).split("\n")[0], part.conditions, *part.grading]
        c.say("".join(f"\n{line}." for line in lines if line))
    c.say(f"Scores: {out / 'scores.csv'}\nExplorer: {out / 'report.html'}")
    if failed := result.dropped.get(OUT_OF_MEMORY):
        raise LensheadsError(
            f"{failed} trials ran out of memory. The same command tries them again."
        )
