"""`lh.cite`: which source an answer rested on.

    push = what all heads deliver from the source to the answer's logits       (push.py)
    drop = log p(answer) − log p(answer, with the source hidden)               (drop.py)

The prompt is read once. Then the question and the answer run once for all the pushes, and once
more for each drop.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from lensheads.aliases import Count, Model, OnePrompt, Target, TemplateLike
from lensheads.causal.cases import Case, cases_of, prefilled
from lensheads.circuits.head_types import TypeFinder
from lensheads.citing.drop import deleted, hidden
from lensheads.citing.push import pushes
from lensheads.citing.sources import Source, find_sources
from lensheads.engine.decode import decode
from lensheads.engine.prefill import Prefiller
from lensheads.errors import LensheadsError, check_count
from lensheads.inputs.reading import Tokenized, read_prompt
from lensheads.inputs.targets import with_targets
from lensheads.inputs.tokens import tokenizer_of
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.check import open_model
from lensheads.progress import progress_bar
from lensheads.results.citation import Citation, find_part

_CLEAR_PUSH = 1.0  # logits


class EmptyReply(LensheadsError):
    """The model said nothing, so there is nothing to cite."""


def cite(
    model: Model,
    prompt: OnePrompt,
    passages: str | Iterable[str] | None = None,
    *,
    answer: Target | None = None,
    against: Target | None = None,
    part: str | slice | range | None = None,
    measure: Count | None = 12,
    delete: bool = False,
    max_tokens: Count = 128,
    template: TemplateLike = None,
    progress: bool = True,
) -> Citation:
    """Let the model answer, and find how much the answer owes to each source.

    prompt: text, chat messages, token ids or an Item.
    passages: texts in the prompt, or one such text to cut into sentences. For an Item, the
        default is the sentences of its context.
    answer: what follows the prompt, as written. By default it is an Item's answer, or else the
        model's own greedy reply of up to `max_tokens`.
    against: another answer. What is cited is then the model's preference for the first.
    part: cite only these words of the answer, or this slice of its tokens. `against` then
        stands in their place.
    measure: how many sources get a drop: those with the largest pushes, and besides them any
        that clearly leads for one token. None measures all, and 0 none.
    delete: take each source out of the prompt, instead of hiding it. This is slower.
    """
    prefiller = Prefiller(open_model(model))
    tokenizer_of(model)
    read = read_prompt(model, prompt, template)
    sources = find_sources(Vocabulary(model), read, passages)
    read = replace(read, start=max(source.positions.stop for source in sources))
    measure = len(sources) if measure is None else check_count("measure", measure)
    max_tokens = check_count("max_tokens", max_tokens, 1)

    notes = []
    if answer is None and not read.target:
        answer = _reply(prefiller, read, max_tokens)
        if len(answer) == min(max_tokens, prefiller.adapter.window - len(read.ids)):
            notes.append(f"The reply was cut off at {len(answer):,} tokens.")
    [read] = with_targets(model, [read], answer, None if part is not None else against)
    if part is not None:
        [read] = with_targets(model, [_narrowed(Vocabulary(model), read, part)], None, against)
    if prefiller.adapter.hybrid and not delete:
        notes.append(
            "This model's recurrent layers still carry a hidden source. delete=True removes it."
        )
    cited = _citation(prefiller, read, sources, measure, delete, progress)
    return replace(cited, remarks=notes)


def _reply(prefiller: Prefiller, prompt: Tokenized, most: int) -> list[int]:
    prefix = prefiller.prefill([prompt.ids[: prompt.start]], longest=len(prompt.ids) + most)
    [reply] = decode(prefix, [prompt.ids], most=[most], finished=lambda *_: False)
    if not "".join(Vocabulary(prefiller.adapter.model).pieces(reply)).strip():
        raise EmptyReply("The model's reply is empty. Give answer=, or change the prompt.")
    return reply


def _narrowed(vocabulary: Vocabulary, prompt: Tokenized, part: str | slice | range) -> Tokenized:
    """The answer up to the part joins the prompt."""
    pieces = vocabulary.pieces(prompt.target)
    steps = find_part(pieces, part)
    before, target = prompt.target[: steps.start], prompt.target[steps.start : steps.stop]
    gap = " " if pieces[steps.start].startswith(" ") else ""
    return Tokenized(prompt.ids + before, prompt.start, target, gap=gap)


def _citation(
    prefiller: Prefiller,
    prompt: Tokenized,
    sources: Sequence[Source],
    measure: int,
    delete: bool,
    shown: bool,
) -> Citation:
    adapter, places = prefiller.adapter, [source.positions for source in sources]
    cases = _cases(prompt)
    tokens = len(prompt.ids) * (1 + measure * delete)
    with progress_bar("Citing", len(cases) * (2 + measure), tokens, shown=shown) as bar:
        push = torch.cat([c.sign * pushes(prefilled(prefiller, [c]), c, places) for c in cases])
        chosen = {i: places[i] for i in _worth_measuring(push.nansum(dim=(2, 3)), measure)}
        bar.total = len(cases) * (2 + len(chosen))
        bar.update(len(cases))

        intact, drops = [], []
        for case in cases:
            drop = torch.full((len(case.steps), len(sources)), torch.nan)
            for index, logprob in (deleted if delete else hidden)(prefiller, case, chosen):
                if index is None:
                    intact.append(case.sign * logprob)
                else:
                    drop[:, index] = intact[-1] - case.sign * logprob
                bar.update()
            drops.append(drop)

    vocabulary = Vocabulary(adapter.model)
    return Citation(
        model=adapter.name,
        sources=[source.text for source in sources],
        positions=places,
        tokens=vocabulary.pieces(prompt.ids),
        reply=vocabulary.pieces(prompt.target),
        rival=vocabulary.pieces(prompt.against),
        steps=range(len(push)),
        push_by_head=push,
        drop_by_token=torch.cat(drops),
        logprob_by_token=torch.cat(intact),
        deleted=bool(delete),
        edits=list(map(repr, adapter.edits)),
        find_types=TypeFinder(adapter.model),
    )


def _cases(prompt: Tokenized) -> list[Case]:
    """A row for the answer, and one for `against`, so that each token has a step of its own."""
    rows = {1: prompt.target, -1: prompt.against}
    return [
        replace(cases_of([replace(prompt, target=tokens, against=[])])[0], sign=sign)
        for sign, tokens in rows.items()
        if tokens
    ]


def _worth_measuring(push: Float[Tensor, "step source"], count: int) -> list[int]:
    """A source that gave one word of a long reply may push little on the whole of it."""
    largest = push.sum(dim=0).argsort(descending=True, stable=True)[:count].tolist()
    best, leader = push.max(dim=1)
    return sorted({*largest, *leader[best >= _CLEAR_PUSH].tolist()}) if count else []
