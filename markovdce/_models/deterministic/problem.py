"""The initial value problem of an ODE or of a map without noise."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from ..._symbolic.expressions import Expression
from ..._utils.arguments import is_distribution
from ..._utils.arrays import Array
from ..._utils.errors import Undefined, format_names
from ..equations.dynamics import Dynamics
from ..reactions.event_equations import EventEquations
from ..simulation.event_solver import EventLog, EventSolver
from ..simulation.events import Event
from ..simulation.jacobian import Jacobian, get_jacobian
from ..simulation.stopping import list_switches

_EVENT_ORDER_COUNT = 20  # random orders that must give the same trajectory
_MAP_PERTURBATION_FACTOR = 1e-5  # the relative perturbation of a map's start, per unit of tolerance


class InitialValueProblem:
    """The dynamic variables of `model`, which start at `values` or else at the model's own start."""

    def __init__(self, model: Dynamics, values: Mapping[str, float]) -> None:
        self.model, self.variables, start = model, model.dynamic_variables, model.start | dict(values)
        if missing := [name for name in self.variables if name not in start]:
            raise Undefined(
                f"The model has no noise, so its result depends on its start, and {format_names(missing)} has none. "
                f"Call with_start({{{missing[0]!r}: ...}})."
            )
        if random := [name for name in self.variables if is_distribution(start[name])]:
            raise Undefined(f"The start of {format_names(random)} is random. Give a number with `with_start`.")
        self.start = np.array([start[name] for name in self.variables], dtype=float)

    @cached_property
    def jacobian(self) -> Jacobian:
        """The Jacobian of the drift, or of a map's update including its boundaries."""
        compiled = self.model.compiled
        if self.model.continuous:
            return get_jacobian(compiled.drift_function, len(self.variables))
        updates = map(compiled.confine_expression, self.variables, compiled.rhs, strict=True)
        return Jacobian(list(updates), self.variables)

    @cached_property
    def has_variational_equations(self) -> bool:
        """Whether the derivatives follow from the equations: there is no boundary, callable or jump of a volume."""
        model = self.model
        has_obstacle = model.bounds or model.compiled.drift_function.has_callable if model.continuous else False
        return not (has_obstacle or (isinstance(model, EventEquations) and model.amount_equations))

    @property
    def events(self) -> list[Event]:
        """The events, in terms of `variables`."""
        return self.model.active_events if isinstance(self.model, EventEquations) else []

    @cached_property
    def switches(self) -> list[Expression]:
        """The switches of the drift and of the triggers that depend on the state."""
        return list_switches(self.model.compiled.rhs, [event.trigger for event in self.events])

    def log_events(self, times: Array, tolerance: float) -> EventLog:
        """Return the crossings of `switches` and the events on the trajectory that is recorded at `times`."""
        if not (self.events or self.switches):
            return []
        drift, rng = self.model.compiled.drift_function, np.random.default_rng(0)
        solver = EventSolver(drift, self.events, times, tolerance, rng, keeps_log=True)
        solver.solve_trajectory(self.start)
        return solver.log

    def solve_states(self, times: Array, tolerance: float, start: Array | None = None) -> Array:
        """Return the states at increasing `times`, shape (variables, times), by default from `self.start`.

        A map has only rounding errors. To expose them, `tolerance` perturbs its non-integer initial values.
        """
        start = self.start if start is None else start
        if not (len(start) and (times[-1] or self.model.events)):
            return np.repeat(start[:, None], len(times), axis=1)
        if not self.model.continuous:
            start, times = start * (1 - _MAP_PERTURBATION_FACTOR * tolerance * (start % 1 != 0)), times.astype(int)
        starts = self.model.compiled.apply_boundaries(start[:, None])
        rng = np.random.default_rng(0)
        unused_state = rng.bit_generator.state
        path = self.model.simulate_paths(starts, times, rng, tolerance)[:, 0]
        # Simultaneous events of equal priority are executed in random order, which is harmless if they commute.
        for _ in range(_EVENT_ORDER_COUNT if self.model.events and rng.bit_generator.state != unused_state else 0):
            other = self.model.simulate_paths(starts, times, rng, tolerance)[:, 0]
            if (is_random := np.abs(other - path).max(axis=1) > 100 * tolerance * compute_scales(path)).any():
                raise Undefined(
                    f"{self.variables[is_random.argmax()]!r} depends on the random order of simultaneous events of "
                    "equal priority. Give them different priorities, or use `simulate` with `repetitions`."
                )
        return path


def compute_scales(path: Array) -> Array:
    """Return the largest magnitude in each row of `path`. A row of zeros gets the median of the others."""
    scales = np.abs(np.where(np.isfinite(path), path, 0)).max(axis=1, initial=0)
    return np.where(scales > 0, scales, np.median(scales[scales > 0]) if scales.any() else 1.0)


def create_sample_times(times: Array, continuous: bool) -> Array:
    """Return `times`, 0, and enough times in between to find the magnitude of each variable."""
    samples = times[-1] * np.append(np.linspace(0, 1, 33), 2.0 ** np.arange(-20, -5))
    return np.union1d(times, samples if continuous else samples.round())
