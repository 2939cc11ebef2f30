"""Derivatives of the state with respect to initial values, for all sources in one solution."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..._symbolic.forcing import Forcing, Schedule
from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import NotConverged
from ..simulation.event_solver import EventLog
from ..simulation.events import TIME_RESOLUTION
from ..simulation.stopping import Crossing
from .problem import InitialValueProblem
from .saltation import SensitivityJumps
from .variational import VariationalEquations

_LOG_TOLERANCE = 1e-12  # of the solution that locates the switches and the events
_MIN_RELATIVE_JUMP = 1e-10  # of the drift, relative to a variable's scale over the last time
_WORK_ARRAY_COUNT = 40  # of the solver, each with an entry for each variable and source


class Sensitivities(NamedTuple):
    states: Array  # (times, variables)
    derivatives: Array  # (times, variables, sources)
    is_undefined: Array  # for each source, whether its derivatives may not exist, so that they are not valid


class SensitivityProblem:
    """The derivatives at increasing `times` with respect to the variables with the indices `sources`.

    `scales` are the magnitudes of the variables.
    """

    def __init__(self, problem: InitialValueProblem, sources: Sequence[int], times: Array, scales: Array) -> None:
        size = len(problem.variables)
        byte_count = 8 * size * (len(sources) + 1) * (_WORK_ARRAY_COUNT + 8 * len(times))
        memory.require_bytes(byte_count, "The sensitivity equations", "Name fewer variables in `source`.")
        self.problem, self.times = problem, times
        self._initial = np.vstack([problem.start, np.equal.outer(sources, np.arange(size))])
        self._weights = scales / np.append(1, scales[list(sources)])[:, None]

    @np.errstate(all="ignore")
    def solve_equations(self, tolerance: float) -> Sensitivities | None:
        """Return the solution at this tolerance of the solver, or None on failure."""
        if not self.problem.model.continuous:
            path = _iterate_map(self.problem, self._initial, self.times, tolerance)
            is_undefined = np.zeros(len(self._initial) - 1, dtype=bool)
        else:
            try:
                path, is_undefined = self._integrate_equations(tolerance)
            except ArithmeticError, ValueError, NotConverged:  # the last if the state slides along a switch
                return None
        solution = Sensitivities(path[:, 0], path[:, 1:].transpose(0, 2, 1), is_undefined)
        return solution if np.isfinite(path).all() else None

    @cached_property
    def _log(self) -> EventLog:
        return self.problem.log_events(self.times, _LOG_TOLERANCE)

    @cached_property
    def _schedule(self) -> Schedule:
        return Forcing(self.problem.model.compiled.rhs, float(self.times[-1])).schedule

    def _integrate_equations(self, tolerance: float) -> tuple[Array, Array]:
        """Integrate from one entry of the log to the next, where the state is taken from the log."""
        equations = VariationalEquations(self.problem, self._weights, tolerance)
        min_jumps = _MIN_RELATIVE_JUMP * self._weights[0] / self.times[-1]
        jumps = SensitivityJumps(self.problem, self._weights[1:], min_jumps)
        block, t, path = self._initial, 0.0, list[Array]()
        jumps.check_point(block[1:], block[0], t)
        for row_count, entry in [*self._log, (len(self.times), None)]:
            end = (
                self.times[-1] if entry is None else entry.previous_time if isinstance(entry, Crossing) else entry.time
            )
            times = self.times[len(path) : row_count]
            *outputs, block = self._advance_block(equations, block, t, end, times)
            for output, time in zip(outputs, times.tolist(), strict=True):
                jumps.check_point(output[1:], output[0], time)
            path += outputs
            if isinstance(entry, Crossing):
                block = np.vstack([entry.state[: block.shape[1]], jumps.apply_crossing(block[1:], entry)])
            elif entry:
                state = entry.state if entry.new_state is None else entry.new_state
                block = np.vstack([state, jumps.apply_event(block[1:], entry)])
            t = entry.time if entry else end
        # A source without a derivative must not make the solution a failure.
        result = np.array(path)
        result[:, 1:][:, jumps.is_undefined] = 0
        return result, jumps.is_undefined

    def _advance_block(
        self, equations: VariationalEquations, block: Array, first: float, last: float, times: Array
    ) -> list[Array]:
        """Return the blocks at `times`, followed by that at the time `last`, from `block` at the time `first`."""
        (segments, checkpoints), path = self._schedule, list[Array]()
        for begin, end in segments[(segments[:, 1] > first) & (segments[:, 0] < last)].clip(first, last).tolist():
            if end - begin <= TIME_RESOLUTION * end:
                continue
            low, high = begin * (1 + 2 * TIME_RESOLUTION), end * (1 - 2 * TIME_RESOLUTION)
            stops = np.append(checkpoints[(low < checkpoints) & (checkpoints < high)], end)
            outputs = np.maximum(times[len(path) : times.searchsorted(end, "right")], begin)
            grid = np.union1d(np.append(begin, stops), outputs)
            grid = grid[[True, *(later > earlier * (1 + TIME_RESOLUTION) for earlier, later in pairwise(grid))]]
            blocks = equations.integrate_grid(block, grid, stops)
            path.extend(blocks[grid.searchsorted(outputs, "right") - 1])
            block = blocks[-1]
        return path + [block] * (len(times) + 1 - len(path))


def _iterate_map(problem: InitialValueProblem, initial: Array, times: Array, tolerance: float) -> Array:
    block, path, output_steps = initial, [], set(times.tolist())
    for step, state in enumerate(problem.solve_states(np.arange(times[-1] + 1), tolerance).T):
        if step in output_steps:
            path.append(np.vstack([state, block[1:]]))
        block = block @ problem.jacobian.evaluate_matrix(state, step).T
    return np.array(path)
