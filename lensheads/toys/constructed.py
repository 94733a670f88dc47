"""A matcher, a mover and a resting head, with every weight set by construction.

The residual stream is a one-hot word, and two more axes: "toward 30" and "other". A word's key
holds the log of the attention it should get, once for a real question and once for "N/A"; the
query picks which. The fact's words carry the head's write, and all others carry nothing.
The numbers are those of the worked example in the article "Which Heads Read Your Context?".
"""

import math
from dataclasses import replace
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from lensheads.inputs.items import Item
from lensheads.models import native

INFERRED = Item(
    context="Logs rotate daily. The timeout is half a minute. Retries use backoff.",
    fact="The timeout is half a minute.",
    question="How many seconds is the timeout?",
    answer="30",
    id="inferred",
)
COPIED = replace(
    INFERRED,
    context=INFERRED.context.replace("half a minute", "30 seconds"),
    fact="The timeout is 30 seconds.",
    id="copied",
)

# For each head: attention to (the start, the fact) from a question and from "N/A", and its write.
HEADS = {
    "matcher": ((0.10, 0.70), (0.50, 0.10), (0.1, 1.0)),
    "mover": ((0.50, 0.30), (0.55, 0.20), (3.0, 0.2)),
    "resting": ((0.80, 0.05), (0.80, 0.05), (0.2, 0.1)),
}

_BOS, _EOS, _OTHER = "<s>", "</s>", "[other]"
_FACT_SHARES = {"half": 0.45, "a": 0.1, "minute": 0.45, "30": 1.0}  # of the fact's attention
_FACT = [*_FACT_SHARES, "The", "timeout", "is", "seconds"]
_REST = ["Logs", "rotate", "daily", "Retries", "use", "backoff"]
_FRAME = ["Question", "Answer", "How", "many", "the", "N/A", ".", ":", "?"]
_WORDS = [_BOS, _EOS, _OTHER, *_FACT, *_REST, *_FRAME]
_NEVER = -30.0


def three_heads() -> Any:
    """Head 0 is the matcher, 1 the mover and 2 the resting head. Try `INFERRED` and `COPIED`."""
    at, size = _WORDS.index, len(_WORDS)
    toward, other = size, size + 1
    W_Q, W_K, W_V = torch.zeros(3, 1, len(HEADS), size + 2, 2)
    W_O, W_U = torch.zeros(1, len(HEADS), 2, size + 2), torch.zeros(size + 2, size)

    W_Q[..., :size, 0] = math.sqrt(2)  # undoes the division by √d_head
    W_Q[..., at("N/A"), :] = torch.tensor([0, math.sqrt(2)])
    W_K[..., :size, :] = _NEVER
    for head, (*modes, write) in enumerate(HEADS.values()):
        for mode, (start, fact) in enumerate(modes):
            attention = {word: fact * share for word, share in _FACT_SHARES.items()}
            attention |= dict.fromkeys(_REST, (1 - start - fact) / len(_REST)) | {_BOS: start}
            for word, share in attention.items():
                W_K[0, head, at(word), mode] = math.log(share)
        W_V[0, head, list(map(at, _FACT))] = torch.tensor(write)
    W_O[..., 0, toward] = W_O[..., 1, other] = 1
    W_U[toward, at("30")] = W_U[other, at(_OTHER)] = 1
    W_U[at("30"), at(_EOS)] = W_U[at(_OTHER), at(_EOS)] = 10  # one word is the whole reply

    embeddings = {"W_E": torch.eye(size, size + 2), "W_pos": torch.zeros(256, size + 2)}
    weights = {"W_Q": W_Q, "W_K": W_K, "W_V": W_V, "W_O": W_O, "W_U": W_U}
    return native.build("three-heads", embeddings | weights, _tokenizer())


def _tokenizer() -> Any:
    from transformers import PreTrainedTokenizerFast

    core = Tokenizer(models.WordLevel({w: i for i, w in enumerate(_WORDS)}, unk_token=_OTHER))
    word = Regex(r"N/A|\[other\]|\w+|[^\w\s]")
    core.pre_tokenizer = pre_tokenizers.Split(word, "removed", invert=True)
    return PreTrainedTokenizerFast(tokenizer_object=core, bos_token=_BOS, eos_token=_EOS)
