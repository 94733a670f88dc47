"""What is measured after a prompt: a `target`, and perhaps what it is set `against`."""

from dataclasses import replace
from typing import Any

from lensheads.errors import LensheadsError, plain
from lensheads.inputs.reading import Tokenized, check_length, read_prompts
from lensheads.inputs.text import counted
from lensheads.inputs.vocabulary import Vocabulary


def read_targeted(
    model: Any, prompts: Any, target: Any, against: Any, template: Any = None
) -> list[Tokenized]:
    return with_targets(model, read_prompts(model, prompts, template), target, against)


def with_targets(
    model: Any, prompts: list[Tokenized], target: Any, against: Any
) -> list[Tokenized]:
    """Each of the two is text or an id for all prompts, or a list with text, an id or ids for each.

    An item or a toy's list brings its own target, which one that is given replaces.
    """
    vocabulary = Vocabulary(model)
    if target is None and vocabulary.task:
        target = vocabulary.task.answers([prompt.ids for prompt in prompts])
    for name, given in {"target": target, "against": against}.items():
        if given is not None:
            tokens = _for_each(vocabulary, name, plain(given), prompts)
            prompts = [replace(p, **{name: ids}) for p, ids in zip(prompts, tokens, strict=True)]  # type: ignore[arg-type]
    for index, prompt in enumerate(prompts):
        if not prompt.target and prompt.prompt:
            item = prompt.prompt.item.id or index
            raise LensheadsError(f"Item {item} has no answer to test the model on.")
        if not prompt.target:
            raise LensheadsError("Give target=: the token or tokens that should follow the prompt.")
        if prompt.target == prompt.against and len(prompts) == 1:
            raise LensheadsError("target and against are the same tokens.")
        check_length(vocabulary, len(prompt.ids) + max(len(prompt.target), len(prompt.against)) - 1)
    return prompts


def one_for_each(what: str, values: list[Any], count: int) -> list[Any]:
    if len(values) not in (1, count):
        raise LensheadsError(
            f"Got {len(values):,} for {what}, and {counted(count, 'prompt')}. "
            "Give one for all, or one for each."
        )
    return values * (count // len(values))


def target_label(vocabulary: Vocabulary, prompts: list[Tokenized]) -> str:
    """Such as "' Mary' minus ' John'"."""
    names = []
    for name in ("target", "against"):
        distinct = {tuple(getattr(prompt, name)) for prompt in prompts}
        if len(distinct) > 1:
            names.append("each prompt's target" if name == "target" else "its rival")
        elif ids := distinct.pop():
            names.append(repr("".join(vocabulary.pieces(ids))))
    return " minus ".join(names)


def _for_each(
    vocabulary: Vocabulary, name: str, given: Any, prompts: list[Tokenized]
) -> list[list[int]]:
    listed = list(map(plain, given)) if isinstance(given, list | tuple) else [given]
    if len(prompts) == 1 and listed and all(isinstance(token, int) for token in listed):
        listed = [listed]  # the ids of one target
    known: dict[Any, list[int]] = {}
    found = []
    for prompt, entry in zip(prompts, one_for_each(f"{name}=", listed, len(prompts)), strict=True):
        if isinstance(entry, str):
            entry = entry if entry[:1].isspace() else prompt.gap + entry
        key = tuple(entry) if isinstance(entry, list) else entry
        if not isinstance(key, str | int | tuple) or key not in known:
            known[key] = vocabulary.sequence(entry)
        found.append(known[key])
    return found
