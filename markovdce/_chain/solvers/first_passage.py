"""First passage to a set of states: the mean hitting time and the hitting distribution.

Both follow from the stationary distribution of a renewal chain, which restarts after each arrival, so they have
the accuracy of the stationary solver. On a large graph of small depth, one backward solve gives the mean sooner.
"""

import math

import numpy as np

from ..._linalg.gth import MAX_DENSE_SIZE, append_sink_state, factorize_gth
from ..._utils import memory
from ..._utils.arrays import Array, Block, scale_rows, sum_rows
from ..._utils.errors import NotConverged
from ..._utils.jit import compile_kernel
from ..._utils.progress import track_progress
from ..communicating_classes import find_closed_classes
from ..operators.base import Operator, to_dense_checked
from ..operators.sparse import SparseGenerator
from ..operators.sparse_sweeps import SparseSweeps
from .absorption_sweeps import absorb_by_sweeps
from .graph_structure import estimate_iteration_cost
from .stationary import solve_stationary_distribution

_MAX_TRANSIENT_PROBABILITY = 1e-17
_MIN_SWEEP_WORK = 2**19  # on a smaller matrix, 200 products take less time than importing numba
_MAX_SHALLOW_PRODUCT_COUNT = 160  # on a deeper graph, elimination can be cheaper than iteration
_MAX_RELATIVE_ERROR = 5e-11
_MAX_ROUND_COUNT = 4


class _RenewalOperator(Operator):
    """`operator` with an additional restart state. Each `goal` state moves to it, and it moves to `start`."""

    def __init__(self, operator: Operator, goal: Array, start: Array):
        self._operator, self._goal, self._start = operator, goal, start
        self.size = operator.size + 1

    def push_forward(self, distributions: Block) -> Array:
        distributions = to_dense_checked(distributions)
        pushed = self._operator.push_forward((distributions[:-1].T * ~self._goal).T)
        pushed = pushed + np.multiply.outer(self._start, distributions[-1])
        return np.concatenate([pushed, [distributions[:-1][self._goal].sum(axis=0)]])

    def pull_back(self, functions: Block) -> Array:
        functions = to_dense_checked(functions)
        expected = np.concatenate([self._operator.pull_back(functions[:-1]), [self._start @ functions[:-1]]])
        expected[:-1][self._goal] = functions[-1]
        return expected

    def get_most_probable_successors(self) -> Array:
        successors = np.where(self._goal, self.size - 1, self._operator.get_most_probable_successors())
        return np.append(successors, self._start.argmax())


def solve_first_passage(operator: Operator, goal: Array, start: Array) -> tuple[float, Array | None]:
    """Return the mean hitting time of the mask `goal` from the distribution `start`, and the hitting distribution.

    Return (inf, None) if `goal` is reached with probability below 1.
    """
    operator = operator.materialize()
    renewal: Operator = _RenewalOperator(operator, goal, start)
    if operator.is_explicit:
        rates = append_sink_state(scale_rows(operator.rates, ~goal * 1.0), goal * 1.0, start)
        rates.eliminate_zeros()
        renewal = SparseGenerator(rates)
    labels = find_closed_classes(renewal).labels
    if labels[-1] < 0:
        return math.inf, None
    probabilities = solve_stationary_distribution(renewal, labels == labels[-1], strict=True).probabilities
    if probabilities[-1] < 1e-280:
        raise NotConverged("The mean hitting time exceeds 1e280, the limit of floating point arithmetic.")
    return float(probabilities[:-1][~goal].sum() / probabilities[-1]), probabilities[:-1] * goal / probabilities[-1]


