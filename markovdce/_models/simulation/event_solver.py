"""Integration of an ODE with events.

A trigger that depends on time alone changes between the segments of a schedule. Any other is checked in each step, at
its end and where the trigger is closest to a change. Switch monitors keep the steps short enough to resolve that.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.differentiation import are_affine
from ..._symbolic.expressions import TIME, Expression, apply_operation
from ..._symbolic.forcing import Forcing
from ..._utils.arrays import Array
from ..._utils.errors import NotConverged
from .events import TIME_RESOLUTION, Event, EventQueue, EventRecord
from .lsoda import LSODAIntegrator
from .ode_solver import ODESolver
from .output import format_location
from .stopping import Crossing, StoppingIntegrator, build_distance, compile_switches, list_switches
from .switch_monitors import build_switch_monitors

_MIN_STEP_COUNT = 200  # if a switch depends on the state, or a term on both the state and time
_MAX_CROSSING_COUNT, _MAX_LOGGED_CROSSING_COUNT = 200_000, 2000
_MAX_CHATTER_COUNT, _CHATTER_DURATION = 100, 1e-9  # consecutive crossings, and their spacing relative to the time

type EventLog = list[tuple[int, Crossing | EventRecord]]  # each with the number of outputs that precede it


class _Analysis(NamedTuple):
    monitored_drift: CompiledFunction
    switches: CompiledFunction | None  # None if no switch can change between events
    forcing: Forcing


def _compress_distance(switch: Expression) -> Expression:
    """Return a comparison whose monitor is the fourth root of the distance, so that large distances hide less."""
    return apply_operation("lt", apply_operation("sqrt", apply_operation("abs", build_distance(switch))), 0)


@lru_cache(maxsize=2)
def _analyze_equations(
    drift: CompiledFunction, triggers: tuple[Expression, ...], stops_at_drift_switches: bool, end: float
) -> _Analysis:
    variables, conditions = drift.inputs[:-1], [apply_operation("ne", trigger, 0) for trigger in triggers]
    switches = list_switches(drift.roots * stops_at_drift_switches, triggers)
    changing = {TIME, *(name for name, root in zip(variables, drift.roots, strict=True) if not root.is_constant(0))}
    active = [switch for switch in switches if not switch.names.isdisjoint(changing)]
    # The steps already resolve a distance that is affine in the state.
    is_affine = are_affine(list(map(build_distance, active)), drift.inputs)
    curved = [
        _compress_distance(switch) for switch, is_resolved in zip(active, is_affine, strict=True) if not is_resolved
    ]
    if monitors := build_switch_monitors([*drift.roots, *curved], variables):
        drift = CompiledFunction([*drift.roots, *monitors.values()], [*variables, *monitors, TIME])
    forcing = Forcing([*drift.roots[: len(variables)], *conditions], end)
    return _Analysis(drift, compile_switches(switches, drift) if active else None, forcing)


class EventSolver:
    """One trajectory of `drift` with `events`, which is recorded at increasing `times`.

    With `keeps_log`, it also stops at the switches of the drift, and `log` lists every crossing and event in order.
    """

    def __init__(
        self,
        drift: CompiledFunction,
        events: Sequence[Event],
        times: Array,
        tolerance: float,
        rng: np.random.Generator,
        keeps_log: bool = False,
    ) -> None:
        self.queue, self.times, self.tolerance = EventQueue(events, drift.inputs, rng), times, tolerance
        triggers = tuple(event.trigger for event in events)
        drift, switches, self._forcing = _analyze_equations(drift, triggers, keeps_log, float(times[-1]))
        self.integrator = StoppingIntegrator(drift, switches) if switches else LSODAIntegrator(drift)
        self.log: EventLog = []
        self._keeps_log, self._crossing_count, self._chatter_count = keeps_log, 0, 0
        self._rows: list[Array] = []
        if keeps_log:
            self.queue.record_event = lambda record: self.log.append((len(self._rows), record))

    @np.errstate(all="ignore")
    def solve_trajectory(self, start: Array) -> Array:
        """Return the states from `start`, shape (variables, times). Events precede simultaneous outputs."""
        state, (segments, checkpoints) = self.queue.execute_events(start, 0), self._forcing.schedule
        final_time, previous_end = self._forcing.end, 0.0
        is_limited = self._forcing.state_terms or isinstance(self.integrator, StoppingIntegrator)
        max_step = final_time / _MIN_STEP_COUNT if is_limited else math.inf
        solver = ODESolver(self.integrator, state, final_time, self.tolerance, max_step)
        for t, end in segments.tolist():
            state = self._cross_switch(state, previous_end, t)
            while end - t > TIME_RESOLUTION * end:
                stop = min(end, self.queue.next_time)
                solver.replace_state(state)
                self._advance_solver(solver, t, stop, checkpoints[(t < checkpoints) & (checkpoints < stop)])
                state, t = self.queue.execute_events(solver.state[: len(start)], solver.time), solver.time
            previous_end = end
        self._cross_switch(state, previous_end, final_time)
        return np.transpose(self._rows)

    def _cross_switch(self, state: Array, t: float, end: float) -> Array:
        """Execute the events and record the outputs up to `end`, which is a few rounding errors after `t`."""
        for _ in range(1000):
            state = self.queue.execute_events(state, t)
            self._rows += [state] * (int(self.times.searchsorted(t, "right")) - len(self._rows))
            if t >= end:
                return state
            t = np.nextafter(t, end) if t else end
        return self._cross_switch(state, end, end)

    def _advance_solver(self, solver: ODESolver, t: float, stop: float, checkpoints: Array) -> None:
        """Advance to `stop`, or to an earlier crossing, and record the outputs before that time."""
        integrator, first_row = self.integrator, len(self._rows)
        path = solver.advance_segment(t, stop, self.times[first_row : self.times.searchsorted(stop)], checkpoints)
        row_count = max(self.times.searchsorted(solver.time * (1 - TIME_RESOLUTION)) - first_row, 0)
        self._rows += list(path[:row_count, : len(integrator.names)])
        if not (isinstance(integrator, StoppingIntegrator) and integrator.crossing):
            return
        self.log += [(len(self._rows), integrator.crossing)] * self._keeps_log
        integrator.crossing, self._crossing_count = None, self._crossing_count + 1
        self._chatter_count = self._chatter_count + 1 if solver.time - t <= _CHATTER_DURATION * t else 0
        max_count = _MAX_LOGGED_CROSSING_COUNT if self._keeps_log else _MAX_CROSSING_COUNT
        if self._crossing_count > max_count or self._chatter_count > _MAX_CHATTER_COUNT:
            raise NotConverged(
                f"The ODE solver stalled {format_location(integrator.names, solver.state.tolist(), solver.time)}: a "
                "trigger chatters, or changes too often. Shorten `times`, or use a larger `tolerance`."
            )
