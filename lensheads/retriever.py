"""QRHead's use: rank documents by the attention that a few heads pay them from the question.

    score(document) = Σ_{j in document} Σ_{heads} (α_j from the question − α_j from "N/A")

No layer above the deepest head runs. The documents' cache and the "N/A" run are kept, so each
further question costs one short run.
"""

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd
import torch
from einops import einsum
from jaxtyping import Float
from torch import Tensor

from lensheads.aliases import Count, Heads, Model, TemplateLike
from lensheads.detectors import choose
from lensheads.detectors.detector import STEPS
from lensheads.engine.prefill import Prefiller
from lensheads.engine.prefix import PrefixCache
from lensheads.engine.suffix import SuffixRun
from lensheads.errors import LensheadsError, check_count
from lensheads.formats.questions import Question, as_documents
from lensheads.inputs.items import MAX_CHARACTERS
from lensheads.inputs.prompt import Prompt, PromptTemplate
from lensheads.inputs.text import Span, bare_sentence_spans, numbered
from lensheads.models.changes import snapshot
from lensheads.models.check import open_model
from lensheads.models.recorder import AttentionRecorder, LayerAttention
from lensheads.progress import progress_bar
from lensheads.results.head import Head, as_heads
from lensheads.results.rankings import Rankings
from lensheads.results.scores import HeadScores


class Retriever:
    """`heads` is a list of heads, "all", or scores, best first. Of a ranking the top `k` are used:
    by default 16 of scores, and all of a list.
    """

    def __init__(
        self,
        model: Model,
        heads: Heads | HeadScores,
        *,
        k: Count | None = None,
        protocol: str = "default",
        template: TemplateLike = None,
    ) -> None:
        self._model, self._adapter = model, (adapter := open_model(model))
        most = None if k is None else check_count("k", k, 1)
        if isinstance(heads, HeadScores):
            default = math.prod(adapter.shape) if heads.listed else 16
            heads = heads.fitted(adapter.shape).top(most or default)
        elif isinstance(heads, str) and heads == "all":
            if most:
                raise LensheadsError("k= needs a ranking, and 'all' has no order.")
            heads = [
                Head(layer, head) for layer in adapter.layers for head in range(adapter.n_heads)
            ]
        self.heads = as_heads(heads, adapter.shape, adapter.layers)[:most]
        if not self.heads:
            raise LensheadsError("A retriever needs at least one head, with a score above zero.")
        self._qrhead: Any = choose("qrhead", protocol, answered=False)[0]
        self._template = PromptTemplate.of(model, template)
        self._chosen = torch.zeros(adapter.shape)
        for head in self.heads:
            self._chosen[head] = 1
        self.reset()

    def reset(self) -> None:
        """Free the memory of the cached documents. A changed model is noticed without this."""
        self._prefiller = Prefiller(self._adapter, depth=max(self.heads).layer + 1)
        self._null: tuple[list[int], Tensor] | None = None
        self._snapshot: list[Any] | None = None

    def rank(self, question: str, documents: Any) -> list[tuple[int, float]]:
        """(index, score) for every document, best first."""
        return self._ranked(question, *numbered(as_documents(documents)))

    def rank_sentences(self, question: str, context: Any) -> list[tuple[str, float]]:
        """(sentence, score) for every sentence of the context, best first."""
        if not isinstance(context, str) or not (spans := bare_sentence_spans(context)):
            raise LensheadsError("The context is empty, or is not text. rank takes a list.")
        ranked = self._ranked(question, context, spans)
        return [(context[slice(*spans[index])], score) for index, score in ranked]

    def evaluate(self, questions: Any, *, progress: bool = True) -> Rankings:
        """Rank each question's documents, with recall and nDCG where gold documents are given."""
        questions = list(questions) if isinstance(questions, Iterable) else [questions]
        if not all(isinstance(asked, Question) for asked in questions):
            raise LensheadsError(
                "Expected lh.Question objects. lh.read_questions(path) gives them."
            )
        rows, order = [], sorted(range(len(questions)), key=lambda i: questions[i].documents)
        size = sum(len(document) for asked in questions for document in asked.documents) // 4
        with progress_bar("Ranking", len(questions), size, shown=progress) as bar:
            for number in order:
                asked = questions[number]
                try:
                    if asked.context:
                        spans = bare_sentence_spans(asked.context)
                        ranked = self._ranked(asked.question, asked.context, spans)
                    else:
                        ranked = self.rank(asked.question, asked.documents)
                except LensheadsError as error:
                    raise LensheadsError(f"Question {asked.id or number}: {error}") from None
                for place, (index, score) in enumerate(ranked, 1):
                    name = asked.document_ids[index] if asked.document_ids else str(index)
                    rows.append((number, asked.id, place, name, score, index in asked.gold))
                bar.update()
        columns = ["question", "id", "rank", "document", "score", "gold"]
        return Rankings(pd.DataFrame(sorted(rows), columns=columns))

    def _ranked(self, question: str, context: str, spans: list[Span]) -> list[tuple[int, float]]:
        if not isinstance(question, str) or not question.strip():
            raise LensheadsError("The question is empty, or is not text.")
        if len(context) > MAX_CHARACTERS:
            raise LensheadsError(f"The documents hold over {MAX_CHARACTERS:,} characters.")
        prompt = self._template.fill(context, spans, question)
        with self._adapter.handle.held():
            self._notice_changes()
            held = prompt.ids[: prompt.start]
            prefix = self._prefiller.prefill([held], longest=len(prompt.ids))
            if self._null is None or self._null[0] != held:
                self._null = held, self._attention(prefix, prompt.null)
            difference = self._attention(prefix, prompt) - self._null[1]

        keep = self._qrhead.keep or torch.ones_like
        parts = (difference[positions] for positions in prompt.fact_parts)
        scores = [float((part * keep(part)).sum()) for part in parts]
        return sorted(enumerate(scores), key=lambda pair: -pair[1])

    def _notice_changes(self) -> None:
        """What a user's hook does cannot be known, so nothing is kept across one."""
        adapter = open_model(self._model)
        now = None if adapter.hooked else snapshot(adapter, self._prefiller.depth)
        if now is None or now != self._snapshot:
            self._adapter = adapter
            self.reset()
            self._snapshot = now

    def _attention(self, prefix: PrefixCache, prompt: Prompt) -> Float[Tensor, " source"]:
        """Summed over the chosen heads, and averaged over the question's tokens."""
        steps = list(STEPS[self._qrhead.at](prompt))
        suffix = SuffixRun(prefix, [prompt.ids], last=steps[-1:])
        queries, total = suffix.layout.queries([steps])[0], torch.zeros(prompt.start)

        def add(seen: LayerAttention) -> None:
            if (chosen := self._chosen[seen.layer]).any():
                rows = seen.at(queries).pattern[0, :, :, : prompt.start].float()
                total.add_(einsum(rows.mean(dim=1).cpu(), chosen, "head j, head -> j"))

        suffix.run(
            recorder=AttentionRecorder(self._adapter, add, checked=queries[:, -1:]),
            depth=self._prefiller.depth,
        )
        return total

    def __repr__(self) -> str:
        return f"Retriever({self._adapter.name}, {len(self.heads)} heads up to {max(self.heads)})"
