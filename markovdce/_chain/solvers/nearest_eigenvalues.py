"""The eigenvalues of a generator that are nearest to 0, by Arnoldi iteration on its inverse."""

from functools import partial

import numpy as np
from scipy import sparse

from ..._linalg.balancing import HARMLESS_RANGE
from ..._linalg.eigenvalues import compute_leading_eigenvalues
from ..._linalg.gth import GTHFactorization, append_sink_state, factorize_gth
from ..._linalg.sparse_lu import factorize_dominant_lu
from ..._linalg.spectrum_slicing import MAX_RESTARTS_BEFORE_BISECTION, bisect_largest_eigenvalues
from ..._utils.arrays import Array, Sparse
from ..._utils.errors import NotConverged

MIN_RELATIVE_EIGENVALUE = 1e-7  # at this ratio to the largest, an eigenvalue has only about eight accurate digits
_MIN_REFERENCE_PROBABILITY = 0.01
_MIN_RELATIVE_TIME = 1e-5
_MAX_SHIFT_COUNT = 20  # each shift crosses up to 16 orders of magnitude


def compute_reversible_eigenvalues(
    symmetric: Sparse, rates: Sparse, pilot: GTHFactorization, k: int, factor_bytes: float
) -> Array:
    """Return the `k` nonzero eigenvalues nearest 0 of `rates`, whose generator is similar to `symmetric`.

    `rates` has an additional sink state if the class is transient. Under a strong drift, only the symmetric matrix has
    well-conditioned eigenvalues, and only GTH resolves those that are near its rounding error.
    """
    size, stationary = symmetric.shape[0], pilot.solve_stationary()
    if stationary.min() > np.exp(-HARMLESS_RANGE) * stationary.max():
        return compute_smallest_eigenvalues(rates, pilot, k, k)
    scale, zero_count = -symmetric.diagonal().min(), int(len(stationary) == size)
    shift = 0.1 * MIN_RELATIVE_EIGENVALUE * scale
    shifted = symmetric - shift * sparse.eye_array(size)
    factor = factorize_dominant_lu(shifted, factor_bytes, f"The timescales of {size:,} states")
    inverses = compute_leading_eigenvalues(factor.solve, size, k + zero_count, "LM", MAX_RESTARTS_BEFORE_BISECTION)
    if inverses is None:
        values = bisect_largest_eigenvalues(symmetric, k + zero_count, factor_bytes)[zero_count:]
    else:
        values = shift + 1 / inverses[zero_count:].real
    if count := int(np.count_nonzero(abs(values) < MIN_RELATIVE_EIGENVALUE * scale)):
        values[:count] = compute_smallest_eigenvalues(rates, pilot, count, count)[:count].real
    return values


def compute_smallest_eigenvalues(rates: Sparse, pilot: GTHFactorization | None, k: int, min_count: int) -> Array:
    """Return between `min_count` and `k` eigenvalues of Q nearest 0. GTH solves preserve their relative accuracy."""
    if pilot is None:
        raise create_convergence_error()
    stationary = pilot.solve_stationary()
    is_accurate = stationary[-1] >= _MIN_REFERENCE_PROBABILITY * stationary.max()  # the pilot ends with the last state
    factor = pilot if is_accurate else factorize_gth(rates, int(stationary.argmax()), store_upper=True)

    def apply_inverse(factor: GTHFactorization, inflow: Array) -> Array:
        inflow = np.pad(inflow - stationary * inflow.sum(), (0, len(factor.order) - size))
        time = factor.solve_occupation_times(inflow)[:size]
        return time - stationary * time.sum()

    values, shift, size = np.zeros(0), 0.0, len(stationary)
    for _ in range(min_count + _MAX_SHIFT_COUNT):
        times = compute_leading_eigenvalues(partial(apply_inverse, factor), size, k, "LM", 300) if factor else None
        if times is None:
            break
        # Rounding error is relative to the longest time, so much shorter ones are computed again with a shift.
        count = np.count_nonzero(abs(times) >= _MIN_RELATIVE_TIME * abs(times[0]))
        if len(values := np.append(values, shift - 1 / times[len(values) : count])) >= min_count:
            return values
        shift = 1 / max(abs(times[len(values)]), 1e-16 * abs(times[0]))
        factor = factorize_gth(append_sink_state(rates, np.full(size, shift)), size, store_upper=True)
    raise create_convergence_error()


def create_convergence_error() -> NotConverged:
    return NotConverged(
        "The timescales did not converge: for a chain of this size, they are too clustered. Reduce `k`."
    )
