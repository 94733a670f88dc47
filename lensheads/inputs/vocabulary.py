"""A model's tokens by name, and the ways in which a user can write an input."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from lensheads.errors import LensheadsError, check_count
from lensheads.inputs import digits
from lensheads.inputs.items import Item
from lensheads.inputs.prompt import Prompt
from lensheads.inputs.text import shorten
from lensheads.inputs.tokens import FIRST_NAMES, bos_ids, bos_of, encode, encode_plain, tokenizer_of

# Ready sets. Those of a set's members that are several tokens on a model are left out.
TOKEN_SETS = {
    "digits": list("0123456789"),
    "letters": [f" {letter}" for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"],
    "names": [f" {name}" for name in FIRST_NAMES],
}


class Vocabulary:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.size: int = model.W_U.shape[1]
        self.window: int = model.cfg.n_ctx
        self.digit_model = digits.is_digit_model(self.model)

    def label(self, token: int) -> str:
        if self.model.tokenizer is not None:
            return self.model.tokenizer.decode([token], clean_up_tokenization_spaces=False)
        return digits.LABELS[token] if self.digit_model else str(token)

    def one(self, token: Any) -> int:
        """The id of a token that is given by its id or its text."""
        if hasattr(token, "tolist"):
            token = token.tolist()
        if not isinstance(token, str):
            return check_count("A token id", token, 0, self.size - 1)
        if len(ids := self._split(token)) != 1:
            pieces = " + ".join(repr(self.label(i)) for i in ids[:12]) or "nothing"
            raise LensheadsError(
                f"{shorten(token)!r} is not one token on this model: it splits into {pieces}. "
                "A leading space often changes the split."
            )
        return ids[0]

    def many(self, tokens: Any) -> list[int]:
        """Distinct ids, from a list of tokens or the name of a ready set."""
        if isinstance(tokens, str) and tokens in TOKEN_SETS:
            splits = map(self._split, TOKEN_SETS[tokens])
            ids = [split[0] for split in splits if len(split) == 1]
        else:
            alone = isinstance(tokens, str) or not isinstance(tokens, Iterable)
            ids = list(map(self.one, [tokens] if alone else tokens))
        if not ids:
            raise LensheadsError(f"{tokens!r} holds nothing that is one token on this model.")
        return list(dict.fromkeys(ids))

    def default_sources(self) -> list[int]:
        if self.model.tokenizer is None and not self.digit_model:
            return list(range(self.size))
        return self.many("digits" if self.digit_model else "names")

    def bos(self) -> list[int]:
        if self.model.tokenizer is None:
            return [digits.BOS] if self.digit_model else []
        return bos_ids(self.model.tokenizer)

    def inputs(self, given: Any) -> list[list[int]]:
        """Rows of token ids, from one or many: digits, text, Prompts, Items or ids.

        Text gets a BOS. A Prompt or an Item ends just before its answer.
        """
        if self.digit_model:
            return digits.digit_tokens(given).tolist()
        given = given.tolist() if hasattr(given, "tolist") else given
        listed = isinstance(given, list | tuple) and given and not isinstance(given[0], Integral)
        rows = list(map(self._input, given if listed else [given]))
        if (longest := max(map(len, rows))) > self.window:
            raise LensheadsError(
                f"An input has {longest} tokens, but the model's window is {self.window}."
            )
        return rows

    def _input(self, given: Any) -> list[int]:
        if isinstance(given, Item):
            given = Prompt.build(self.model, given)
        if isinstance(given, Prompt):
            return given.ids[: given.answer[0]] if given.answer else given.ids
        if isinstance(given, str):
            tokenizer = tokenizer_of(self.model)
            bos = bos_of(tokenizer)
            given = encode(tokenizer, bos + given, [(len(bos), len(bos + given))]).ids
        return list(map(self.one, digits.as_rows(given).flatten().tolist()))

    def _split(self, text: str) -> list[int]:
        if self.model.tokenizer is None:
            return [i for i in range(self.size) if self.label(i) == text.strip().upper()]
        return encode_plain(tokenizer_of(self.model), text)
