"""Reading a student's answer, in whatever form it was natural to give it.

Each reader returns a plain value, or raises if the answer is not of its kind.
"""

import math
import re

from lensheads.errors import plain
from lensheads.results.head import as_head


def alone(answer):
    """The answer itself, out of a tensor or a collection of one."""
    answer = plain(answer)
    while isinstance(answer, list | tuple | set) and len(answer) == 1:
        answer = plain(next(iter(answer)))
    return answer


def number(answer):
    """From 0.41, "0.41" or "41%"."""
    text = str(alone(answer)).strip().replace("−", "-")
    return float(f"{text[:-1].strip()}e-2" if text.endswith("%") else text.rstrip("x×"))


def near(answer, expected):
    """Whether a number is within 2% of `expected`, or is `expected` rounded by at most a fifth."""
    value, expected = number(answer), float(expected)
    rounded = any(value == round(expected, places) for places in range(4))
    return math.isclose(value, expected, rel_tol=0.2 if rounded else 0.02)


def near_share(answer, expected):
    """`near`, for a share that may be given as a percentage with no sign."""
    return near(answer, expected) or (number(answer) > 1 and near(answer, 100 * expected))


def leader(answer):
    """The first of a result that ranks things, or else the answer itself."""
    return alone(answer.top(1) if hasattr(answer, "top") else answer)


def word(answer):
    """What a model said: from its text, a number, or the result that holds it."""
    said = alone(getattr(answer, "answer", answer))
    if isinstance(said, float) and said.is_integer():
        said = int(said)
    if not isinstance(said, str | int):
        raise TypeError
    return str(said).strip(" []'\".").lower()


def head(answer):
    """From "L9H9", "9.9", 9.9, (9, 9), a Head, or the scores that it leads."""
    given = leader(answer)
    return as_head(str(given) if isinstance(given, float) else given)


def heads(answer):
    """A set of heads, from a collection or from text such as "L10H7 and 11.10"."""
    if isinstance(answer, str):
        answer = re.findall(r"L?\d+[H.]\d+", answer, re.IGNORECASE) or [answer]
    return set(map(head, plain(answer)))


def toy_head_and_digit(answer):
    """From (1, 4), ("L0H1", 4), {"L0H1": 4} or "head 1, maximum 4"."""
    if isinstance(answer, str):
        answer = re.findall(r"\d+", answer)[-2:]
    if isinstance(answer, dict):
        [answer] = answer.items()
    which, digit = plain(answer)
    by_number = str(alone(which)).isdecimal()
    return head((0, int(number(which))) if by_number else which), number(digit)
