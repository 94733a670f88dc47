"""Items for the tiny models, whose tokens are bytes, and a way to compare scores."""

import torch

import lensheads as lh

GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"

# The fact ends the context, so that a sliding window sees some of it from the question.
ITEM = lh.Item("Rain fell on the old town. Key: ab ba.", ["old", "Key: ab ba."], "Key?", "ab")


def items(count, filler=1):
    """Items of many lengths, whose contexts begin alike."""
    words = "one two three four five six seven eight nine ten " * filler
    return [
        lh.Item(
            f"{words[: len(words) - 7 * i % 30]}#{i} is {'xyz'[i % 3] * (1 + i % 4)}.",
            f"#{i} is {'xyz'[i % 3] * (1 + i % 4)}.",
            "What" + "?" * (1 + i % 5),
            "xyz"[i % 3] * (1 + i % 3),
            answer_prefix="It is" if i % 2 else None,
            id=f"item-{i}",
        )
        for i in range(count)
    ]


def assert_close(ours, theirs, tolerance=1e-4):
    """Within the tolerance, relative to the largest value, and absent in the same places."""
    ours, theirs = torch.as_tensor(ours).double(), torch.as_tensor(theirs).double()
    reach = float(theirs.detach().nan_to_num().abs().max())
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * reach + 1e-7, equal_nan=True)


def assert_same_scores(ours, theirs, tolerance=1e-4):
    assert list(ours) == list(theirs)
    for name in theirs:
        assert_close(ours[name].per_item, theirs[name].per_item, tolerance)
