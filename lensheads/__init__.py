"""What attention heads read and write.

Names load on first use, so that `import lensheads` does not wait for torch.
"""

from importlib import import_module

TYPE_CHECKING = False

_HOMES = {
    "causal.ablation": ["ablate"],
    "causal.forcing": ["force"],
    "causal.generation": ["removed"],
    "causal.knockouts": ["knockout"],
    "circuits.attribution": ["attribute"],
    "circuits.copying": ["copy_scores"],
    "circuits.ov": ["ov_map", "top_tokens"],
    "circuits.qk": ["qk_map"],
    "detectors.detector": ["Detector", "Reading"],
    "errors": ["LensheadsError"],
    "formats.head_scores": ["read_scores", "write_scores"],
    "formats.items": ["read_items", "write_items"],
    "formats.maps": ["read_map"],
    "formats.needles": ["read_haystack", "read_needles"],
    "formats.questions": ["Question", "read_questions"],
    "items": ["Item", "Needle"],
    "loading": ["load"],
    "plots.export": ["save_figure"],
    "prompt": ["Prompt"],
    "results.head": ["Head"],
    "results.result": ["Result", "read_result"],
    "results.scores": ["HeadScores"],
    "retriever": ["Retriever"],
    "scoring.hooks": ["Hooks", "score_cache"],
    "scoring.run": ["score"],
    "scoring.tracing": ["trace"],
    "sweeps.grid": ["needle_grid"],
    "sweeps.needles": ["builtin_needles"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = sorted([*_HOME_OF, "toys"])


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name == "toys":
        return import_module(f"{__name__}.toys")
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
