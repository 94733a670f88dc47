"""The one edit, a user's hooks, and threads, against whole passes of the plain model."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import families
import naive
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import ITEM, assert_close, assert_same_scores, items

import lensheads as lh
from lensheads.engine import budget as budgets
from lensheads.engine.budget import Budget
from lensheads.models import handle

MIXED = items(3) + items(2, filler=7)
DRAW = torch.Generator().manual_seed(0)
VECTOR, ROWS = torch.randn(48, generator=DRAW), torch.randn(3, 2, 12, generator=DRAW)


def own_model(folder_of, family="llama"):
    return lh.load(folder_of(family), device="cpu")


def by_hand(plain, name, start):
    """Each edit, and a function that attaches the same change to the plain Llama."""
    layer, spots = plain.model.layers[1], [start, start + 31, 5]

    def at(module, change, before=False):
        def hook(module, args, out=None):
            x = (args[0] if before else out).clone()
            change(x, x.view(*x.shape[:2], -1, 12))
            return x

        return (
            module.register_forward_pre_hook(hook) if before else module.register_forward_hook(hook)
        )

    def rows(x, z):
        for place, position in enumerate(spots):
            z[:, position : position + 1, [3, 0]] = ROWS[place]

    attention, late = layer.self_attn, slice(start, None)
    return {
        "rows": (
            lh.Edit("output", ["L1H3", "L1H0"], positions=spots, to=ROWS),
            lambda: at(attention.o_proj, rows, before=True),
        ),
        "scale": (
            lh.Edit("output", (1, 2), positions=late, scale=-2, add=VECTOR[:12]),
            lambda: at(
                attention.o_proj, lambda x, z: z[:, late, 2].mul_(-2).add_(VECTOR[:12]), True
            ),
        ),
        "query": (
            lh.Edit("query", (1, 1), positions=slice(start, None, 2), to=0),
            lambda: at(attention.q_proj, lambda x, q: q[:, start::2, 1].zero_()),
        ),
        "key": (
            lh.Edit("key", (1, 1), positions=range(start, start + 40), to=torch.tanh),
            lambda: at(attention.k_proj, lambda x, k: k[:, start : start + 40, 1].tanh_()),
        ),
        "value": (
            lh.Edit("value", (1, 0), positions=late, scale=3),
            lambda: at(attention.v_proj, lambda x, v: v[:, late, 0].mul_(3)),
        ),
        "mlp": (
            lh.Edit("mlp", 1, positions=late, to=lambda x: x.flip(-1)),
            lambda: at(layer.mlp, lambda x, _: x[:, late].copy_(x[:, late].flip(-1))),
        ),
        "residual": (
            lh.Edit("residual", 1, positions=np.int64(start), add=5 * VECTOR),
            lambda: at(layer, lambda x, _: x[:, start : start + 1].add_(5 * VECTOR), before=True),
        ),
    }[name]


@pytest.fixture(scope="module")
def plain():
    return families.tiny("llama")


@given(
    name=st.sampled_from(["rows", "scale", "query", "key", "value", "mlp", "residual"]),
    start=st.sampled_from([0, 7, 40, 300]),
    order=st.lists(st.integers(0, len(MIXED) - 1), min_size=1, max_size=3),
    budget=st.builds(
        Budget, st.integers(20, 400), st.sampled_from([30, 500]), st.integers(1, 2000)
    ),
)
def test_an_edit_gives_one_result_at_any_chunk_batch_and_length(
    llama, plain, name, start, order, budget
):
    edit, attach = by_hand(plain, name, start)
    chosen = [MIXED[i] for i in order]
    with pytest.MonkeyPatch.context() as patch, lh.edited(llama, edit):
        patch.setattr(Budget, "of", lambda adapter: budget)
        scored = lh.score(llama, chosen, detectors="qrhead").trials.logprob
        ablated = lh.ablate(llama, chosen, [], scope="everywhere")
        parts = lh.attribute(llama, chosen, centred=False)
    assert ablated.edits == parts.edits == [repr(edit)]
    for row, item in enumerate(chosen):
        prompt = lh.Prompt.build(llama, item)
        with attach(), torch.no_grad():
            logits = plain(prompt.tokens).logits[0]
        own = [i - 1 for i in prompt.answer], [prompt.ids[i] for i in prompt.answer]
        expected = float(logits.log_softmax(-1)[own].sum())
        assert [scored[row], ablated.logprobs[0, row]] == pytest.approx([expected] * 2, abs=2e-4)
        assert parts.per_input[row].sum() == pytest.approx(float(logits[own].sum()), abs=2e-4)


@pytest.mark.parametrize("family", ["llama", "gemma2", "qwen3.5", "opt"])
@pytest.mark.parametrize("scale", [0, 2])
def test_scaling_a_head_is_scaling_its_weights(folder_of, loaded, family, scale):
    model, changed = loaded(family), own_model(folder_of, family)
    changed.blocks[1].attn.W_O.data[2] *= scale
    detectors = ["wu", "qrhead", "locos", "attention", "effect"]

    def numbers(model):
        prompt = lh.Prompt.build(model, ITEM)
        cached = lh.score_cache(model, prompt, model.run_with_cache(prompt.tokens)[1])
        ranked = sorted(
            lh.Retriever(model, [(model.cfg.n_layers - 1, 0)]).rank("Who?", ["A b.", "C d."])
        )
        return [
            *(
                scores.per_item
                for scores in lh.score(model, MIXED[2:4], detectors=detectors).values()
            ),
            cached["locos"].values,
            lh.attribute(model, "Some text", "a").heads.values,
            [score for _, score in ranked],
        ]

    with lh.edited(model, lh.Edit("output", (1, 2), scale=scale)):
        ours = numbers(model)
    for found, expected in zip(ours, numbers(changed), strict=True):
        assert_close(found, expected, 5e-4)
    assert not torch.allclose(ours[-2].nan_to_num(), numbers(model)[-2].nan_to_num())


@pytest.mark.parametrize("family", ["llama", "mistral", "gpt-j"])
def test_edits_hold_through_generation_and_padding(loaded, family):
    model, long, short = loaded(family), torch.arange(30, 60), torch.arange(70, 95)

    def hide(pattern):
        return pattern * (torch.arange(pattern.shape[-1]) != 22)

    edits = [
        lh.Edit("residual", 1, positions=[3, 31], add=9 * VECTOR),
        lh.Edit("pattern", [(0, 1), (2, 2)], positions=slice(24, None), to=hide),
    ]
    batch = torch.stack([long, torch.cat([torch.full((5,), 258), short])])
    options = {"max_new_tokens": 5, "do_sample": False, "verbose": False, "stop_at_eos": False}
    with lh.edited(model, edits), torch.no_grad():
        written, steps = model.generate(long[None], **options), slice(29, -1)
        assert torch.equal(model(written)[0, steps].argmax(-1), written[0, 30:])
        alone = model(short[None])[0, -1]
        assert_close(model(batch, attention_mask=(batch != 258).long())[1, -1], alone)
        assert_close(lh.force(model, short, {}).logits, alone)
        first = model(written[:, :31], return_type="logits_and_cache", use_cache=True)[1]
        assert_close(model(written[:, 31:], past_key_values=first), model(written)[:, 31:])
    assert not torch.allclose(model(short[None])[0, -1], alone, atol=1e-3)


def test_removed_starts_where_it_is_told_in_a_long_prompt(folder_of):
    from lensheads.models.pretrained import wrap

    long = families.tiny("llama", max_position_embeddings=4096)
    model, item = wrap("long", long, families.byte_tokenizer()), items(1, filler=45)[0]
    start = lh.Prompt.build(model, item).start
    assert start > 2048
    expected = lh.ablate(model, item, ["L0H0", "L1H1"], mode="zero")
    with lh.removed(model, ["L0H0", "L1H1"], start=start):
        found = lh.score(model, item).trials.logprob[0]
    assert found == pytest.approx(expected.logprob, abs=1e-4)
    assert abs(found - expected.intact_logprob) > 1e-2


@pytest.mark.parametrize("how", ["torch", "before", "TransformerLens", "logits"])
def test_a_users_hook_sees_each_prompt_whole(llama, how):
    seen, prompts = [], [lh.Prompt.build(llama, item) for item in MIXED[2:4]]

    def steer(x):
        seen.append(tuple(x.shape[:2]))
        x = x.clone()
        x[:, -9:, :48] += VECTOR
        return x

    mlp = llama.blocks[0].mlp
    attach = {
        "torch": lambda: mlp.register_forward_hook(lambda _, args, out: steer(out)),
        "before": lambda: mlp.register_forward_pre_hook(lambda _, args: steer(args[0])),
        "TransformerLens": lambda: llama.hooks(
            [("blocks.0.hook_mlp_out", lambda x, hook: steer(x))]
        ),
        "logits": lambda: llama.unembed.register_forward_hook(lambda _, args, out: steer(out)),
    }[how]
    with attach(), torch.no_grad():
        scored = lh.score(llama, MIXED[2:4], detectors=["qrhead", "effect"]).trials.logprob
        curves = lh.knockout(
            llama, MIXED[2:4], {"some": ["L1H1", "L2H0"]}, ks=[0, 1, 2], controls=False
        )
        assert set(seen) <= {(1, len(p.ids)) for prompt in prompts for p in (prompt, prompt.null)}
        for row, prompt in enumerate(prompts):
            logprobs = llama(prompt.tokens)[0].log_softmax(-1)
            expected = float(sum(logprobs[i - 1, prompt.ids[i]] for i in prompt.answer))
            assert [scored[row], curves.logprobs["some"][0, row]] == pytest.approx(
                [expected] * 2, abs=1e-4
            )


def test_a_hooked_prompt_that_cannot_fit_says_so(llama, monkeypatch):
    monkeypatch.setattr(
        budgets.psutil, "virtual_memory", lambda: type("Memory", (), {"available": 10**6})
    )
    with (
        llama.hooks([("hook_embed", lambda x, hook: x)]),
        pytest.raises(lh.LensheadsError, match="hooks must see the whole"),
    ):
        lh.score(llama, MIXED[3])


def test_threads_share_a_model(llama):
    def without():
        with lh.removed(llama, (0, 1), start=3):
            return lh.score(llama, ITEM)["locos"].values

    retriever = lh.Retriever(llama, [(1, 0)])
    calls = [
        without,
        lambda: lh.score(llama, MIXED[3])["locos"].values,
        lambda: lh.score(llama, ITEM, detectors="effect")["effect"].values,
        lambda: lh.ablate(llama, MIXED[:2], (2, 1)).logprobs,
        lambda: lh.attribute(llama, "Some text", "a").values,
        lambda: retriever.rank("Who?", ["A b.", "C d."]),
        lambda: retriever.rank("What?", ["E f g.", "C d."]),
    ]
    expected = [call() for call in calls]
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda call: call(), calls * 4))
    for ours, theirs in zip(found, expected * 4, strict=True):
        assert_close(ours, theirs, 1e-5)


def test_a_thread_that_a_block_waits_for_is_told(llama, monkeypatch):
    monkeypatch.setattr(handle, "PATIENCE", 0.05)
    with (
        lh.removed(llama, (0, 0)),
        ThreadPoolExecutor(1) as pool,
        pytest.raises(lh.LensheadsError, match="Another thread"),
    ):
        pool.submit(lh.score, llama, ITEM).result()


def test_another_threads_own_pass_is_not_disturbed(llama):
    tokens, found = torch.arange(9)[None], []

    def meanwhile(read):
        thread = threading.Thread(target=lambda: found.append(llama(tokens).detach()))
        thread.start()
        thread.join()
        return read.attention

    result = lh.score(
        llama, ITEM, detectors=lh.Detector("attention", meanwhile, baseline="context")
    )
    assert_same_scores(result, lh.score(llama, ITEM, detectors="attention"))
    assert_close(torch.stack(found), llama(tokens).expand(3, -1, -1, -1))


@pytest.mark.parametrize("change", ["row", "swap", "edit", "hook"])
def test_a_retriever_notices_a_changed_model(folder_of, change):
    model, asked = own_model(folder_of), ("Who?", ["A b.", "C d."])
    retriever = lh.Retriever(model, [(1, 0)])
    before = retriever.rank(*asked)
    with ExitStack() as stack:
        if change == "row":
            model.W_E.data[model.tokenizer.convert_tokens_to_ids("C")] += 1
        elif change == "swap":
            model.blocks[0].attn.W_O.data.copy_(model.blocks[0].attn.W_O.data.flip(0))
        elif change == "edit":
            stack.enter_context(lh.removed(model, (0, 0)))
        else:
            stack.enter_context(model.hooks([("hook_embed", lambda x, hook: x.flip(-1))]))
        assert retriever.rank(*asked) == lh.Retriever(model, [(1, 0)]).rank(*asked) != before
    assert (retriever.rank(*asked) == before) == (change in ("edit", "hook"))


@pytest.mark.parametrize("mode", ["mean", "query-mean"])
def test_default_means_leave_out_the_answer_under_test(llama, mode):
    many, heads = items(6), ["L0H1", "L2H2"]  # answers x, yy, zzz, x, yy, zzz
    found = lh.ablate(llama, many, heads, mode=mode)
    for row in (0, 4):
        others = [item for item in many if item.answer != many[row].answer]
        expected = lh.ablate(llama, many[row], heads, mode=mode, calibration=others)
        assert found.logprobs[1, row] == pytest.approx(expected.logprob, abs=1e-4)
    alike = lh.ablate(llama, many[::3], heads, mode=mode)  # so bundled inputs stand in
    assert alike.logprobs[1, 0] == pytest.approx(
        lh.ablate(llama, many[0], heads, mode=mode).logprob, abs=1e-4
    )


def test_one_answer_is_not_handed_back_by_its_own_mean(three):
    same = [lh.toys.INFERRED] * 2
    assert lh.ablate(three, same, (0, 1), calibration=same).accuracy == 1
    assert lh.ablate(three, same, (0, 1)).accuracy == 0


def test_resampling_and_plain_prompts(llama, plain):
    texts, others = ["The cat sat down", "A dog ran"], ["The owl sat down", "A fox ran"]
    options = {"target": ["ab", "c"], "against": "xyz", "mode": "resample", "baseline": others}
    found = lh.ablate(llama, texts, ["L1H2"], **options)
    projection = naive.output_projections(plain)[1]

    @torch.no_grad()
    def logprob(text, other, target):
        ids, base = (
            torch.tensor([[256, *llama.tokenizer.encode(t + target, add_special_tokens=False)]])
            for t in (text, other)
        )
        seen = []
        with projection.register_forward_pre_hook(lambda _, args: seen.append(args[0])):
            plain(base)
        head = torch.arange(48) // 12 == 2
        with projection.register_forward_pre_hook(lambda _, args: seen[0].where(head, args[0])):
            logprobs = plain(ids).logits[0, :-1].log_softmax(-1)
        return logprobs.gather(1, ids[:, 1:].T)[-len(target) :].sum()

    expected = [
        logprob(t, o, a) - logprob(t, o, "xyz")
        for t, o, a in zip(texts, others, ["ab", "c"], strict=True)
    ]
    assert_close(found.logits[1], expected)
    assert (found.scope, found.tokens[1][:3]) == ("everywhere", ["<s>", "A", " "])
    curves = lh.knockout(llama, texts, {"one": ["L1H2"]}, ks=[0, 1], **options)
    assert curves.logit["one"] == pytest.approx([found.intact_logit, found.logit], abs=1e-5)
    with lh.removed(llama, "L1H2", mode="resample", baseline=others[1]):
        assert lh.force(llama, texts[1], {}, target="c").logit == pytest.approx(
            float(found.logprobs[1, 1]), abs=1e-4
        )


def test_a_knockout_continues(llama, tmp_path, monkeypatch):
    from lensheads.causal.removal import Removal

    calls, test_batch = [], Removal._test_batch

    def failing(*args):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return test_batch(*args)

    def run(**options):
        return lh.knockout(
            llama, MIXED, {"some": ["L1H1", "L2H0"]}, controls=False, **{"ks": [1, 2]} | options
        )

    whole = run()
    monkeypatch.setattr(Removal, "_test_batch", failing)
    with pytest.raises(KeyboardInterrupt):
        run(out=tmp_path)
    with pytest.raises(lh.LensheadsError, match="other settings"):
        run(out=tmp_path, ks=[1])
    assert_close(run(out=tmp_path).logprobs["some"], whole.logprobs["some"], 1e-6)
    assert_close(run(out=tmp_path).logprobs["some"], whole.logprobs["some"], 1e-6)
    assert len(calls) == 4
    assert (tmp_path / "knockout.csv").exists()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lh.Edit("z", (0, 0), to=0), "Choose from: output"),
        (lambda: lh.Edit("output", (0, 0)), "takes to="),
        (lambda: lh.Edit("output", (0, 0), positions=-1, to=0), "counts from the prompt's first"),
        (lambda: lh.Edit("output", (0, 0), positions=[True], to=0), "whole number"),
        (lambda: lh.Edit("output", (0, 0), to=torch.ones(5, 1, 12)), "does not broadcast"),
        (lambda: lh.Edit("output", (0, 0), to=torch.ones(5)), "width of 5, not 12"),
        (lambda: lh.Edit("key", (0, 2), to=0), "heads from 0 to 1"),
        (lambda: lh.Edit("mlp", 0, to=lambda x, hook: x), "activation alone"),
        (lambda: lh.Edit("mlp", 3, to=0), "from 0 to 2"),
        (lambda: lh.Edit("mlp", 0, to=lambda x: None), "must return a tensor"),
        (lambda: lh.Edit("output", (0, 0), to=torch.tanh), "cannot be split by source"),
    ],
)
def test_bad_edits(llama, make, message):
    with pytest.raises(lh.LensheadsError, match=message), lh.edited(llama, make()):
        lh.score(llama, ITEM)
    assert lh.ablate(llama, ITEM, []).edits == []


def test_autocast_is_refused(llama):
    with torch.autocast("cpu"), pytest.raises(lh.LensheadsError, match="autocast"):
        lh.score(llama, ITEM)


def test_hooks_give_their_result_after_the_users_hook_is_gone(llama):
    prompt = lh.Prompt.build(llama, ITEM)
    with llama.blocks[0].mlp.register_forward_hook(lambda _, args, out: out.flip(1)):
        hooks = lh.Hooks(llama, prompt, detectors="locos")
        llama.run_with_hooks(prompt.tokens, fwd_hooks=hooks.fwd_hooks)
        expected = lh.score(llama, ITEM, detectors="locos")
    assert_same_scores(hooks.result(), expected)
    assert hooks.result().settings["hooks"] == expected.settings["hooks"] != []
