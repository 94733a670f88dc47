from . import toys
from .causal.ablation import ablate
from .causal.editing import edited, removed
from .causal.forcing import force
from .causal.knockouts import knockout
from .causal.patching import patch
from .causal.search import needed_heads
from .circuits.atlas import atlas
from .circuits.attribution import attribute
from .circuits.copying import copy_scores
from .circuits.head_types import head_types
from .circuits.look import look
from .circuits.ov import ov_map, top_tokens
from .circuits.qk import qk_map
from .circuits.relations import relation_scores
from .citing.cite import cite
from .detectors.detector import Detector, Reading
from .engine.edits import Edit
from .errors import LensheadsError
from .formats.head_scores import read_scores, write_scores
from .formats.items import read_items, write_items
from .formats.maps import read_map
from .formats.needles import read_haystack, read_needles
from .formats.pairs import read_pairs
from .formats.questions import Question, read_questions
from .inputs.items import Item, Needle
from .inputs.prompt import Prompt
from .inputs.template import Template
from .loading import load
from .plots.diagram import diagram
from .plots.export import save_figure
from .results.head import Head
from .results.result import Result, read_result
from .results.scores import HeadScores
from .retriever import Retriever
from .scoring.hooks import Hooks, score_cache
from .scoring.run import score
from .scoring.tracing import trace
from .sweeps.grid import needle_grid
from .sweeps.needles import builtin_needles

__all__ = [
    "Detector",
    "Edit",
    "Head",
    "HeadScores",
    "Hooks",
    "Item",
    "LensheadsError",
    "Needle",
    "Prompt",
    "Question",
    "Reading",
    "Result",
    "Retriever",
    "Template",
    "ablate",
    "atlas",
    "attribute",
    "builtin_needles",
    "cite",
    "copy_scores",
    "diagram",
    "edited",
    "force",
    "head_types",
    "knockout",
    "load",
    "look",
    "needed_heads",
    "needle_grid",
    "ov_map",
    "patch",
    "qk_map",
    "read_haystack",
    "read_items",
    "read_map",
    "read_needles",
    "read_pairs",
    "read_questions",
    "read_result",
    "read_scores",
    "relation_scores",
    "removed",
    "save_figure",
    "score",
    "score_cache",
    "top_tokens",
    "toys",
    "trace",
    "write_items",
    "write_scores",
]
