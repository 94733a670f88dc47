"""Every supported family against a naive computation on the plain Hugging Face model."""

from dataclasses import replace

import families
import naive
import pytest
import torch
from samples import ITEM, assert_close, assert_same_scores, items

import lensheads as lh
from lensheads.engine.decode import decode
from lensheads.engine.plan import Job, plan
from lensheads.engine.prefill import Prefiller
from lensheads.models.adapter import ModelAdapter
from lensheads.models.fused import fused_copy_of

pytestmark = pytest.mark.parametrize("family", families.FAMILIES)


def prompts(model, item):
    return lh.Prompt.build(model, item), lh.Prompt.build(model, replace(item, question="N/A"))


@pytest.mark.parametrize("options", [{}, {"protocol": "authors"}, {"final_norm": True}])
def test_scores(loaded, family, options):
    model = loaded(family)
    prompt, null = prompts(model, ITEM)
    assert len(prompt.ids) > 2 * families.WINDOW
    assert fused_copy_of(model) is not None
    expected = naive.scores(
        families.tiny(family),
        prompt,
        null,
        authors="protocol" in options,
        final="final_norm" in options,
    )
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
    model, many = loaded(family), items(5, filler)
    together = lh.score(model, many)
    assert together.trials.id.tolist() == [item.id for item in many]
    for row in (0, 2, 3):
        assert_same_scores(together.take([row]), lh.score(model, many[row]))
    expected = naive.scores(families.tiny(family), *prompts(model, many[4]))
    assert_close(together["locos"].per_item[4], expected["locos"], 1e-3)


def test_generation_is_greedy(loaded, family):
    model, many = loaded(family), items(3)
    result = lh.score(model, many, own_answers=True)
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
    assert all(trace.own_answer is not None for trace in result.traces)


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
    ours, seen = slice(model.cfg.d_head, 2 * model.cfg.d_head), []
    with projection.register_forward_pre_hook(lambda _, args: seen.append(args[0][0, :, ours])):
        for prompt in asked:
            plain(prompt.tokens)
    mean = torch.cat([z[start:] for z, start in zip(seen, starts, strict=True)]).mean(0)

    expected = []
    for prompt, start in zip(asked, starts, strict=True):

        def replace_head(_, args, start=start):
            args[0][0, start:, ours] = mean

        with torch.no_grad(), projection.register_forward_pre_hook(replace_head):
            logprobs = plain(prompt.tokens).logits[0].log_softmax(-1)
        expected.append(sum(logprobs[i - 1, prompt.ids[i]] for i in prompt.answer))
    found = lh.ablate(model, many, [(layer, 1)], scope=scope)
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
    changed = lh.ablate(model, items(2), [(layer, 2)], mode="query-mean")
    assert changed.logprob != changed.intact_logprob


def test_forcing_a_head_to_its_own_row_changes_nothing(loaded, family):
    model, tokens = loaded(family), torch.arange(40)[None]
    row = model.run_with_cache(tokens)[1]["blocks.1.attn.hook_pattern"][0, 3, -1]
    moved = lh.force(model, tokens, {(1, 3): 35})
    assert (moved.logits - moved.intact_logits).abs().max() > 1e-3
    if family != "gpt-oss":  # whose rows add up to less than 1
        same = lh.force(model, tokens, {(1, 3): row})
        assert_close(same.logits, same.intact_logits)


def test_ov_map_from_the_residual(loaded, family):
    """Block 1 reads the stream after block 0, so its real write for [BOS, token] is the OV row."""
    model, plain, sources = loaded(family), families.tiny(family), [5, 9, 77]
    found = lh.ov_map(model, 1, 2, sources=sources)
    assert found.state == "residual"
    assert found.position_only is None
    if family == "qwen3.5":  # its gate belongs to the query, so a map has none
        return
    norm = plain.get_submodule(naive.final_norm(plain))
    writes = torch.stack([naive.run(plain, [256, s]).write(1, 2, 1)[1] for s in sources])
    scale = getattr(plain.config, "logit_scale", 1) / getattr(plain.config, "logits_scaling", 1)
    expected = plain.get_output_embeddings()(norm(writes))[:, sources] * scale
    assert_close(found.token_only.values, expected, 1e-3)


def test_bfloat16(folder_of, loaded, family):
    half = lh.score(lh.load(folder_of(family), device="cpu", dtype="bfloat16"), items(4))
    full = lh.score(loaded(family), items(4))
    assert half["locos"].values.dtype == torch.float32
    assert_close(half["qrhead"].values, full["qrhead"].values, 0.25)
    assert_close(half["locos"].values, full["locos"].values, 0.25)
