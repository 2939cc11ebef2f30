"""Relaxation times, from the eigenvalues of the slowest modes."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy import sparse

from ..._linalg.balancing import HARMLESS_RANGE, compute_stationary_potential, iter_balanced_rates
from ..._linalg.eigenvalues import compute_leading_eigenvalues
from ..._linalg.gth import MAX_DENSE_SIZE, append_sink_state, factorize_gth
from ..._linalg.sparse_lu import factorize_dominant_lu
from ..._linalg.spectrum_slicing import MAX_RESTARTS_BEFORE_BISECTION, bisect_largest_eigenvalues
from ..._utils.arrays import Array, Sparse, get_entry_rows, replace_entries, sum_rows
from ..._utils.errors import NotConverged
from ..communicating_classes import find_closed_classes
from ..operators.base import Operator
from ..operators.dense import DenseMatrix
from ..operators.sparse import SparseMatrix
from .dense import compute_dense_decay_rates
from .frequency_bounds import FrequencyBounds
from .graph_structure import estimate_iteration_cost
from .long_run import LongRunSolver
from .nearest_eigenvalues import (
    MIN_RELATIVE_EIGENVALUE,
    compute_reversible_eigenvalues,
    compute_smallest_eigenvalues,
    create_convergence_error,
)
from .oscillating_modes import SlowModeSearch, convert_to_decay_rates

_MIN_CLUSTERED_PRODUCT_COUNT = 200  # on a graph of less depth, inversion does not separate the slow eigenvalues
_EXTRA_EIGENVALUE_COUNT = 4  # these widen the disk around 0 that needs no search


def compute_relaxation_times(operator: Operator, long_run: LongRunSolver, k: int) -> Array:
    """Return the `k` longest relaxation times. Each further closed class or phase of a period contributes inf."""
    k = min(k, operator.size - 1)
    if (dense_rates := compute_dense_decay_rates(operator, k)) is not None:
        return 1 / dense_rates
    classes = long_run.classes
    infinite_count = min(sum(classes.periods) - 1, k)
    decay_rates = np.full(k - infinite_count, np.inf)
    if len(decay_rates):
        computed = _compute_decay_rates(operator.reduce_dimension(), len(decay_rates), sum(classes.periods))
        decay_rates[: len(computed)] = np.sort(computed)[: len(decay_rates)]
    return np.concatenate([np.full(infinite_count, np.inf), 1 / decay_rates])


def _compute_decay_rates(operator: Operator, k: int, persistent_count: int) -> Array:
    """Return the decay rates of at least the `k` slowest modes, except the `persistent_count` that do not decay."""
    from scipy.sparse import csgraph

    if (not operator.is_explicit or isinstance(operator, DenseMatrix)) and operator.size > MAX_DENSE_SIZE:
        values = compute_leading_eigenvalues(operator.push_forward, operator.size, k + persistent_count, "LM", 1000)
        if values is not None:
            decay_rates = np.sort(convert_to_decay_rates(values - 1, False))[persistent_count:]
            if decay_rates.min() > MIN_RELATIVE_EIGENVALUE / (1 if operator.is_explicit else 100):
                return decay_rates
            count = int(np.count_nonzero(decay_rates <= MIN_RELATIVE_EIGENVALUE))
            is_metastable = np.count_nonzero(abs(values - 1) <= MIN_RELATIVE_EIGENVALUE) == count + 1
            if operator.is_explicit and operator.is_positive and is_metastable:  # it needs no search of its graph
                pilot = factorize_gth(operator.rates, operator.size - 1, store_upper=True)
                smallest = compute_smallest_eigenvalues(operator.rates, pilot, count, count)
                return np.append(convert_to_decay_rates(smallest, False), decay_rates[count:])
        if operator.matrix_work > 10**10:
            raise create_convergence_error()
    if not operator.is_explicit:
        operator = SparseMatrix(operator.to_matrix())
    rates, classes = operator.rates, find_closed_classes(operator)
    exit_rates = sum_rows(rates)
    component = csgraph.connected_components(rates, connection="strong")[1]
    sizes = np.bincount(component)
    is_transient_singleton = (sizes[component] == 1) & (exit_rates > 0)
    component_rates = [convert_to_decay_rates(-exit_rates[is_transient_singleton], operator.continuous)]
    ordered, ends = np.argsort(component, kind="stable"), np.cumsum(sizes)
    for index in np.flatnonzero(sizes > 1):
        states = ordered[ends[index] - sizes[index] : ends[index]]
        rows, label = rates[states], classes.labels[states[0]]
        outflow = sum_rows(replace_entries(rows, rows.data * (component[rows.indices] != index)))
        period = classes.periods[label] if label >= 0 else 0
        component_rates.append(_compute_component_decay_rates(rows[:, states], outflow, k, period, operator.continuous))
    return np.concatenate(component_rates)


def _compute_component_decay_rates(rates: Sparse, outflow: Array, k: int, period: int, continuous: bool) -> Array:
    """Return the slowest decay rates of one strongly connected component. `period` is 0 if it has an `outflow`."""
    n, exit_rates = len(outflow), sum_rows(rates) + outflow
    scale = exit_rates.max()
    generator = (_symmetrize_if_reversible(rates) - sparse.diags_array(exit_rates)).tocsr()
    is_symmetric = not (generator != generator.T).nnz  # then no mode oscillates, except by alternating
    verify = partial(_verify_by_balancing, rates, exit_rates, k, period, continuous)
    chain, multiplicity = (rates, period) if period else (append_sink_state(rates, outflow), 1)
    eliminate = partial(factorize_gth, chain, chain.shape[0] - 1, store_upper=True)
    values: Array | None = None
    factor = None
    if n <= MAX_DENSE_SIZE:
        dense = generator.toarray()
        values = np.linalg.eigvalsh(dense) if is_symmetric else np.linalg.eigvals(dense)
    else:
        cost = estimate_iteration_cost(rates)
        if cost.product_count > _MIN_CLUSTERED_PRODUCT_COUNT:
            factor = eliminate(max_operations=cost.operation_count / 2)
        if factor is None:
            shift, which = (scale, "LR") if continuous else (1.0, "LM")
            step, max_restarts = generator + shift * sparse.eye_array(n), min(max(cost.product_count // 3, 60), 300)
            values = compute_leading_eigenvalues(step.dot, n, k + period, which, max_restarts)
            values = None if values is None else values - shift
    if values is None:  # elimination is cheap, or the slow eigenvalues are too clustered for Arnoldi iteration
        if factor := factor or eliminate(max_operations=1e5 * rates.nnz + 3e10):
            factor_bytes = 48 * len(factor.lower_entries)
            if is_symmetric:
                smallest = compute_reversible_eigenvalues(generator, chain, factor, k, factor_bytes)
            else:
                smallest = compute_smallest_eigenvalues(chain, factor, min(k + _EXTRA_EIGENVALUE_COUNT, n - 2), k)
            search = SlowModeSearch(generator, smallest, k, multiplicity, continuous, factor_bytes)
            if is_symmetric and not continuous and period < 2 and 2 * scale - 1 > np.exp(-search.decay_rates[-1]):
                return np.append(search.decay_rates, _compute_alternating_decay_rates(generator, k, factor_bytes))
            if is_symmetric:
                return search.decay_rates
            solve_stationary = cache(factor.solve_stationary)
            bounds = FrequencyBounds(rates, solve_stationary, period, continuous) if period else None
            # Under a strong drift, the verification searches a balanced matrix at every frequency.
            has_drift = period and np.ptp(compute_stationary_potential(solve_stationary())) > HARMLESS_RANGE
            if has_drift or search.search_all_frequencies(bounds):
                return verify(search.decay_rates, solve_stationary, factor_bytes, bounds)
        return _compute_decay_rates_by_powers(rates - sparse.diags_array(exit_rates), k, period, continuous)
    is_slow = is_near_zero = abs(values) < MIN_RELATIVE_EIGENVALUE * scale
    # Only these modes are recomputed from the inverse of Q, which misses slowly decaying oscillations.
    if multiplicity > 1:  # a periodic class has a rotated copy of each eigenvalue for each phase
        is_slow = abs((1 + values) ** multiplicity - 1) < multiplicity * MIN_RELATIVE_EIGENVALUE * scale
    decay_rates = np.sort(convert_to_decay_rates(values[is_slow], continuous))[period:][:k]
    near_zero_count = int(is_near_zero.sum()) - bool(period)
    if count := min(near_zero_count, -(-k // multiplicity)):
        pilot = eliminate()
        # Among complex eigenvalues, the nearest to 0 need not be the slowest.
        smallest = compute_smallest_eigenvalues(chain, pilot, count if is_symmetric else near_zero_count, count)
        slow = np.sort(np.repeat(convert_to_decay_rates(smallest, continuous), multiplicity))[:k]
        decay_rates = np.append(slow, decay_rates[len(slow) :])
    decay_rates = np.append(decay_rates, convert_to_decay_rates(values[~is_slow], continuous))
    if is_symmetric or n > MAX_DENSE_SIZE or (pilot := eliminate()) is None:
        return decay_rates
    return verify(np.sort(decay_rates)[:k], pilot.solve_stationary, 0, None)


def _verify_by_balancing(
    rates: Sparse,
    exit_rates: Array,
    k: int,
    period: int,
    continuous: bool,
    decay_rates: Array,
    solve_stationary: Callable[[], Array],
    factor_bytes: float,
    bounds: FrequencyBounds | None,
) -> Array:
    """Return `decay_rates`, or their correction, once two similar matrices agree on them.

    Under a strong drift, rounding error moves the eigenvalues of an irreversible chain by a large fraction.
    """
    results, resolution = [decay_rates], 1e-13 * exit_rates.max()
    is_verification_needed = False
    for balanced in iter_balanced_rates(rates, solve_stationary() if period else None):
        is_verification_needed = True
        generator = (balanced - sparse.diags_array(exit_rates)).tocsr()
        if (result := _compute_balanced_decay_rates(generator, k, period, continuous, factor_bytes, bounds)) is None:
            continue
        for earlier in results:
            first, second = (earlier, result) if continuous else (np.expm1(-earlier), np.expm1(-result))
            if len(first) == len(second) and np.allclose(first, second, rtol=1e-5, atol=resolution):
                # Only `decay_rates` resolves the modes that are slower than rounding error.
                return np.where(np.isclose(decay_rates, result, rtol=0, atol=resolution), decay_rates, result)
        results.append(result)
    if is_verification_needed:
        raise NotConverged(
            "The timescales are too sensitive to rounding error: the chain is irreversible and has a strong drift "
            "across many states. Use a chain with fewer states along the drift, or `hitting_time`."
        )
    return decay_rates


def _compute_balanced_decay_rates(
    generator: Sparse, k: int, period: int, continuous: bool, factor_bytes: float, bounds: FrequencyBounds | None
) -> Array | None:
    """Return the `k` slowest decay rates of a matrix that is similar to a generator, or None if not converged."""
    n, shift = generator.shape[0], -1e-6 * generator.diagonal().min()
    if n <= MAX_DENSE_SIZE:
        return np.sort(convert_to_decay_rates(np.linalg.eigvals(generator.toarray()), continuous))[period:][:k]
    factor = factorize_dominant_lu(generator - shift * sparse.eye_array(n), factor_bytes, f"Solving on {n:,} states")
    if (inverses := compute_leading_eigenvalues(factor.solve, n, k + 1 + _EXTRA_EIGENVALUE_COUNT, "LM", 300)) is None:
        return None
    nearest = (shift + 1 / inverses)[bool(period) :]
    search = SlowModeSearch(generator, nearest, k, period or 1, continuous, factor_bytes)
    return search.decay_rates if search.search_all_frequencies(bounds) else None


def _compute_decay_rates_by_powers(generator: Sparse, k: int, period: int, continuous: bool) -> Array:
    """Return the slowest decay rates without elimination, from a matrix power that separates clustered moduli."""
    # A prime exponent keeps the eigenvalues of a periodic class distinct.
    shift, power = (-generator.diagonal().min(), 1) if continuous else (1.0, 23)
    step, closed = sparse.csr_array(generator + shift * sparse.eye_array(generator.shape[0])), bool(period)

    def apply(function: Array) -> Array:
        for _ in range(power):
            function = step @ function
            function -= closed * function.mean()  # deflate the constant eigenvector
        return function

    values = compute_leading_eigenvalues(apply, step.shape[0], k + period - closed, "LR" if continuous else "LM", 300)
    if values is None:
        raise create_convergence_error()
    decay_rates = np.sort(shift - values.real if continuous else -np.log(abs(values)) / power)[period - closed :]
    if decay_rates[0] < MIN_RELATIVE_EIGENVALUE * shift / 100:
        raise create_convergence_error()
    return decay_rates


def _compute_alternating_decay_rates(generator: Sparse, k: int, factor_bytes: float) -> Array:
    """Return the decay rates of the `k` eigenvalues of P nearest −1."""
    n = generator.shape[0]
    shifted = generator + 2 * sparse.eye_array(n)  # positive definite, so it needs no pivoting
    factor = factorize_dominant_lu(shifted, factor_bytes, f"The timescales of {n:,} states")
    inverses = compute_leading_eigenvalues(factor.solve, n, k, "LM", MAX_RESTARTS_BEFORE_BISECTION)
    values = -bisect_largest_eigenvalues(-shifted, k, factor_bytes) if inverses is None else 1 / inverses
    return convert_to_decay_rates(values - 2, False)


def _symmetrize_if_reversible(rates: Sparse) -> Sparse:
    """Return the symmetric matrix that is similar to `rates` if the chain is reversible, and otherwise `rates`.

    Under a strong drift, the eigenvalues of the nonsymmetric matrix are ill-conditioned.
    """
    from scipy.sparse import csgraph

    rates, transpose = rates.sorted_indices(), rates.T.tocsr()
    if not (np.array_equal(rates.indptr, transpose.indptr) and np.array_equal(rates.indices, transpose.indices)):
        return rates
    log_ratios, rows = np.log(transpose.data) - np.log(rates.data), get_entry_rows(rates)
    parent = np.maximum(csgraph.breadth_first_order(rates, 0)[1], 0)
    potential = np.bincount(rows, log_ratios * (rates.indices == parent[rows]))
    while parent.any():  # sum the log ratios along a spanning tree, by pointer jumping
        potential, parent = potential + potential[parent], parent[parent]
    if abs(potential[rows] - potential[rates.indices] - log_ratios).max() > 1e-13 * (1 + abs(potential).max()):
        return rates
    return replace_entries(rates, np.sqrt(rates.data) * np.sqrt(transpose.data))
