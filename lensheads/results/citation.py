"""What an answer owes to each source."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import pandas as pd
import regex
import torch
from jaxtyping import Float
from plotly.graph_objects import Figure
from torch import Tensor

from lensheads.aliases import Count
from lensheads.errors import LensheadsError, check_count
from lensheads.inputs.text import counted, find_answer, shorten
from lensheads.inputs.tokens import Tokens
from lensheads.plots.citation import source_bars, token_map
from lensheads.results.scores import HeadScores
from lensheads.results.table import as_text

if TYPE_CHECKING:
    from lensheads.report.page import Page

MATTERS = math.log(2)  # the drop that halves the answer's probability


@dataclass(frozen=True, repr=False, eq=False)
class Citation:
    """`push` and `drop` have an entry for each of `sources`, summed over the answer's tokens.

    A step is one token of the reply. After those come the tokens of `against`, with their signs
    turned.
    """

    model: str
    sources: list[str]
    positions: list[range]  # of each source, in `tokens`
    tokens: list[str]  # the prompt's
    reply: list[str]  # its tokens
    rival: list[str]  # the tokens of `against`
    steps: range  # those that are cited
    push_by_head: Float[Tensor, "step source layer head"]
    drop_by_token: Float[Tensor, "step source"]
    logprob_by_token: Float[Tensor, " step"]
    deleted: bool  # whether a drop comes from deleting the source, or from hiding it
    edits: list[str]  # those of `lh.edited` under which this was made
    find_types: Callable[[], dict[str, str]]  # for the page, which names the heads' types
    remarks: list[str] = field(default_factory=list)

    @property
    def answer(self) -> str:
        return "".join(self.reply[self._cited])

    @property
    def against(self) -> str | None:
        return "".join(self.rival) or None

    @property
    def logprob(self) -> float:
        """The answer's log-probability on the whole prompt, less that of `against`."""
        return float(self.logprob_by_token[self._cited].sum())

    @cached_property
    def push_by_token(self) -> Float[Tensor, "step source"]:
        return self.push_by_head.nansum(dim=(2, 3))

    @property
    def push(self) -> Float[Tensor, " source"]:
        """The logits that all heads deliver from the source, directly."""
        return self.push_by_token[self._cited].sum(dim=0)

    @property
    def drop(self) -> Float[Tensor, " source"]:
        """How far `logprob` falls without the source; NaN where that was not measured."""
        return self.drop_by_token[self._cited].sum(dim=0)

    @property
    def notes(self) -> list[str]:
        drop, notes = self.drop, list(self.remarks)
        if drop.isnan().all():
            return [*notes, "No drop was measured, so the sources are ranked by push."]
        if drop[leader := int(self.push.argmax())].isnan():
            notes.append(
                f"Source {leader} has the largest push here, and its drop was not measured. "
                "Give lh.cite this part=, or measure=None."
            )
        elif not (drop >= MATTERS).any():
            odds = "odds" if self.rival else "probability"
            notes.append(
                f"No source matters: {self._verb} any one that was measured leaves over half of "
                f"the answer's {odds}. The model answered from memory, or two sources say the same."
            )
        return notes

    @property
    def label(self) -> str:
        texts = [text for text in (self.answer, self.against) if text]
        return " against ".join(f"“{shorten(' '.join(text.split()), 100)}”" for text in texts)

    def top(self, k: Count = 3) -> list[int]:
        """Indices into `sources`, by drop. Those with no drop follow, by push."""
        by_push = self.push.argsort(descending=True, stable=True)
        drop = self.drop[by_push].nan_to_num(nan=-torch.inf)
        return by_push[drop.argsort(descending=True, stable=True)][: check_count("k", k)].tolist()

    def heads(self, source: Count) -> HeadScores:
        """The source's push, by layer and head."""
        index = check_count("source", source, 0, len(self.sources) - 1)
        push = self.push_by_head[self._cited, index].sum(dim=0)
        return HeadScores(f"push from source {index}", push[None], unit="logits", model=self.model)

    def part(self, part: str | slice | range) -> "Citation":
        """The same for some words of the reply, or a slice of its tokens. Nothing runs again."""
        if self.rival:
            raise LensheadsError(
                "Two answers are compared as wholes. To compare a part, give lh.cite part= too."
            )
        return replace(self, steps=find_part(self.reply, part))

    def to_frame(self) -> pd.DataFrame:
        """A row for each source, in their order."""
        columns = {"drop": self.drop.numpy(), "push": self.push.numpy(), "text": self.sources}
        return pd.DataFrame({"source": range(len(self.sources))} | columns)

    def plot(self, most: Count = 12) -> Figure:
        """The drop and the push of the leading sources, in their order."""
        frame = self._leading(most)
        title = f"What {self.label} rested on, in {self.model}{self._left_out(frame)}"
        return source_bars(frame, title, self._verb)

    def plot_tokens(self, most: Count = 12) -> Figure:
        """The leading sources' drops for each token of the answer."""
        frame = self._leading(most)
        tokens = [*self.reply, *(f"not {token}" for token in self.rival)][self._cited]
        title = f"What each token loses by {self._verb} a source, in {self.model}"
        drops = self.drop_by_token[self._cited, frame.source.tolist()].T.numpy()
        return token_map(frame, tokens, drops, title + self._left_out(frame))

    def explore(self) -> "Page":
        """A page that colours the sources for any part of the reply."""
        from lensheads.report.citation import citation_page

        return citation_page(self)

    def __repr__(self) -> str:
        frame = self.to_frame().loc[self.top(5)]
        frame["text"] = [shorten(" ".join(text.split()), 70) for text in frame.text]
        title = f"What {self.label} rested on, among {counted(len(self.sources), 'source')}:"
        return "\n".join([title, as_text(frame), *self.notes])

    @property
    def _cited(self) -> slice:
        return slice(self.steps.start, self.steps.stop)

    @property
    def _verb(self) -> str:
        return "deleting" if self.deleted else "hiding"

    def _leading(self, most: Count) -> pd.DataFrame:
        return self.to_frame().loc[sorted(self.top(check_count("most", most, 1)))]

    def _left_out(self, frame: pd.DataFrame) -> str:
        total = len(self.sources)
        return f" (the leading {len(frame)} of {total:,} sources)" * (len(frame) < total)


