"""Bring the record of an earlier format version up to date. The files stay as they are."""

from typing import Any

from lensheads.results.grading import holds_answer

# Version 1 stored no words about its detectors. These describe them as they were then defined.
_ABOUT = {
    "wu": "How often the head looks hardest at the very token being written, inside the fact.",
    "qrhead": "How much more attention the fact gets from the question than from “N/A”.",
    "locos": "How much more the head pushes toward the answer from the fact than from elsewhere.",
    "attention": "How much more attention the fact gets than the rest, at the answer step.",
    "effect": "How much the answer’s log-odds owe to this head’s reading of the fact.",
}
_IF_ZERO = {"wu": "no head's top key was the answer token inside the fact"}


def from_version_1(record: dict[str, Any]) -> dict[str, Any]:
    """Version 2 describes each detector, and keeps and grades every own reply with its trial.

    Version 1 did not record edits or hooks, so its settings gain no claim about them.
    """
    settings = dict(record["settings"])
    built_in = [name for name in settings["detectors"] if name not in settings["own_detectors"]]
    settings["detector_versions"] = dict.fromkeys(built_in, 1)
    settings["detector_notes"] = {
        name: {
            "about": _ABOUT.get(name, ""),
            "if_zero": _IF_ZERO.get(name, "no head earned any credit"),
            "copies": name == "wu",
        }
        for name in built_in
    }
    replies = {trace["index"]: trace["own_answer"] for trace in record["traces"]}
    trials = []
    for trial in record["trials"]:
        reply = replies.get(trial["index"]) if trial["output"] is None else trial["output"]
        answer = trial["answer"]
        right = None if reply is None or answer is None else holds_answer(reply, [answer])
        trials.append(trial | {"output": reply, "reply_correct": right})
    return record | {"format_version": 2, "settings": settings, "trials": trials, "by_fact": []}
