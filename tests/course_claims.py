"""What each lesson says about its model, as (its own words, whether they hold).

Each function gets the lesson's variables. Where it can, it asks the model's weights or cached
activations, and not the function that the lesson called.
"""

import torch
from pytest import approx

import lensheads as lh

DIGITS, PLACES = torch.arange(10), [1, 3, 5, 7, 9]
NAME_MOVERS, NEGATIVE_MOVERS = {(9, 9), (9, 6), (10, 0)}, {(10, 7), (11, 10)}


def falls(numbers):
    return bool((torch.as_tensor(numbers).diff() < 0).all())


def toy_writes(toy):
    """The token's part [head, digit, digit], and the position's [head, place, digit]."""
    circuit = (toy.W_V[0] @ toy.W_O[0] @ toy.W_U[:, :10]).detach()
    return toy.W_E[:10].detach() @ circuit, toy.W_pos[PLACES].detach() @ circuit


def copied(rows):
    return (rows.argmax(dim=-1) == DIGITS).sum(dim=-1).tolist()


def toy_scores(toy):
    """From ANS, [head, place, digit]."""
    query = (toy.W_E[12] + toy.W_pos[10]) @ toy.W_Q[0]
    keys = toy.W_E[:10] + toy.W_pos[PLACES, None]
    return torch.einsum("hd,hmd,ptm->hpt", query, toy.W_K[0], keys).detach() / 4


def said_when_forced(toy, digits, heads, position):
    def point(pattern, hook):
        pattern = pattern.clone()
        pattern[:, heads, -1] = torch.eye(11)[position]
        return pattern

    hooks = [("blocks.0.attn.hook_pattern", point)]
    return int(toy.run_with_hooks(lh.toys.digit_tokens(digits), fwd_hooks=hooks)[0, -1].argmax())


def lesson_1(n):
    prompt = lh.Prompt.build(n.model, n.item)
    logits, cache = n.model.run_with_cache(prompt.tokens)
    step = prompt.answer[0] - 1
    pattern = cache["blocks.0.attn.hook_pattern"][0, :, step].detach()
    looks = pattern[:, prompt.fact].sum(dim=1).tolist()
    writes = torch.einsum("hd,hdm->hm", cache["blocks.0.attn.hook_z"][0, step], n.model.W_O[0])
    thirty, other = n.model.tokenizer.convert_tokens_to_ids(["30", "[other]"])
    push, aside = (writes @ n.model.W_U)[:, [thirty, other]].T.tolist()
    needed = [not lh.ablate(n.model, n.item, h, mode="zero").accuracy for h in n.heads]
    asked, null = (n.trace[view][:, n.trace.fact].sum(dim=1) for view in ("question", "null"))

    yield "and answers **30**", logits[0, step].argmax() == thirty
    yield "That is each head's attention to the fact", n.attention.tolist() == approx(looks)
    yield "L0H0 looks hardest", looks[0] == max(looks)
    yield "the model can do without it. Only L0H1 matters", needed == [False, True, False]
    yield "so we can draw it", list(n.pushes.values()) == approx(push, abs=1e-4)
    yield "points almost nowhere useful", aside[0] > 9 * push[0]
    yield "reads less than half as much", looks[1] < looks[0] / 2
    yield "about thirteen times as hard", round(push[1] / push[0]) == 13
    yield "most of its attention stays on the start token", pattern[2, 0] > 0.5
    yield "`qrhead` picks the matcher", n.result["qrhead"].top(1) == [(0, 0)]
    found = [asked[0], null[0], n.result["qrhead"].values[0, 0]]
    yield (
        "0.70 with the question, less 0.10 without, is 0.60",
        found == approx([0.7, 0.1, 0.6], 1e-3),
    )
    yield "0.05 either way", [asked[2], null[2]] == approx([0.05, 0.05], 1e-3)
    yield "`locos` picks the mover", n.result["locos"].top(1) == [(0, 1)]
    yield "`wu` finds nothing", not n.result["wu"].values.any()
    yield '"30" is nowhere in the context', "30" not in n.item.context
    yield "`wu` picks the matcher", n.copied["wu"].values.tolist() == [[1, 0, 0]]
    yield "the wrong head again", lh.ablate(n.model, lh.toys.COPIED, "L0H0", mode="zero").accuracy
    yield "the model still says 30", n.forced.answer == "30"
    yield "About 0.023", round(looks[1] * push[0] / push[1], 3) == 0.023
    yield "It says `[other]`", lh.force(n.model, n.item, {"L0H1": 0}).answer == "[other]"
    yield "The start token carries no write", not cache["blocks.0.attn.hook_v"][0, 0].any()


