"""How to score: the detectors and options of one run, and the record that is kept of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from lensheads.detectors import PROTOCOLS
from lensheads.detectors.detector import Detector
from lensheads.errors import LensheadsError
from lensheads.inputs.prompt import PromptTemplate
from lensheads.models.adapter import ModelAdapter
from lensheads.scoring.fingerprint import fingerprint

_LIBRARIES = ("lensheads", "transformer-lens", "transformers", "torch")


@dataclass(frozen=True)
class Method:
    detectors: list[Detector]
    protocol: str = "default"
    answers: str = "supplied"
    final_norm: bool = False
    trace_runs: bool = False  # also trace the detectors that make runs of their own

    @property
    def probed(self) -> list[Detector]:
        """The detectors that share the main probe."""
        return [detector for detector in self.detectors if not detector.runs]

    @property
    def nulled(self) -> list[Detector]:
        """Those that also need the "N/A" run."""
        return [detector for detector in self.detectors if detector.baseline == "null"]

    def require_answers(self, unanswered: Sequence[str]) -> None:
        needy = [detector.name for detector in self.detectors if detector.needs_answer]
        if unanswered and (needy or self.answers == "generated"):
            raise LensheadsError(
                f"Item {unanswered[0]} has no answer, which {', '.join(needy) or 'generation'} "
                "cannot do without. Give it one, or use only the detector 'qrhead'."
            )

    def settings(
        self, adapter: ModelAdapter, template: PromptTemplate, items: str
    ) -> dict[str, Any]:
        """Everything that decides the scores. `items` is a digest of the items."""
        built_in = PROTOCOLS[self.protocol]
        return adapter.describe() | {
            "template": template.text,
            "protocol": self.protocol,
            "answers": self.answers,
            "final_norm": self.final_norm,
            "detectors": {detector.name: self._unit(detector) for detector in self.detectors},
            "own_detectors": {d.name: fingerprint(d) for d in self.detectors if d not in built_in},
            "items": items,
            "versions": {library: version(library) for library in _LIBRARIES},
        }

    def _unit(self, detector: Detector) -> str:
        return "logits" if self.final_norm and detector.name == "locos" else detector.unit
