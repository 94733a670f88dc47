"""Text to tokens, with each token's characters, while users' text stays text."""

import copy
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from tokenizers import Tokenizer

from lensheads.errors import LensheadsError, ModelError
from lensheads.inputs.text import Span

_GLANCE = 1_000_000  # characters that are tokenised before a huge prompt is refused
_ANCHOR = "\n"  # SentencePiece never merges it with what follows

FIRST_NAMES = (  # noqa: SIM905
    "Mary John Tom James Dan Martin Amy Joseph Jim Peter Paul Bob Alice Sarah Michael David Anna "
    "Laura Kevin Emily Robert Susan George Rachel"
).split()


@dataclass(frozen=True)
class Tokens:
    text: str
    ids: list[int]
    offsets: list[Span]

    def within(self, span: Span) -> list[int]:
        """The positions of the tokens whose characters overlap the span."""
        first = bisect_right(self.offsets, span[0], key=lambda offset: offset[1])
        return list(range(first, bisect_left(self.offsets, span[1], key=lambda offset: offset[0])))

    def pieces(self) -> list[str]:
        """Each token's text. A character split over several tokens goes to the first."""
        ends = [end for _, end in self.offsets]
        return [self.text[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def tokenizer_of(model: Any) -> Any:
    tokenizer = getattr(model, "tokenizer", None)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ModelError(
            "Text needs a TransformerLens model with a fast tokenizer, such as "
            f"lh.load('gpt2') returns; this {type(model).__name__} has none."
        )
    return tokenizer


def bos_of(tokenizer: Any) -> str:
    """The text that starts a sequence. TransformerLens lends EOS to a tokenizer that has no BOS."""
    lent = tokenizer.bos_token == tokenizer.eos_token and not tokenizer.init_kwargs.get("bos_token")
    return "" if lent else tokenizer.bos_token or ""


def text_opening(model: Any) -> str:
    """What goes before plain text: a BOS, or on a chat model, what its tokenizer adds there."""
    tokenizer = tokenizer_of(model)
    if not tokenizer.chat_template:
        return bos_of(tokenizer)
    bare = _backends(tokenizer, len(tokenizer))[0].encode("a")
    processor = tokenizer.backend_tokenizer.post_processor
    ids = processor.process(bare).ids if processor else bare.ids
    added = "".join(tokenizer.convert_ids_to_tokens(ids[: ids.index(bare.ids[0])] if bare else []))
    # TransformerLens makes every tokenizer add its BOS. lh.load notes what it did before; failing
    # that, a chat template that never prints one shows that the model expects none.
    likely = "bos_token" in str(tokenizer.chat_template)
    bos = bos_of(tokenizer)
    return bos * getattr(model.cfg, "tokenizer_adds_bos", likely) + added.removeprefix(bos)


def control_tokens(tokenizer: Any) -> list[str]:
    return list(_backends(tokenizer, len(tokenizer))[2].values())


def encode(tokenizer: Any, text: str, plain: Sequence[Span] = ()) -> Tokens:
    """The tokens of the whole text. Inside the `plain` spans, a control token is spelled out."""
    reader, speller, controls = _backends(tokenizer, len(tokenizer))
    try:
        whole = reader.encode(text)
    except TypeError as error:
        raise LensheadsError("The text holds a lone surrogate, which is not Unicode.") from error
    ids, offsets = whole.ids, whole.offsets
    marks = [
        i
        for i, token in enumerate(ids)
        if token in controls and controls[token] in text[slice(*offsets[i])]
    ]
    forged = {i for i in marks if any(a < offsets[i][1] and offsets[i][0] < b for a, b in plain)}
    # Real control tokens split the text anyway, so each stretch between two can be read alone.
    fences = [-1, *(i for i in marks if i not in forged), len(ids)]
    for after in sorted({bisect_left(fences, i) for i in forged}, reverse=True):
        stretch = slice(fences[after - 1] + 1, fences[after])
        start, end = offsets[stretch][0][0], offsets[stretch][-1][1]
        spelled = speller.encode(text[start:end])
        ids[stretch] = spelled.ids
        offsets[stretch] = [(start + a, start + b) for a, b in spelled.offsets]
    return Tokens(text, ids, offsets)


def encode_within(tokenizer: Any, text: str, plain: Sequence[Span], window: int) -> Tokens:
    """`encode`, for a prompt. One that is too long is refused before all of it is read."""
    tokens = encode(tokenizer, text[:_GLANCE], plain)
    if len(text) > _GLANCE and len(tokens.ids) <= window:
        tokens = encode(tokenizer, text, plain)
    if len(tokens.ids) > window:
        over = "" if tokens.text == text else "over "
        raise LensheadsError(
            f"The prompt has {over}{len(tokens.ids)} tokens, but the model's window is "
            f"{window}. Shorten the context; nothing is cut silently."
        )
    return tokens


def encode_plain(tokenizer: Any, text: str) -> list[int]:
    """The ids of a user's text as it continues other text: with no BOS and no space put first."""
    anchor = _anchor(tokenizer)
    ids = encode(tokenizer, _ANCHOR * bool(anchor) + text, [(0, 1 + len(text))]).ids
    return ids[len(anchor) :]


def decode_plain(tokenizer: Any, ids: list[int]) -> str:
    """The text of tokens that continue others. SentencePiece would drop the first one's space."""
    reader, anchor = _backends(tokenizer, len(tokenizer))[0], _anchor(tokenizer)
    before, whole = (reader.decode(part, False) for part in (anchor, anchor + ids))
    return whole[len(before) :]


def bos_ids(tokenizer: Any) -> list[int]:
    return encode(tokenizer, bos_of(tokenizer)).ids


@lru_cache(maxsize=4)
def _backends(tokenizer: Any, size: int) -> tuple[Tokenizer, Tokenizer, dict[int, str]]:
    """Private copies that add, cut and trim nothing. `size` renews them when tokens are added."""
    reader = copy.deepcopy(tokenizer.backend_tokenizer)
    reader.no_truncation()
    reader.no_padding()
    reader.post_processor = None
    speller = copy.deepcopy(reader)
    speller.encode_special_tokens = True
    added = reader.get_added_tokens_decoder()
    return reader, speller, {i: token.content for i, token in added.items() if token.special}


@lru_cache(maxsize=4)
def _anchor(tokenizer: Any) -> list[int]:
    """Tokens to put before a text, if this tokenizer marks a text's start with a space."""
    alone, anchor, after = (encode(tokenizer, t).ids for t in ("a", _ANCHOR, _ANCHOR + "a"))
    marks_start = after[: len(anchor)] == anchor and after[len(anchor) :] != alone
    return anchor if marks_start else []
