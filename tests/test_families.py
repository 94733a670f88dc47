"""Every supported family against a naive computation on the plain Hugging Face model."""

from dataclasses import replace

import families
import naive
import pytest
import torch
from calls import ONE_OF_EACH, assert_near
from samples import ITEM, assert_close, assert_same_scores, items

import lensheads as lh
from lensheads.engine.decode import decode
from lensheads.engine.plan import Job, plan
from lensheads.engine.prefill import Prefiller
from lensheads.models.adapter import ModelAdapter

pytestmark = pytest.mark.parametrize("family", families.FAMILIES)


def prompts(model, item):
    return lh.Prompt.build(model, item), lh.Prompt.build(model, replace(item, question="N/A"))


def test_the_shortcuts_that_it_takes(loaded, family):
    model = loaded(family)
    model.run_with_cache(torch.arange(3)[None])  # at which transformers may add hooks of its own
    adapter = ModelAdapter(model)
    assert adapter.keeps_cache == (family != "jamba")
    assert (adapter.fused_copy is not None) == (family not in ("jamba", "deepseek-v3"))
    assert adapter.skips_layers == (family != "gemma4")


@pytest.mark.parametrize("options", [{}, {"protocol": "authors", "final_norm": True}])
def test_scores(loaded, family, options):
    model = loaded(family)
    prompt, null = prompts(model, ITEM)
    assert len(prompt.ids) > 2 * families.WINDOW
    expected = naive.scores(
        families.tiny(family),
        prompt,
        null,
        authors="protocol" in options,
        final="final_norm" in options,
    )
    assert expected["locos"].nan_to_num().any()
    _, cache = model.run_with_cache(prompt.tokens)
    _, null_cache = model.run_with_cache(null.tokens)
    for result in (
        lh.score(model, ITEM, **options),
        lh.score_cache(model, prompt, cache, null_cache=null_cache, **options),
    ):
        for name, values in expected.items():
            assert_close(result[name].values, values)


@pytest.mark.parametrize("filler", [1, 12], ids=["batched", "reused"])
def test_together_equals_one_by_one(loaded, family, filler):
    model, many = loaded(family), items(3, filler)
    together = lh.score(model, many)
    assert together.trials.id.tolist() == [item.id for item in many]
    for row in (0, 1):
        assert_same_scores(together.take([row]), lh.score(model, many[row]))
    expected = naive.scores(families.tiny(family), *prompts(model, many[2]))
    assert_close(together["locos"].per_item[2], expected["locos"], 1e-3)


def test_generation_is_greedy(loaded, family):
    model, many = loaded(family), items(3)
    plain = families.tiny(family)
    adapter, asked = ModelAdapter(model), [lh.Prompt.build(model, item) for item in many]
    for batch in plan(adapter, [Job(p.ids, p.start, len(p.ids)) for p in asked]):
        prefix = Prefiller(adapter).prefill(
            [asked[i].ids[: asked[i].start] for i in batch], longest=200
        )
        rows = [asked[i].ids for i in batch]
        written = decode(prefix, rows, most=[2 + i for i in batch], finished=lambda *_: False)
        for row, output in zip(rows, written, strict=True):
            logits = plain(torch.tensor([row + output])).logits[0, len(row) - 1 : -1]
            assert output == logits.argmax(-1).tolist()


def test_attribution(loaded, family):
    model, texts = loaded(family), ["The rain in the old town fell all day long.", "Short one"]
    found = lh.attribute(model, texts, "a", against="b")
    plain, (a, b) = families.tiny(family), model.tokenizer.convert_tokens_to_ids(["a", "b"])
    for row, text in enumerate(texts):
        run = naive.run(plain, [256, *model.tokenizer.encode(text, add_special_tokens=False)])
        logit = run.logits[-1, a] - run.logits[-1, b]
        assert float(found.per_input[row].sum()) == pytest.approx(float(logit), abs=1e-4)
        layer, toward = max(run.attention), plain.get_output_embeddings().weight
        writes = naive.through_final_norm(plain, run.write(layer, 3, -1), run.final[-1])
        pushes = run.attention[layer][3, -1] * (writes @ (toward[a] - toward[b]))
        assert_close(found.by_source(row)[layer, 3], pushes)


