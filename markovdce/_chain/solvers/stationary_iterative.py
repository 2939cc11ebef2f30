"""Iterative solvers for stationary distributions, for chains on which elimination has too much fill-in.

On a metastable chain a small residual does not imply a small error. Each method therefore runs from two very
different initial vectors, and has converged only if the two iterates agree in every entry.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from ..._linalg.arnoldi import solve_gmres
from ..._linalg.gth import factorize_gth
from ..._utils.arrays import Array, Sparse, drop_diagonal, iter_batches, rank_keys, sum_rows, to_dense
from ..._utils.progress import open_progress_bar
from ..operators.base import ForwardOperator, Operator, find_row_argmax

type IteratePair = list[Array]

CONVERGENCE_TOLERANCE = 1e-10
_MIN_PROBABILITY = 1e-250
_MAX_RESIDUAL = 2e-15
_MAX_BASIS_ENTRIES = 2**26
_MAX_AGGREGATE_COUNT = 600
_STAGNATION_WINDOW = 40


def create_initial_iterates(support: Array) -> IteratePair:
    """Return the uniform distribution on the mask `support`, and a random one with about 1/2 on a single state."""
    rng = np.random.default_rng(0)
    skewed = rng.random(len(support)) * support
    skewed[skewed.argmax()] = skewed.sum()
    return [support / support.sum(), skewed / skewed.sum()]


def compute_relative_difference(first: Array, second: Array) -> float:
    """Return the maximum entrywise relative difference of two distributions."""
    difference = abs(first - second)
    difference /= np.maximum(first, _MIN_PROBABILITY)
    return float(difference.max())


def refine_by_power_iteration(operator: ForwardOperator, iterate: Array) -> Array:
    """Apply power iterations, which give the small entries of `iterate` relative accuracy."""
    for _ in range(25):
        previous, iterate = iterate, operator.push_forward(iterate)
        if compute_relative_difference(iterate, previous) < CONVERGENCE_TOLERANCE / 10:
            break
        iterate = operator.push_forward(operator.push_forward(iterate))
    return iterate / iterate.sum()


def refine_by_krylov(operator: ForwardOperator, iterate: Array) -> Array:
    """Apply iterative refinement while it halves the residual."""
    with open_progress_bar("Stationary distribution") as update_progress, np.errstate(all="ignore"):

        def apply(correction: Array) -> Array:
            update_progress()
            return correction - operator.push_forward(correction)

        def apply_deflated(correction: Array) -> Array:
            """Move the eigenvalue 0 to 1, because BiCGSTAB can diverge along the null vector."""
            product = apply(correction)
            product += correction.sum() * iterate
            return product

        residual = -apply(iterate)
        for _ in range(20):
            if (norm := abs(residual).sum()) < _MAX_RESIDUAL:
                break
            residual -= iterate * residual.sum()  # rounding must not make the singular system inconsistent
            tolerance = max(0.15 * _MAX_RESIDUAL / norm, 1e-14)
            correction = _solve_linear_system(operator, apply_deflated, residual / norm, tolerance, 300)
            trial = abs(iterate + norm * (correction - iterate * correction.sum()))
            trial /= trial.sum()
            if not abs(trial_residual := -apply(trial)).sum() < norm / 2:  # also NaN, after a breakdown
                break
            iterate, residual = trial, trial_residual
    return refine_by_power_iteration(operator, iterate)


def _solve_linear_system(
    operator: ForwardOperator, apply: Callable[[Array], Array], rhs: Array, tolerance: float, max_iterations: int
) -> Array:
    """Use GMRES, which needs the fewest products, or BiCGSTAB if products are cheaper than orthogonalization."""
    if not operator.has_cheap_products:
        return solve_gmres(apply, rhs, tolerance, int(np.clip(_MAX_BASIS_ENTRIES // operator.size, 20, max_iterations)))
    from scipy.sparse.linalg import LinearOperator, bicgstab

    system = LinearOperator((operator.size, operator.size), apply, dtype=float)
    return bicgstab(system, rhs, rtol=max(tolerance, 1e-13), maxiter=max_iterations)[0]


def refine_by_aggregation(operator: Operator, iterates: IteratePair, support: Array) -> IteratePair:
    """Alternate power iteration within the basins with elimination between them (aggregation-disaggregation)."""
    states = np.flatnonzero(support)
    groups = _find_basins(operator, states)
    count = int(groups.max()) + 1
    if count > (4 if operator.is_explicit else 1) * _MAX_AGGREGATE_COUNT:
        return iterates

    def run_cycle(iterate: Array) -> Array:
        for _ in range(max(20, 0 if operator.is_explicit else count)):
            iterate = 0.1 * iterate + 0.9 * operator.push_forward(iterate)  # lazy steps damp periodic modes
        weights = np.maximum(iterate[states], 1e-300)
        weights /= np.bincount(groups, weights)[groups]
        factor = factorize_gth(_compute_aggregate_rates(operator, states, groups, weights))
        if factor is not None:
            iterate[states] = weights * factor.solve_stationary()[groups]
        return iterate

    history = [np.inf] * _STAGNATION_WINDOW
    with open_progress_bar("Aggregating basins") as update_progress:
        while True:
            previous, iterates = iterates[0], [run_cycle(iterate) for iterate in iterates]
            update_progress()
            history.append(max(compute_relative_difference(iterates[0], other) for other in (iterates[1], previous)))
            has_stagnated = history[-1] > 0.7 * max(history[-2 * _STAGNATION_WINDOW : -_STAGNATION_WINDOW])
            if has_stagnated or history[-1] < CONVERGENCE_TOLERANCE / 100:
                return iterates


def _compute_aggregate_rates(operator: Operator, states: Array, groups: Array, weights: Array) -> Sparse:
    """Return the transition probabilities between `groups`, given the distribution `weights` within each."""
    shape = (operator.size, int(groups.max()) + 1)
    distributions = sparse.csc_array((weights, (states, groups)), shape=shape)
    membership = sparse.csr_array((np.ones(len(states)), (groups, states)), shape=shape[::-1])
    if operator.is_explicit:
        return drop_diagonal((membership @ operator.push_forward(distributions)).T.tocsr())
    batches = iter_batches(shape[1], operator.work // 8)
    flows = [membership @ operator.push_forward(to_dense(distributions[:, batch])) for batch in batches]
    return drop_diagonal(sparse.csr_array(np.hstack(flows).T))


def _find_basins(operator: Operator, states: Array) -> Array:
    """Group the `states` of a closed class by the attractor of their most probable paths."""
    groups = _label_attractors(np.searchsorted(states, operator.get_most_probable_successors()[states]))
    while operator.is_explicit and (count := int(groups.max()) + 1) > _MAX_AGGREGATE_COUNT:
        flows = _compute_aggregate_rates(operator, states, groups, 1 / np.bincount(groups)[groups])
        is_metastable = sum_rows(flows) < 1e-3  # merging these would hide a slow mode
        merged = _label_attractors(np.where(is_metastable, np.arange(count), find_row_argmax(flows)))
        if merged.max() + 1 == count:
            break
        groups = merged[groups]
    return groups


def _label_attractors(successor: Array) -> Array:
    """Label each state by the cycle that the map `successor` leads it to, and by its phase if there are few."""
    min_state = np.arange(len(successor))
    for _ in range(len(successor).bit_length()):
        min_state, successor = np.minimum(min_state, min_state[successor]), successor[successor]
    phases, groups = rank_keys(successor, len(successor))
    return groups if len(phases) <= _MAX_AGGREGATE_COUNT // 4 else rank_keys(min_state[successor], len(successor))[1]
