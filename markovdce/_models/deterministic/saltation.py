"""The jumps of the sensitivities at switches and events, including the shift of their times (Hiskens and Pai 2000).

If g(x, t) = 0 at a switch, its time has the derivative τ' = −(∂g/∂x) S / (dg/dt). A formula h that is evaluated at that
time has the derivative (∂h/∂x) (S + f τ') + (∂h/∂t) τ', where f is the drift.
"""

import numpy as np

from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.expressions import TIME
from ..._symbolic.native.callback import create_total_callback
from ..._utils.arrays import Array
from ..simulation.events import EventRecord, PendingEvent
from ..simulation.jacobian import Jacobian
from ..simulation.stopping import Crossing, build_distance
from .problem import InitialValueProblem

_RESOLUTION = 1e-10  # a smaller relative difference is a rounding error


class SensitivityJumps:
    """Updates the derivatives S, shape (sources, variables), whose typical magnitudes are `weights`.

    `is_undefined` marks the sources for which S may be wrong, because they move a state that is on a switch or at a
    singularity of the Jacobian. Their derivative is at most one-sided.
    A change of the drift below `min_jumps` is a kink.
    """

    def __init__(self, problem: InitialValueProblem, weights: Array, min_jumps: Array) -> None:
        self.problem, self.weights, variables = problem, weights, problem.variables
        self.is_undefined, self._min_jumps = np.zeros(len(weights), dtype=bool), min_jumps
        distances = list(map(build_distance, problem.switches))
        self._evaluate_distances = create_total_callback(CompiledFunction(distances, [*variables, TIME]))
        self._evaluate_drift = create_total_callback(problem.model.compiled.drift_function)
        self._distance_jacobian = Jacobian(distances, variables, includes_time=True)
        self._event_jacobians = [
            Jacobian([event.delay, *event.assignments.values()], variables, includes_time=True)
            for event in problem.events
        ]
        self._pending: dict[PendingEvent, tuple[Array, Array]] = {}  # the derivatives of the time and of the values
        # The last time of a switch or an event, its derivatives, and the sources for which they are undefined.
        self._time, self._shifts, self._is_ambiguous = -1.0, np.zeros(len(weights)), self.is_undefined.copy()
        self._is_crossed = np.zeros(len(distances), dtype=bool)

    def check_point(self, derivatives: Array, state: Array, t: float) -> None:
        """Update `is_undefined` for one point of the trajectory."""
        jacobian, is_sensitive = self.problem.jacobian, np.abs(derivatives) > _RESOLUTION * self.weights
        self.is_undefined |= is_sensitive[:, jacobian.columns[~np.isfinite(jacobian.evaluate_entries(state, t))]].any(1)
        gradients = np.nan_to_num(self._distance_jacobian.evaluate_matrix(state, t), posinf=1, neginf=1)
        is_on_switch = np.abs(self._evaluate_distances(state, t)) <= 1e-13 * np.abs(gradients) @ np.abs([*state, t])
        gradients = gradients[is_on_switch & ~(self._is_crossed & (t == self._time)), :-1].T
        self.is_undefined |= (np.abs(derivatives @ gradients) > _RESOLUTION * self.weights @ np.abs(gradients)).any(1)

    def apply_crossing(self, derivatives: Array, crossing: Crossing) -> Array:
        """Return the derivatives after a switch."""
        size = derivatives.shape[1]
        before = self._get_velocity(crossing.previous_state[:size], crossing.previous_time)
        jump = (before - self._get_velocity(crossing.state[:size], crossing.time))[:-1]
        gradients = self._distance_jacobian.evaluate_matrix(crossing.previous_state[:size], crossing.previous_time)
        # A comparison of truth values changes only together with the switches in them.
        gradients = gradients[crossing.has_changed & gradients.any(axis=1)]
        shifts = -(gradients[:, :-1] @ derivatives.T) / (gradients @ before)[:, None]
        self._time, self._is_crossed = crossing.time, crossing.has_changed
        if not (len(shifts) and np.isfinite(shifts).all()):  # the trajectory is tangent to the switch
            self._shifts, self._is_ambiguous = np.zeros(len(derivatives)), np.ones(len(derivatives), dtype=bool)
        else:
            self._shifts, self._is_ambiguous = shifts[0], np.ptp(shifts, axis=0) > 1e-6 * np.abs(shifts[0])
        if (np.abs(jump) > self._min_jumps).any():
            self.is_undefined |= self._is_ambiguous
        return derivatives + np.outer(self._shifts, jump)

    def apply_event(self, derivatives: Array, record: EventRecord) -> Array:
        """Return the derivatives after the triggering or the execution of an event."""
        t, state, item, new_state = record
        self.check_point(derivatives, state, t)
        if new_state is not None:
            self._shifts, values = self._pending.pop(item)
        elif t == self._time:
            self.is_undefined |= self._is_ambiguous
        else:  # the trigger depends on time alone
            self._shifts = np.zeros(len(derivatives))
        if t != self._time:
            self._time, self._is_ambiguous, self._is_crossed = t, self._is_ambiguous & False, self._is_crossed & False
        event, velocity = self.problem.events[item.index], self._get_velocity(state, t)
        totals = np.column_stack([derivatives, np.zeros(len(derivatives))]) + np.outer(self._shifts, velocity)
        changes = totals @ self._event_jacobians[item.index].evaluate_matrix(state, t).T
        if new_state is None:
            self._pending[item] = self._shifts + changes[:, 0], changes[:, 1:]
            return derivatives
        indices = list(map(self.problem.variables.index, event.assignments))
        totals[:, indices] = values if event.uses_trigger_values else changes[:, 1:]
        derivatives = (totals - np.outer(self._shifts, self._get_velocity(new_state, t)))[:, :-1]
        self.check_point(derivatives, new_state, t)
        return derivatives

    def _get_velocity(self, state: Array, t: float) -> Array:
        """Return the time derivatives of the state and of time."""
        return np.append(self._evaluate_drift(state, t), 1.0)
