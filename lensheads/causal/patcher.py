"""The runs of `lh.patch` on one batch of prompts, all made of edits.

A query, key or value is patched for one query head in two steps. The layer runs aside with that
site patched for all heads, and the one head's output is taken from there. That needs no knowledge
of grouped queries, norms or rotations.

A path is patched likewise: the receivers' layer runs aside with the sender's changed write added
to its input, and the query, key or value that it then computes is what the receivers get.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from lensheads.causal.cases import Case, graded, measured, prefilled
from lensheads.causal.removal import baseline_run
from lensheads.engine.edits import Edit
from lensheads.engine.prefill import Prefiller
from lensheads.engine.reruns import Reruns, Variant
from lensheads.engine.suffix import SuffixRun
from lensheads.models.sites import HEAD_SITES, heads_at
from lensheads.results.head import Head

INPUTS = ("query", "key", "value")
_TOKENS_AT_ONCE = 1 << 15  # of patched runs whose activations are held together


@dataclass(frozen=True)
class Request:
    site: str
    layers: Sequence[int]
    by_position: bool
    into: Sequence[Head] | str | None  # receivers, or "logits"
    via: Sequence[str]


class _Part(NamedTuple):
    row: int
    positions: range
    head: int


class Patcher:
    def __init__(
        self, prefiller: Prefiller, cases: Sequence[Case], others: Sequence[Case], request: Request
    ) -> None:
        self.adapter, self.cases, self.request = prefiller.adapter, cases, request
        self._write = "attention" if request.site in HEAD_SITES else request.site
        rows, last = [case.ids for case in cases], [case.steps[-1] for case in cases]
        prefix = prefilled(prefiller, cases)
        self._reruns = Reruns(prefix, rows, last, range(self.adapter.n_layers))
        self._own, self._other = self._reruns.intact, baseline_run(prefiller, others)
        homes = sorted({self._home(layer, request.site) for layer in request.layers})
        self._other.keep([(home, request.site) for home in homes])
        self._own.keep([(layer, self._write) for layer in request.layers if request.into])
        metrics = measured(self._own, cases), measured(self._other, others)
        right = graded(SuffixRun(prefix, rows, last=last), cases)[0]
        # m on the prompts, m on their baselines, and whether the target is the top choice
        self.unpatched = torch.stack([*metrics, right * torch.tensor([c.sign > 0 for c in cases])])
        self._spans = [range(case.start, self._own.length(row)) for row, case in enumerate(cases)]

    def layer(self, layer: int, width: int) -> Float[Tensor, "case head position"]:
        """The fall in each row's m. Positions are the prompts' last `width`, or all as one."""
        heads = self.adapter.n_heads if self.request.site in HEAD_SITES else 1
        found = torch.zeros(len(self.cases), heads, width)
        into = self.request.into
        if into and not isinstance(into, str) and max(into).layer <= layer:
            return found  # no path leads down
        places = [(row, span) for row in range(len(self.cases)) for span in self._positions(row)]
        size = max(1, _TOKENS_AT_ONCE // (heads * self._own.size))
        for first in range(0, len(places), size):
            some = places[first : first + size]
            parts = [_Part(*place, head) for place, head in product(some, range(heads))]
            variants = self._senders(layer, parts, heads)
            for part, metric in zip(
                parts, self._measured(self._along_paths(layer, variants)), strict=True
            ):
                end = self.cases[part.row].steps[0] + 1
                column = part.positions[0] - end if self.request.by_position else 0
                found[part.row, part.head, column] = self.unpatched[0, part.row] - metric
        return found

    def _positions(self, row: int) -> list[range]:
        case = self.cases[row]
        each = [range(p, p + 1) for p in range(case.start, case.steps[0] + 1)]
        return each if self.request.by_position else [self._spans[row]]

    def _senders(self, layer: int, parts: Sequence[_Part], heads: int) -> list[Variant]:
        """Each part taken from the baseline. Each run of `heads` parts shares row and positions."""
        site = self.request.site

        def theirs(part: _Part) -> Float[Tensor, "position head width"]:
            span = self._spans[part.row]
            kept = self._other.ending(self._home(layer, site), site, part.row, len(span))
            return kept[part.positions.start - span.start : part.positions.stop - span.start]

        def taken(part: _Part, where: object, value: Tensor) -> Variant:
            return Variant(part.row, [Edit(site, where, positions=part.positions, to=value)])

        if site not in HEAD_SITES:
            return [taken(part, layer, theirs(part)[:, 0]) for part in parts]
        if site not in INPUTS:
            return [taken(p, (layer, p.head), theirs(p)[:, p.head, None]) for p in parts]
        everyone = self._all_heads(layer, site)
        inputs = [taken(p, everyone, theirs(p)).edits for p in parts[::heads]]
        aside = self._outputs_given([Variant(p.row, []) for p in parts[::heads]], layer, inputs)
        return [
            Variant(
                part.row, [self._outputs(part.row, [Head(layer, part.head)], *aside[i // heads])]
            )
            for i, part in enumerate(parts)
        ]

    def _along_paths(self, layer: int, senders: list[Variant]) -> list[Variant]:
        """In place of each sender's edit, what its direct path does to the receivers."""
        into, via = self.request.into, self.request.via
        if not into:
            return senders
        rows, changes = [sender.row for sender in senders], []
        for row, [write] in zip(rows, self._aside(senders, layer, [self._write]), strict=True):
            changes.append((write - self._own.ending(layer, self._write, row, len(write)))[:, 0])

        def arriving(at: int) -> list[Variant]:
            left = self.adapter.carried(layer) / self.adapter.carried(at)
            return [
                Variant(row, [Edit("residual", at, positions=self._spans[row], add=left * change)])
                for row, change in zip(rows, changes, strict=True)
            ]

        if isinstance(into, str):
            return arriving(self.adapter.n_layers)
        received = [Variant(row, []) for row in rows]
        for at in sorted({head.layer for head in into if head.layer > layer}):
            inputs: list[list[Edit]] = [[] for _ in rows]
            for home in {self._home(at, site) for site in via} - set(range(layer + 1)):
                sites = [site for site in via if self._home(at, site) == home]
                found = self._aside(arriving(home), home, sites)
                for row, edits, values in zip(rows, inputs, found, strict=True):
                    edits += self._inputs(row, home, sites, values)
            if not inputs[0]:  # its keys and values were made below the sender
                continue
            heads = [head for head in into if head.layer == at]
            received = [
                Variant(row, [*edits, self._outputs(row, heads, outputs)])
                for (row, edits), [outputs] in zip(
                    received, self._outputs_given(received, at, inputs), strict=True
                )
            ]
        return received

    def _home(self, layer: int, site: str) -> int:
        """The layer that computes what this one has at the site."""
        return self.adapter.key_value_layer(layer) if site in ("key", "value") else layer

    def _inputs(
        self, row: int, layer: int, sites: Sequence[str], values: Sequence[Tensor]
    ) -> list[Edit]:
        return [
            Edit(site, self._all_heads(layer, site), positions=self._spans[row], to=value)
            for site, value in zip(sites, values, strict=True)
        ]

    def _outputs_given(
        self, variants: Sequence[Variant], layer: int, inputs: Sequence[Sequence[Edit]]
    ) -> list[list[Tensor]]:
        """A layer's outputs under each variant, with these edits to its queries, keys or values."""
        if self._home(layer, "key") != layer:  # editing their home must not change its stream
            streams = self._aside(variants, layer, ["residual"])
            inputs = [
                [*own, Edit("residual", layer, positions=self._spans[row], to=stream[:, 0])]
                for (row, _), own, [stream] in zip(variants, inputs, streams, strict=True)
            ]
        pairs = zip(variants, inputs, strict=True)
        reading = [Variant(row, [*edits, *own]) for (row, edits), own in pairs]
        return self._aside(reading, layer, ["output"])

    def _outputs(self, row: int, heads: Sequence[Head], outputs: Tensor) -> Edit:
        own = outputs[:, [head.head for head in heads]]
        return Edit("output", heads, positions=self._spans[row], to=own)

    def _all_heads(self, layer: int, site: str) -> list[Head]:
        home = self._home(layer, site)
        return [Head(home, head) for head in range(heads_at(self.adapter, site, home))]

    def _aside(
        self, variants: Sequence[Variant], layer: int, sites: Sequence[str]
    ) -> list[list[Tensor]]:
        """What these sites of a layer hold under each variant. No later layer runs."""
        found: list[list[Tensor]] = [[] for _ in variants]
        for batch, run in self._reruns.runs(variants):
            run.keep([(layer, site) for site in sites]).run(depth=layer + 1)
            for row, index in enumerate(batch):
                count = len(self._spans[variants[index].row])
                found[index] = [run.ending(layer, site, row, count) for site in sites]
        return found

    def _measured(self, variants: Sequence[Variant]) -> Float[Tensor, " variant"]:
        found = torch.zeros(len(variants))
        for batch, run in self._reruns.runs(variants):
            found[batch] = measured(run, [self.cases[variants[i].row] for i in batch])
        return found
