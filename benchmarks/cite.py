"""Does `lh.cite` find the sentences that an answer needs, and at what cost?

    python benchmarks/cite.py xquad.en.json [--model NAME] [--dtype bfloat16] [--minutes 5]
    python benchmarks/cite.py xquad.en.json --speed

A context is an article's first paragraphs, up to the one that brings it to 20 sentences. The model
answers a few of its questions, and each method ranks the sentences. The test is to delete a
method's first choice, or its first three, and see how far the reply's log-probability falls.
ContextCite's method fits a Lasso to the reply's log-odds on 64 random halves of the sentences.
"""

import argparse
import json
import random
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import SMALL, bare_pass, plain, seconds, stock_kernels, table, with_onednn
from sklearn.linear_model import Lasso
from sklearn.preprocessing import StandardScaler

import lensheads as lh
from lensheads.causal.cases import cases_of, prefilled
from lensheads.citing.drop import shortened
from lensheads.citing.sources import find_sources
from lensheads.engine.decode import decode
from lensheads.engine.prefill import Prefiller
from lensheads.engine.suffix import SuffixRun, grade
from lensheads.inputs.reading import read_prompt
from lensheads.inputs.text import bare_sentence_spans
from lensheads.inputs.vocabulary import Vocabulary
from lensheads.models.check import open_model
from lensheads.models.recorder import AttentionRecorder

SENTENCES, HALVES, REPLY = 20, 64, 24
METHODS = ["mean attention", "ContextCite", "push", "drop", "every deletion"]

SAMPLE = 12  # of ContextCite's passes, which are timed in place of all


def messages(context, question):
    return [{"role": "user", "content": f"{context}\n\nQuestion: {question}"}]


def contexts(articles, each):
    """Each long enough article's context, and a seeded sample of the questions about it."""
    for article in articles:
        context, questions = "", []
        for paragraph in article["paragraphs"]:
            context = f"{context}\n\n{paragraph['context']}".strip()
            questions += [asked["question"] for asked in paragraph["qas"]]
            if len(bare_sentence_spans(context)) >= SENTENCES:
                yield context, random.Random(0).sample(questions, min(each, len(questions)))
                break


def halves(count):
    """Which sentences each of ContextCite's prompts keeps."""
    return np.random.default_rng(0).random((HALVES, count)) < 0.5


def lasso(kept, logprobs, length):
    logprobs = np.minimum(np.asarray(logprobs, dtype=float), -1e-9)
    log_odds = logprobs - np.log(-np.expm1(logprobs))
    scaler = StandardScaler().fit(kept)
    fit = Lasso(alpha=0.01, random_state=0).fit(scaler.transform(kept), log_odds / length)
    return torch.tensor(fit.coef_ / scaler.scale_)


class Context:
    """One context and its questions, which share the reading of each shortened context."""

    def __init__(self, model, text, questions):
        self.model, self.text, self.prefiller = model, text, Prefiller(open_model(model))
        self.chats = [messages(text, question) for question in questions]
        prompts = [read_prompt(model, chat) for chat in self.chats]
        self.places = [s.positions for s in find_sources(Vocabulary(model), prompts[0], text)]
        start, rows = self.places[-1].stop, [prompt.ids for prompt in prompts]
        prefix = self.prefiller.prefill([rows[0][:start]] * len(rows), longest=start)
        replies = decode(prefix, rows, most=[REPLY] * len(rows), finished=lambda *_: False)
        pairs = zip(prompts, replies, strict=True)
        self.cases = cases_of([replace(p, start=start, target=reply) for p, reply in pairs])
        self.cost = defaultdict(float)  # CPU seconds for one question, had it been asked alone

    @contextmanager
    def timed(self, method, shared_by=1):
        start = time.process_time()
        yield
        self.cost[method] += (time.process_time() - start) / shared_by

    def logprobs(self, gone, cases, method=None):
        """Each reply's, with these sentences deleted."""
        cases = [shortened(case, [self.places[i] for i in gone]) for case in cases]
        with self.timed(method):
            prefix = prefilled(self.prefiller, cases[:1]).fork([0] * len(cases))
        with self.timed(method, len(cases)):
            logits = SuffixRun(prefix, [c.ids for c in cases]).logits([c.steps for c in cases])
            return grade(logits, [case.targets for case in cases])[1]

    def attention(self, case):
        """Over all heads and all of the reply's tokens, and summed over each sentence."""
        run, rows = SuffixRun(prefilled(self.prefiller, [case]), [case.ids]), []
        steps = run.layout.queries([case.steps])[0]

        def keep(seen):
            rows.append(seen.at(steps).pattern.float().mean(dim=(0, 1, 2)))

        run.run(recorder=AttentionRecorder(self.prefiller.adapter, keep))
        return torch.stack([sum(rows)[place].sum() for place in self.places])

    def cite(self, case, **options):
        chat = self.chats[case.prompt]
        return lh.cite(self.model, chat, self.text, answer=case.targets, progress=False, **options)

    def rows(self):
        cases, count = self.cases, len(self.places)
        self.prefiller.forget()
        with self.timed("mean attention"):
            attention = [self.attention(cases[0])]
        attention += map(self.attention, cases[1:])
        self.cost["every deletion"] = self.cost["mean attention"]  # it reads the whole prompt too
        with self.timed("push"):
            self.cite(cases[0], measure=0)
        with self.timed("drop", len(cases)):
            cited = list(map(self.cite, cases))

        intact = self.logprobs([], cases)
        backward = [self.logprobs([i], cases, "every deletion") for i in reversed(range(count))]
        falls = intact - torch.stack(backward[::-1])
        kept = halves(count)
        halved = [self.logprobs(np.flatnonzero(~keep), cases, "ContextCite") for keep in kept]

        for i, case in enumerate(cases):
            fitted = lasso(kept, torch.stack(halved)[:, i], len(case.targets))
            scores = [attention[i], fitted, cited[i].push, None, falls[:, i]]
            together = {}
            for method, score in zip(METHODS, scores, strict=True):
                top = cited[i].top(3) if score is None else score.topk(3).indices.tolist()
                if (three := frozenset(top)) not in together:
                    together[three] = intact[i] - self.logprobs(three, [case])[0]
                fall = {"one": float(falls[top[0], i]), "three": float(together[three])}
                yield {"method": method, **fall, "cost": self.cost[method]}