def lesson_2(n):
    token, position = toy_writes(n.toy)
    both = token + position.mean(dim=1, keepdim=True)
    dots, singular = token[0].argmax(dim=1), torch.linalg.svdvals(token[0])
    top_two = token.topk(2).values

    yield "one attention layer of four heads, and no MLP", len(token) == 4 and n.toy.cfg.attn_only
    yield "gets all 100,000 lists right", sum(n.accuracy.right) == 100_000
    yield (
        "low digits push low digits, and high push high",
        (dots[:4] < 4).all() & (dots[5:] > 5).all(),
    )
    yield "half of its dots miss", copied(token[0]) == 5
    yield "is faint, and", position[0].abs().max() < token[0].abs().max() / 5
    yield "almost the same at all five positions", position[0].std(dim=0).max() < 0.2
    yield "moves two dots", (both[0].argmax(dim=1) != dots).sum() == 2
    yield "still copies only five digits", copied(both[0]) == 5
    yield "Only two are visible", singular[2] < singular[0] / 1000 < singular[1] / 100
    yield "By the token's part alone, no head gets all ten", max(copied(token)) < 10
    anywhere = copied(token[2:, None] + position[2:, :, None])
    yield "L0H2 and L0H3 copy all ten digits", anywhere == [[10] * 5] * 2
    yield "the margins are thin too", (top_two[..., 0] - top_two[..., 1]).median() < position.max()
    yield "copy five digits either way", copied(token[:2]) == copied(both[:2]) == [5, 5]
    yield "The sum copies nine digits", copied(token.sum(dim=0)) == 9
    yield "turns a 4 into a 5", token.sum(dim=0)[4].argmax() == 5


def lesson_3(n):
    token, position = toy_writes(n.toy)
    together = token.sum(dim=0) + position.sum(dim=0)[:, None]
    scores, lists = toy_scores(n.toy), lh.toys.all_lists()
    lists = lists[(lists.amax(dim=1) < 4) | (torch.arange(len(lists)) % 29 == 0)]
    maxima = lists.amax(dim=1)
    cache = n.toy.run_with_cache(lh.toys.digit_tokens(lists))[1]
    pattern = cache["blocks.0.attn.hook_pattern"][:, :, -1, PLACES].detach()

    def attention_to(chosen):
        share = (pattern * chosen[:, None]).sum(dim=-1)
        return torch.stack([share[maxima == m].mean(dim=0) for m in range(10)]).T

    on_max, on_smaller = (
        attention_to(lists == maxima[:, None]),
        attention_to(lists < maxima[:, None]),
    )
    blind = [(row < 0.5).nonzero().flatten().tolist() for row in on_max]
    shares, responses = ([split[h] for h in n.heads] for split in (n.shares, n.responses))
    alone = {said_when_forced(n.toy, n.digits, [head], 9) for head in range(4)}
    every = [said_when_forced(n.toy, n.digits, [0, 1, 2, 3], place) for place in PLACES]

    yield "the heads, taken together, copy what they read", copied(together) == [10] * 5
    yield "L0H3's score climbs with the digit", falls(-scores[3])
    yield "lie on top of one another", scores[3].std(dim=0).max() < scores[3].diff().min() / 10
    yield "takes nearly everything", on_max[3].min() > 0.9
    yield "L0H2 and L0H3 always find it", on_max[2:].min() > 0.9
    yield "L0H0 and L0H1 have *blind spots*", list(map(bool, blind)) == [True, True, False, False]
    yield "they prefer a smaller digit", (on_smaller[on_max < 0.5] > 0.5).all()
    yield "Three heads share the work", min(shares[0], *shares[2:]) > 2
    yield "L0H1 seems idle", abs(shares[1]) < 0.3
    yield "each by about 4 to 5 logits", set(map(round, responses)) == {4, 5}
    yield "strongly for the 6 when it sees a 6", shares[1] - responses[1] < -4
    yield "says whichever digit they were shown", every == n.digits
    yield "One head alone is outvoted", 7 in alone and 2 not in alone
    yield "a digit that is not even in the list", alone - set(n.digits)
    yield (
        "One head has a single blind spot",
        [b for b in blind if len(b) == 1] == [[4]] == blind[1:2],
    )
    yield "turned a 4 into a 5", token.sum(dim=0)[4].argmax() == 5
    yield "It says 4", said_when_forced(n.toy, "14023", [0, 1, 2, 3], 3) == 4
    yield "with that added, the four maps together copy all ten", copied(together) == [10] * 5


