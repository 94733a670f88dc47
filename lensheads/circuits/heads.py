"""The one head that a circuit function is about."""

from lensheads.aliases import Count, OneHead
from lensheads.errors import LensheadsError
from lensheads.models.adapter import ModelAdapter
from lensheads.results.head import Head, as_head, as_heads


def one_head(
    adapter: ModelAdapter, layer: OneHead | Count | None, head: OneHead | Count | None
) -> Head:
    """From a layer and a head's number, or from either alone as "L9H9", (9, 9) or a Head."""
    given = [part for part in (layer, head) if part is not None]
    if not given:
        raise LensheadsError('Name a head, as "L9H9", as (9, 9), or by its layer and number.')
    name = as_head(given[0] if len(given) == 1 else given)
    return as_heads([name], adapter.shape, adapter.layers)[0]
