"""How to score: the detectors and options of one run, and the record that is kept of them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

from lensheads import identity
from lensheads.detectors import PROTOCOLS, wu
from lensheads.detectors.detector import BaseDetector, Detector
from lensheads.errors import LensheadsError
from lensheads.inputs.prompt import PromptTemplate
from lensheads.models.adapter import ModelAdapter

_LIBRARIES = ("lensheads", "transformer-lens", "transformers", "torch")


@dataclass(frozen=True)
class Method:
    detectors: list[Any]
    protocol: str = "default"
    answers: str = "supplied"
    final_norm: bool = False

    @property
    def probed(self) -> list[Detector]:
        """The detectors that share the main probe."""
        return [detector for detector in self.detectors if not detector.needs_runs]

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
        """What a result records. `items` is a digest of the items."""
        return identity.described(adapter) | {
            "template": template.text,
            "template_options": asdict(template.template),
            "protocol": self.protocol,
            "answers": self.answers,
            "final_norm": self.final_norm,
            "detectors": {detector.name: self._unit(detector) for detector in self.detectors},
            "detector_versions": {d.name: d.version for d in self.detectors},
            "detector_notes": {detector.name: _notes(detector) for detector in self.detectors},
            "items": items,
            "versions": {library: version(library) for library in _LIBRARIES},
        }

    def digests(self, adapter: ModelAdapter) -> dict[str, Any]:
        """With the settings, everything that decides the scores. A run with a folder needs it."""
        own = [detector for detector in self.detectors if detector not in PROTOCOLS[self.protocol]]
        prints = {d.name: identity.fingerprint(d, f"The detector {d.name!r}") for d in own}
        return identity.of_model(adapter) | {"own_detectors": prints}

    def _unit(self, detector: BaseDetector) -> str:
        return (self.final_norm and detector.unit_with_final_norm) or detector.unit


def _notes(detector: BaseDetector) -> dict[str, Any]:
    """What pages say about a detector. One that `copies` needs the answer to be in the fact."""
    copies = getattr(detector, "credit", None) in (wu.copies, wu.copies_of_the_answer)
    return {"about": detector.about, "if_zero": detector.if_zero, "copies": copies}
