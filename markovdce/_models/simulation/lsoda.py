"""One run of LSODA, which switches method when the system becomes stiff, at fixed tolerances."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.native.callback import create_callback
from ..._utils.arrays import Array
from .jacobian import get_jacobian
from .output import create_non_finite_error, format_location
from .switch_monitors import MONITOR_PREFIX

_MIN_JACOBIAN_VARIABLE_COUNT = 30  # for fewer variables, finite differences are faster than compiling a Jacobian

type Callback = Callable[[Array, float], ArrayLike]


class StepControl(NamedTuple):
    """The settings of one run. The error of each step is at most `relative` × |state| + `absolute`."""

    relative: float
    absolute: Array
    max_step_count: int  # between two consecutive times of the grid
    first_step: float  # 0 for automatic
    max_step: float


class Run(NamedTuple):
    """The result of one run. It ends before the last time of the grid at the step limit, or if a step fails."""

    states: Array  # one row for each time of the grid that was reached
    time: float
    state: Array  # at `time`
    evaluation_count: int
    has_failed: bool = False
    is_stopped: bool = False  # whether it ends at a switch, which only a `StoppingIntegrator` does


class LSODAIntegrator:
    """Integrates `drift`, whose inputs are the variables, any switch monitors, and time."""

    def __init__(self, drift: CompiledFunction) -> None:
        self.drift, self.callback = drift, create_callback(drift)
        self.names = [name for name in drift.inputs[:-1] if not name.startswith(MONITOR_PREFIX)]
        self.last_invalid_point: tuple[Array, float] | None = None  # the last state and time with a non-finite drift
        self.needs_guards = False
        is_large = len(self.names) >= _MIN_JACOBIAN_VARIABLE_COUNT
        self.jacobian = self._evaluate_jacobian if is_large and not drift.has_callable else None

    def evaluate_drift(self, state: Array, t: float) -> Array:
        """Return the drift at one point. It may be NaN or infinite."""
        try:
            return self.callback(state, float(t)).copy()
        except ArithmeticError, ValueError:
            point = np.append(state, t)[:, None]
        with suppress(TypeError):  # SciPy's special functions do not accept this type
            return self.drift(*point.astype(np.longdouble))[:, 0]  # its range avoids 0/0 in a ratio of tiny powers
        return self.drift(*point)[:, 0]

    def validate_finite_drift(self, state: Array, t: float) -> None:
        """Raise InputError if the drift at this point is NaN or infinite."""
        for name, derivative in zip(self.names, self.evaluate_drift(state, t).tolist(), strict=False):
            if not math.isfinite(derivative):
                location = format_location(self.names, state.tolist(), t)
                raise create_non_finite_error(f"drift of {name!r}", derivative, location)

    def integrate_grid(self, state: Array, grid: Array, stops: Array, control: StepControl, scales: Array) -> Run:
        """Advance `state` from the first time of `grid` to the last. A step ends at each of `stops`, a subset of it.

        `scales` are the typical magnitudes of the variables.
        """
        if not self.needs_guards:  # guards double the run time
            with suppress(ArithmeticError, ValueError):
                if run := self.call_solver(self.callback, self.jacobian, state, grid, stops, control):
                    return run
                if self.jacobian is None and not self.drift.has_callable:
                    # LSODA's difference quotients overflow in a long step if a variable and its tolerance are near 0.
                    self.jacobian = self._evaluate_jacobian
                    return self.integrate_grid(state, grid, stops, control, scales)
            self.needs_guards = True
        run = self.call_solver(self._create_guarded_drift(scales), None, state, grid, stops, control)
        return run or Run(state[None], grid[0], state, 0, has_failed=True)

    def call_solver(
        self, drift: Callback, jacobian: Callback | None, state: Array, grid: Array, stops: Array, control: StepControl
    ) -> Run | None:
        """Return the run, or None if it has no finite last state."""
        return _call_odeint(drift, jacobian, state, grid, stops, control)

    def _evaluate_jacobian(self, state: Array, t: float) -> Array:
        """Return the Jacobian of the drift. It only affects convergence, so an undefined entry can be 0."""
        jacobian = get_jacobian(self.drift, len(self.names))
        entries, rows, columns = jacobian.evaluate_finite_entries(state, t), jacobian.rows, jacobian.columns
        if (magnitudes := np.abs(state)).min() <= 1e-8 * magnitudes.max():
            # A negligible entry could become a pivot, and carry the rounding error of a large variable into a tiny one.
            terms = np.abs(entries * state[columns])
            entries *= (terms >= 1e-8 * np.bincount(rows, terms)[rows]) | (rows == columns)
        self._matrix[rows, columns] = entries
        return self._matrix

    @cached_property
    def _matrix(self) -> Array:
        return np.zeros((len(self.drift.roots),) * 2, order="F")  # LSODA's order

    def _create_guarded_drift(self, scales: Array) -> Callable[[Array, float], Array | Sequence[float]]:
        """Wrap the drift so that it recovers from a non-finite value in a trial step."""
        callback, invalid_count, invalid_time = self.callback, 0, -math.inf

        def evaluate_drift(state: Array, t: float) -> Array | Sequence[float]:
            nonlocal invalid_count, invalid_time
            try:
                if 0 * sum((result := callback(state, t)).tolist()) == 0:
                    return result
            except ArithmeticError, ValueError:
                pass
            # A concentration can be negative within the tolerance, which makes its square root NaN.
            state = np.where((state < 0) & (state > -1e-9 * scales), 0.0, state)
            if np.isfinite(result := self.evaluate_drift(state, t)).all():
                return result
            # The trial step may be too long. A huge derivative makes LSODA retry with a shorter one.
            if t != invalid_time:  # otherwise the state results from that huge derivative
                invalid_count = invalid_count + 1 if abs(t - invalid_time) <= 1e-6 * t else 0
                self.last_invalid_point, invalid_time = (state, t), t
                if invalid_count > 30 or np.abs(state).max() > 1e50:
                    self.validate_finite_drift(state, t)
            return [1e100] * len(state)

        return evaluate_drift


def _call_odeint(
    evaluate_drift: Callback,
    evaluate_jacobian: Callback | None,
    state: Array,
    grid: Array,
    stops: Array,
    control: StepControl,
) -> Run | None:
    from scipy.integrate import ODEintWarning, odeint

    with warnings.catch_warnings(action="ignore", category=ODEintWarning):  # failures are detected from the result
        states, info = odeint(
            evaluate_drift,
            state,
            grid,
            Dfun=evaluate_jacobian and (lambda point, t: np.transpose(evaluate_jacobian(point, t))),
            col_deriv=True,
            rtol=control.relative,
            atol=control.absolute,
            tcrit=stops,
            h0=control.first_step,
            hmax=control.max_step if control.max_step < math.inf else 0,
            mxstep=control.max_step_count,
            full_output=True,
        )
    if "successful" in info["message"]:
        run = Run(states, grid[-1], states[-1], int(info["nfe"][-1]))
    else:
        # The first row that was not reached has the state after the last accepted step. Later rows are uninitialized.
        is_at_limit = np.diff(info["nst"], prepend=0) >= control.max_step_count
        is_reached = info["tcur"] >= grid[1:] * np.where(is_at_limit, 1, 1 - 1e-13)
        row = int(np.argmin(np.append(is_reached[:-1], False)))
        time, has_failed = float(info["tcur"][row]), "Excess work" not in info["message"]
        if "Illegal" in info["message"] or not grid[row] * (1 - 1e-13) <= time <= grid[row + 1]:
            return None
        run = Run(states[: row + 1], time, states[row + 1], int(info["nfe"][row]), has_failed)
    return run if np.isfinite(run.state).all() else None
