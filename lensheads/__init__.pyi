from . import toys
from .causal.ablation import ablate
from .causal.forcing import force
from .causal.generation import removed
from .causal.knockouts import knockout
from .circuits.atlas import atlas
from .circuits.attribution import attribute
from .circuits.copying import copy_scores
from .circuits.ov import ov_map, top_tokens
from .circuits.qk import qk_map
from .circuits.relations import relation_scores
from .detectors.detector import Detector, Reading
from .errors import LensheadsError
from .formats.head_scores import read_scores, write_scores
from .formats.items import read_items, write_items
from .formats.maps import read_map
from .formats.needles import read_haystack, read_needles
from .formats.questions import Question, read_questions
from .inputs.items import Item, Needle
from .inputs.prompt import Prompt
from .loading import load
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
    "ablate",
    "atlas",
    "attribute",
    "builtin_needles",
    "copy_scores",
    "force",
    "knockout",
    "load",
    "needle_grid",
    "ov_map",
    "qk_map",
    "read_haystack",
    "read_items",
    "read_map",
    "read_needles",
    "read_questions",
    "read_result",
    "read_scores",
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
