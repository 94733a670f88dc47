"""`lh.atlas`: every head's OV maps, for copying and for each relation, and its type.

Each layer is run once, on the sources of all the maps together.
"""

import torch

from lensheads.aliases import Heads, Model, Tokens
from lensheads.circuits.answer_qk import answer_qk_maps
from lensheads.circuits.head_types import head_types
from lensheads.circuits.ov import MAX_CELLS, MapAxes
from lensheads.circuits.pairs import Pairs, ready_relations
from lensheads.circuits.writes import Writer
from lensheads.errors import LensheadsError
from lensheads.inputs.digits import task_of
from lensheads.models.adapter import ModelAdapter
from lensheads.models.check import open_model
from lensheads.progress import progress_bar
from lensheads.results.atlas import COPYING, OWN_PAIRS, Atlas
from lensheads.results.head import Head, as_heads
from lensheads.results.head_types import HeadTypes
from lensheads.results.ov import OVMap


@torch.no_grad()
def atlas(
    model: Model,
    heads: Heads | None = None,
    *,
    sources: Tokens | None = None,
    outputs: Tokens | None = None,
    pairs: Pairs | None = None,
    state: str | None = None,
    progress: bool = True,
) -> Atlas:
    """Map every head, or only `heads`. `.explore()` shows the result as a page.

    sources, outputs: the tokens of the copying maps, as for `ov_map`.
    pairs: a relation to add to the ready ones, or a ready one's name. The page opens on it.
    """
    adapter = open_model(model)
    every = [Head(layer, head) for layer in adapter.layers for head in range(adapter.n_heads)]
    chosen = every if heads is None else sorted(as_heads(heads, adapter.shape, adapter.layers))
    if not chosen:
        raise LensheadsError("Give one head or more.")
    axes, focus, missing = (
        {COPYING: MapAxes.of(adapter, sources, outputs, state=state)},
        COPYING,
        {},
    )
    if pairs is not None:
        own = MapAxes.of(adapter, pairs=pairs, state=state)
        focus = (own.relation and own.relation.name) or OWN_PAIRS
        axes[focus] = own
    if (cells := len(chosen) * sum(a.cells for a in axes.values())) > MAX_CELLS:
        raise LensheadsError(
            f"These maps have {cells:,} cells, and the limit is {MAX_CELLS:,}. "
            "Give fewer heads or fewer tokens."
        )
    for name in ready_relations():
        try:
            axes[name] = MapAxes.of(adapter, pairs=name, state=state)
        except LensheadsError as error:
            missing[name] = str(error)

    tokens = list(dict.fromkeys(token for a in axes.values() for token in a.sources))
    writer, row = Writer(adapter, tokens), {token: i for i, token in enumerate(tokens)}
    maps: dict[str, dict[Head, OVMap]] = {name: {} for name in axes}
    qks, task, layers = {}, task_of(model), sorted({head.layer for head in chosen})
    with progress_bar("Mapping", len(layers), 0, shown=progress) as bar:
        for layer in layers:
            here = [head for head in chosen if head.layer == layer]
            writes = writer.writes(layer, axes[COPYING].state)
            for name, a in axes.items():
                found = a.maps(writes.of_sources([row[token] for token in a.sources]), here)
                maps[name].update(zip(here, found, strict=True))
            if task:
                qks.update({qk.head: qk for qk in answer_qk_maps(adapter, task, layer)})
            bar.update()
    types = None
    try:
        types = _types(adapter, whole=chosen == every)
    except LensheadsError as error:
        missing["types of head"] = str(error)
    return Atlas(adapter.name, adapter.shape, maps, focus, types, qks, missing)


def _types(adapter: ModelAdapter, whole: bool) -> HeadTypes:
    if not whole:
        raise LensheadsError(
            "They take a pass of the whole model, so they come with a whole atlas."
        )
    if adapter.hooked or adapter.edits:
        raise LensheadsError("The model has hooks or edits, which would change them but no map.")
    return head_types(adapter.model)