def quality(model, articles, each, minutes):
    rows, sizes, start = [], [], time.process_time()
    for text, questions in contexts(articles, each):
        context = Context(model, text, questions)
        rows += context.rows()
        sizes.append((len(context.places), context.cases[0].start))
        report(pd.DataFrame(rows), sizes)
        spent = time.process_time() - start
        if spent * (1 + 1 / len(sizes)) > 60 * minutes:
            break


def report(rows, sizes):
    means = rows.groupby("method", sort=False).mean()
    best, one = means.loc["every deletion"], rows.one.to_numpy().reshape(-1, len(METHODS))
    draws = one[np.random.default_rng(0).integers(len(one), size=(2000, len(one)))].sum(axis=1)
    low, high = np.quantile(draws / draws[:, -1:], [0.025, 0.975], axis=0)
    means = means.assign(one_share=means.one / best.one, low=low, high=high)
    means = means.assign(three_share=means.three / best.three, best=(one == one[:, -1:]).sum(0))
    sentences, tokens = np.mean(sizes, axis=0)
    print(
        f"\n{len(one)} questions on {len(sizes)} contexts, of {sentences:.0f} sentences and "
        f"{tokens:.0f} tokens on average\n{means.round(2).to_string()}",
        flush=True,
    )


def speed(model, name, articles, length, repeats):
    """A given answer. ContextCite's method runs on the stock model, with logits for the answer."""
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    text, asked = "\n\n".join(p["context"] for p in paragraphs[:60]), paragraphs[0]["qas"][0]
    spare = length - len(read_prompt(model, messages("", asked["question"])).ids)
    text = model.tokenizer.decode(model.tokenizer.encode(text, add_special_tokens=False)[:spare])
    chat, answer = messages(text, asked["question"]), asked["answers"][0]["text"]
    stock_kernels()
    stock, prompt = plain(name), read_prompt(model, chat)
    places = [source.positions for source in find_sources(Vocabulary(model), prompt, text)]
    [case] = cases_of([replace(prompt, target=Vocabulary(model).split(answer))])

    @torch.no_grad()
    def context_cite():
        kept = halves(len(places))
        for keep in kept[:SAMPLE]:
            ids = shortened(case, [places[i] for i in np.flatnonzero(~keep)]).ids
            logits = stock(torch.tensor([ids]), logits_to_keep=len(case.targets), use_cache=False)
            grade(logits.logits, [case.targets])

    cite = partial(lh.cite, model, chat, text, answer=answer, progress=False)
    routes = {
        "bare pass": lambda: bare_pass(stock, torch.tensor([case.ids])),
        "cite": cite,
        "cite, with oneDNN": with_onednn(cite),
        "cite, pushes alone": partial(cite, measure=0),
    }
    routes["cite, with oneDNN"]()
    times = seconds(routes, repeats) | seconds({"ContextCite's method": context_cite}, 1)
    times["ContextCite's method"] *= len(halves(len(places))) / SAMPLE
    table(f"{name}, {len(prompt.ids):,} tokens, {len(places)} sentences", times, "bare pass")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="XQuAD or SQuAD, as published")
    parser.add_argument("--model", default=SMALL)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--each", type=int, default=6, help="questions for each context")
    parser.add_argument("--minutes", type=float, default=30, help="of CPU time, at most")
    parser.add_argument("--speed", action="store_true", help="time one long prompt instead")
    parser.add_argument("--tokens", type=int, default=2048, help="of that prompt")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    articles = json.loads(given.data.read_text(encoding="utf-8"))["data"]
    model = lh.load(given.model, device="cpu", dtype=given.dtype)
    if given.speed:
        speed(model, given.model, articles, given.tokens, given.repeats)
    else:
        quality(model, articles, given.each, given.minutes)
