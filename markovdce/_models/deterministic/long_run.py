"""The time that a trajectory takes to converge, and the time scales of a model."""

import math
from collections.abc import Sequence

import numpy as np

from ..._symbolic.expressions import TIME, Expression, iter_nodes
from ..._symbolic.intervals import evaluate_intervals
from ..._utils.arrays import Array
from ..._utils.errors import InputError, NotConverged, Undefined
from ..simulation.ode_solver import EvaluationLimitError, limit_evaluations
from .problem import InitialValueProblem, compute_scales

_SOLVER_TOLERANCE = 1e-10
_MAX_RELATIVE_CHANGE = 1e-8  # of a converged variable, relative to its largest magnitude
_MIN_RELATIVE_RATE = 1e-13  # a smaller eigenvalue is a rounding error of 0
_GROWTH_FACTOR, _SAMPLE_COUNT = 4, 257
_MIN_REVERSAL_COUNT, _MIN_AMPLITUDE_RATIO = 60, 0.99  # of a sustained oscillation, between the halves of a window
_VERIFICATION_FACTOR = 1000  # a converged state must also be constant for this multiple of the time
_MAX_TIME_RATIO, _MAX_STEP_COUNT = 1e14, 2**20
_CANDIDATE_TIMES, _MAX_TIME = 2.0 ** np.arange(-60, 61), 1e100
_MAX_EVALUATION_COUNT, _MAX_EVENT_EVALUATION_COUNT = 1e7, 1e6  # each takes about a minute at most
_HINT = "Use `simulate`, or effects at a finite `horizon`."


def compute_relaxation_rates(problem: InitialValueProblem, state: Array) -> Array:
    """Return the magnitudes of the nonzero eigenvalues of the Jacobian at `state`, in increasing order."""
    matrix = problem.jacobian.evaluate_matrix(state)
    rates = np.sort(np.abs(np.linalg.eigvals(np.where(np.isfinite(matrix), matrix, 0))))
    return rates[rates > _MIN_RELATIVE_RATE * rates.max(initial=0)]


def find_autonomy_time(formulas: Sequence[Expression]) -> float:
    """Return a time after which `formulas` no longer depend on `t`, as after the last of some doses, or inf."""
    timed, stateful, candidates = set[Expression](), set[Expression](), set(formulas)
    for node in iter_nodes(formulas):  # arguments come first
        is_time = node.kind == "symbol" and node.value == TIME
        if is_time or not timed.isdisjoint(node.arguments):
            timed.add(node)
        if (node.kind == "symbol" and not is_time) or not stateful.isdisjoint(node.arguments):
            stateful.add(node)
            candidates.update(node.arguments)
    if not (terms := list(candidates & (timed - stateful))):  # the largest that depend on time alone
        return 0.0
    bounds = evaluate_intervals(terms, {TIME: (_CANDIDATE_TIMES, _MAX_TIME)})
    return float(_CANDIDATE_TIMES[(bounds.lower == bounds.upper).all(axis=0)].min(initial=math.inf))


def _find_last_input_time(problem: InitialValueProblem) -> float:
    """Return a time after which only the state determines the equations and the events."""
    events = problem.events
    if any(event.delay.names for event in events) or getattr(problem.model, "amount_equations", None):
        raise Undefined(f"A compartment jumps or an event has a variable delay, so the long run is unknown. {_HINT}")
    time = find_autonomy_time([*problem.model.compiled.rhs, *(event.trigger for event in events)])
    if time == math.inf:
        raise Undefined(f"The equations or events depend on the time `t`, so the long run is unknown. {_HINT}")
    return time + sum(event.delay.value for event in events)


def find_convergence_time(problem: InitialValueProblem) -> float:
    """Return a time after which the trajectory is constant. Raise Undefined if it oscillates or keeps changing."""
    if not problem.variables:
        return 1.0
    max_count = _MAX_EVENT_EVALUATION_COUNT if problem.events else _MAX_EVALUATION_COUNT
    try:
        with limit_evaluations(max_count):
            return _search_convergence_time(problem, _find_last_input_time(problem))
    except EvaluationLimitError:
        raise NotConverged(
            f"No steady state was confirmed in {max_count:.0e} evaluations of the drift. The model may oscillate, or "
            f"keep triggering events. {_HINT}"
        ) from None
    except InputError as error:  # the drift has become infinite or NaN
        raise Undefined(f"The model reaches no steady state from its start. {error}") from None


def _search_convergence_time(problem: InitialValueProblem, input_time: float) -> float:
    continuous, can_restart = problem.model.continuous, not (input_time or problem.events)
    time = 16 / (compute_relaxation_rates(problem, problem.start).max(initial=0) or 1) if continuous else 512.0
    time = max(time, _GROWTH_FACTOR * input_time)
    max_time, scales = time * _MAX_TIME_RATIO if continuous else _MAX_STEP_COUNT, np.abs(problem.start)
    state, elapsed = problem.start, 0.0
    while True:
        # The consecutive last steps of a map reveal a cycle whose period divides the sampling interval.
        times = np.linspace(time / 2, time, _SAMPLE_COUNT)
        times = times if continuous else np.union1d(times, time - np.arange(_SAMPLE_COUNT))
        path = problem.solve_states(times - elapsed, _SOLVER_TOLERANCE, state)
        state, elapsed = (path[:, -1], time) if can_restart else (state, elapsed)
        scales = np.maximum(scales, np.abs(path).max(axis=1))
        max_changes = _MAX_RELATIVE_CHANGE * compute_scales(scales[:, None])
        changes = np.ptp(path, axis=1) / max_changes
        if changes.max() <= 1:
            later_time = time * (_VERIFICATION_FACTOR if continuous else _GROWTH_FACTOR)
            later = problem.solve_states(np.array([later_time]), _SOLVER_TOLERANCE, state)[:, 0]
            if (changes := np.abs(later - path[:, -1]) / (10 * max_changes)).max() <= 1:
                return time
        else:
            _validate_not_oscillating(problem, times, path, 100 * max_changes)
        if (time := time * _GROWTH_FACTOR) > max_time:
            index = int(changes.argmax())
            raise Undefined(
                f"The model reaches no steady state from its start: {problem.variables[index]!r} is "
                f"{path[index, -1]:.3g} and still changes at time {times[-1]:.3g}. {_HINT}"
            )


def _validate_not_oscillating(problem: InitialValueProblem, times: Array, path: Array, min_amplitudes: Array) -> None:
    steps = np.diff(path)
    signs = np.sign(steps) * (np.abs(steps) > min_amplitudes[:, None])
    first, second = (np.ptp(half, axis=1) for half in np.array_split(path, 2, axis=1))
    reversal_counts = np.array([np.count_nonzero(np.diff(row[row != 0])) for row in signs])
    is_sustained = (reversal_counts >= _MIN_REVERSAL_COUNT) & (second >= _MIN_AMPLITUDE_RATIO * first)
    if is_sustained.any():
        index = int(is_sustained.argmax())
        raise Undefined(
            f"The model oscillates instead of reaching a steady state: {problem.variables[index]!r} still varies "
            f"between {path[index].min():.3g} and {path[index].max():.3g} at time {times[-1]:.3g}. {_HINT}"
        )
