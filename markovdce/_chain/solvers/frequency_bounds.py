"""Frequencies at which an irreducible chain has no slow mode, so that the search for oscillations can omit them.

Both bounds apply a polynomial in a matrix to a normal random vector. An eigenvalue multiplies its component of that
vector by the polynomial's value, so a small result excludes every eigenvalue at which the polynomial is large. A bound
fails only if that component is nearly 0, which has a probability below 1e-9.
"""

import math
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from scipy import sparse

from ..._linalg.gth import factorize_gth
from ..._utils.arrays import Array, Sparse, get_entry_rows, scale_rows, sum_rows

_MIN_COMPONENT, _MIN_PAIR_COMPONENT = 1e-9, 3e-5  # quantiles of the norm of one and of two standard normal variables
_MIN_PROBABILITY = 1e-250
_MAX_ITERATION_COUNT = 20
_SMOOTHING_STEP_COUNT = 6
_TARGET_FREQUENCY = 0.6  # a sector of slope 3 excludes the frequencies below this


class _DecreasingBound:
    """The smallest of the upper `bounds` that have been computed so far."""

    def __init__(self, bounds: Iterator[float]):
        self._bounds, self._value = islice(bounds, _MAX_ITERATION_COUNT), math.inf

    def refine_to(self, target: float) -> float:
        """Iterate until the bound is at most `target`, or the iterations are exhausted. Return the bound."""
        while self._value > target and (bound := next(self._bounds, None)) is not None:
            self._value = min(self._value, bound)
        return self._value


class FrequencyBounds:
    """Bounds on the spectrum of the closed class with the off-diagonal `rates`, and of every similar matrix."""

    def __init__(self, rates: Sparse, solve_stationary: Callable[[], Array], period: int, continuous: bool):
        self._is_periodic, self._continuous = period > 1, continuous
        self._slope = _DecreasingBound(_iter_sector_slopes(rates, solve_stationary))
        self._filter_gain = _DecreasingBound(_iter_filter_gains(rates))

    def restrict_interval(self, low: float, high: float, depth: float) -> list[tuple[float, float]]:
        """Return the frequencies from `low` to `high` that an eigenvalue within `depth` of the boundary can have."""
        if self._continuous:
            return [(low, min(high, depth * self._slope.refine_to(low / depth)))]
        if (modulus := 1 - depth) < 0.5:
            return [(low, high)]
        if high > _TARGET_FREQUENCY and not self._is_periodic:
            factor = 2 * modulus ** (_SMOOTHING_STEP_COUNT + 0.5)  # the gain is at least factor × sin(frequency / 2)
            if (gain := self._filter_gain.refine_to(factor * math.sin(_TARGET_FREQUENCY / 2))) < factor:
                high = min(high, 2 * math.asin(gain / factor))
        if high <= low:
            return []
        slope = self._slope.refine_to(
            min(modulus * math.sin(end) / (depth + 2 * modulus * math.sin(end / 2) ** 2) for end in (low, high))
        )
        # The edge of the sector crosses the circle of this modulus where tan(frequency / 2) solves a quadratic.
        if (discriminant := modulus**2 - slope**2 * (1 + modulus) * depth) <= 0:
            return [(low, high)]
        root = modulus + math.sqrt(discriminant)
        first, last = 2 * math.atan2(slope * depth, root), 2 * math.atan2(root, slope * (1 + modulus))
        return [(low, min(high, first)), (max(low, last), high)]


def _iter_sector_slopes(rates: Sparse, solve_stationary: Callable[[], Array]) -> Iterator[float]:
    """Yield upper bounds on |Im z / Re z| for the eigenvalues z of the generator.

    The stationary flows have a symmetric part, with the Laplacian S, and an antisymmetric part A. The numerical range
    lies in the sector whose slope is the spectral radius of S⁻¹A. This is Lanczos iteration on that matrix, which is
    antisymmetric in the inner product of S. A vector is stored as its differences along the edges.
    """
    size, stationary = rates.shape[0], solve_stationary()
    if not stationary.min() * rates.data.min() > _MIN_PROBABILITY:
        return
    flows = scale_rows(rates, stationary)
    flows = flows + 1j * flows.T.tocsr()  # the two directions of an edge share an entry
    totals = sparse.csr_array((flows.data.real + flows.data.imag, flows.indices, flows.indptr), shape=flows.shape)
    if (factor := factorize_gth(totals, int(stationary.argmax()), store_upper=True)) is None:
        return
    is_upper = (rows := get_entry_rows(flows)) < flows.indices
    tails, heads = rows[is_upper].astype(np.intp), flows.indices[is_upper].astype(np.intp)
    conductances, currents = totals.data[is_upper], (flows.data.real - flows.data.imag)[is_upper]

    def solve_differences(edge_values: Array, sign: int) -> Array:
        sources = np.bincount(heads, edge_values, size) + sign * np.bincount(tails, edge_values, size)
        potential = factor.solve_expected_reward(sources)
        return potential[heads] - potential[tails]

    vector = solve_differences(np.sqrt(conductances) * np.random.default_rng(0).standard_normal(len(tails)), -1)
    norm, previous = math.sqrt(vector @ (conductances * vector)), np.zeros(len(tails))
    slopes, min_log_value = np.geomspace(1e-3, 1e9, 1000), math.log(norm / _MIN_PAIR_COMPONENT)
    ratios, log_values = np.full(len(slopes), np.inf), np.zeros(len(slopes))  # of the Lanczos polynomial at `slopes`
    while 0 < norm < math.inf:
        vector /= norm
        previous, vector = vector, solve_differences(currents * vector, 1) + norm * previous
        previous_norm, norm = norm, math.sqrt(vector @ (conductances * vector))
        with np.errstate(all="ignore"):  # the logarithm is NaN below the largest root, above which it increases
            ratios = (slopes - previous_norm / ratios) / norm
            log_values += np.log(ratios)
        yield float(slopes[log_values > min_log_value].min(initial=math.inf))


def _iter_filter_gains(rates: Sparse) -> Iterator[float]:
    """Yield upper bounds on |λ^m (1 − λ)| for the eigenvalues λ of P, where m is `_SMOOTHING_STEP_COUNT`."""
    vector = np.random.default_rng(0).standard_normal(rates.shape[0])
    matrix, log_norm = (rates + sparse.diags_array(1 - sum_rows(rates))).tocsr(), -math.log(_MIN_COMPONENT)
    for count in range(1, _MAX_ITERATION_COUNT + 1):
        for _ in range(_SMOOTHING_STEP_COUNT):
            vector = matrix @ vector
        vector -= matrix @ vector
        if not (norm := math.sqrt(vector @ vector)):
            return
        vector, log_norm = vector / norm, log_norm + math.log(norm)
        yield math.exp(log_norm / count)
