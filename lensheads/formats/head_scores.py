"""Head scores in the formats of Wu's code, LOCOS, QRHead and DuoAttention."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from lensheads import files
from lensheads.aliases import Count, Model
from lensheads.errors import LensheadsError, check_choice, check_count
from lensheads.formats.duoattention import GATES_FILE, read_gates, write_gates
from lensheads.formats.matrix import MAX_NUMBERS
from lensheads.formats.qrhead import retriever_config
from lensheads.formats.records import located
from lensheads.results.head import as_head
from lensheads.results.result import read_result
from lensheads.results.scores import HeadScores

FORMATS = ("wu", "locos", "qrhead", "duoattention")
MAX_SIDE = 1024  # layers, and heads in a layer
MAX_YAML = 1_000_000  # characters

_YAML = (".yaml", ".yml")


def read_scores(
    path: files.PathLike, *, detector: str | None = None, model: Model = None
) -> HeadScores:
    """Read another tool's head scores, or one `detector` of a result folder.

    `model` gives the shape, which QRHead's "full_heads" needs and its other lists do not state.
    """
    file = Path(path).expanduser()
    shape = None if model is None else (model.cfg.n_layers, model.cfg.n_heads)
    if file.name == "scores.csv" and file.with_name("result.json").exists():
        file = file.parent  # the table only repeats the folder's result
    if (file / GATES_FILE).is_file() and not (file / "result.json").exists():
        file /= GATES_FILE
    if file.is_dir():
        result = read_result(file)
        if detector is None and len(result) > 1:
            raise LensheadsError(f"{path} holds {', '.join(result)}. Choose one with detector=.")
        scores = result[detector or next(iter(result))]
    else:
        text = files.read_text(file)
        with files.reading(path), located(str(path)):
            if file.suffix.lower() in _YAML:
                scores = _from_yaml(file.stem, text, shape)
            elif text.lstrip().startswith(("{", "[")):
                scores = _from_json(file.stem, json.loads(text))
            else:
                scores = read_gates(file, MAX_SIDE)
            if scores.values.isinf().any() or scores.values.isnan().all():
                raise LensheadsError("It holds no scores, or infinite ones.")
    return scores if shape is None else replace(scores.fitted(shape), partial=False)


def write_scores(
    scores: HeadScores,
    path: files.PathLike,
    *,
    format: str,
    k: Count = 16,
    model_name: str | None = None,
    base_class: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write scores for another tool, or say why it could not use them. See docs/files.md.

    "qrhead" is the ranked list, or for a path that ends in .yaml, a retriever's top `k` heads.
    That names a model to load (`model_name`) and which of QRHead's five it is built on
    (`base_class`); by default both follow from the scores' model. "duoattention" is a folder, or
    for a path that ends in .tsv, the table alone.
    """
    check_choice("format", format, FORMATS)
    if not isinstance(scores, HeadScores):
        raise LensheadsError("Give one detector's scores, such as result['wu'].")
    if scores.grouped and format != "duoattention":
        raise LensheadsError(f"The {format} format lists query heads, and these are groups.")
    if format in ("wu", "duoattention") and scores.partial and scores.values.isnan().any():
        raise LensheadsError(
            f"The {format} format needs every head, and {scores.name} lists only some. "
            "lh.read_scores(path, model=model) adds the others."
        )
    if Path(path).suffix.lower() in _YAML:
        if format != "qrhead":
            raise LensheadsError(f"The {format} format is not YAML. Give the file another ending.")
        text = retriever_config(scores, check_count("k", k, 1), model_name, base_class)
    elif format == "duoattention":
        return write_gates(scores, Path(path).expanduser(), overwrite)
    else:
        convert = {"wu": _to_wu, "locos": _to_locos, "qrhead": _to_ranking}[format]
        text = json.dumps(convert(scores)) + "\n"
    return files.write_new(path, text, overwrite)


def _from_json(name: str, content: Any) -> HeadScores:
    if isinstance(content, list):  # QRHead's ranking, which may be cut short
        return _from_lists(name, {key: [score] for key, score in content}, partial=True)
    model = (content.get("meta") or {}).get("model")
    return _from_lists(name, content.get("scores", content), model=model and str(model))


