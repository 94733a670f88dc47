"""The course's exercises check themselves here. Reading on will spoil them."""

import torch

import lensheads as lh


def near(value, expected):
    value, expected = torch.as_tensor(value).float(), torch.as_tensor(expected).float()
    return value.shape == expected.shape and torch.allclose(value, expected, atol=2e-3)


def toy_map(head):
    return lh.ov_map(lh.toys.max_digit(), 0, head).token_only


def makes_the_toy_say_1(patterns):
    return lh.force(lh.toys.max_digit(), "90817", patterns).answer == "1"


def is_the_negative_push(detector):
    scores = lh.score(lh.toys.three_heads(), lh.toys.INFERRED, detectors=detector)
    return near(scores[detector.name].values, [[-0.07, -0.90, -0.01]])


def has_a_new_answer_and_fact(item):
    return item.answer not in (None, "30") and item.answer.lower() not in item.context.lower()


# Each exercise's test, and a hint. A test may need what the notebook has computed.
EXERCISES = {
    "1.1": (lambda a: near(a, 0.07 / 3), "Solve attention × 3.0 = the matcher's push."),
    "1.2": (lambda a: a == "[other]", "Try lh.force with the mover pointed at position 0."),
    "2.1": (lambda a: near(a, toy_map(1).margins[2]), "Use digit columns only, and skip column 2."),
    "2.2": (lambda a: a == 4, "Add the four token_only.values, and take each row's argmax."),
    "3.1": (makes_the_toy_say_1, "The digits are at positions 1, 3, 5, 7 and 9. Use every head."),
    "3.2": (lambda a: a == (1, 4), "Look for the dips in the right-hand panel of the QK plot."),
    "4.1": (has_a_new_answer_and_fact, "The answer must not occur in the context."),
    "4.2": (
        lambda a, scores: tuple(a) == divmod(int(scores.values.argmin()), scores.shape[1]),
        "Scores have .bottom(k) as well as .top(k).",
    ),
    "5.1": (
        lambda a, result: list(a) == result.where(depth=1.0)["locos"].top(3),
        "result.where(depth=...) selects trials.",
    ),
    "5.2": (
        lambda a, curves: near(a, curves.text_loss["effect"][-1] / curves.text_loss["effect"][0]),
        "curves.text_loss['effect'] has one number for each k.",
    ),
    "6.1": (is_the_negative_push, "The credit is minus attention times write, with no baseline."),
    "6.2": (lambda a: set(map(tuple, a)) == {(10, 7), (11, 10)}, "Look at the bottom of locos."),
}


def check(exercise, answer, *given):
    test, hint = EXERCISES[exercise]
    if answer is None:
        print(f"{exercise}: not answered yet.")
    else:
        print(f"{exercise}: right!" if test(answer, *given) else f"{exercise}: not yet. {hint}")
