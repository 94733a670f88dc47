"""Did the model give the answer? Two things can be graded, and each is called by its name.

The supplied answer: is each of its tokens the model's top prediction? That is `Trial.correct`.
A model that answers in its own words fails this. Its own reply, where one was decoded: does it
hold the answer? That is `Trial.reply_correct`.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import regex
import snowballstemmer

from lensheads.inputs.text import counted, find_answer
from lensheads.results.trial import Trial

_SHORT = 5  # words. A longer answer may be reworded a little
_ENOUGH = 0.75  # of a long answer's words


def holds_answer(reply: str, answers: Iterable[str]) -> bool:
    """Whether a reply has an answer as whole words, or most of a long one with all its numbers."""
    for answer in answers:
        numbers = regex.findall(r"\b\d+(?:[.,]\d+)*\b", answer)
        reworded = _words(answer).total() > _SHORT and rouge1_recall(answer, reply) >= _ENOUGH
        if find_answer(reply, answer) or (reworded and all(find_answer(reply, n) for n in numbers)):
            return True
    return False


def rouge1_recall(gold: str, output: str) -> float:
    """The share of the gold answer's words in the output, with those over three letters stemmed."""
    return (_words(gold) & _words(output)).total() / max(1, _words(gold).total())


def sentences(trials: Sequence[Trial], answers: str) -> list[str]:
    """What was graded, and how it went."""
    said = []
    if replies := [trial.reply_correct for trial in trials if trial.reply_correct is not None]:
        which = "" if len(replies) == len(trials) else " whose reply was decoded"
        said.append(f"The model's own reply holds the answer on {_share(replies)}{which}")
    supplied = [trial.correct for trial in trials if trial.correct is not None]
    if supplied and answers == "supplied":
        said.append(
            f"The supplied answer is the model's top prediction, token by token, on "
            f"{_share(supplied)}"
        )
    return said


def _share(grades: list[bool]) -> str:
    return f"{sum(grades):,} of {counted(len(grades), 'item')}"


def _words(text: str) -> Counter[str]:
    stem = snowballstemmer.stemmer("porter").stemWord
    found = regex.findall(r"[^\W_]+", text.casefold())
    return Counter(stem(word) if len(word) > 3 else word for word in found)
