"""Greedy decoding on a prefilled cache."""

from collections.abc import Callable, Sequence

from lensheads.engine.prefix import PrefixCache
from lensheads.engine.suffix import SuffixRun
from lensheads.models.recorder import not_finite


def decode(
    prefix: PrefixCache,
    rows: Sequence[list[int]],
    *,
    most: Sequence[int],
    finished: Callable[[int, list[int]], bool],
) -> list[list[int]]:
    """The tokens that follow each row, up to a stop token, `most` of them, or `finished`."""
    adapter, stops = prefix.adapter, prefix.adapter.stop_tokens
    room = [min(count, adapter.window - len(row)) for row, count in zip(rows, most, strict=True)]
    outputs: list[list[int]] = [[] for _ in rows]
    live = [i for i in range(len(rows)) if room[i] > 0]
    if not live:
        return outputs
    prefix = prefix.fork(live)
    if prefix.cache is not None:
        tails = [rows[i][length:-1] for i, length in zip(live, prefix.lengths, strict=True)]
        prefix.extend(tails)

    while live:
        so_far = [rows[i] + outputs[i] for i in live]
        if prefix.cache is None:
            logits = SuffixRun(prefix, so_far).logits([[len(row) - 1] for row in so_far])[:, 0]
        else:
            logits = prefix.step([row[-1:] for row in so_far])
            prefix.advance(1)
        if logits.isnan().any():
            raise not_finite(adapter, "as logits")
        going = []
        for row, (i, token) in enumerate(zip(live, logits.argmax(dim=-1).tolist(), strict=True)):
            if token not in stops:
                outputs[i].append(token)
                if len(outputs[i]) < room[i] and not finished(i, outputs[i]):
                    going.append(row)
        if going and len(going) < len(live):
            prefix = prefix.fork(going)
        live = [live[row] for row in going]
    return outputs
