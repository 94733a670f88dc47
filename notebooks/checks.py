"""The course's exercises check themselves here. Reading on will spoil them."""

from collections.abc import Callable
from dataclasses import dataclass

import answers
import torch

import lensheads as lh

EXERCISES = {}


@dataclass(frozen=True)
class Exercise:
    is_right: Callable  # of the answer, and of whatever else the notebook's cell passes
    form: str  # for an answer that cannot be read
    hint: str  # for one that is wrong


def check(exercise, answer, *given):
    """Print whether an answer is right, or else a hint."""
    if (found := EXERCISES.get(str(exercise))) is None:
        print(f"There is no exercise {exercise!r}. Choose from: {', '.join(EXERCISES)}.")
    elif answer is None:
        print(f"{exercise}: not answered yet.")
    else:
        try:
            verdict = "right!" if found.is_right(answer, *given) else f"not yet. {found.hint}"
        except lh.LensheadsError as error:
            verdict = f"not yet. Give {found.form}. ({error})"
        except Exception:  # an answer can be any object at all, and none deserves a traceback
            verdict = f"not yet. Give {found.form}."
        print(f"{exercise}: {verdict}")


def exercise(number, form, hint):
    def register(is_right):
        EXERCISES[number] = Exercise(is_right, form, hint)
        return is_right

    return register


NUMBER, DIGIT = "a number, such as 0.5", "one digit, such as 7"
HEAD, HEADS = "one head, such as 'L3H1'", "a list of heads, such as ['L3H1', 'L4H0']"
SHARE = "a share, such as 0.5 or '50%'"
SAID = "the token that the model says, or the result of lh.force"


@exercise("1.1", NUMBER, "Solve attention × the mover's write = the matcher's push.")
def attention_that_matches_the_matcher(answer):
    return answers.near(answer, 0.07 / 3)


@exercise("1.2", SAID, "Try lh.force with L0H1 pointed at position 0.")
def said_without_the_mover(answer):
    forced = lh.force(lh.toys.three_heads(), lh.toys.INFERRED, {"L0H1": 0})
    return answers.word(answer) == answers.word(forced)


@exercise("2.1", NUMBER, "Take row 2, and subtract its largest digit column other than column 2.")
def margin_of_a_two(answer):
    return answers.near(answer, lh.ov_map(lh.toys.max_digit(), "L0H1").token_only.margins[2])


@exercise("2.2", DIGIT, "Add the four token_only.values, and take each row's argmax.")
def digit_that_the_sum_misses(answer):
    return answers.number(answer) == 4


@exercise(
    "3.1",
    "a dict from heads to positions, such as {'L0H0': 3}",
    "The digits are at positions 1, 3, 5, 7 and 9. Use every head.",
)
def makes_the_toy_say_1(answer):
    toy = lh.toys.max_digit()
    forced = answer if hasattr(answer, "intact_answer") else lh.force(toy, "90817", answer)
    return (forced.intact_answer, forced.answer) == ("9", "1")


@exercise(
    "3.2",
    "a head and a digit, such as ('L0H2', 7)",
    "In the QK figure, find the head that gives just one maximum less than half of its attention.",
)
def single_blind_spot(answer):
    return answers.toy_head_and_digit(answer) == ((0, 1), 4)


@exercise("3.3", SAID, "The 4 is at position 3. Point every head there.")
def said_with_all_heads_on_a_four(answer):
    return answers.word(answer) == "4"


@exercise("4.1", "an lh.Item with an answer", "The answer must not occur in the context.")
def item_that_needs_inference(answer):
    item = answers.alone(answer)
    return item.answer.strip().lower() not in item.context.lower()


@exercise("4.2", HEAD, "Scores have .bottom(k) as well as .top(k).")
def head_that_pushes_away(answer, scores):
    given = answer.bottom(1) if hasattr(answer, "bottom") else answer
    return answers.head(given) == scores.bottom(1)[0]


@exercise("5.1", HEADS, "result.where(depth=...) selects trials.")
def leaders_when_the_needle_is_last(answer, result):
    given = answer["locos"] if isinstance(answer, lh.Result) else answer
    given = given.top(3) if hasattr(given, "top") else given
    return answers.heads(given) == set(result.where(depth=1.0)["locos"].top(3))


@exercise("5.2", NUMBER, "curves.text_loss['effect'] has one number for each k.")
def growth_of_the_text_loss(answer, curves):
    loss = curves.text_loss["effect"]
    return answers.near(answer, loss[-1] / loss[0])


@exercise(
    "6.1",
    "an lh.Detector, or its credit function",
    "The credit is minus attention times write, with no baseline.",
)
def detector_of_the_negative_push(answer):
    detector = answer if isinstance(answer, lh.Detector) else lh.Detector("against", answer)
    scores = lh.score(lh.toys.three_heads(), lh.toys.INFERRED, detectors=detector)[detector.name]
    return torch.allclose(scores.values.float(), torch.tensor([[-0.07, -0.90, -0.01]]), atol=2e-3)


@exercise("6.2", HEADS, "Look at the bottom of the scores.")
def heads_against_the_name(answer):
    given = answer.bottom(2) if hasattr(answer, "bottom") else answer
    return answers.heads(given) == {(10, 7), (11, 10)}


@exercise("7.1", HEAD, "That is one of the four types: see what types printed.")
def best_duplicate_token_head(answer, types):
    return answers.head(answer) == types["duplicate-token"].top(1)[0]


@exercise("7.2", SHARE, "Give lh.ablate the top ten of types['induction'], and the targets.")
def accuracy_without_ten_heads(answer, gpt2, prompts, targets):
    given = answers.number(getattr(answer, "accuracy", answer))
    heads = lh.head_types(gpt2)["induction"].top(10)
    return answers.near_share(given, lh.ablate(gpt2, prompts, heads, target=targets).accuracy)


@exercise("8.1", HEAD, "Patch into=inhibitors, via='value'.")
def head_that_writes_the_values(answer):
    return answers.head(answer) == (5, 5)


@exercise("8.2", HEAD, "Subtract the two. A negative effect that shrinks has risen too.")
def head_that_rises_most(answer, direct, after):
    rise = after.heads.values - direct.heads.values
    return rise[answers.head(answer)] == rise.max()


@exercise("9.1", "the passage's number, counting from 0", "Give lh.cite a new chat(...).")
def passage_about_the_bakery(answer):
    answer = answers.leader(answer)
    return "bakery on Mill" in str(answer) or answers.number(answer) == 2


@exercise("9.2", NUMBER, "Give lh.cite delete=True, and take .drop at the passage's number.")
def drop_when_deleted(answer, model, messages, passages):
    given = answers.number(answer.drop[1] if hasattr(answer, "drop") else answer)
    return answers.near(given, lh.cite(model, messages, passages, delete=True).drop[1])


@exercise("10.1", SHARE, "Count the lists whose answer is 0.")
def accuracy_of_always_zero(answer):
    return answers.near_share(answer, 1 - 0.9**5)


@exercise(
    "10.2",
    "the model that lh.toys.train returns",
    "Train with length=3 and a function that returns digits[0].",
)
def says_the_first_of_three(answer):
    if lh.toys.task_of(answer).length != 3:
        return False
    lists = lh.toys.all_lists(3)
    return (lh.toys.predict(answer, lists) == lists[:, 0]).float().mean() >= 0.95
