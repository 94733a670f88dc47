"""What the maps say about real models, checked against what those models do on real prompts."""

import pytest
import torch
from samples import GPT2, SMOL

import lensheads as lh
from lensheads.inputs.tokens import FIRST_NAMES

pytestmark = pytest.mark.hub

NAMES = [" Mary", " John", " Tom", " James", " Dan", " Martin"]
PROMPTS = [
    "When{} and Karen went to the store, Karen gave a drink to",
    "My friend{} is a doctor. Last week I had lunch with",
    "Yesterday Karen met{} at the station, and then she thanked",
    "The letter was signed by{}, so we sent our reply to",
]
COUNTING = {  # each prompt, with its last number's successor and that number itself
    "one, two, three,": (" four", " three"),
    "Chapter 4 comes before Chapter": (" 5", " 4"),
    "Today is Monday, so tomorrow is": (" Tuesday", " Monday"),
    "After March comes": (" April", " March"),
    "I read page 6, and then page": (" 7", " 6"),
    "He counted: five, six, seven,": (" eight", " seven"),
}


@torch.no_grad()
def direct_changes(model, heads, text):
    """[head, name]: what a head adds to a name's centred logit, if it attends only to it."""
    tokenizer = model.tokenizer
    encode = lambda text: tokenizer.encode(text, add_special_tokens=False)  # noqa: E731
    ids = [token for name in NAMES for token in encode(name)]
    tokens = torch.tensor([[tokenizer.bos_token_id, *encode(text.format(n))] for n in NAMES])
    wanted = ["ln_final.hook_scale", *(f"blocks.{layer}.attn.hook_v" for layer, _ in heads)]
    cache = model.run_with_cache(tokens, names_filter=wanted, logits_to_keep=1)[1]
    at, changes = tokens[0].tolist().index(ids[0]), []
    for layer, head in heads:
        values = cache[f"blocks.{layer}.attn.hook_v"][:, at]
        group = head * values.shape[1] // model.cfg.n_heads
        write = values[:, group] @ model.blocks[layer].attn.W_O[head]
        if model.cfg.normalization_type == "LN":
            write = write - write.mean(dim=-1, keepdim=True)
        logits = write * model.ln_final.weight / cache["ln_final.hook_scale"][:, -1] @ model.W_U
        changes.append(logits[:, ids].diag() - logits.mean(dim=-1))
    return torch.stack(changes)


@pytest.mark.parametrize(
    ("name", "heads", "low", "high"),
    [
        (GPT2, [(11, 2), (9, 9), (10, 0)], 0.65, 2),
        # A deep layer's real input holds less of the token than block 0's output does.
        (SMOL, [(23, 2), (23, 0), (24, 5)], 1.4, 3),
    ],
)
def test_a_cell_against_the_direct_effect_of_attending_to_the_name(real, name, heads, low, high):
    model = real(name)
    names = {f" {name}": f" {name}" for name in FIRST_NAMES}
    assert lh.relation_scores(model, names).margins.top(3) == heads
    cells = torch.stack(
        [lh.ov_map(model, h, sources=NAMES).token_only.values.diag() for h in heads]
    )
    ratios = torch.stack([cells / direct_changes(model, heads, text) for text in PROMPTS])
    print(f"{name}: {ratios.min():.2f} to {ratios.max():.2f}, median {ratios.median():.2f}")
    assert low < ratios.min() < ratios.max() < high


def test_gpt2s_known_heads(real):
    gpt2 = real(GPT2)
    atlas = lh.atlas(gpt2)
    assert atlas["successor"].top(3) == [(9, 1), (6, 1), (8, 8)]
    assert atlas["capital"].top(2) == [(9, 8), (10, 0)]
    assert atlas["pronoun"].top(2) == [(10, 9), (9, 7)]
    assert atlas["suppression"].top(2) == [(10, 7), (11, 10)]
    assert lh.qk_map(gpt2, "L3H0").row_argmax.tolist() == list(range(24))


@torch.no_grad()
def test_removing_the_successor_head_harms_counting(real):
    gpt2 = real(GPT2)

    def leads(heads):
        with lh.removed(gpt2, heads):
            logits = [gpt2(prompt, logits_to_keep=1)[0, -1] for prompt in COUNTING]
        ids = [list(map(gpt2.to_single_token, pair)) for pair in COUNTING.values()]
        return torch.stack([row[a] - row[b] for row, (a, b) in zip(logits, ids, strict=True)])

    intact = leads([])
    falls = torch.stack([intact - leads([(9, head)]) for head in range(12)])
    print(f"lead {intact.mean():.2f}; fall for each head of layer 9: {falls.mean(dim=1)}")
    assert (falls[1] > 0).all()
    best, second = falls.mean(dim=1).topk(2).values
    assert falls[1].mean() == best > 3 * second
