"""`lh.edited` and `lh.removed`: a model under some edits, for as long as a `with` block lasts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lensheads.aliases import Count, Heads, Model, Prompts, TemplateLike
from lensheads.causal.removal import Removal, resampling
from lensheads.causal.scopes import Scope
from lensheads.engine.edits import Edit
from lensheads.engine.outside import outside_hooks
from lensheads.engine.prefill import Prefiller
from lensheads.engine.suffix import SuffixRun
from lensheads.errors import LensheadsError, check_count
from lensheads.inputs.digits import task_of
from lensheads.inputs.reading import Tokenized, read_prompt
from lensheads.inputs.text import shorten
from lensheads.models.adapter import ModelAdapter
from lensheads.models.check import open_model
from lensheads.results.head import Head, as_heads


@contextmanager
def edited(model: Model, *edits: Edit | Any) -> Iterator[Model]:
    """Inside the block, lensheads, `model(...)` and `model.generate(...)` all run the edited model.

    Blocks nest, and edits act in the order given. Other threads' calls to lensheads wait.
    """
    listed = [e for given in edits for e in (given if isinstance(given, list | tuple) else [given])]
    adapter = open_model(model, analysis=False)
    for edit in listed:
        if not isinstance(edit, Edit):
            raise LensheadsError(f"Expected lh.Edit objects, got {shorten(repr(edit))}.")
        edit.check(adapter)
    handle = adapter.handle
    with handle.held(), adapter.attached(outside_hooks(adapter, listed)):
        before, handle.edits = handle.edits, (*handle.edits, *listed)
        try:
            yield model
        finally:
            handle.edits = before


@contextmanager
def removed(
    model: Model,
    heads: Heads,
    *,
    mode: str | None = None,
    scope: str | None = None,
    start: Count | None = None,
    calibration: Prompts | None = None,
    baseline: Prompts | None = None,
    template: TemplateLike = None,
    progress: bool = True,
) -> Iterator[Model]:
    """`lh.edited`, without some heads: `with lh.removed(model, heads): model.generate(...)`.

    The options are those of `lh.ablate`, with other defaults.
    mode: by default "mean" when `calibration` is given, and else "zero".
    start: the first position at which they are removed. `prompt.start` spares the context.
    baseline: one prompt, whose outputs stand in at the positions that it has.
    """
    adapter = open_model(model, analysis=False)
    heads = as_heads(heads, adapter.shape, adapter.layers)
    mode = mode or ("zero" if calibration is None else "mean")
    first = _first_position(model, Scope(scope, start))
    if mode == "resample" and baseline is not None:
        edits = _resampling(adapter, read_prompt(model, baseline, template), heads, first)
    else:
        options: dict[str, Any] = {"baseline": baseline, "template": template, "progress": progress}
        removal = Removal(adapter, [], mode, Scope(start=first), calibration=calibration, **options)
        removal.calibrate(head.layer for head in heads)
        edits = removal.edits(heads, first)
    with edited(model, edits):
        yield model


def _first_position(model: Any, scope: Scope) -> int:
    if scope.name in (None, "everywhere"):
        return check_count("start", scope.start or 0)
    if scope.name == "after-context" and (task := task_of(model)):
        return task.ans_position
    raise LensheadsError(
        f"The scope {scope.name!r} depends on the prompt, which a block does not know. "
        "Give its position instead, such as start=prompt.start."
    )


def _resampling(
    adapter: ModelAdapter, baseline: Tokenized, heads: list[Head], first: int
) -> list[Edit]:
    ids = baseline.prompt.ids if baseline.prompt else baseline.ids
    first = check_count("start", first, 0, len(ids) - 1)
    run = SuffixRun(Prefiller(adapter).prefill([ids[:first]], longest=len(ids)), [ids])
    run.keep({(head.layer, "output") for head in heads}).run()
    return resampling(run, 0, heads, range(first, len(ids)))
