"""Greedy decoding on a prefilled past."""

from collections.abc import Callable, Sequence

from lensheads.engine.past import Past
from lensheads.engine.probe import Probe
from lensheads.models.tap import not_finite


def decode(
    past: Past,
    rows: Sequence[list[int]],
    *,
    most: Sequence[int],
    finished: Callable[[int, list[int]], bool],
) -> list[list[int]]:
    """The tokens that follow each row, up to a stop token, `most` of them, or `finished`."""
    seam, stops = past.seam, past.seam.stop_tokens
    room = [min(count, seam.window - len(row)) for row, count in zip(rows, most, strict=True)]
    outputs: list[list[int]] = [[] for _ in rows]
    live = [i for i in range(len(rows)) if room[i] > 0]
    if not live:
        return outputs
    past = past.fork(live)
    if past.cache is not None:
        tails = [rows[i][length:-1] for i, length in zip(live, past.lengths, strict=True)]
        past.extend(tails)
        run, _ = seam.fastest()

    while live:
        so_far = [rows[i] + outputs[i] for i in live]
        if past.cache is None:
            logits = Probe(past, so_far).logits([[len(row) - 1] for row in so_far])[:, 0]
        else:
            tokens, options = past.inputs([row[-1:] for row in so_far])
            with seam.running():
                logits = run(tokens, **options)
            past.advance(1)
        if logits.isnan().any():
            raise not_finite(seam, "as logits")
        going = []
        for row, (i, token) in enumerate(zip(live, logits.argmax(dim=-1).tolist(), strict=True)):
            if token not in stops:
                outputs[i].append(token)
                if len(outputs[i]) < room[i] and not finished(i, outputs[i]):
                    going.append(row)
        if going and len(going) < len(live):
            past = past.fork(going)
        live = [live[row] for row in going]
    return outputs
