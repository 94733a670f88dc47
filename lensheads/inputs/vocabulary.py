"""A model's tokens by name."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from lensheads.errors import LensheadsError, check_count, plain
from lensheads.inputs import digits
from lensheads.inputs.text import shorten
from lensheads.inputs.tokens import FIRST_NAMES, bos_ids, decode_plain, encode_plain, tokenizer_of

# Ready sets. Those of a set's members that are several tokens on a model are left out.
TOKEN_SETS = {
    "digits": list("0123456789"),
    "letters": [f" {letter}" for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"],
    "names": [f" {name}" for name in FIRST_NAMES],
}
_BROKEN = "\ufffd"  # what part of a character decodes to


class Vocabulary:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.size: int = model.W_U.shape[1]
        self.window: int = model.cfg.n_ctx
        self.task = digits.task_of(model)
        self._labels: dict[int, str] = {}

    def label(self, token: int) -> str:
        """The token's text, with its leading space if it has one."""
        if token not in self._labels:
            if self.model.tokenizer is None:
                self._labels[token] = self._names[token]
            else:
                text = decode_plain(tokenizer_of(self.model), [token])
                self._labels[token] = text or f"<{token}>"  # a spare row of the unembedding
        return self._labels[token]

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Each token's text. A character split over several tokens goes to the first."""
        pieces, first = list(map(self.label, ids)), 0
        while first < len(pieces):
            last = first
            while pieces[first].endswith(_BROKEN) and last + 1 < min(len(ids), first + 16):
                last += 1
                pieces[first] = decode_plain(self.model.tokenizer, list(ids[first : last + 1]))
                pieces[last] = ""
            first = last + 1
        return pieces

    def one(self, token: Any) -> int:
        """The id of a token that is given by its id or its text."""
        if not isinstance(token := plain(token), str):
            return check_count("A token id", token, 0, self.size - 1)
        if len(ids := self.split(token)) != 1:
            pieces = " + ".join(repr(self.label(i)) for i in ids[:12]) or "nothing"
            raise LensheadsError(
                f"{shorten(token)!r} is not one token on this model: it splits into {pieces}. "
                "A leading space often changes the split."
            )
        return ids[0]

    def sequence(self, tokens: Any) -> list[int]:
        """One token or several in a row: text, an id or a list of ids."""
        if isinstance(tokens, str):
            ids = self.split(tokens)
        else:
            ids = list(map(self.one, tokens if isinstance(tokens, list | tuple) else [tokens]))
        if not ids:
            raise LensheadsError(f"{shorten(repr(tokens))} makes no token on this model.")
        return ids

    def checked(self, ids: Sequence[Any]) -> list[int]:
        if not all(type(token) is int and 0 <= token < self.size for token in ids):
            return list(map(self.one, ids))
        return list(ids)

    def many(self, tokens: Any) -> list[int]:
        """Distinct ids, from a list of tokens or the name of a ready set."""
        if isinstance(tokens, Mapping):
            raise LensheadsError(
                "Expected a list of tokens, not a dict. For pairs of tokens, use "
                "lh.relation_scores, or pairs= of lh.ov_map."
            )
        if isinstance(tokens := plain(tokens), str) and tokens in TOKEN_SETS:
            splits = map(self.split, TOKEN_SETS[tokens])
            ids = [split[0] for split in splits if len(split) == 1]
        else:
            alone = isinstance(tokens, str) or not isinstance(tokens, Iterable)
            ids = list(map(self.one, [tokens] if alone else tokens))
        if not ids:
            raise LensheadsError(f"{tokens!r} holds nothing that is one token on this model.")
        return list(dict.fromkeys(ids))

    def split(self, text: str) -> list[int]:
        """The tokens of text that continues other text. With no tokenizer, the one of that name."""
        if self.model.tokenizer is not None:
            return encode_plain(tokenizer_of(self.model), text)
        spellings = (name for name in (text, text.strip().upper()) if name in self._names)
        return [self._names.index(name) for name in spellings][:1]

    def default_sources(self) -> list[int]:
        if self.model.tokenizer is None and not self.task:
            return list(range(self.size))
        return self.many("digits" if self.task else "names")

    def bos(self) -> list[int]:
        if self.model.tokenizer is None:
            return [digits.BOS] if self.task else []
        return bos_ids(self.model.tokenizer)

    @cached_property
    def _names(self) -> list[str]:
        return digits.labels_of(self.model) or list(map(str, range(self.size)))
