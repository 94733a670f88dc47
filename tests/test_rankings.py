import pandas as pd

from lensheads.results.rankings import Rankings


def test_the_recall_curve():
    flags = [[False, True], [True, False, False, True], [False] * 3]
    rows = [(q, rank, gold) for q, golds in enumerate(flags) for rank, gold in enumerate(golds, 1)]
    found, chance = Rankings(pd.DataFrame(rows, columns=["question", "rank", "gold"])).plot().data
    assert found.y == (0.25, 0.75, 0.75, 1)
    assert chance.y == (0.375, 0.75, 0.875, 1)
