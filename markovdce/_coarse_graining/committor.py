"""The probability of reaching one set of states before another."""

import math

import numpy as np
from scipy import sparse

from .._chain import MarkovChain
from .._chain.approximation.chain import ApproximateChain
from .._chain.approximation.lumped_chain import LumpedChain
from .._chain.approximation.measurements import ArrayWithError
from .._chain.approximation.regridding import translate_event
from .._chain.operators.base import Operator
from .._chain.solvers.absorbing_sets import build_absorbing_chain
from .._core.state_space import StateSpace, Values
from .._linalg.gth import MAX_DENSE_SIZE, append_sink_state, factorize_gth
from .._utils import memory
from .._utils.arrays import Array, Sparse, get_entry_rows
from .._utils.errors import InputError, NotConverged
from .validation import validate_chain

_ELIMINATION_BUDGET = 3e10  # multiplications, above which iteration is tried first
_MAX_MATRIX_WORK = 10**11
_ITERATION_TOLERANCE = 1e-9  # the bound on the absolute error of an iterative solution


def compute_committor(chain: MarkovChain, start: Values, goal: Values) -> Array:
    r"""Compute, for each state, the probability that the chain reaches `goal` before `start`.

    The committor :math:`q` is 0 on `start` and 1 on `goal`. Elsewhere it satisfies :math:`Pq = q` or, in continuous
    time, :math:`Qq = 0`. It is 0 in a state that cannot reach `goal`.

    Parameters
    ----------
    chain : MarkovChain
        The chain.
    start, goal : mapping
        Two disjoint sets of states. Each has a label, an `Interval` or a list of these for some variables. On a chain
        from `discretize`, the bound of an `Interval` can lie inside a cell.

    Returns
    -------
    numpy.ndarray
        An array with one axis for each variable, followed by one for each lagged value that the state includes. It is
        NaN for a combination of labels that is not a state. On a chain from `discretize`, `estimate_chain` or
        `lump_states`, its attribute ``error`` covers the error of every entry.

    Raises
    ------
    InputError
        If a set is empty, or the sets overlap.

    Examples
    --------
    >>> import markovdce as md
    >>> walk = md.MarkovChain([[0, 1, 0], [0.25, 0, 0.75], [0, 1, 0]], {"x": 3})
    >>> md.compute_committor(walk, start={"x": 0}, goal={"x": 2})
    array([0.  , 0.75, 1.  ])
    """
    space = validate_chain(chain).space
    space.require_memory(24, "A committor")
    committor = _solve_on_states(chain, start, goal)[0]
    array = _scatter_to_axes(space, committor)
    if not isinstance(chain, ApproximateChain) or chain.companions is None:
        return array
    start, goal = dict(start), dict(goal)
    return ArrayWithError(array, lambda: _estimate_error(chain, committor, start, goal))


def _scatter_to_axes(space: StateSpace, values: Array) -> Array:
    if space.codes is None:
        return values.reshape(space.shape)
    memory.require_bytes(8 * math.prod(space.shape), f"An array of shape {space.shape}")
    array = np.full(space.shape, math.nan)
    array[tuple(space.codes.T)] = values
    return array


def _solve_on_states(chain: MarkovChain, start: Values, goal: Values) -> tuple[Array, Array]:
    """Return the committor, and its continuation into the two sets, which can be interpolated near a boundary."""
    operator, weights, members = build_absorbing_chain(chain.space, chain.operator, [start, goal])
    for name, event, column in zip(("start", "goal"), (start, goal), weights.T, strict=True):
        if not column.any():
            raise InputError(f"`{name}` is {dict(event)}, which matches no state of the chain.")
    if (is_shared := weights.sum(axis=1) > 1 + 1e-8).any():
        state = chain.space.get_state_labels(int(is_shared.argmax()))
        raise InputError(f"`start` and `goal` both contain {state}. Make them disjoint.")
    solution = _solve_committor(operator.materialize(), *members.T)
    if not chain.continuous:
        extended = operator.pull_back(solution)[: chain.size]
    elif operator is chain.operator:
        extended = solution
    else:  # each rate across a boundary was increased so as to extrapolate linearly
        rates = chain.operator.rates
        excess = operator.rates.data / np.maximum(rates.data, 1e-300) - 1
        changes = (solution[rates.indices] - solution[get_entry_rows(rates)]) * excess
        counts = np.bincount(rates.indices, excess > 0, chain.size)
        extended = solution + np.bincount(rates.indices, changes * (excess > 0), chain.size) / np.maximum(counts, 1)
    return np.where(weights.max(axis=1) > 0.5, weights.argmax(axis=1), solution[: chain.size]), extended


def _solve_committor(operator: Operator, start: Array, goal: Array) -> Array:
    committor = None
    if operator.is_explicit or operator.size <= MAX_DENSE_SIZE:
        committor = _solve_by_elimination(operator.rates, start, goal, _ELIMINATION_BUDGET)
    if committor is None:
        committor = _solve_by_iteration(operator.get_jump_chain(), start, goal)
    if committor is None and operator.matrix_work <= _MAX_MATRIX_WORK:
        committor = _solve_by_elimination(operator.rates, start, goal, math.inf)
    if committor is None:
        raise NotConverged(
            f"On these {memory.format_count(operator.size)} states, `start` and `goal` are reached too slowly for "
            "iteration, and elimination does not fit in memory. Use larger sets, or a smaller chain."
        )
    return committor.clip(0, 1)


