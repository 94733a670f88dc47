"""Phase two: run the tokens after a prefix through the hooked model, under any edits."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import pad

from lensheads.engine.budget import Budget
from lensheads.engine.editor import Editor
from lensheads.engine.edits import Edit
from lensheads.engine.layout import Layout, Positions, padded
from lensheads.engine.prefix import PrefixCache
from lensheads.models.adapter import Hook
from lensheads.models.recorder import AttentionRecorder, not_finite
from lensheads.models.sites import site_hooks

Site = tuple[int, str]  # a layer, and a site of it


class SuffixRun:
    """One run of whole `rows` of token ids, of which `prefix` already holds the beginnings.

    edits: those of each row. They must not begin inside the prefix.
    last: each row's last position that matters. Only a user's hooks see the tokens after it.
    resume: a layer, and the stream that enters it. The layers below do not run.

    The prefix is left as it was, so it serves any number of runs.
    """

    def __init__(
        self,
        prefix: PrefixCache,
        rows: Positions,
        edits: Sequence[Sequence[Edit]] = (),
        *,
        last: Sequence[int] | None = None,
        resume: tuple[int, Tensor] | None = None,
    ) -> None:
        self.prefix, self.adapter, self.edits, self.resume = prefix, prefix.adapter, edits, resume
        if last is not None and not self.adapter.hooked:
            rows = [row[: end + 1] for row, end in zip(rows, last, strict=True)]
        self.tails = [row[length:] for row, length in zip(rows, prefix.lengths, strict=True)]
        self.size = max(map(len, self.tails))
        width = prefix.width + self.size
        self.layout = Layout(prefix.padding, prefix.width, width, self.adapter.device)
        self._watchers: list[tuple[Site, Callable[[Tensor, int], None]]] = []
        self._pieces: dict[Site, list[Tensor]] = defaultdict(list)

    def watch(self, site: Site, function: Callable[[Tensor, int], None]) -> None:
        """Show `function` the site, as edited, with the first query of each piece of the run."""
        self._watchers.append((site, function))

    def keep(self, sites: Collection[Site]) -> "SuffixRun":
        """Keep these sites for `kept`."""
        for site in sites:
            self.watch(site, partial(self._keep, site))
        return self

    def kept(self, layer: int, site: str) -> Float[Tensor, "batch query head width"]:
        pieces = self._pieces[layer, site]
        if len(pieces) > 1:  # a pattern's early pieces have fewer sources
            width = pieces[-1].shape[-1]
            pieces[:] = [torch.cat([pad(p, (0, width - p.shape[-1])) for p in pieces], dim=1)]
        return pieces[0]

    def length(self, row: int) -> int:
        """How many of the row's tokens the model has read when this run ends."""
        return self.prefix.lengths[row] + len(self.tails[row])

    def ending(
        self, layer: int, site: str, row: int, count: int
    ) -> Float[Tensor, "position head width"]:
        """What was kept of one row's last `count` positions, with no padding."""
        end = len(self.tails[row])
        kept = self.kept(layer, site)[row, end - count : end]
        return kept[..., self.layout.shift[row] :] if site == "pattern" else kept

    def run(self, *, recorder: AttentionRecorder | None = None, depth: int | None = None) -> None:
        """Run for the sake of what is recorded, as far up as layer `depth`."""
        self._forward(recorder, None, depth=depth)

    def logits(
        self,
        steps: Positions,
        *,
        recorder: AttentionRecorder | None = None,
        columns: Positions | None = None,
        grad: bool = False,
    ) -> Float[Tensor, "batch step vocab"]:
        """Run, for the logits at these positions of each row; with `columns`, of those tokens."""
        ids = None if columns is None else padded(columns, self.adapter.device)[0]
        logits = self._forward(recorder, self.layout.queries(steps)[0], grad, columns=ids)
        if not logits.isfinite().all():
            raise not_finite(self.adapter, "as logits")
        return logits

    def _keep(self, site: Site, activation: Tensor, first: int) -> None:
        self._pieces[site].append(activation.detach())

    def _forward(
        self, recorder: AttentionRecorder | None, steps: Any, grad: bool = False, **options: Any
    ) -> Any:
        """A long suffix goes in pieces, so that attention takes memory in step with its length."""
        adapter, cached = self.adapter, self.prefix.cache is not None
        whole = recorder or grad or not cached or adapter.rope_switch
        piece = self.size if whole else Budget.of(adapter).short
        on_values = recorder.see_values if recorder else None
        prefix, logits = self.prefix.fork(grows=piece < self.size, on_values=on_values), None

        for first in range(0, self.size, piece):
            tokens, inputs = prefix.inputs([tail[first : first + piece] for tail in self.tails])
            editor = Editor(adapter, prefix.padding, prefix.width, self.edits)
            hooks = editor.hooks() + self._watching(first)
            if recorder:
                recorder.output_edits = editor.output_edits
                hooks += recorder.hooks(cached=cached, depth=options.get("depth"))
            if self.resume:
                inputs["resume"] = self.resume[0], self.resume[1][:, first : first + piece]
            if steps is not None and (here := (steps >= first) & (steps < first + piece)).any():
                inputs["logits_at"] = (steps - first).clamp(0, tokens.shape[1] - 1)
            with adapter.running(hooks, grad=grad):
                found = adapter.forward(tokens, **inputs, **options)
            if found is not None:
                logits = found if logits is None else torch.where(here[..., None], found, logits)
            prefix.advance(tokens.shape[1])
        if recorder:
            recorder.confirm()
        return logits

    def _watching(self, first: int) -> list[Hook]:
        hooks = []
        for (layer, site), function in self._watchers:
            see = partial(_shown, function, first)
            hooks += site_hooks(self.adapter, layer, site, see, lambda: len(self.tails))
        return hooks


def _shown(function: Callable[[Tensor, int], None], first: int, activation: Tensor) -> None:
    function(activation, first)


def grade(
    logits: Float[Tensor, "batch step vocab"], answers: Positions
) -> tuple[Bool[Tensor, " batch"], Float[Tensor, " batch"]]:
    """Whether every answer token is the top choice, and the whole answer's log-probability."""
    targets, real = padded(answers, logits.device)
    logprobs = logits.log_softmax(dim=-1).take_along_dim(targets[..., None], dim=-1)[..., 0]
    right = (logits.argmax(dim=-1) == targets) | ~real
    return right.all(dim=-1).cpu(), (logprobs * real).sum(dim=-1).cpu()