def lesson_4(n):
    inferred, copied = (trace.own_answer for trace in n.result.traces)
    locos, qrhead = n.inferred["locos"], n.inferred["qrhead"]
    kept = {
        name: len(set(n.inferred[name].top(10)) & set(n.copied[name].top(10)))
        for name in ("qrhead", "locos")
    }

    yield "copies correctly and fails the conversion", "30" in copied and "30" not in inferred
    yield "`wu` is blank until", not n.inferred["wu"].values.any() and n.copied["wu"].values.any()
    yield "is far larger", n.copied["locos"].values.max() > 3 * locos.values.max()
    yield "`qrhead` keeps more", kept["qrhead"] > kept["locos"]
    yield "so are most of the heads that find the sentence", kept["qrhead"] > 5
    yield (
        "the leader of `locos` is not in the top ten of `qrhead`",
        locos.top(1)[0] not in qrhead.top(10),
    )
    yield "the second head of `qrhead` pushes *against*", locos.values[qrhead.top(2)[1]] < 0
    yield "push *away* from the answer", n.copied["locos"].values.min() < -0.5


def lesson_5(n):
    stability = n.result["locos"].stability(10).frame["stability"]
    curves, names = n.curves, list(n.rankings)
    at_four = curves.to_frame().query("k == 4")
    own, random = (
        sum(c[k][-1] for k in names) / 3 for c in (curves.accuracy, curves.random_accuracy)
    )
    found = [n.retriever.rank(question, n.documents)[0][0] for question in n.questions]
    words = [set(text.lower().strip(".?").split()) for text in n.questions + n.documents[1:3]]

    yield "two rivals of the same form", n.items[1].context.count("The password for") == 3
    yield "L23H2 leads `locos`", n.result["locos"].top(1) == [(23, 2)]
    yield "The first few heads are beyond doubt", stability[:3].min() > 0.99
    yield "the last places are not", stability[9] < 0.8
    yield "at least halves the accuracy", None not in curves.heads_to_halve.values()
    yield "at four `effect` lowers", min(names, key=lambda k: curves.logprob[k][1]) == "effect"
    yield "the bands overlap there", at_four.logprob_low.max() < at_four.logprob_high.min()
    yield "12 items cannot tell", len(n.held_out) == 12
    yield "(dotted) do little", random > 0.7 * curves.intact_accuracy > 2 * own
    yield "rises only a little", all(loss[-1] < 1.2 * loss[0] for loss in curves.text_loss.values())
    yield "as it does under `locos`", curves.recall["locos"][-1] < 0.7 * curves.recall["locos"][0]
    yield "It finds both", found == [1, 2]
    yield "shares a telling word", (words[0] & words[2]) | (words[1] & words[3]) <= {"the", "to"}


