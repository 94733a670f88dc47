"""The slow, plain twin of every detector: one whole pass of the Hugging Face model, and loops.

It shares no code with lensheads, and does not use TransformerLens.
"""

import sys
from dataclasses import dataclass
from unittest import mock

import torch
from transformers import DynamicCache

OUTPUTS = ("o_proj", "out_proj", "attn.c_proj", "attention.dense", "attn.dense")
ELSEWHERE = ("linear_attn", "mamba", "conv", "vision", "visual")
POST_NORMED = (
    "gemma2",
    "gemma3",
    "gemma4",
    "olmo2",
    "olmo3",
    "olmo_hybrid",
    "flex_olmo",
    "exaone4",
)
GATED = ("qwen3_5", "qwen3_next")


def _output_names(model):
    return {
        int(next(part for part in name.split(".") if part.isdigit())): name
        for name, _ in model.named_modules()
        if name.endswith(OUTPUTS) and not any(word in name for word in ELSEWHERE)
    }


def output_projections(model):
    """{layer: module} for the layers that have attention."""
    return {layer: model.get_submodule(name) for layer, name in _output_names(model).items()}


def head_slice(model, layer, head):
    """Where a head lies in the input of its layer's output projection."""
    projection, config = output_projections(model)[layer], model.config.get_text_config()
    size = getattr(projection, "in_features", config.hidden_size) // config.num_attention_heads
    return slice(head * size, (head + 1) * size)


def query(model, layer, head):
    """The module that computes a head's query, and where that lies in its output."""
    attention = model.get_submodule(_output_names(model)[layer].rsplit(".", 1)[0])
    names = ("q_b_proj", "q_proj", "qkv_proj", "c_attn", "query_key_value")
    name = next(name for name in names if getattr(attention, name, None) is not None)
    ours = head_slice(model, layer, head)
    size = getattr(attention, "qk_head_dim", ours.stop - ours.start)
    # Pythia keeps a head's key and value behind its query, and Qwen3.5 its gate.
    parts = 3 if name == "query_key_value" else 1 + model.config.model_type.startswith(GATED)
    return getattr(attention, name), slice(head * parts * size, (head * parts + 1) * size)


@torch.no_grad()
def answer_logprob(model, prompt):
    logprobs = model(prompt.tokens).logits[0].log_softmax(-1)
    return sum(logprobs[i - 1, prompt.ids[i]] for i in prompt.answer)


@dataclass
class Run:
    logits: torch.Tensor
    attention: dict  # layer: [head, query, source]
    read: object  # (layer, head, sources) -> [query, d_head], that part of the head's output
    write: object  # (layer, head, query) -> [source, d_model], at full strength
    final: torch.Tensor  # the final norm's input


def _recorded(model, ids):
    """A pass: its output, every module's input and output by name, and each layer's values."""
    seen, values, handles = {}, {}, []
    for name, module in model.named_modules():
        handles.append(
            module.register_forward_hook(
                lambda _, args, out, name=name: seen.__setitem__(name, (args, out))
            )
        )
    cache = DynamicCache(config=model.config)
    source = sys.modules[type(model.get_decoder()).__module__]
    update, attend = cache.update, getattr(source, "eager_attention_forward", None)

    def from_cache(keys, new, layer, *args, **kwargs):
        values[layer] = new[0]
        return update(keys, new, layer, *args, **kwargs)

    def from_attention(module, q, k, v, *args, **kwargs):  # a cache may hold latents, or nothing
        values[module.layer_idx] = v[0]
        return attend(module, q, k, v, *args, **kwargs)

    cache.update = from_cache
    with mock.patch.object(source, "eager_attention_forward", from_attention, create=True):
        tokens = torch.tensor([ids])
        out = model(tokens, past_key_values=cache, use_cache=True, output_attentions=True)
    for handle in handles:
        handle.remove()
    return out, seen, values


