"""Exact dynamical causal effects on Markov chains."""

from ._chain import Classes, Distribution, MarkovChain
from ._effects import (
    Effect,
    Variation,
    average_causal_effect,
    ay_polani_flow,
    causation_entropy,
    dce,
    effects,
    frozen_source_flow,
    liang_kleeman_flow,
    transfer_entropy,
    windowed_flow,
)
from ._errors import Error, InputError, NotConverged, Note, TooLarge, Undefined
from ._io import load, save
from ._progress import show_progress

__version__ = "0.1.0"
__all__ = [
    "Classes",
    "Distribution",
    "Effect",
    "Error",
    "InputError",
    "MarkovChain",
    "NotConverged",
    "Note",
    "TooLarge",
    "Undefined",
    "Variation",
    "average_causal_effect",
    "ay_polani_flow",
    "causation_entropy",
    "dce",
    "effects",
    "frozen_source_flow",
    "liang_kleeman_flow",
    "load",
    "save",
    "show_progress",
    "transfer_entropy",
    "windowed_flow",
]
