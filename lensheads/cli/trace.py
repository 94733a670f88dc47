"""`lensheads trace`: token detail for any head of a saved run."""

from pathlib import Path
from typing import Annotated

from typer import Option

import lensheads as lh
from lensheads.cli import common as c
from lensheads.errors import LensheadsError


def trace(
    model: c.Model,
    folder: c.ResultFolder,
    heads: Annotated[str, Option(help="Such as L9H9,L10H0.")],
    item: Annotated[
        list[str] | None,
        Option(help="An item's id. It can be repeated. By default, those that the report shows."),
    ] = None,
    items: Annotated[Path | None, Option(help="The run's items, if its folder has none.")] = None,
    device: c.Device = None,
    device_map: c.DeviceMap = None,
) -> None:
    """Add what some heads read and write, token by token, to a result folder and its report."""
    from lensheads.models.check import open_model
    from lensheads.report.folder import write_report
    from lensheads.results import store
    from lensheads.results.head import as_heads
    from lensheads.results.rows import row_of
    from lensheads.scoring.retrace import items_for, retraced

    with c.held_result(folder) as result:
        shape = next(iter(result.values())).shape
        if not (chosen := as_heads(c.listed(heads, "--heads", str), shape, range(shape[0]))):
            raise LensheadsError("There are no heads to trace.")
        rows = [row_of(name, result.records) for name in item or []] or list(result.tokens)
        if not rows:
            raise LensheadsError("This result keeps no item in detail. Name one with --item.")
        saved_items = folder.expanduser() / store.ITEMS
        if items is None and not saved_items.exists():
            raise LensheadsError(f"{folder} has no {store.ITEMS}. Give its items with --items.")
        asked = items_for(result, rows, lh.read_items(items or saved_items))

        settings = result.settings
        revision = settings["revision"] if model == settings["model"] else None
        adapter = open_model(c.load(model, device, settings["dtype"], device_map, revision))
        chosen = as_heads(chosen, adapter.shape, adapter.layers)
        result = retraced(adapter, result, rows, asked, chosen)
        with c.adding_to_result(folder, dropping=store.TENSORS) as draft:
            store.write_record(result, draft)
        page = write_report(result, folder)
    for row in rows:
        one = result.take(row)
        c.say(f"\nItem {one.records[0].id}", "bold")
        c.say(repr(one.traces[0].only(chosen)))
    c.say(f"\nExplorer: {page}")
