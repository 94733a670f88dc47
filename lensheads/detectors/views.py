"""The token-by-token views of a trace. Each is a credit that is kept, not summed."""

from dataclasses import replace

from lensheads.detectors.attention import attends
from lensheads.detectors.detector import Credit, Detector, Reading
from lensheads.detectors.locos import pushes


def writes(read: Reading) -> Credit:
    return read.write


def views(question_at: str, *, answered: bool) -> tuple[list[Detector], Detector]:
    """The views of the real run, and the view of the "N/A" run."""
    question = Detector("question", attends, at=question_at, pure=True)
    credits = {"answer": attends, "write": writes, "push": pushes} if answered else {}
    at_answer = [Detector(name, credit, pure=True) for name, credit in credits.items()]
    return [question, *at_answer], replace(question, name="null")
