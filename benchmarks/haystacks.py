"""Do the top heads stay when needles share a haystack? python benchmarks/haystacks.py MODEL

Scores the same built-in needles, at as many depths as there are needles, one to a haystack and
then all in one. It counts the heads of each detector's top ten that the two runs share.
"""

import time

import typer
from common import SMALL

import lensheads as lh


def main(
    model: str = typer.Argument(SMALL),
    length: int = 600,
    needles: int = 10,
    kind: str = "both",
    dtype: str = "float32",
    seed: int = 0,
):
    loaded = lh.load(model, device="cpu", dtype=dtype)
    hidden = lh.builtin_needles(kind, count=needles, seed=seed)
    results = []
    for per_haystack in (1, needles):
        items = lh.needle_grid(
            loaded, hidden, lengths=length, depths=needles, per_haystack=per_haystack, seed=seed
        )
        start = time.process_time()
        results.append(result := lh.score(loaded, items, progress=False))
        print(
            f"{per_haystack:3} to a haystack: {len(items)} trials in "
            f"{len({item.context for item in items})} contexts, {result.accuracy:.0%} right, "
            f"{(time.process_time() - start) / len(items):.2f} CPU-seconds a trial",
            flush=True,
        )
    alone, together = results
    for name in alone:
        [row] = alone[name].compare(together[name], k=10).frame.itertuples()
        print(
            f"  {name:8}{row.overlap:3} of {len(alone[name].top(10))} stay; "
            f"rank correlation {row.correlation:.2f}"
        )


if __name__ == "__main__":
    typer.run(main)
