"""The kinds of argument that public functions take, named so that an editor can show them.

They are wide on purpose. Each function checks what it gets, and its error names the cause.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import numpy as np
    import torch

    from lensheads.inputs.items import Item
    from lensheads.inputs.prompt import Prompt
    from lensheads.inputs.template import Template
    from lensheads.results.scores import HeadScores

    # What `lh.load` returns, or your own TransformerBridge or HookedTransformer.
    Model: TypeAlias = Any
    # A whole number, also as a NumPy or torch scalar.
    Count: TypeAlias = int | np.integer | torch.Tensor
    Counts: TypeAlias = Count | Iterable[Count]
    TokenIds: TypeAlias = Sequence[int] | torch.Tensor | np.ndarray
    Messages: TypeAlias = Sequence[Mapping[str, Any]]
    # Text, chat messages, token ids, a tokenizer's output, an Item or a Prompt.
    OnePrompt: TypeAlias = str | Messages | TokenIds | Mapping[str, Any] | Item | Prompt
    Prompts: TypeAlias = OnePrompt | Iterable[OnePrompt]
    Items: TypeAlias = Item | Prompt | Iterable[Item | Prompt]
    # Text with {context} and {question}, or a Template.
    TemplateLike: TypeAlias = str | Template | None
    # Text or a token id for every prompt, or a list with text, an id or ids for each.
    Target: TypeAlias = str | int | Sequence[str | int | TokenIds] | torch.Tensor | np.ndarray
    # Tokens as text or ids, or the name of a ready set.
    Tokens: TypeAlias = str | int | Iterable[str | int]
    # "L9H9", (9, 9) or a Head.
    OneHead: TypeAlias = str | tuple[int, int]
    Heads: TypeAlias = OneHead | Iterable[OneHead]
    # A result, one ranking, or {name: ranking}. A ranking has `.top(k)`, or is a list of heads.
    Rankings: TypeAlias = Mapping[str, Any] | HeadScores
else:  # so that a run-time type checker leaves the checking, and the message, to the function
    Model = Count = TokenIds = Messages = OnePrompt = Prompts = Items = Any
    TemplateLike = Target = Tokens = OneHead = Heads = Counts = Rankings = Any
