"""The stationary distribution of one closed class, by elimination or iteration."""

from typing import NamedTuple

import numpy as np

from ..._linalg.gth import MAX_DENSE_SIZE, factorize_gth
from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import NotConverged
from ..operators.base import EmbeddedChain, ForwardOperator, Operator
from ..operators.sparse_sweeps import SparseSweeps
from .graph_structure import estimate_iteration_cost, solve_detailed_balance
from .relative_refinement import RelativeRefinement
from .stationary_iterative import (
    CONVERGENCE_TOLERANCE,
    IteratePair,
    compute_relative_difference,
    create_initial_iterates,
    refine_by_aggregation,
    refine_by_krylov,
)

GTH_ROUNDING_ERROR = 1e-14  # the L1 error of a distribution from elimination

# The maximum multiplication counts for (building the matrix, elimination), at each stage of the solver.
_INITIAL_BUDGET, _POST_KRYLOV_BUDGET = (10**6, 3e10), (10**9, 3e11)
_FINAL_BUDGET = (10**11, np.inf)
_MAX_PRODUCT_COUNT = 1000
_SHARED_ERROR_FACTOR = 4  # converged iterates have correlated errors, so their difference can understate both


class StationarySolution(NamedTuple):
    """A stationary distribution and an estimate of its L1 error."""

    probabilities: Array
    error: float


def solve_stationary_distribution(operator: Operator, members: Array, *, strict: bool = False) -> StationarySolution:
    """Return the stationary distribution on the closed class whose mask is `members`.

    Unless `strict`, accept a solution with a small L1 error if its smallest entries cannot be verified.
    """
    if solution := _solve_large_class(operator.materialize(), members):
        probabilities = np.zeros(operator.size)
        probabilities[members] = solution.probabilities
        return StationarySolution(probabilities, solution.error)
    embedded = operator.get_embedded_chain()
    step, support = embedded.operator, np.ones(embedded.operator.size, dtype=bool)
    if not members.all():
        support = embedded.project(members * 1.0) > 0
    if solution := _solve_by_elimination(embedded, support, *_INITIAL_BUDGET):
        return solution
    description = f"The stationary distribution of {memory.format_count(operator.size)} states"
    memory.require_bytes(8 * 24 * step.size, description)
    iterates = [refine_by_krylov(step, iterate) for iterate in create_initial_iterates(support)]
    solution = _verify_iterates(embedded, iterates) or _solve_by_elimination(embedded, support, *_POST_KRYLOV_BUDGET)
    if solution:
        return solution
    iterates = refine_by_aggregation(step, iterates, support)
    if solution := _verify_iterates(embedded, iterates):
        return solution
    unverified = _create_solution(embedded, iterates)
    if not strict and unverified.error < CONVERGENCE_TOLERANCE:
        return unverified
    if solution := _solve_by_elimination(embedded, support, *_FINAL_BUDGET):
        return solution
    raise NotConverged(
        f"{description} could not be verified: the chain mixes so slowly that the iterations from two initial "
        f"vectors still differ by {unverified.error:.1e}, and elimination does not fit in memory. Use more noise "
        "or a smaller model, or pass `initial`."
    )


def solve_accelerated_chain(operator: Operator) -> StationarySolution | None:
    """Return the stationary distribution, or None if `operator` has no accelerated chain or that does not converge."""
    if (embedded := operator.get_accelerated_chain()) is None:
        return None
    return _solve_by_relative_refinement(embedded, _MAX_PRODUCT_COUNT)


def _solve_large_class(operator: Operator, members: Array) -> StationarySolution | None:
    """Solve a large class of a stored matrix by the method of least estimated cost. Return None if iteration fails."""
    if not operator.is_explicit or np.count_nonzero(members) <= MAX_DENSE_SIZE:
        return None
    rates = operator.rates if members.all() else operator.rates[members][:, members]
    if (probabilities := solve_detailed_balance(rates)) is not None:
        return StationarySolution(probabilities, GTH_ROUNDING_ERROR)
    cost, size = estimate_iteration_cost(rates), rates.shape[0]
    if factor := factorize_gth(rates, max_operations=cost.operation_count):
        return StationarySolution(factor.solve_stationary(), GTH_ROUNDING_ERROR)
    memory.require_bytes(24 * rates.nnz + 160 * size, f"The stationary distribution of {size:,} states")
    return _solve_by_relative_refinement(SparseSweeps(rates).get_embedded_chain(), 300 + 4 * cost.product_count)


def _solve_by_relative_refinement(
    embedded: EmbeddedChain[ForwardOperator], max_product_count: float
) -> StationarySolution | None:
    support = embedded.project(np.ones(embedded.operator.size)) > 0
    iterates = RelativeRefinement(embedded.operator, max_product_count).solve_twice(support / support.sum())
    return _create_solution(embedded, iterates) if iterates else None


def _lift_distribution[Step: ForwardOperator](embedded: EmbeddedChain[Step], iterate: Array) -> Array:
    probabilities = embedded.lift(iterate)
    probabilities /= probabilities.sum()
    return probabilities


def _create_solution[Step: ForwardOperator](embedded: EmbeddedChain[Step], iterates: IteratePair) -> StationarySolution:
    # Lifting reweights or averages the entries, so the maximum relative difference bounds the L1 error.
    difference = compute_relative_difference(*iterates)
    if difference > CONVERGENCE_TOLERANCE:
        first, second = (_lift_distribution(embedded, iterate) for iterate in iterates)
        difference = float(abs(first - second).sum())
    else:
        difference *= _SHARED_ERROR_FACTOR
    return StationarySolution(_lift_distribution(embedded, iterates[0]), max(difference, GTH_ROUNDING_ERROR))


def _verify_iterates[Step: ForwardOperator](
    embedded: EmbeddedChain[Step], iterates: IteratePair
) -> StationarySolution | None:
    if compute_relative_difference(*iterates) > CONVERGENCE_TOLERANCE:
        return None
    # Two iterates can also agree while they oscillate or drift together.
    if compute_relative_difference(iterates[0], embedded.operator.push_forward(iterates[0])) > CONVERGENCE_TOLERANCE:
        return None
    return _create_solution(embedded, iterates)


def _solve_by_elimination(
    embedded: EmbeddedChain, support: Array, max_matrix_work: float, max_operations: float
) -> StationarySolution | None:
    operator = embedded.operator
    fits_in_memory = operator.is_explicit or memory.can_allocate(64 * operator.size**2)
    if operator.matrix_work > max_matrix_work or not fits_in_memory:
        return None
    states = np.flatnonzero(support)
    rates = operator.rates if len(states) == operator.size else operator.rates[states][:, states]
    if (factor := factorize_gth(rates, max_operations=max_operations)) is None:
        return None
    iterate = np.zeros(operator.size)
    iterate[states] = factor.solve_stationary()
    return StationarySolution(_lift_distribution(embedded, iterate), GTH_ROUNDING_ERROR)
