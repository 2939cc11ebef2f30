"""Mixed-precision power iteration for the stationary distribution of a large, rapidly mixing matrix."""

import math

import numpy as np

from ..._linalg.gth import MAX_DENSE_SIZE
from ..._utils.arrays import Array
from ..operators.base import EmbeddedChain, Operator
from ..operators.sparse import ExplicitOperator
from .stationary import GTH_ROUNDING_ERROR, StationarySolution
from .stationary_iterative import CONVERGENCE_TOLERANCE, compute_relative_difference

_MAX_CONTRACTION_RATE = 0.85  # above this rate, Krylov methods are faster


def solve_by_power_iteration(operator: Operator) -> StationarySolution | None:
    """Return the stationary distribution, or None if `operator` is small, matrix-free or slowly mixing.

    Mixing also proves that the distribution is unique, at a lower cost than finding the closed classes.
    """
    if not operator.is_explicit or operator.size <= MAX_DENSE_SIZE:
        return None
    embedded = operator.get_embedded_chain() if operator.continuous else EmbeddedChain(operator)
    assert isinstance(embedded.operator, ExplicitOperator)
    float32_operator = embedded.operator.to_float32()
    if (rate := _estimate_contraction_rate(float32_operator)) is None:
        return None
    iterate = np.full(operator.size, 1 / operator.size)
    for _ in range(2):  # each correction is accurate to about six digits
        term = (operator.size * (embedded.operator.push_forward(iterate) - iterate)).astype(np.float32)
        correction = term.copy()
        for _ in range(math.ceil(math.log(1e-6) / math.log(max(rate, 0.01)))):
            correction += (term := float32_operator.push_forward(term))
        iterate = abs(iterate + correction / operator.size)
    for _ in range(150):  # double-precision steps give the small entries relative accuracy
        previous, iterate = iterate, embedded.operator.push_forward(iterate)
        if compute_relative_difference(iterate, previous) < CONVERGENCE_TOLERANCE / 10:
            probabilities = embedded.lift(iterate)
            error = max(abs(iterate - previous).sum() * rate / (1 - rate), GTH_ROUNDING_ERROR)
            return StationarySolution(probabilities / probabilities.sum(), error)
    return None


def _estimate_contraction_rate(float32_operator: Operator) -> float | None:
    """Return the factor by which one step shrinks the range of a random function, or None if a mode is too slow."""
    function: Array = np.random.default_rng(0).random(float32_operator.size, dtype=np.float32)
    value_range, step_count = 1.0, 0
    while value_range > 1e-8:
        for _ in range(4):
            function = float32_operator.pull_back(function)
        function -= function.mean()  # keeps the rounding error relative to the remaining range
        value_range, step_count = float(np.ptp(function)), step_count + 4
        if value_range > _MAX_CONTRACTION_RATE**step_count * 4:
            return None
    return min(value_range ** (1 / step_count), _MAX_CONTRACTION_RATE)