@torch.no_grad()
def run(model, ids):
    config, (out, seen, values) = model.config.get_text_config(), _recorded(model, ids)
    projections = output_projections(model)
    blocks = {layer: name.rsplit(".", 2)[0] for layer, name in _output_names(model).items()}
    attention = dict(zip(projections, (a[0] for a in out.attentions if a is not None), strict=True))
    post_norm = "post_attention_layernorm" if config.model_type.startswith(POST_NORMED) else None
    post_norm = "post_self_attn_layernorm" if config.model_type == "glm4" else post_norm

    def gated_values(layer, head, query):
        heads, (groups, _, size) = len(attention[layer]), values[layer].shape
        v = values[layer][head // (heads // groups)]
        if config.model_type.startswith(GATED):
            queries = seen[f"{blocks[layer]}.self_attn.q_proj"][1][0, query]
            v = v * queries.view(heads, 2, size)[head, 1].sigmoid()
        return v

    def read(layer, head, sources):
        rows = enumerate(attention[layer][head])
        return torch.stack([a[sources] @ gated_values(layer, head, t)[sources] for t, a in rows])

    def write(layer, head, query):
        v = gated_values(layer, head, query)
        size = v.shape[1]
        weight = projections[layer].weight
        weight = weight if config.model_type == "gpt2" else weight.T
        x = v @ weight[head * size : (head + 1) * size]
        if post_norm:  # at a fixed scale, an RMS norm is a diagonal map
            (before,), after = seen[f"{blocks[layer]}.{post_norm}"]
            x = x * after[0, query] / before[0, query]
        for later in (block for index, block in blocks.items() if index >= layer):
            x = x * getattr(model.get_submodule(later), "layer_scalar", 1)  # Gemma 4's
        if config.model_type == "minicpm3":
            x = x * config.scale_depth / config.num_hidden_layers**0.5
        return x * getattr(config, "residual_multiplier", 1)

    return Run(out.logits[0], attention, read, write, seen[final_norm(model)][0][0][0])


def final_norm(model):
    """The name of the decoder's own norm, which no block holds."""
    names = ("norm", "ln_f", "norm_f", "final_layer_norm", "final_layernorm", "layer_norm")
    decoder = model.get_decoder()
    parts = dict(getattr(decoder, "model", decoder).named_children())
    norm = next(parts[name] for name in (*names, "embedding_norm") if name in parts)
    return next(name for name, module in model.named_modules() if module is norm)


def through_final_norm(model, writes, stream):
    norm = model.get_submodule(final_norm(model))
    if "RMS" in type(norm).__name__:
        normed = writes * norm(stream) / stream
    else:
        gain = getattr(norm, "weight", 1)
        normed = (
            gain
            * (writes - writes.mean(-1, keepdim=True))
            / (stream.var(correction=0) + 1e-5).sqrt()
        )
    return (
        normed
        * getattr(model.config, "logit_scale", 1)
        / getattr(model.config, "logits_scaling", 1)
    )


@torch.no_grad()
def scores(model, prompt, null, *, authors=False, final=False):
    """{detector: [layer, head]}. `null` is the prompt with the question "N/A"."""
    ids, F = prompt.ids, prompt.fact
    real, empty = run(model, ids), run(model, null.ids)
    config = model.config.get_text_config()
    shape = config.num_hidden_layers, config.num_attention_heads
    out = {name: torch.full(shape, torch.nan) for name in ("wu", "qrhead", "locos", "attention")}
    unembedding = model.get_output_embeddings().weight
    unembedding = unembedding - unembedding.mean(0) if final else unembedding
    for layer, patterns in real.attention.items():
        for head, alpha in enumerate(patterns):
            wu = locos = attention = 0
            for t in (position - 1 for position in prompt.answer):
                y, top = ids[t + 1], int(alpha[t].argmax())
                wu += top in (prompt.answer_in_fact if authors else F) and ids[top] == y
                writes = real.write(layer, head, t)
                writes = through_final_norm(model, writes, real.final[t]) if final else writes
                push = alpha[t] * (writes @ unembedding[y])
                R = [j for j in (range(t + 1) if authors else prompt.context) if j not in F]
                locos += push[F].sum() - len(F) / len(R) * push[R].sum()
                attention += alpha[t, F].sum() - len(F) / len(R) * alpha[t, R].sum()
            steps = len(prompt.answer)
            out["wu"][layer, head] = wu / (max(1, len(prompt.answer_in_fact)) if authors else steps)
            out["locos"][layer, head] = locos / steps
            out["attention"][layer, head] = attention / steps

            rows = [
                list(range(p.context[-1] + 1, p.reply_start)) if authors else p.question
                for p in (prompt, null)
            ]
            total = 0
            for span in prompt.fact_parts:
                asked = alpha[rows[0]].mean(0)[span]
                gap = asked - empty.attention[layer][head, rows[1]].mean(0)[span]
                total += gap[gap > gap.mean() - 2 * gap.std()].sum() if authors else gap.sum()
            out["qrhead"][layer, head] = total
    return out
