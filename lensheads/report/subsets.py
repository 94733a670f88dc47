"""The report's filters: for all items and for each value of a tag, means, intervals and grids."""

from collections import defaultdict
from typing import Any

import pandas as pd
import torch

from lensheads.report.page import packed
from lensheads.results.result import Result
from lensheads.results.scores import HeadScores

TOP = 10
MOST_FILTERS = 100
MOST_NUMBERS = 500_000  # in all the filters' maps together: 2.7 MB


def subsets(result: Result) -> tuple[list[dict[str, Any]], list[str]]:
    """A summary for each filter, and the tags that have too many values to be offered."""
    rows_by_tag: dict[str, dict[Any, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, trial in enumerate(result.records):
        for tag, value in trial.tags.items():
            rows_by_tag[tag][value].append(row)

    numbers = sum(scores.values.numel() for scores in result.values())
    room = min(MOST_FILTERS, MOST_NUMBERS // numbers)
    summaries, left_out = [_summary(result, result) | {"key": "all", "label": "all items"}], []
    for tag, rows_of in sorted(rows_by_tag.items(), key=lambda pair: len(pair[1])):
        if max(map(len, rows_of.values())) == len(result.records):
            continue
        if len(summaries) + len(rows_of) > room + 1:
            left_out.append(tag)
            continue
        for value in sorted(rows_of, key=_numbers_first):
            names = {"key": f"{tag}:{value}", "label": f"{tag} = {value}", "tag": tag}
            summaries.append(_summary(result.take(rows_of[value]), result) | names)
    return summaries, left_out


def maps(part: Result, whole: Result) -> dict[str, Any]:
    """Each detector's mean over a part's items. It is None where all of them were dropped."""
    return dict.fromkeys(whole) | {
        name: {"values": packed(scores.values), "count": len(scores.per_item), "note": scores.note}
        for name, scores in part.items()
    }


def _summary(part: Result, whole: Result) -> dict[str, Any]:
    indices = {trial.index for trial in part.records}
    return {
        "count": len(part.records),
        "dropped": part.dropped,
        "accuracy": part.accuracy,
        "grading": part.grading,
        "traced": [trace.index for trace in whole.traces if trace.index in indices],
        "example": min(part.records, key=lambda trial: bool(trial.dropped)).id,
        "maps": maps(part, whole),
        "leaders": {n: _leaders(s) for n, s in part.items() if len(s.per_item) > 1 and s.top(1)},
        "agreement": _records(part.compare(k=TOP).frame),
        "grid": _grid(part),
    }


def _leaders(scores: HeadScores) -> dict[str, Any]:
    table, settling = scores.stability(TOP), scores.settling(TOP).frame
    unsettled = settling.trials[settling.found < 0.9]
    enough = settling.trials[settling.trials > max(unsettled, default=0)]
    return {
        "rows": _records(table.frame),
        "scope": scores.interval().scope,
        "settled": int(min(enough, default=len(scores.per_item))),
    }


def _grid(part: Result) -> dict[str, Any] | None:
    """Accuracy and the leaders' scores, each [depth, length]. A sweep's items have both tags."""
    places = _places(part.records).dropna()
    lengths, depths = (sorted(set(places[tag])) for tag in ("length", "depth"))
    if not 1 < len(lengths) * len(depths) <= 4 * len(places):  # few items would leave it empty
        return None
    cells = pd.MultiIndex.from_product([depths, lengths])

    def means(values: Any, trials: Any) -> list[str]:
        at = _places(trials)
        by_cell = pd.DataFrame(values, dtype=float).groupby([at.depth, at.length]).mean()
        return list(map(packed, torch.tensor(by_cell.reindex(cells).to_numpy().T.copy())))

    heads = {}
    for name, scores in part.items():
        top = scores.top(TOP)
        columns = {str(head): scores.per_item[:, *head].numpy() for head in top}
        heads[name] = dict(zip(columns, means(columns, scores.trials), strict=True)) if top else {}
    [accuracy] = means([trial.correct for trial in part.records], part.records)
    return {"lengths": lengths, "depths": depths, "accuracy": accuracy, "heads": heads}


def _places(trials: Any) -> pd.DataFrame:
    tags = pd.DataFrame([trial.tags for trial in trials]).reindex(columns=["depth", "length"])
    return tags.apply(pd.to_numeric, errors="coerce").astype(float)


def _records(frame: pd.DataFrame) -> list[Any]:
    """Rows for JSON, which has no NaN."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _numbers_first(value: Any) -> tuple[bool, Any]:
    return (False, value) if isinstance(value, int | float) else (True, str(value))
