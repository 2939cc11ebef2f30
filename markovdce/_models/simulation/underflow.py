"""Detection of a variable that decays below the range of floating-point numbers, and could then grow back."""

import math
from collections.abc import Sequence

import numpy as np

from ..._utils.arrays import Array
from ..._utils.errors import NotConverged
from .error_floors import Drift

UNDERFLOW_FLOOR = 1e-290  # the smallest absolute tolerance
_MIN_ACCURATE_VALUE = 1e-280
_PERTURBATION = 1e-200
_MAX_OBSERVATION_COUNT = 32  # for each run


class UnderflowMonitor:
    """Bounds the value of the variables that have underflowed, from their linear growth rate along the trajectory."""

    def __init__(self, drift: Drift, names: Sequence[str]) -> None:
        self.drift, self.names = drift, names
        self.was_accurate, self.is_lost = np.zeros(len(names), dtype=bool), np.zeros(len(names), dtype=bool)
        self.log_bound = math.log(_MIN_ACCURATE_VALUE)

    def forget_variables(self, is_assigned: Array) -> None:
        """Discard the history of the variables that were assigned a new value, which may be an exact 0."""
        self.was_accurate, self.is_lost = self.was_accurate & ~is_assigned, self.is_lost & ~is_assigned

    def observe_run(self, times: Array, states: Array, max_error: float) -> None:
        """Process the `states` of one run. Raise NotConverged if a lost variable may exceed `max_error`."""
        is_accurate = np.abs(states) >= _MIN_ACCURATE_VALUE
        was_accurate = np.logical_or.accumulate(is_accurate) | self.was_accurate
        self.was_accurate, has_underflowed = was_accurate[-1], was_accurate & ~is_accurate
        if not (has_underflowed.any() or self.is_lost.any()):
            return
        # For each of equally spaced times, the first row that is not earlier.
        rows = np.unique(times.searchsorted(np.linspace(times[0], times[-1], _MAX_OBSERVATION_COUNT)))
        for row, next_row in zip(rows.tolist(), [*rows[1:].tolist(), rows[-1]], strict=True):
            self.is_lost = has_underflowed[row] | (self.is_lost & (np.abs(states[row]) < math.exp(self.log_bound)))
            rate = self._estimate_growth_rate(states[row], times[row]) if self.is_lost.any() else 0.0
            self.log_bound += max(rate, 0) * (times[next_row] - times[row])
            if not self.is_lost.any():
                self.log_bound = math.log(_MIN_ACCURATE_VALUE)
            elif rate > 0 and self.log_bound > math.log(max_error):
                name = self.names[int(self.is_lost.argmax())]
                raise NotConverged(
                    f"{name!r} falls below {_MIN_ACCURATE_VALUE:g}, where floating-point numbers lose its value, and "
                    f"may grow back by time {times[next_row]:.6g}. Shorten `times`, or use log({name}) as the variable."
                )

    def _estimate_growth_rate(self, state: Array, t: float) -> float:
        """Return the largest real part of the Jacobian's eigenvalues, for the lost variables that have no inflow."""
        state = np.where(self.is_lost, 0.0, state)
        baseline = self.drift(state, t)
        self.is_lost &= np.abs(baseline) < 1e10 * _MIN_ACCURATE_VALUE
        indices, columns = np.flatnonzero(self.is_lost), []
        for index in indices:
            point = state.copy()
            point[index] = _PERTURBATION
            columns.append((self.drift(point, t) - baseline)[indices] / _PERTURBATION)
        if not columns or not np.isfinite(columns).all():
            return 0.0
        return float(np.linalg.eigvals(columns).real.max())
