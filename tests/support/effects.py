"""The effects that tests iterate over, and the assertion on their errors."""

import math

import numpy as np

import markovdce as md

INFORMATION_NAMES = [
    "transfer_entropy",
    "causation_entropy",
    "ay_polani_flow",
    "liang_kleeman_flow",
    "frozen_source_flow",
]
INFORMATION_FUNCTIONS = [getattr(md, name) for name in INFORMATION_NAMES]


def assert_error_covers(effect, expected, max_error=math.inf, *, method):
    """Assert that `method` computed `effect`, and that its error is between the distance to `expected` and a limit."""
    assert effect.method == method
    assert np.max(np.abs(effect.value - expected)) <= effect.error <= max_error
