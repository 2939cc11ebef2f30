"""Integration of ODEs with a relative tolerance for every variable, however small.

`solve_trajectory` splits time at the switches of the drift. `ODESolver` advances over one smooth segment.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.forcing import Forcing, Schedule
from ..._utils.arrays import Array
from ..._utils.errors import NotConverged
from . import error_floors
from .lsoda import LSODAIntegrator, Run, StepControl
from .output import format_location
from .underflow import UNDERFLOW_FLOOR, UnderflowMonitor

DEFAULT_TOLERANCE = 1e-10
_ONSET_FRACTION = 1e-4  # of a segment
_MIN_ONSET_DURATION = 1e-9  # relative to the time
_MIN_STEP_LIMIT, _MAX_STEP_LIMIT = 100, 20_000  # between two grid times
_STEP_BUDGET = 100_000  # of a run, at first; a restart costs a stiff system hundreds of steps
_TIME_RESOLUTION = 1e-14  # relative
_INTERNAL_GRID = np.append(2.0 ** np.arange(-20, -4), np.arange(1, 16) / 16)  # fractions of a run
_PROGRESS_CHECK_INTERVAL = 50_000  # evaluations
_MAX_EVALUATIONS = 1e10
_MAX_FAILURE_COUNT = 4  # consecutive runs without progress
_VERIFICATION_TIME_COUNT = 1000
_MAX_VERIFICATION_COUNT = 6
_remaining_evaluations = ContextVar("remaining_evaluations", default=math.inf)


class EvaluationLimitError(NotConverged):
    """The solvers have exceeded the count of `limit_evaluations`."""


@contextmanager
def limit_evaluations(count: float) -> Iterator[None]:
    """Within this context, raise EvaluationLimitError once all solvers together exceed `count` drift evaluations."""
    token = _remaining_evaluations.set(count)
    try:
        yield
    finally:
        _remaining_evaluations.reset(token)


def solve_trajectory(
    drift: CompiledFunction, forcing: Forcing, start: Array, times: Array, tolerance: float = DEFAULT_TOLERANCE
) -> Array:
    """Return the states at `times` from `start` at time 0, shape (variables, times).

    If a forcing term depends on the state or is a callable, it is checked along the solution. The solution is then
    repeated with checkpoints at the pulses that this finds, until it no longer changes.
    """

    def solve_schedule(schedule: Schedule, times: Array, max_step: float = math.inf) -> Array:
        solver = ODESolver(LSODAIntegrator(drift), start, forcing.end, tolerance, max_step)
        path, row = np.empty((len(times), len(drift.roots))), 0
        for begin, end in schedule.segments.tolist():
            first, last = schedule.checkpoints.searchsorted([begin, end])
            next_row = times.searchsorted(end, "right")
            path[row:next_row] = solver.advance_segment(
                begin, end, times[row:next_row], schedule.checkpoints[first:last]
            )
            row = next_row
        path[row:] = solver.state
        return path.T[: len(start)]  # without the switch monitors

    if not (forcing.state_terms and forcing.end):
        return solve_schedule(forcing.schedule, times)
    grid = np.linspace(0, forcing.end, _VERIFICATION_TIME_COUNT + 1)
    all_times, schedule = np.union1d(times, grid), forcing.schedule
    path = solve_schedule(schedule, all_times, grid[1])
    for _ in range(_MAX_VERIFICATION_COUNT):
        states = dict(zip(drift.inputs, path[:, np.searchsorted(all_times, grid)], strict=False))
        previous_schedule, schedule = schedule, forcing.refine_schedule(schedule, grid, states)
        if len(schedule.checkpoints) == len(previous_schedule.checkpoints):
            break
        previous_path, path = path, solve_schedule(schedule, all_times, grid[1])
        if (np.abs(path - previous_path).max(axis=1) <= 1e3 * tolerance * np.abs(path).max(axis=1)).all():
            break
    return path[:, np.searchsorted(all_times, times)]


class ODESolver:
    """The `state` of one trajectory that ends at `final_time`, followed by the switch monitors of its drift.

    The absolute tolerance is negligible by default. Whenever a run of the integrator starts, after a switch or after
    too many steps, it is raised for those variables whose relative error cannot be controlled.
    """

    def __init__(
        self, integrator: LSODAIntegrator, start: Array, final_time: float, tolerance: float, max_step: float = math.inf
    ) -> None:
        start = np.append(start, np.zeros(len(integrator.drift.roots) - len(start)))
        self.integrator, self.state, self.time = integrator, start, 0.0
        self.final_time, self.tolerance, self.max_step = final_time, tolerance, max_step
        self._scales = np.where(start, np.abs(start), np.abs(start[start != 0]).min(initial=1.0))
        self._rounding_floors = np.zeros(len(start))
        self._underflow_monitor = UnderflowMonitor(integrator.evaluate_drift, integrator.drift.inputs[:-1])
        self._max_step_count, self._failure_count, self._min_time_scale = 0, 0, final_time
        self._evaluation_count, self._checked_time, self._is_stalled = 0, 0.0, False
        self._checked_magnitudes = np.full(len(start), math.inf)
        with np.errstate(all="ignore"):
            self.integrator.validate_finite_drift(self.state, 0.0)

    def replace_state(self, values: Array) -> None:
        """Replace the leading entries of `state`, between segments."""
        state = np.append(values, self.state[len(values) :])
        self._underflow_monitor.forget_variables(state != self.state)
        self.state, self._scales = state, np.maximum(self._scales, np.abs(state))

    @np.errstate(all="ignore")
    def advance_segment(self, begin: float, end: float, times: Array, checkpoints: Array) -> Array:
        """Advance `state` from `begin` to `end`, and return a row for each of `times`.

        The drift is evaluated at least once between any two of `checkpoints`. If the integrator stops at a switch,
        `time` is less than `end`, and the later rows are omitted.
        """
        path, t, row = np.empty((len(times), len(self.state))), begin, 0
        max_step, checkpoints = _replace_regular_checkpoints(begin, end, checkpoints)
        max_step = min(max_step, self.max_step)
        grid_size = len(times) + len(checkpoints) + 4
        step_limit = min(_STEP_BUDGET // grid_size, _MAX_STEP_LIMIT)
        self._max_step_count = max(self._max_step_count, _MIN_STEP_LIMIT, step_limit)
        is_interrupted = is_after_onset = False
        while end - t > _TIME_RESOLUTION * end:
            if is_interrupted or self._rounding_floors.any():
                self._update_rounding_floors(t, end, is_interrupted)
            onset = None if is_after_onset else self._find_onset(t, end, is_interrupted)
            floors, stop = onset or (self._rounding_floors, end)
            floors = np.maximum(np.minimum(floors, self.tolerance * self._scales.max()), UNDERFLOW_FLOOR)
            first_step = min(self._min_time_scale * 1e-4**self._failure_count, stop - t) if self._failure_count else 0
            control = StepControl(self.tolerance, floors, self._max_step_count, first_step, max_step)
            earliest = t * (1 + _TIME_RESOLUTION)
            first, last = checkpoints.searchsorted([earliest, stop * (1 - _TIME_RESOLUTION)], "right")
            stops, outputs = (
                np.concatenate([checkpoints[first:last], [stop]]),
                times[row : times.searchsorted(stop, "right")],
            )
            # The step limit applies between grid times. The additional ones leave enough steps for a transient.
            grid = np.sort(np.concatenate([t + (stop - t) * _INTERNAL_GRID, stops, outputs]))
            grid = np.concatenate([[t], grid[grid > earliest]])
            run = self.integrator.integrate_grid(self.state, grid, stops, control, self._scales)
            indices = grid.searchsorted(outputs) * (outputs > earliest)
            states = run.states[indices[indices < len(run.states)]]
            path[row : row + len(states)], row = states, row + len(states)
            self._record_progress(run, t)
            max_error = max(self.tolerance * self._scales.min(), UNDERFLOW_FLOOR)
            self._underflow_monitor.observe_run(grid[: len(run.states)], run.states, max_error)
            self.state, t, is_interrupted, is_after_onset = run.state, run.time, run.time < stop, run.time == stop
            if run.is_stopped:
                self.time = t
                return path[:row]
        path[row:], self.time = self.state, end
        return path

    def _update_rounding_floors(self, t: float, end: float, is_interrupted: bool) -> None:
        drift, previous = self.integrator.evaluate_drift, self._rounding_floors
        rates = error_floors.estimate_relaxation_rates(drift, self.state, t, self._scales)
        time_scales = 1 / np.maximum(rates, 1 / (end - t))
        self._rounding_floors = error_floors.estimate_rounding_floors(drift, self.state, t, time_scales, self.tolerance)
        self._min_time_scale = time_scales.min()
        if is_interrupted and not (self._rounding_floors > 10 * previous).any():  # the steps were necessary
            self._max_step_count = min(4 * self._max_step_count, _MAX_STEP_LIMIT)

    def _find_onset(self, t: float, end: float, is_interrupted: bool) -> tuple[Array, float] | None:
        """If a variable is about to change abruptly, return absolute tolerances and the time until which they apply."""
        drift, state = self.integrator.evaluate_drift, self.state

        def estimate_floors(duration: float) -> tuple[Array, float] | None:
            duration = min(max(duration, _MIN_ONSET_DURATION * t), end - t)
            change = error_floors.predict_change(drift, state, t, duration)
            # No step can locate a jump more precisely than the resolution of time.
            floors = change * max(self.tolerance, 10 * _TIME_RESOLUTION * t / duration)
            error = floors if is_interrupted else change * self.tolerance
            if not (is_abrupt := error > self.tolerance * np.abs(state) + self._rounding_floors).any():
                return None
            return np.where(is_abrupt, floors, self._rounding_floors), min(t + duration, end)

        # An interruption can be due to a switch that is just ahead, and that is reversed soon afterwards.
        for duration in [*([0.0, 1e-7 * t] if is_interrupted and t else []), _ONSET_FRACTION * (end - t)]:
            if onset := estimate_floors(duration):
                # An error must not have time to grow during the onset.
                max_rate = error_floors.estimate_relaxation_rates(drift, state, t, self._scales).max()
                return onset if max_rate * duration <= 0.1 else estimate_floors(0.1 / max_rate)
        return None

    def _record_progress(self, run: Run, begin: float) -> None:
        """Update the counters and the scales. Raise an error if the solver has stalled."""
        self._scales = np.maximum(self._scales, np.abs(run.state))
        self._evaluation_count += run.evaluation_count
        _remaining_evaluations.set(remaining_count := _remaining_evaluations.get() - run.evaluation_count)
        if remaining_count < 0:
            raise EvaluationLimitError
        self._failure_count = self._failure_count + 1 if run.has_failed and run.time <= begin * (1 + 1e-13) else 0
        is_stalled = self._failure_count > _MAX_FAILURE_COUNT
        if self._evaluation_count > _PROGRESS_CHECK_INTERVAL:
            progress, remaining = run.time - self._checked_time, self.final_time - run.time
            is_slow = progress * _MAX_EVALUATIONS < remaining * self._evaluation_count
            # A fast decay needs short steps only until it underflows.
            is_slow &= self._checked_time == 0 or not (np.abs(run.state) < 1e-6 * self._checked_magnitudes).any()
            self._checked_magnitudes = np.minimum(self._checked_magnitudes, np.abs(run.state))
            is_stalled |= is_slow and self._is_stalled
            self._evaluation_count, self._checked_time, self._is_stalled = 0, run.time, is_slow
        if is_stalled:
            raise self._create_stall_error(run.state, run.time)

    def _create_stall_error(self, state: Array, t: float) -> NotConverged:
        names, invalid_point = self.integrator.names, self.integrator.last_invalid_point
        if invalid_point and abs(invalid_point[1] - t) <= 1e-3 * t:
            self.integrator.validate_finite_drift(*invalid_point)
        fastest = int(np.abs(self.integrator.evaluate_drift(state, t) / self._scales)[: len(names)].argmax())
        return NotConverged(
            f"The ODE solver stalled {format_location(names, state.tolist(), t)}: {names[fastest]!r} diverges, "
            "changes too fast for this time span, or chatters at a discontinuity of its drift. Check the signs in "
            "`drift`, shorten `times`, or smooth the discontinuity."
        )


def _replace_regular_checkpoints(begin: float, end: float, checkpoints: Array) -> tuple[float, Array]:
    """Return a maximum step size, and the checkpoints that are closer together. A stop costs several steps."""
    if not len(checkpoints):
        return math.inf, checkpoints
    widths = np.diff(checkpoints, prepend=begin, append=end)
    max_step = widths.mean() / 4
    return max_step, checkpoints[np.minimum(widths[:-1], widths[1:]) < max_step]
