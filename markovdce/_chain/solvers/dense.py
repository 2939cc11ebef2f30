"""Direct solutions on a dense operator that need no search of its graph.

Each function returns None for another operator, or if the chain is reducible or extremely stiff.
"""

import math

import numpy as np

from ..._linalg.balancing import HARMLESS_RANGE
from ..._linalg.dense_gth import solve_absorbing_system
from ..._linalg.gth import MAX_DENSE_SIZE
from ..._utils import memory
from ..._utils.arrays import Array
from ..operators.base import Operator
from ..operators.dense import DenseGenerator, DenseMatrix, DenseOperator, is_dense_preferred
from ..operators.sparse import SparseGenerator, SparseMatrix
from .oscillating_modes import convert_to_decay_rates

_MIN_RELATIVE_DECAY_RATE = 1e-4  # slower modes lose relative accuracy in a dense eigenvalue solver


def _get_array(operator: Operator) -> Array | None:
    is_suitable = isinstance(operator, DenseOperator) and memory.can_allocate(24 * operator.size**2)
    return operator.array if is_suitable and operator.size > 1 else None  # type: ignore[attr-defined]


def solve_dense_stationary(operator: Operator) -> Array | None:
    """Return the stationary distribution, which is then unique and positive."""
    if (array := _get_array(operator)) is None:
        return None
    if (ratios := solve_absorbing_system(-array[:-1], array[-1, :-1], transpose=True)) is None:
        return None
    probabilities = np.concatenate([ratios, [1.0]])
    return probabilities / probabilities.sum()


def solve_dense_hitting_time(operator: Operator, goal: Array, start: Array) -> float | None:
    """Return the mean hitting time of the mask `goal` from the distribution `start`."""
    if (array := _get_array(operator)) is None or not 0 < len(others := (~goal).nonzero()[0]) < len(goal):
        return None
    rows = array.take(others, axis=0)
    system = rows.take(np.concatenate([others, [0]]), axis=1)
    system[:, -1] = rows @ goal
    times = solve_absorbing_system(np.negative(system, out=system), np.ones(len(others)), transpose=False)
    return None if times is None else float(start[others] @ times)


def compute_dense_decay_rates(operator: Operator, k: int) -> Array | None:
    """Return the `k` smallest decay rates, unless one is tiny or a strong drift makes them ill-conditioned."""
    from scipy.linalg.lapack import dgeev

    if (type(operator) is SparseMatrix or type(operator) is SparseGenerator) and is_dense_preferred(operator.rates):
        operator = (DenseGenerator if operator.continuous else DenseMatrix)(operator.matrix.toarray())
    if (array := _get_array(operator)) is None or len(array) > MAX_DENSE_SIZE:
        return None
    stationary = solve_dense_stationary(operator)
    if stationary is None or stationary.max() > math.exp(2 * HARMLESS_RANGE) * stationary.min():
        return None
    real, imaginary, *_, status = dgeev(array, compute_vl=False, compute_vr=False)
    values = real + 1j * imaginary - (not operator.continuous)
    decay_rates = np.sort(convert_to_decay_rates(values, operator.continuous))[1 : k + 1]
    scale = abs(values).max() if operator.continuous else 1
    return decay_rates if status == 0 and decay_rates[0] > _MIN_RELATIVE_DECAY_RATE * scale else None