def _solve_by_elimination(rates: Sparse, start: Array, goal: Array, max_operations: float) -> Array | None:
    """Return the committor with a small relative error in every entry, or None if that exceeds the budget."""
    committor, free = goal * 1.0, np.flatnonzero(_find_connected_states(rates, ~start & ~goal, goal))
    if not len(free):
        return committor
    rows, is_absorbing = rates[free], np.ones(len(goal))
    is_absorbing[free] = 0
    extended = append_sink_state(rows[:, free], rows @ is_absorbing)
    if (factor := factorize_gth(extended, len(free), max_operations=max_operations, store_upper=True)) is None:
        return None
    if not factor.pivots[:-1].min() > 1e-290:
        raise NotConverged(
            "From some states, the probability of reaching `start` or `goal` before returning is below 1e-290, the "
            "limit of floating point arithmetic. Add those states to one of the sets, or lower the barrier around them."
        )
    committor[free] = factor.solve_expected_reward(np.append(rows @ committor, 0))[:-1]
    return committor


def _find_connected_states(rates: Sparse, is_free: Array, goal: Array) -> Array:
    """Return the mask of the free states from which a path through free states leads to `goal`."""
    from scipy.sparse.csgraph import breadth_first_order

    graph = append_sink_state(sparse.diags_array(is_free * 1.0) @ rates, goal * 1.0)
    graph.eliminate_zeros()
    is_connected = np.zeros(len(goal) + 1, dtype=bool)
    is_connected[breadth_first_order(graph.T, len(goal), return_predecessors=False)] = True
    return is_connected[:-1] & is_free


def _solve_by_iteration(jump_chain: Operator, start: Array, goal: Array) -> Array | None:
    """Return the committor, or None unless the residual times the longest mean absorption time proves it accurate."""
    from scipy.sparse.linalg import LinearOperator, gcrotmk

    memory.require_bytes(8 * 80 * jump_chain.size, "A committor")
    is_free = ~start & ~goal
    if jump_chain.is_explicit:
        is_free = _find_connected_states(jump_chain.rates, is_free, goal)

    def apply(values: Array) -> Array:
        return values - is_free * jump_chain.pull_back(is_free * values)

    def solve(rhs: Array, tolerance: float) -> tuple[Array, float]:
        operator = LinearOperator((len(rhs),) * 2, apply, dtype=float)
        solution = gcrotmk(operator, rhs, rtol=tolerance, maxiter=100, m=20, k=10)[0]
        return solution, float(abs(apply(solution) - rhs).max())

    times, residual = solve(is_free * 1.0, 0.1 / math.sqrt(len(goal)))
    if not residual < 0.5:
        return None
    committor, committor_residual = solve(is_free * jump_chain.pull_back(goal * 1.0), 1e-14)
    is_accurate = committor_residual * times.max() / (1 - residual) < _ITERATION_TOLERANCE
    return committor * is_free + goal if is_accurate else None


def _estimate_error(chain: ApproximateChain, committor: Array, start: Values, goal: Values) -> float:
    space, companions = chain.space, chain.companions
    assert companions is not None
    is_free = np.maximum(space.match_states(start), space.match_states(goal)) <= 0.5

    def compute_on_companion(other: MarkovChain, _: int) -> Array:
        if isinstance(chain, LumpedChain):
            masks = (chain.reference.find_fine_states(event) for event in (start, goal))
            values = chain.reference.average_over_groups(_solve_committor(other.operator.materialize(), *masks), space)
        elif companions.is_grid:
            events = (translate_event(space, event, companions.intervened_variables) for event in (start, goal))
            values = _interpolate_to(space, other.space, _solve_on_states(other, *events)[1])
        else:
            values = np.append(_solve_on_states(other, start, goal)[0], math.nan)[other.space.locate_states(space)]
        return np.where(is_free & ~np.isnan(values), values, committor)[None]

    error = float(chain.estimate_errors(committor[None], compute_on_companion, is_local=True)[0])
    # The boundaries lie at other positions within the cells of each grid, so the convergence is irregular.
    return min(2 * error if companions.is_grid else error, 1.0)


def _interpolate_to(space: StateSpace, grid: StateSpace, values: Array) -> Array:
    """Interpolate `values` on `grid` linearly to the states of `space`. The result is NaN next to a missing state."""
    from scipy.ndimage import map_coordinates

    positions = []
    for name in grid.names:
        occupied = np.unique(grid.get_column(name))  # one cell, if the variable is fixed
        position = np.interp(space.labels[name], np.take(grid.labels[name], occupied), np.arange(len(occupied)))
        positions.append(position[space.get_column(name)])
    array = _scatter_to_axes(grid, values)[np.ix_(*(np.unique(grid.get_column(name)) for name in grid.names))]
    return map_coordinates(array, positions, order=1, mode="nearest")
