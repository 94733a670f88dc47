"""The configuration from which QRHead's own retriever starts."""

from pathlib import Path

import yaml

from lensheads.errors import LensheadsError
from lensheads.results.scores import HeadScores

# The models that QRHead's code runs, with their layers and heads.
_MODELS = {
    "meta-llama/Llama-3.1-8B-Instruct": (32, 32),
    "meta-llama/Llama-3.1-70B-Instruct": (80, 64),
    "meta-llama/Llama-3.2-1B-Instruct": (16, 32),
    "meta-llama/Llama-3.2-3B-Instruct": (28, 24),
    "Qwen/Qwen2.5-7B-Instruct": (28, 28),
}


def retriever_config(
    scores: HeadScores, k: int, model_name: str | None, base_class: str | None
) -> str:
    if not (top := scores.top(k)):
        raise LensheadsError(f"No head of {scores.name} is above zero, so there is none to list.")
    name = model_name or scores.model or ""
    classes = {Path(model).name: model for model in _MODELS}
    known = [base for base in classes if base.casefold() in (base_class or name).casefold()]
    if not known:
        raise LensheadsError(
            f"QRHead's retriever runs only {', '.join(classes)}, and "
            f"{base_class or name or 'the model of ' + scores.name} is not known to be one. If it "
            "is built on one, give that as the base class. Otherwise write a .json file, the "
            "ranked list, which lensheads's own retriever reads."
        )
    published = classes[known[0]]
    scores.fitted(_MODELS[published])  # refuses another model's
    if not model_name and "/" not in name:  # a result keeps a folder's name, and not its place
        if name and not name.casefold().endswith(known[0].casefold()):
            raise LensheadsError(f"Give the model name or path by which QRHead can load {name}.")
        name = published
    heads = ",".join(f"{layer}-{head}" for layer, head in top)
    config = {"attn_head_set": heads, "model_base_class": known[0], "model_name_or_path": name}
    return yaml.safe_dump(config)