def lesson_6(n):
    said = n.gpt2(n.prompt.tokens)[0, -2].argmax()
    moves, looks = n.result["moves"], n.result["looks"]
    copiers = set(map(tuple, (n.copying.values > 0.7).nonzero().tolist()))
    idle = [head for head in copiers if looks.values[head] < 0.1]

    yield 'GPT-2 says "Mary"', n.gpt2.tokenizer.decode(said) == " Mary"
    yield "finds exactly the three name movers", set(moves.top(3)) == NAME_MOVERS
    yield "It is LOCOS", torch.allclose(moves.values, n.result["locos"].values, atol=1e-4)
    against = {head for head in looks.top(5) if moves.values[head] < 0}
    yield "two heads that look at the right name and push *against* it", len(against) == 2
    yield "The three are among the copiers", copiers >= NAME_MOVERS
    yield "many others that *could* move a name but do not look", len(idle) >= 5
    yield "These are the negative name movers", against == NEGATIVE_MOVERS
    yield "finds them from the weights", set(n.copying.suppression.top(2)) == NEGATIVE_MOVERS


def attention_of(model, text, head):
    """[query, source], from TransformerLens's own cache. Position 0 is the BOS."""
    name = f"blocks.{head[0]}.attn.hook_pattern"
    tokens = torch.tensor(
        [[model.tokenizer.bos_token_id, *model.tokenizer.encode(text, add_special_tokens=False)]]
    )
    return model.run_with_cache(tokens, names_filter=name)[1][name][0, head[1]].detach()


def lesson_7(n):
    looks_at = attention_of(n.gpt2, "".join(n.view.tokens[1:]), (5, 5)).argmax(dim=1).tolist()
    induction = [name for name, kind in n.types.labels.items() if kind == "induction"]
    before, after = ([t["induction"].values[h] for h in n.best] for t in (n.types, n.without))
    kept = torch.tensor(after) / torch.tensor(before)
    accuracy = {name: cut.accuracy for name, cut in n.cuts.items()}

    yield "It continues the list", n.cuts["the best"].intact_accuracy == 1
    yield 'It predicts " cloud"', n.view.predictions().frame.token[0] == " cloud"
    yield "but the token *after* it", n.view.tokens[looks_at[-1]] == " cloud"
    yield "does so all through the repeat", looks_at[8:] == [2, 3, 4, 5]
    yield "rests on the first token", looks_at[:8] == [0] * 8
    yield "induction heads begin in layer 5", induction[0].startswith("L5")
    yield "below them, in layer 4", n.markers[0].layer == 4
    yield "as many heads from the same layers", not set(n.control) & set(n.best)
    yield "it still gets every list right", accuracy["the best"] == 1
    yield "Without five it gets fewer than half", accuracy["the best five"] < 0.5
    yield "five other heads change nothing", accuracy["five others"] == 1
    yield "We leave the induction heads alone", not set(n.markers) & set(n.best)
    yield "All five lose about a third", kept.tolist() == approx([2 / 3] * 5, abs=0.08)
    yield (
        "other heads still attend to the previous",
        n.without["previous-token"].values[n.types["previous-token"].top(7)[-1]] > 1 / 3,
    )
    yield "Some lists survive even that", n.cut.accuracy > 0
    yield "more than ten heads look that way", (n.types["induction"].values > 1 / 3).sum() > 10


