"""The process behind test_devices.py. It saves each call's numbers, or its traceback.

python tests/on_pretend_devices.py out.pt "llama two tied" "gpt2 one"
"""

import sys
import traceback
from importlib import import_module

import families
import pretend
import torch
from calls import BACKWARD, CALLS, LONG

import lensheads as lh


def built(layout):
    family, _, *words = layout.split()
    tying = {"tie_word_embeddings": words == ["tied"]} if words else {}
    return families.tiny(family, **tying)


def device_map(model, layout):
    """On two devices, the first holds the embedding and layer 0."""
    if "two" not in layout.split():
        return {"": "gpu:0"}
    places = {f"model.{name}": "gpu:1" for name, _ in model.model.named_children()}
    del places["model.layers"]
    places |= {f"model.layers.{n}": f"gpu:{min(n, 1)}" for n in range(len(model.model.layers))}
    tied = model.config.tie_word_embeddings
    return places | {"model.embed_tokens": "gpu:0", "lm_head": "gpu:0" if tied else "gpu:1"}


def calls_for(layout):
    words = layout.split()
    return CALLS | (BACKWARD if "one" in words else {}) | (LONG if "tied" in words else {})


def outcomes(model, calls):
    bridge, found = lh.load(model, tokenizer=families.byte_tokenizer()), {}
    for name, call in calls.items():
        try:
            found[name] = [torch.as_tensor(part).detach().cpu() for part in call(bridge)]
        except Exception:
            found[name] = traceback.format_exc()
    return found


def asks_for_grouped_keys(model):
    """For each call of fused attention in a score. On CUDA in float32, that takes square memory."""
    asked = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.nn.functional.scaled_dot_product_attention:
                asked.append(bool(kwargs.get("enable_gqa")))
            return func(*args, **kwargs or {})

    bridge = lh.load(model, tokenizer=families.byte_tokenizer())
    with Watch():
        CALLS["score"](bridge)
    return asked


def main(file, *layouts):
    calls = {layout: calls_for(layout) for layout in layouts}
    models, found = {layout: built(layout) for layout in layouts}, {}
    import_module("transformer_lens.model_bridge")  # parts of it cannot load after `install`
    pretend.install()  # before the first backward pass, which counts the devices
    expected = {layout: outcomes(built(layout), calls[layout]) for layout in layouts}
    with pretend.Devices():
        for layout, model in models.items():
            placed = pretend.spread(model, device_map(model, layout))
            found[layout] = outcomes(placed, calls[layout])
        grouped = asks_for_grouped_keys(pretend.spread(built("llama one"), {"": "gpu:0"}))
    torch.save((found, expected, grouped), file)


if __name__ == "__main__":
    main(*sys.argv[1:])
