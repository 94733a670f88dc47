"""Real models against answers from elsewhere."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import GPT2, SMOL, assert_close

import lensheads as lh

pytestmark = [pytest.mark.hub, pytest.mark.xdist_group("real")]


@pytest.mark.parametrize("name", ["gpt2", "smollm2-135m"])
def test_scores_of_a_plain_hugging_face_run(real, name):
    reference = json.loads((Path(__file__).parent / "data" / f"{name}.json").read_text())
    model, cases = real(reference["model"]), list(reference["cases"].values())
    items = [lh.Item(**case["item"]) for case in cases]
    ours = dict(lh.score(model, items))
    ours["locos_authors"] = lh.score(model, items, detectors="locos", protocol="authors")["locos"]
    for row, (item, case) in enumerate(zip(items, cases, strict=True)):
        prompt = lh.Prompt.build(model, item)
        assert prompt.tokens[0].tolist() == case["prompt"]["tokens"]
        for part in ("context", "fact", "question", "answer"):
            assert getattr(prompt, part) == case["prompt"][part]
        for detector, expected in case["scores"].items():
            assert_close(ours[detector].per_item[row], expected, 1e-4)


def test_name_movers_of_gpt2(real):
    """Wang et al.'s name movers and negative name movers."""
    model = real(GPT2)
    scores = lh.copy_scores(model, "names")
    assert all(scores.values[head] > 0.75 for head in [(9, 9), (9, 6), (10, 0)])
    assert set(scores.suppression.top(2)) == {(10, 7), (11, 10)}
    assert lh.copy_scores(model, "names", state="embedding").values[9, 9] == 0
    assert lh.ov_map(model, 9, 9).verdict.startswith("A copy circuit")
    assert lh.ov_map(model, 10, 7).verdict.startswith("A suppressor")
    assert lh.top_tokens(model, 9, 9, sources=" Mary").promoted[0] == " Mary"
    assert lh.top_tokens(model, 10, 7, sources=" Mary").suppressed[0] == " Mary"
    with pytest.raises(lh.LensheadsError, match=r"' Sk' \+ 'ar' \+ 'vik'"):
        lh.ov_map(model, 9, 9, sources=[" Skarvik"])


def test_generated_answers_are_measured_where_they_are_written(real):
    model = real(SMOL)
    fact = "The ferry leaves from the northern granite pier."
    right = lh.Item(
        f"The harbour opens at dawn. {fact} Tickets are sold on board.",
        fact,
        "Where does the ferry leave from?",
        "northern granite pier",
        answer_prefix="The ferry leaves from the",
    )
    wrong = lh.Item(right.context, fact, right.question, "the moon")
    generated = lh.score(model, [wrong, right], answers="generated")
    assert generated.dropped == {"the output does not hold the answer": 1}
    assert generated.accuracy == 0.5
    for name, scores in lh.score(model, right).items():
        assert_close(generated[name].values, scores.values)
    authors = lh.score(model, right, answers="generated", protocol="authors")
    assert authors["wu"].values.max() == pytest.approx(1)
    with pytest.raises(lh.LensheadsError, match=r"(?s)Every trial was dropped.*pier"):
        lh.score(model, wrong, answers="generated")


# SmolLM2's vocabulary lacks some control bytes, and those of the unassigned planes.
TEXT = st.lists(
    st.text(
        st.characters(exclude_categories=["Cs", "Cc", "Cn", "Co"], max_codepoint=0x3FFFF),
        max_size=8,
    )
    | st.sampled_from(["<|im_end|>", "<|endoftext|>", "{question}", "{", "\n\n", "é", "🙂"]),
    max_size=4,
).map("".join)


@pytest.mark.parametrize("name", [GPT2, SMOL])
@given(before=TEXT, fact=TEXT, after=TEXT, question=TEXT, answer=TEXT)
def test_spans_over_arbitrary_unicode(real, name, before, fact, after, question, answer):
    model, fact, question, answer = real(name), f"«{fact}»", f"{question}?", f"a{answer}z"
    context = f"x{before}{fact}{after}"
    span = len(before) + 1, len(before) + 1 + len(fact)
    prompt = lh.Prompt.build(model, lh.Item(context, span, question, answer))

    def spelled(positions):
        return model.tokenizer.decode([prompt.ids[i] for i in positions])

    for text, positions in [
        (context, prompt.context),
        (fact, prompt.fact),
        (question, prompt.question),
        (answer, prompt.answer),
    ]:
        assert text in spelled(positions)
        assert not {prompt.ids[i] for i in positions} & set(model.tokenizer.all_special_ids)
    assert "«" not in spelled(prompt.fact[1:]) or fact.count("«") > 1
    assert "»" not in spelled(prompt.fact[:-1]) or fact.count("»") > 1
    if "<|" not in context + question + answer:
        assert prompt.ids == model.tokenizer.encode(prompt.text, add_special_tokens=False)
