"""`lensheads patch`: from a file of prompt pairs to a table and a page."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import lensheads as lh
from lensheads.cli import common as c
from lensheads.errors import check_choice

_PAGE = "report.html"


def patch(
    model: c.Model,
    pairs: Annotated[
        Path, Argument(help="JSON Lines, JSON, CSV or TSV: prompt, baseline, target, against.")
    ],
    out: c.Out,
    site: Annotated[
        str, Option(help="output, query, key, value, pattern, mlp or residual.")
    ] = "output",
    by_position: Annotated[bool, Option("--by-position", help="One position at a time.")] = False,
    into: Annotated[str | None, Option(help="Only the path into these heads: L9H9,L9H6.")] = None,
    via: Annotated[str | None, Option(help="Their query, key or value. By default all.")] = None,
    scope: Annotated[str | None, Option(help="'ending', for pairs of unequal length.")] = None,
    start: Annotated[
        int | None, Option(help="The first position to patch; -1 is the last.")
    ] = None,
    overwrite: c.Overwrite = False,
    system: c.System = None,
    chat_template: c.ChatTemplate = None,
    device: c.Device = None,
    dtype: c.Dtype = None,
    device_map: c.DeviceMap = None,
) -> None:
    """Take each part in turn from the baseline, and see how far the target falls. It resumes."""
    from lensheads import folders
    from lensheads.causal.patching import SITES
    from lensheads.report.patching import patching_page

    read = lh.read_pairs(pairs)
    check_choice("site", site, SITES)
    options: dict[str, Any] = {
        "baseline": [pair.baseline for pair in read],
        "against": [pair.against for pair in read] if read[0].against else None,
        "into": into if into == "logits" else c.listed(into, "--into", str),
        "template": c.template_of(None, system, chat_template),
        "via": c.listed(via, "--via", str),
    }
    options |= {"site": site, "by_position": by_position, "scope": scope, "start": start}
    with folders.output(out, "patch", overwrite=overwrite, writes=[_PAGE]) as held:
        loaded = c.load(model, device, dtype, device_map)
        prompts, targets = [pair.prompt for pair in read], [pair.target for pair in read]
        patched = lh.patch(loaded, prompts, targets, out=out, overwrite=overwrite, **options)
        direct = None
        if site == "output" and not (by_position or into or scope or start):
            same = {name: options[name] for name in ("baseline", "against", "template")}
            direct = lh.attribute(loaded, prompts, targets, **same)
        with held.adding() as draft:
            patching_page(patched, direct).save(draft / _PAGE)
    c.show(patched.title, patched.largest())
    c.say(f"\n{patched.summary}\nTable: {out / 'patch.csv'}\nPage: {out / _PAGE}")