def joined(pieces: list[str]) -> Tokens:
    """Tokens' texts as one. The empty pieces of a split character stand where it does."""
    offsets: list[tuple[int, int]] = []
    for start, end in pairwise(accumulate(map(len, pieces), initial=0)):
        offsets.append(offsets[-1] if offsets and start == end else (start, end))
    return Tokens("".join(pieces), [], offsets)


def find_part(reply: list[str], part: object) -> range:
    """The tokens of a reply that some words of it, or a slice, stand for."""
    if isinstance(part, slice | range):
        steps = range(len(reply))[part.start : part.stop : part.step]
        if not steps or steps.step != 1:
            raise LensheadsError(
                f"{part} is no stretch of the reply, which has {counted(len(reply), 'token')}."
            )
        return steps
    if not isinstance(part, str) or not part.strip():
        raise LensheadsError(f"A part is words of the reply, or a slice of its tokens: {part!r}.")
    tokens = joined(reply)
    exact = [match.span() for match in regex.finditer(regex.escape(part), tokens.text)]
    words = [(a, b) for a, b in exact if find_answer(tokens.text[max(a - 2, 0) : b + 2], part)]
    found = [tokens.within(span) for span in words or exact]
    if not found:
        raise LensheadsError(
            f"{shorten(part)!r} is not in the reply {shorten(tokens.text, 200)!r}."
        )
    if len(found) > 1:
        raise LensheadsError(
            f"{shorten(part)!r} occurs {len(found)} times in the reply. Give more words, or a "
            f"slice of its tokens, such as slice({found[0][0]}, {found[0][-1] + 1})."
        )
    return range(found[0][0], found[0][-1] + 1)
