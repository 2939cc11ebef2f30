"""GTH elimination: Gaussian elimination without subtraction (Grassmann, Taksar and Heyman 1985).

Each pivot is the sum of the off-diagonal entries of its row, so every result has a small relative error,
however slowly the chain mixes.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from .._utils import memory
from .._utils.arrays import Array, Sparse, scale_rows, sum_rows
from .._utils.errors import NotConverged
from .._utils.jit import select_kernel
from .dense_gth import eliminate_states, solve_factorized

MAX_DENSE_SIZE = 1500  # up to this state count, dense elimination is faster than loading numba
MIN_DENSITY = 0.25  # with this share of nonzero entries, no ordering avoids a full factor
_UNDERFLOW_THRESHOLD = 1e-280


@dataclass
class GTHFactorization:
    """The LU factors of a generator. Pivot p is state `order[p]`; the last state is not eliminated.

    Pivot p is adjacent to the later pivots `neighbors[neighbor_offsets[p]:][:n]`. The n entries that belong to
    them are at `entry_offsets[p]:entry_offsets[p + 1]` of `lower_entries` and `upper_entries`.
    """

    order: Array
    neighbors: Array
    neighbor_offsets: Array
    entry_offsets: Array
    pivots: Array
    lower_entries: Array  # transitions from the neighbors into p
    upper_entries: Array  # the distribution of the successor of p among the neighbors
    exit_rates: Array  # each row was divided by its exit rate before elimination

    def solve_stationary(self) -> Array:
        """Return the stationary distribution."""

        def back_substitute(min_inflow: float, pivots: Array) -> Array:
            visits, probabilities = np.ones(len(pivots)), np.empty(len(pivots))
            layout = self.neighbors, self.neighbor_offsets, self.entry_offsets
            select_kernel(_back_substitute, 20 * len(visits))(*layout, self.lower_entries, pivots, visits, min_inflow)
            probabilities[self.order] = visits
            probabilities /= self.exit_rates
            return probabilities / probabilities.sum()

        result = back_substitute(0.0, np.maximum(self.pivots, _UNDERFLOW_THRESHOLD * 1e-20))
        if min(self.pivots[:-1].min(initial=1), result.min()) < _UNDERFLOW_THRESHOLD * 1e30:
            # An underflow is harmless only if the result is insensitive to the values that underflowed.
            perturbed = _UNDERFLOW_THRESHOLD * np.linspace(1, 2, len(result)) ** 8
            if abs(back_substitute(_UNDERFLOW_THRESHOLD, np.maximum(self.pivots, perturbed)) - result).sum() > 1e-13:
                raise NotConverged(
                    "Transition probabilities between parts of the chain are below 1e-280, the limit of floating "
                    "point arithmetic, so the stationary probabilities of the parts cannot be computed. Lower the "
                    "barrier between them, or analyze each part separately."
                )
        return result

    def solve_occupation_times(self, inflow: Array) -> Array:
        """Solve x (−Q) = `inflow` for the expected time in each state before the last state is reached."""
        return (self._solve(inflow, transpose=True).T / self.exit_rates).T

    def solve_expected_reward(self, reward: Array) -> Array:
        """Solve −Q x = `reward` for the expected reward, from each state, until the last state is reached."""
        return self._solve((reward.T / self.exit_rates).T, transpose=False)

    def _solve(self, rhs: Array, transpose: bool) -> Array:
        """Solve with L U or its transpose, for a vector or for each column of a block."""
        values = np.array(rhs[self.order].T, dtype=float, order="C", ndmin=2)
        if len(self.order) <= MAX_DENSE_SIZE:
            values[:, :-1] = solve_factorized(self._dense_factors, values[:, :-1].T, transpose=transpose).T
        else:
            from .multifrontal import solve_triangular_pair

            factors = [(self.lower_entries, self.pivots), (self.upper_entries, np.ones(len(self.order)))]
            layout = self.neighbors, self.neighbor_offsets, self.entry_offsets
            solve_triangular_pair(layout, factors[transpose], factors[not transpose], values)
        values[:, -1] = 0
        result = np.empty(rhs.shape)
        result[self.order] = values.T.reshape(rhs.shape)
        return result

    @cached_property
    def _dense_factors(self) -> Array:
        factors, upper = np.diag(self.pivots), ~np.tri(len(self.order), dtype=bool)
        factors.T[upper], factors[upper] = -self.lower_entries, -self.upper_entries
        return factors[:-1, :-1].copy()


def _back_substitute(
    neighbors: Array, starts: Array, offsets: Array, weights: Array, pivots: Array, values: Array, min_inflow: float
) -> None:
    """Fill `values` by back substitution from its last entry, rescaling it to prevent overflow."""
    for p in range(len(values) - 2, -1, -1):
        adjacent = neighbors[starts[p] : starts[p] + offsets[p + 1] - offsets[p]]
        inflow = max(values[adjacent] @ weights[offsets[p] : offsets[p + 1]], min_inflow)
        if inflow > 1e8 * pivots[p]:
            later = values[p + 1 :]  # numba takes seconds to compile an assignment to a slice
            later *= pivots[p] / inflow
            inflow = pivots[p]
        values[p] = inflow / pivots[p]


def append_sink_state(rates: Sparse, entry_rates: Array, exit_rates: Array | None = None) -> Sparse:
    """Return `rates` with an additional state, whose column is `entry_rates` and whose row is `exit_rates` or 0."""
    size, sources = len(entry_rates), np.flatnonzero(entry_rates)
    last_row = np.zeros(0) if exit_rates is None else exit_rates
    successors = np.flatnonzero(last_row)
    positions = np.concatenate([rates.indptr[sources + 1], np.full(len(successors), rates.nnz)])
    entries = np.insert(rates.data, positions, np.concatenate([entry_rates[sources], last_row[successors]]))
    columns = np.insert(rates.indices, positions, np.concatenate([np.full(len(sources), size), successors]))
    offsets = np.concatenate([[0], rates.indptr[1:] + np.cumsum(entry_rates != 0), [len(entries)]])
    offsets = offsets.astype(columns.dtype if len(entries) < 2**31 else np.int64)
    return sparse.csr_array((entries, columns, offsets), shape=(size + 1, size + 1))


def factorize_gth(
    rates: Sparse, last: int = 0, *, max_operations: float = math.inf, store_upper: bool = False
) -> GTHFactorization | None:
    """Eliminate all states except `last`, which must be reachable from each of them.

    Return None if that exceeds `max_operations` or the available memory. `solve_occupation_times` and
    `solve_expected_reward` require `store_upper`.
    """
    if max_operations <= 0:
        return None
    exit_rates = sum_rows(rates)
    exit_rates[exit_rates == 0] = 1
    matrix = scale_rows(rates, 1 / exit_rates)
    size = len(exit_rates)
    is_dense = size <= MAX_DENSE_SIZE or (
        rates.nnz > MIN_DENSITY * size**2 and size**3 / 3 <= max_operations and memory.can_allocate(32 * size**2)
    )
    parts = _factorize_dense(matrix, last) if is_dense else _factorize_sparse(matrix, last, max_operations, store_upper)
    return None if parts is None else GTHFactorization(*parts, exit_rates)  # type: ignore[call-arg]


def _factorize_dense(jump_matrix: Sparse, last: int) -> tuple[Array, ...]:
    n = jump_matrix.shape[0]
    order = np.roll(np.arange(n), n - 1 - last)
    a = -jump_matrix.toarray()[np.ix_(order, order)]
    eliminate_states(a, n - 1)
    pivots = np.append(a.diagonal()[:-1], 0)
    upper = ~np.tri(n, dtype=bool)
    entry_offsets = np.concatenate([[0], np.cumsum(np.arange(n)[::-1])])
    return order, np.arange(n), np.arange(1, n + 1), entry_offsets, pivots, -a.T[upper], -a[upper]


def _factorize_sparse(matrix: Sparse, last: int, max_operations: float, store_upper: bool) -> tuple[Array, ...] | None:
    from . import multifrontal

    n, transpose = matrix.shape[0], matrix.T.tocsr()
    indptr, indices, _ = _get_csr_arrays(matrix + transpose)
    hubs = np.flatnonzero(np.diff(indptr) > 8 * math.sqrt(n))  # high-degree nodes would be in every separator
    max_operations = min(max_operations, (memory.get_available_bytes() / 8) ** 1.5 / 3)  # a front must fit in memory
    tail, max_width = np.append(hubs[hubs != last], last), int((3 * max_operations) ** (1 / 3))
    order, is_front_start = multifrontal.compute_dissection_order(indptr, indices, tail, max_width)
    if not len(order):
        return None
    bounds, positions = np.flatnonzero(is_front_start), np.empty_like(order)
    positions[order] = np.arange(n)
    tree = multifrontal.build_assembly_tree(indptr, indices, order, positions, bounds, max_operations)
    members, offsets = tree[:2]
    if not len(members):
        return None
    counts = np.diff(bounds)
    neighbor_offsets = np.arange(1, n + 1) + np.repeat(offsets[:-1] - bounds[:-1], counts)
    entry_offsets = np.concatenate([[0], np.cumsum(np.repeat(offsets[1:], counts) - neighbor_offsets)])
    if not memory.can_allocate(8 * (1 + store_upper) * int(entry_offsets[-1]) + 32 * int(np.diff(offsets).max()) ** 2):
        return None
    storage = np.empty(n), np.empty(entry_offsets[-1]), np.empty(entry_offsets[-1] * store_upper)
    multifrontal.factorize_fronts(
        _get_csr_arrays(matrix), _get_csr_arrays(transpose), (order, positions, bounds), tree, storage
    )
    return order, members, neighbor_offsets, entry_offsets, *storage


def _get_csr_arrays(matrix: Sparse) -> tuple[Array, Array, Array]:
    """Return the CSR arrays with fixed dtypes, so that each kernel is compiled once."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data
