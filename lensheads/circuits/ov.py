"""`lh.ov_map`: one head's map from source tokens to output logits, in the units of writes.py.

It never forms more than the rows and columns asked for.
"""

from dataclasses import dataclass, replace

import pandas as pd
import torch

from lensheads.aliases import Count, Model, OneHead, TokenIds, Tokens
from lensheads.circuits.heads import one_head
from lensheads.circuits.pairs import Pairs, Relation
from lensheads.circuits.sources import MAX_SOURCES, source_ids, state_for
from lensheads.circuits.writes import Writer, Writes, literal_writes
from lensheads.errors import LensheadsError, check_count, plain
from lensheads.inputs.digits import task_of
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.adapter import ModelAdapter
from lensheads.models.check import open_model
from lensheads.results.head import Head
from lensheads.results.logit_map import LogitMap, describe_tokens
from lensheads.results.ov import OVMap

MAX_CELLS = 10 * MAX_SOURCES**2  # the most pairs, with distinct partners, at five positions


@torch.no_grad()
def ov_map(
    model: Model,
    layer: OneHead | Count | None = None,
    head: OneHead | Count | None = None,
    *,
    sources: Tokens | None = None,
    outputs: Tokens | None = None,
    pairs: Pairs | None = None,
    positions: TokenIds | Count | None = None,
    state: str | None = None,
) -> OVMap:
    """How each output's logit changes when a head attends to each source alone.

    The head is "L9H9", (9, 9), a Head, or a layer and a number: `ov_map(model, 9, 9)`.

    sources, outputs: tokens as text or ids, or a ready set: "digits", "letters" or "names".
        On a toy they default to the digits and to all tokens; on an LLM, to "names".
    pairs: in place of sources, a dict from each source to its partner, or the name of a ready
        relation. Margins, marks and the verdict are then about that relation, not copying.
    positions: for learned position embeddings; by default a toy's digits', or the first five.
    state: "residual", which gives real changes in logits; or "embedding", the literal
        W_E · W_V · W_O · W_U with maps by position, which is the default on a toy.
    """
    adapter = open_model(model)
    name = one_head(adapter, layer, head)
    axes = MapAxes.of(adapter, sources, outputs, pairs, positions, state)
    writes = Writer(adapter, axes.sources).writes(name.layer, axes.state)
    return axes.maps(writes, [name])[0]


@dataclass(frozen=True)
class MapAxes:
    """What an OV map is to show, which is the same for every head."""

    adapter: ModelAdapter
    state: str
    sources: list[int]
    outputs: list[int]
    relation: Relation | None
    positions: list[int]
    absent: str | None  # why there are no positions

    @classmethod
    def of(
        cls,
        adapter: ModelAdapter,
        sources: Tokens | None = None,
        outputs: Tokens | None = None,
        pairs: Pairs | None = None,
        positions: TokenIds | Count | None = None,
        state: str | None = None,
    ) -> "MapAxes":
        vocabulary, state = Vocabulary(adapter.model), state_for(adapter, state)
        if pairs is not None and sources is not None:
            raise LensheadsError("Give sources or pairs, not both: pairs name their own sources.")
        relation = None if pairs is None else Relation.of(vocabulary, pairs)
        rows = relation.sources if relation else source_ids(vocabulary, sources)
        if outputs is not None:
            columns = vocabulary.many(outputs)
        elif task_of(adapter.model):
            columns = list(range(vocabulary.size))
        else:
            columns = [] if relation else rows
        if relation:
            columns = list(dict.fromkeys(columns + relation.tokens))
        places, absent = _positions(adapter, state, positions)
        axes = cls(adapter, state, rows, columns, relation, places, absent)
        if axes.cells > MAX_CELLS:
            raise LensheadsError(f"That map has {axes.cells:,} cells; the limit is {MAX_CELLS:,}.")
        return axes

    @property
    def cells(self) -> int:
        return max(1, len(self.positions)) * len(self.sources) * len(self.outputs)

    def maps(self, writes: Writes, heads: list[Head]) -> list[OVMap]:
        """The maps of some heads of one layer, from that layer's writes for the sources."""
        adapter, layer, numbers = self.adapter, heads[0].layer, [head.head for head in heads]
        by_token, by_position = writes.of_heads(numbers).logits(self.outputs), None
        if self.positions and adapter.W_pos is not None:
            placed = literal_writes(adapter, layer, adapter.W_pos[self.positions])
            by_position = placed.of_heads(numbers).logits(self.outputs)
        blank, maps = self._labelled(by_token[0], writes.unit), []
        for index, head in enumerate(heads):
            about = f"OV map of {head} of {adapter.name}, from the {self.state}, for {blank.about}."
            token_only = replace(blank, values=by_token[index], about=about)
            position_only = None
            if by_position is not None:
                rows, values = list(map(str, self.positions)), by_position[index]
                position_only = replace(
                    token_only, name="position-only", by="position", rows=rows, values=values
                )
            maps.append(
                OVMap(adapter.name, head, self.state, token_only, position_only, self.absent)
            )
        return maps

    def _labelled(self, values: torch.Tensor, unit: str) -> LogitMap:
        vocabulary, relation = Vocabulary(self.adapter.model), self.relation
        column = {token: i for i, token in enumerate(self.outputs)}
        rows = list(map(vocabulary.label, self.sources))
        return LogitMap(
            "token-only",
            values,
            rows,
            list(map(vocabulary.label, self.outputs)),
            own=[column[token] for token in self.sources if token in column],
            partners=[column[token] for token in relation.partners] if relation else None,
            relation=relation.phrase if relation else "",
            unit=unit,
            about=relation.describe(vocabulary) if relation else describe_tokens(rows),
        )