def _from_yaml(name: str, text: str, shape: tuple[int, int] | None) -> HeadScores:
    """A list with no scores: the first of n heads gets n, and the last gets 1."""
    if len(text) > MAX_YAML:
        raise LensheadsError(f"The limit for a YAML file is {MAX_YAML:,} characters.")
    try:
        config = dict(yaml.safe_load(text) or {})
    except yaml.YAMLError as error:
        raise LensheadsError(f"Not valid YAML: {' '.join(str(error).split())}") from None
    listed, model = config["attn_head_set"], config.get("model_name_or_path")
    about: dict[str, Any] = {"listed": True, "model": model and str(model)}
    if listed == "full_heads":
        if shape is None:
            raise LensheadsError("'full_heads' means all heads of a model. Pass that as model=.")
        return HeadScores(name, torch.ones(1, *shape), unit="listed", **about)
    keys = listed.split(",") if isinstance(listed, str) else listed
    places = {key: [len(keys) - place] for place, key in enumerate(keys)}
    return _from_lists(name, places, partial=True, unit="places from the end", **about)


def _from_lists(name: str, lists: dict[str, Any], **about: Any) -> HeadScores:
    by_head = {as_head(key): np.array(v, dtype=np.float32, ndmin=1) for key, v in lists.items()}
    if not by_head:
        raise LensheadsError("It names no heads.")
    layers, heads = (1 + max(numbers) for numbers in zip(*by_head, strict=True))
    trials = max(map(len, by_head.values()))
    if max(layers, heads) > MAX_SIDE or trials * layers * heads > MAX_NUMBERS:
        raise LensheadsError(
            f"{layers} layers of {heads} heads, with {trials} trials, is too large."
        )
    per_item = np.full((trials, layers, heads), np.nan, dtype=np.float32)
    for head, values in by_head.items():
        per_item[: len(values), head.layer, head.head] = values
    return HeadScores(name, torch.from_numpy(per_item), **about)


def _keys(scores: HeadScores) -> list[str]:
    return [f"{layer}-{head}" for layer, head in np.ndindex(scores.shape)]


def _to_wu(scores: HeadScores) -> dict[str, list[float]]:
    """Its readers need every head, and no score below zero. Clipping each trial would reorder the
    heads, so a signed detector gives one number: its mean, or zero.
    """
    if not scores.top(1):
        raise LensheadsError(
            f"No head of {scores.name} is above zero, and HeadKV divides by the scores' sum. "
            "Export another detector."
        )
    per_item = scores.per_item
    if (per_item < 0).any() or _is_ragged(scores):
        per_item = scores.values.clamp(min=0)[None]
    return dict(zip(_keys(scores), per_item.nan_to_num().flatten(1).T.tolist(), strict=True))


def _to_locos(scores: HeadScores) -> dict[str, Any]:
    if _is_ragged(scores):
        raise LensheadsError(
            f"Some heads of {scores.name} lack some trials, so their lists would not line up with "
            "the locos format's trial_ids. Use the format 'wu' or 'qrhead'."
        )
    keys, columns = _keys(scores), scores.per_item.flatten(1).T
    lists = {key: c[c.isfinite()].tolist() for key, c in zip(keys, columns, strict=True)}
    ends = scores.interval()[:2] if len(scores.per_item) > 1 else (scores.values, scores.values)
    bounds = zip(keys, torch.stack(list(ends), dim=-1).view(-1, 2).tolist(), strict=True)
    return {
        "meta": {"model": scores.model, "detector": scores.name, "source": "lensheads"},
        "scores": lists,
        "trial_ids": [t.id for t in scores.trials] or list(map(str, range(len(scores.per_item)))),
        "confidence_intervals": {key: pair for key, pair in bounds if lists[key]},
    }


def _is_ragged(scores: HeadScores) -> bool:
    return bool((scores.per_item.isnan() != scores.values.isnan()).any())


def _to_ranking(scores: HeadScores) -> list[tuple[str, float]]:
    pairs = zip(_keys(scores), scores.values.flatten().tolist(), strict=True)
    return sorted((pair for pair in pairs if not np.isnan(pair[1])), key=lambda pair: -pair[1])
