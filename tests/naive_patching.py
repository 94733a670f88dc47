"""Patching as a plain loop of Hugging Face hooks, one whole pass for each part.

Attention is replaced by a version with one key and value for each query head, so that each can be
patched alone. It shares no code with lensheads.
"""

from contextlib import ExitStack

import naive
import torch
from torch.overrides import TorchFunctionMode

MLPS = ("mlp", "feed_forward", "fc2")


class _Products(TorchFunctionMode):
    """Inside attention, the first product is query · key, and the second pattern · value."""

    def __init__(self, visit):
        super().__init__()
        self.visit, self.names = visit, [("query", "key"), ("pattern", "value")]

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ == "matmul" and self.names and args[0].ndim == args[1].ndim == 4:
            left, right = self.names.pop(0)
            first = self.visit(left, args[0].transpose(1, 2)).transpose(1, 2)
            order = (0, 3, 1, 2) if right == "key" else (0, 2, 1, 3)
            back = (0, 2, 3, 1) if right == "key" else (0, 2, 1, 3)
            args = first, self.visit(right, args[1].permute(order)).permute(back)
        return func(*args, **kwargs or {})


class Plain:
    def __init__(self, model):
        self.model, self.heads = model, model.config.num_attention_heads
        names = {module: name for name, module in model.named_modules()}
        self.projections = naive.output_projections(model)
        self.attentions = {
            layer: model.get_submodule(names[module].rpartition(".")[0])
            for layer, module in self.projections.items()
        }
        some = names[next(iter(self.attentions.values()))]
        self.blocks = model.get_submodule(some.rsplit(".", 2)[0])

    @torch.no_grad()
    def run(self, ids, changes=None):
        """Logits, and every site as [1, position, head, width]. A change maps one to another."""
        seen, changes, modes = {}, changes or {}, []

        def visit(layer, site, x):
            x = changes[layer, site](x.clone()) if (layer, site) in changes else x
            seen[layer, site] = x
            return x

        def on_input(module, layer, site, heads):
            def hook(_, args):
                x = args[0]
                return visit(layer, site, x.view(1, len(ids), heads, -1)).view(x.shape), *args[1:]

            return module.register_forward_pre_hook(hook)

        with ExitStack() as stack:
            for layer, block in enumerate(self.blocks):
                stack.enter_context(on_input(block, layer, "residual", 1))
            for layer, attention in self.attentions.items():

                def enter(*_, layer=layer):
                    modes.append(_Products(lambda site, x: visit(layer, site, x)).__enter__())

                def leave(*_):
                    modes.pop().__exit__(None, None, None)

                stack.enter_context(attention.register_forward_pre_hook(enter))
                stack.enter_context(attention.register_forward_hook(leave))
                stack.enter_context(on_input(self.projections[layer], layer, "output", self.heads))
            for layer, block in enumerate(self.blocks):

                def on_mlp(_, args, out, layer=layer):
                    x = out[0] if isinstance(out, tuple) else out
                    x = visit(layer, "mlp", x.view(1, len(ids), 1, -1)).view(x.shape)
                    return (x, *out[1:]) if isinstance(out, tuple) else x

                mlp = next(getattr(block, n) for n in MLPS if hasattr(block, n))
                stack.enter_context(mlp.register_forward_hook(on_mlp))
                if extra := getattr(block, "post_per_layer_input_norm", None):  # Gemma 4's
                    stack.enter_context(on_input(extra, layer, "per-layer input", 1))
            return self.model(torch.tensor([ids]), use_cache=False).logits[0], seen

    def patched(self, ids, other, layer, site, head, positions=slice(None), into=(), via=None):
        """The logits with one part taken from the run of `other`."""
        own, theirs = self.run(ids)[1], self.run(other)[1]

        def taking(source, heads, positions=slice(None)):
            def change(x):
                for head in heads:
                    x[:, positions, head] = source[:, positions, head]
                return x

            return change

        sender = {(layer, site): taking(theirs[layer, site], [head], positions)}
        if not into:
            return self.run(ids, sender)[0]
        # Wang et al.: hold all else at its own value, and see what the receivers then read.
        frozen = {
            key: lambda x, key=key: own[key] for key in own if key[1] in ("mlp", "per-layer input")
        }
        frozen |= {
            key: lambda x, key=key: own[key] for key in own if key[1] == "output" and key[0] > layer
        }
        read = self.run(ids, frozen | sender)[1]
        receiving = {
            (at, via): taking(read[at, via], [h for n, h in into if n == at])
            for at, _ in into
            if at > layer
        }
        return self.run(ids, receiving)[0]