def lesson_8(n):
    looks = sum(attention_of(n.gpt2, n.prompts[0], head)[-1] for head in n.inhibitors)
    fourth, fifth = (n.queries.values[head] for head in n.queries.top(5)[3:])
    ahead = n.total.top(4)

    yield "so that the right answer flips", n.total.baseline_logit < -2 < 2 < n.total.logit
    yield "L9H9 and L9H6 lead", n.direct.top(2) == [(9, 9), (9, 6)]
    yield "L10H7 pushes the other way", n.direct.bottom(1) == [(10, 7)]
    yield "matter more than L9H9 does", set(ahead[:3]) == {(8, 10), (5, 5), (8, 6)}
    yield "almost no direct effect", max(abs(n.direct["L5H5"]), abs(n.direct["L8H6"])) < 0.2
    yield "Four heads of layers 7 and 8", set(n.inhibitors) == {(8, 10), (8, 6), (7, 9), (7, 3)}
    yield "stand far ahead", fourth > 4 * fifth
    yield 'look most at the *second* " John"', looks.argmax() == 10
    yield "The logit difference changes sign", n.cut.logit < 0 < n.cut.intact_logit
    yield "add more than the whole", sum(n.direct[head] for head in n.movers) > n.direct.logit
    yield "Nearly all of it", n.after.logit == approx(n.direct.logit, rel=0.1)
    yield "more than doubles its push", n.after["L10H10"] > 2 * n.direct["L10H10"] > 0
    yield "L10H7 almost stops opposing", abs(n.after["L10H7"]) < 0.2 * abs(n.direct["L10H7"])
    yield "It is L5H5", n.values.top(1) == [(5, 5)]
    yield "the token after the first", attention_of(n.gpt2, n.prompts[0], (5, 5))[10].argmax() == 5
    yield "L3H0 comes next", n.values.top(2)[1] == (3, 0)
    yield "It is L10H7", n.rise[10, 7] == n.rise.max()


def lesson_9(n):
    push, drop = n.cited.push, n.cited.drop
    leading_word = n.cited.reply[n.cited.drop_by_token[:, 1].argmax()]

    yield "The answer is right", "twelve" in n.cited.answer
    yield "rests on passage 1 by both measures", push.argmax() == drop.argmax() == 1
    yield "Every passage gets some push", push.min() > 1
    yield "gets much of it", push[3] > push[1] / 3
    yield "hiding that one costs almost nothing", abs(drop[3]) < drop[1] / 20
    yield "more than any other word does", leading_word == " twelve"
    yield "The head that carries most from it is L23H2", n.cited.heads(1).top(1) == [(23, 2)]
    yield "It rests on the Prague train", n.mistake.top(1) == [3]
    yield "The Vienna passage has a negative drop", n.mistake.drop[1] < -1
    yield "and the answer is right", "Paris" in n.known.answer
    yield "No source matters, and the result says so", "No source matters" in repr(n.known)
    yield "The Paris passage has the largest push", n.known.push.argmax() == 1
    question = n.chat(n.facts[:1] + n.facts[2:], "What is the capital of France?")
    yield "says Paris without it", "Paris" in lh.cite(n.model, question, n.facts[:1]).answer
    yield "Deleting costs more than hiding", n.deleted.drop[1] > drop[1]
    yield "picks the same passage", n.deleted.top(1) == [1]


def lesson_10(n):
    def maps(toy):
        token, position = toy_writes(toy)
        return token + position.mean(dim=1, keepdim=True)

    ours, others = maps(n.toy), maps(n.other)
    lists = lh.toys.all_lists()[::37]
    on_first = attention_to_the_first(n.first)

    yield "Only one list has a minimum of 9", n.table.lists[9] == 1
    yield "the model gets that right too", n.table.accuracy.min() > 0.99
    yield "The score now *falls* with the digit", falls(toy_scores(n.toy)[3].mean(dim=0))
    yield "still, in sum, a copy of what they read", copied(ours.sum(dim=0)) == 10
    yield "It says 7", said_when_forced(n.toy, "37162", [0, 1, 2, 3], 3) == 7
    yield "where it said 1", lh.toys.predict(n.toy, "37162") == 1
    yield "Both models solve the task", (lh.toys.predict(n.other, lists) == lists.amin(1)).all()
    yield "in both the four heads together copy every digit", copied(others.sum(dim=0)) == 10
    yield '"L0H3 is the copier" is a fact about one seed', copied(others[3]) < 6 < copied(ours[3])
    yield "41%", round((lh.toys.all_lists().amin(dim=1) == 0).float().mean().item(), 2) == 0.41
    yield "score the first place far above the others", on_first > 0.9


def attention_to_the_first(toy):
    """The least attention that any head gives the first digit, over all lists of three."""
    cache = toy.run_with_cache(lh.toys.digit_tokens(lh.toys.all_lists(3), length=3))[1]
    return cache["blocks.0.attn.hook_pattern"][:, :, -1, 1].min()