@pytest.mark.parametrize("scope", ["after-context", "everywhere"])
def test_mean_ablation(loaded, family, scope):
    model, many, plain = loaded(family), items(3), families.tiny(family)
    asked = [lh.Prompt.build(model, item) for item in many]
    starts = [0 if scope == "everywhere" else prompt.start for prompt in asked]
    layer, projection = next(iter(naive.output_projections(plain).items()))
    ours, seen = naive.head_slice(plain, layer, 1), []
    with projection.register_forward_pre_hook(lambda _, args: seen.append(args[0][0, :, ours])):
        for prompt in asked:
            plain(prompt.tokens)
    mean = torch.cat([z[start:] for z, start in zip(seen, starts, strict=True)]).mean(0)

    expected = []
    for prompt, start in zip(asked, starts, strict=True):

        def replace_head(_, args, start=start):
            args[0][0, start:, ours] = mean

        with projection.register_forward_pre_hook(replace_head):
            expected.append(naive.answer_logprob(plain, prompt))
    found = lh.ablate(model, many, [(layer, 1)], scope=scope, calibration=many)
    assert_close(found.logprobs[1], torch.stack(expected), 1e-5)
    assert found.logprob != found.intact_logprob


def test_a_zero_query_attends_evenly_and_spares_other_heads(loaded, family):
    model = loaded(family)
    tokens, layer = torch.arange(10)[None], 1
    name = f"blocks.{layer}.attn.hook_pattern"
    intact = model.run_with_cache(tokens)[1][name][0]
    with lh.removed(model, [(layer, 2)], mode="query-zero"):
        pattern = model.run_with_cache(tokens)[1][name][0]
    assert_close(pattern[2, -1], pattern[2, -1].mean().expand(10))
    assert_close(pattern[[0, 1, 3]], intact[[0, 1, 3]])


def test_a_mean_query(loaded, family):
    """The mean is of the query before any norm or rotation."""
    model, many, plain = loaded(family), items(2), families.tiny(family)
    asked, (projection, columns) = (
        [lh.Prompt.build(model, i) for i in many],
        naive.query(plain, 1, 2),
    )
    seen = []
    with projection.register_forward_hook(
        lambda *args: seen.append(args[2][0, :, columns].clone())
    ):
        for prompt in asked:
            plain(prompt.tokens)
    mean = torch.cat([q[p.start :] for q, p in zip(seen, asked, strict=True)]).mean(0)

    expected = []
    for prompt in asked:

        def replace_query(_, args, output, start=prompt.start):
            output[0, start:, columns] = mean

        with projection.register_forward_hook(replace_query):
            expected.append(naive.answer_logprob(plain, prompt))
    found = lh.ablate(model, many, [(1, 2)], mode="query-mean", calibration=many)
    assert_close(found.logprobs[1], torch.stack(expected), 1e-5)
    assert (found.logprobs[1] - found.logprobs[0]).abs().max() > 1e-3


def test_forcing_a_head_to_its_own_row_changes_nothing(loaded, family):
    model, tokens = loaded(family), torch.arange(40)[None]
    row = model.run_with_cache(tokens)[1]["blocks.1.attn.hook_pattern"][0, 3, -1]
    moved = lh.force(model, tokens, {(1, 3): 35})
    assert (moved.logits - moved.intact_logits).abs().max() > 1e-3
    if family != "gpt-oss":  # whose rows add up to less than 1
        same = lh.force(model, tokens, {(1, 3): row})
        assert_close(same.logits, same.intact_logits)


def test_every_function_runs_in_half_precision(folder_of, loaded, family):
    half = lh.load(folder_of(family), dtype="bfloat16", device="cpu")
    for name, call in ONE_OF_EACH.items():
        found = call(half)
        for part in map(torch.as_tensor, found):
            assert part.nan_to_num().any() and not part.isinf().any(), name
        if name in ("Hooks", "attribute", "ov_map"):
            assert_near(found[0], call(loaded(family))[0], name)