def solve_hitting_time_iteratively(operator: Operator, goal: Array, start: Array) -> float | None:
    """Return the mean hitting time of the mask `goal`, or None if iteration is unsuitable or cannot verify it.

    The times h solve −Q h = 1 outside `goal`. The inverse of that matrix is nonnegative, so the largest residual
    bounds the relative error of every entry.
    """
    operator = operator.materialize()
    if not operator.is_explicit or operator.size <= MAX_DENSE_SIZE:
        return None
    product_count = estimate_iteration_cost(operator.rates).product_count
    if product_count > _MAX_SHALLOW_PRODUCT_COUNT or not memory.can_allocate(40 * operator.work + 120 * operator.size):
        return None
    rates = scale_rows(operator.rates, ~goal * 1.0)
    sweeps, residual, time, error = SparseSweeps(rates), ~goal * 1.0, 0.0, 1.0
    with np.errstate(all="ignore"):
        for _ in range(_MAX_ROUND_COUNT):
            tolerance = max(0.02 * _MAX_RELATIVE_ERROR / error, 1e-13)
            correction = sweeps.solve_expected_reward(residual, tolerance, product_count)
            compile_kernel(_add_generator_product)(rates.indptr, rates.indices, rates.data, correction, residual)
            time, previous_error, error = time + float(start @ correction), error, float(abs(residual).max())
            if error <= _MAX_RELATIVE_ERROR:
                return time
            if not error < previous_error / 100:
                break
    return None


def _add_generator_product(offsets: Array, successors: Array, rates: Array, values: Array, result: Array) -> None:
    """Add Q `values` to `result`. In this form, rounding error is equivalent to a relative change of each rate."""
    for state in range(len(values)):
        total = 0.0
        for entry in range(offsets[state], offsets[state + 1]):
            total += rates[entry] * (values[successors[entry]] - values[state])
        result[state] += total


def compute_absorption_distribution(operator: Operator, recurrent: Array, start: Array) -> Array:
    """Return the distribution of the first `recurrent` state that is reached from the distribution `start`."""
    if operator.materialize().is_explicit and operator.materialize().work > _MIN_SWEEP_WORK:
        jumps = operator.materialize().get_jump_chain().to_matrix()
        if (distribution := absorb_by_sweeps(jumps, recurrent, start, _MAX_TRANSIENT_PROBABILITY)) is not None:
            return distribution
    elif operator.size > MAX_DENSE_SIZE or not start[~recurrent].any():
        jump_chain, remaining, absorbed = operator.materialize().get_jump_chain(), start, np.zeros_like(start)
        for _ in range(200):
            absorbed += remaining * recurrent
            if (remaining := remaining * ~recurrent).sum() < _MAX_TRANSIENT_PROBABILITY:
                return absorbed
            remaining = jump_chain.push_forward(remaining)
    distribution = solve_first_passage(operator, recurrent, start)[1]
    assert distribution is not None  # every state leads to a closed class
    return distribution


def compute_harmonic_extension(operator: Operator, recurrent: Array, values: Array) -> Array:
    """Return, for each initial state, the expectation of `values` at the first `recurrent` state reached."""
    operator = operator.materialize()
    jump_chain, block = operator.get_jump_chain(), np.column_stack([values * recurrent[:, None], ~recurrent])
    max_steps = 200 if operator.matrix_work < 10**9 else 100_000
    for _ in track_progress(range(max_steps), "Absorbing", max_steps):
        if block[:, -1].max() < _MAX_TRANSIENT_PROBABILITY:
            return block[:, :-1]
        block = np.where(recurrent[:, None], block, jump_chain.pull_back(block))
    transient = np.flatnonzero(~recurrent)
    rows = operator.rates[transient]
    absorption = rows[:, np.flatnonzero(recurrent)]
    factor = factorize_gth(
        append_sink_state(rows[:, transient], sum_rows(absorption)), len(transient), store_upper=True
    )
    if factor is None:
        raise NotConverged(
            f"The {memory.format_count(len(transient))} transient states are absorbed too slowly for iteration, "
            "and elimination does not fit in memory. Use a finite `horizon`."
        )
    rewards = np.pad(np.column_stack([absorption @ values[recurrent], sum_rows(absorption)]), [(0, 1), (0, 0)])
    if is_nonsingular := factor.pivots[:-1].min() > 0:
        block[transient] = factor.solve_expected_reward(rewards)[:-1]
    if not (is_nonsingular and abs(block[transient, -1] - 1).max() < 1e-9):  # absorption must have probability 1
        raise NotConverged(
            "The probability of leaving some transient states underflows in floating point arithmetic, so their "
            "absorption probabilities cannot be computed. Use a finite `horizon`."
        )
    return block[:, :-1]
