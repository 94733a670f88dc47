"""`lh.relation_scores`: for every head, the share of pairs in which the source's OV row favours
its partner over all the other sources and partners, the source itself included.

Only those tokens' columns of the unembedding are used, never the whole vocabulary.
"""

import torch

from lensheads.aliases import Model
from lensheads.circuits.pairs import Pairs, Relation
from lensheads.circuits.sources import state_for
from lensheads.circuits.writes import Writer
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.check import open_model
from lensheads.progress import progress_bar
from lensheads.results.margins import margins_of
from lensheads.results.weights import RelationScores


@torch.no_grad()
def relation_scores(
    model: Model, pairs: Pairs, *, state: str | None = None, progress: bool = True
) -> RelationScores:
    """Every head's score for a relation, with its mean margin as `.margins`.

    pairs: a dict from each source to its partner, as text or ids; or a ready relation:
        "successor", "capital", "language", "pronoun", "antonym" or "past tense".
    state: as for `ov_map`.
    """
    adapter, vocabulary = open_model(model), Vocabulary(model)
    relation, state = Relation.of(vocabulary, pairs), state_for(adapter, state)
    writer, tokens = Writer(adapter, relation.sources), relation.tokens
    column = {token: i for i, token in enumerate(tokens)}
    expected, compared = [column[token] for token in relation.partners], range(len(tokens))
    margins = torch.full((len(expected), *adapter.shape), torch.nan)
    with progress_bar("Relation scores", len(adapter.layers), 0, shown=progress) as bar:
        for layer in adapter.layers:
            writes = writer.writes(layer, state)
            groups = writes.in_groups(len(expected) * len(tokens))
            found = [margins_of(group.logits(tokens), expected, compared) for group in groups]
            margins[:, layer] = torch.cat(found).T
            bar.update()
    return RelationScores.of(
        relation.name or "relation",
        margins,
        margin_unit=writes.unit,
        tokens=relation.describe(vocabulary),
        model=adapter.name,
        n_groups=adapter.n_groups,
    )
