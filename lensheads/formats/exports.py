"""Head scores for Wu's code, LOCOS, QRHead and DuoAttention, as each of those needs them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from lensheads import files
from lensheads.aliases import Count
from lensheads.errors import FileError, LensheadsError, check_choice, check_count
from lensheads.formats.head_scores import GATE, GATES_FILE, YAML
from lensheads.results.scores import HeadScores

FORMATS = ("wu", "locos", "qrhead", "duoattention")

# The models that QRHead's code runs, with their layers and heads.
_QRHEAD_MODELS = {
    "meta-llama/Llama-3.1-8B-Instruct": (32, 32),
    "meta-llama/Llama-3.1-70B-Instruct": (80, 64),
    "meta-llama/Llama-3.2-1B-Instruct": (16, 32),
    "meta-llama/Llama-3.2-3B-Instruct": (28, 24),
    "Qwen/Qwen2.5-7B-Instruct": (28, 28),
}
# What a streaming head keeps, in tokens. All of DuoAttention's published tables use these.
_DUO_CONFIG = {"sink_size": 128, "recent_size": 256}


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
    if Path(path).suffix.lower() in YAML:
        if format != "qrhead":
            raise LensheadsError(f"The {format} format is not YAML. Give the file another ending.")
        text = _to_yaml(scores, check_count("k", k, 1), model_name, base_class)
    elif format == "duoattention":
        return _write_gates(_to_table(scores), Path(path).expanduser(), overwrite)
    else:
        convert = {"wu": _to_wu, "locos": _to_locos, "qrhead": _to_ranking}[format]
        text = json.dumps(convert(scores)) + "\n"
    return files.write_new(path, text, overwrite)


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


def _to_yaml(scores: HeadScores, k: int, model_name: str | None, base_class: str | None) -> str:
    if not (top := scores.top(k)):
        raise LensheadsError(f"No head of {scores.name} is above zero, so there is none to list.")
    name = model_name or scores.model or ""
    classes = {Path(model).name: model for model in _QRHEAD_MODELS}
    known = [base for base in classes if base.casefold() in (base_class or name).casefold()]
    if not known:
        raise LensheadsError(
            f"QRHead's retriever runs only {', '.join(classes)}, and "
            f"{base_class or name or 'the model of ' + scores.name} is not known to be one. If it "
            "is built on one, give that as the base class. Otherwise write a .json file, the "
            "ranked list, which lensheads's own retriever reads."
        )
    published = classes[known[0]]
    scores.fitted(_QRHEAD_MODELS[published])  # refuses another model's
    if not model_name and "/" not in name:  # a result keeps a folder's name, and not its place
        if name and not name.casefold().endswith(known[0].casefold()):
            raise LensheadsError(f"Give the model name or path by which QRHead can load {name}.")
        name = published
    heads = ",".join(f"{layer}-{head}" for layer, head in top)
    config = {"attn_head_set": heads, "model_base_class": known[0], "model_name_or_path": name}
    return yaml.safe_dump(config)


def _to_table(scores: HeadScores) -> str:
    """Each group's best query head, rescaled so that the lowest group is 0 and the highest 1."""
    values = scores.by_group("max").values
    if scores.unit != GATE:
        low, high = values[values.isfinite()].aminmax()
        if low == high:
            raise LensheadsError(
                f"Every group of {scores.name} has the same score, so DuoAttention would choose "
                "among them at random. Export another detector."
            )
        values = (values.double() - low) / (high.double() - low)
    return "".join(
        "\t".join(f"{v:.8e}" for v in row) + "\n" for row in values.nan_to_num().tolist()
    )


def _write_gates(table: str, path: Path, overwrite: bool) -> Path:
    if path.suffix.lower() in (".tsv", ".csv", ".txt") and path.name != GATES_FILE:
        return files.write_new(path, table, overwrite)
    folder = path.parent if path.name == GATES_FILE else path
    config = folder / "config.json"
    if config.exists() and not set(_DUO_CONFIG) <= set(files.read_json(config)):
        raise FileError(f"{config} is not DuoAttention's, and is left as it is. Use a new folder.")
    files.write_new(folder / GATES_FILE, table, overwrite)
    if not config.exists():
        files.write_json(config, _DUO_CONFIG)
    return path