def _positions(
    adapter: ModelAdapter, state: str, given: TokenIds | Count | None
) -> tuple[list[int], str | None]:
    """The positions to map, or the reason why there are none."""
    absent = None
    if adapter.W_pos is None:
        absent = "this model's positions are not learned embeddings"
    elif state == "residual":
        absent = 'the residual state already holds a position; state="embedding" separates the two'
    if absent and given is not None:
        raise LensheadsError(f"There are no maps by position: {absent}.")
    if absent:
        return [], absent
    if given is None:
        task = task_of(adapter.model)
        return task.positions if task else list(range(min(5, adapter.window))), None
    listed = plain(given) if hasattr(plain(given), "__iter__") else [given]
    positions = [check_count("A position", p, 0, adapter.window - 1) for p in listed]
    if not positions:
        raise LensheadsError("Give one position or more.")
    return list(dict.fromkeys(positions)), None


@torch.no_grad()
def top_tokens(
    model: Model,
    layer: OneHead | Count | None = None,
    head: OneHead | Count | None = None,
    *,
    sources: Tokens | None = None,
    k: Count = 5,
    state: str | None = None,
) -> pd.DataFrame:
    """Each source's k most promoted and most suppressed tokens, in the whole vocabulary.

    The head, `sources`, `state` and the units are those of `ov_map`.
    """
    adapter, vocabulary = open_model(model), Vocabulary(model)
    name, state = one_head(adapter, layer, head), state_for(adapter, state)
    ids, label = source_ids(vocabulary, sources), vocabulary.label
    k = check_count("k", k, 1, min(vocabulary.size, MAX_SOURCES))
    writes, rows = Writer(adapter, ids).writes(name.layer, state).of_heads([name.head]), []
    for start in range(0, len(ids), 256):
        logits = writes.of_sources(slice(start, start + 256)).all_logits()[0]
        ends = [t.tolist() for largest in (True, False) for t in logits.topk(k, largest=largest)]
        for source, *ranked in zip(map(label, ids[start : start + 256]), *ends, strict=True):
            for rank, (high, up, low, down) in enumerate(zip(*ranked, strict=True), 1):
                rows.append((source, rank, label(up), high, label(down), low))
    names = ["source", "rank", "promoted", "promoted_logit", "suppressed", "suppressed_logit"]
    return pd.DataFrame(rows, columns=names)
