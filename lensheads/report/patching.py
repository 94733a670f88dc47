"""The page of a patching run."""

from lensheads.inputs.text import shorten
from lensheads.plots.diagram import diagram
from lensheads.report.page import Page, figures_page
from lensheads.report.sections import Section
from lensheads.results.attribution import Attribution
from lensheads.results.patched import Patched

_MOST_PAIRS = 50


def patching_page(patched: Patched, direct: Attribution | None = None) -> Page:
    meaning = (
        f"Each value is the fall in the {patched.metric} when that one part is taken from the "
        "baseline. Blue parts help the target, and red ones oppose it."
    )
    interval = (
        f"Low and high are a 95% interval ({patched.interval().scope})."
        if len(patched.tokens) > 1
        else ""
    )
    sections = [
        Section("Every part", [meaning, patched.plot()]),
        Section("The largest values", [*filter(None, [interval]), patched.largest(15)]),
    ]
    if patched.into and not patched.positions:
        sections.append(Section("Who feeds whom", [diagram(patched)]))
    if direct is not None:
        reading = (
            "A head above the line acts through later layers. One below it is made up for by them."
        )
        sections.append(Section("Direct and total effect", [reading, patched.plot(against=direct)]))
    pairs = patched.pairs().head(_MOST_PAIRS)
    pairs[["prompt", "baseline"]] = pairs[["prompt", "baseline"]].map(
        lambda text: shorten(text, 300)
    )
    heading = (
        "The prompts" if len(pairs) == len(patched.tokens) else f"The first {len(pairs)} prompts"
    )
    sections.append(Section(heading, [pairs.rename(columns=lambda name: name.replace("_", " "))]))
    return figures_page(patched.title, sections, lead=patched.summary)
