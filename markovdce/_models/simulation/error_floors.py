"""Absolute tolerances for the variables whose relative error cannot be controlled.

This happens while a variable rises abruptly from 0, and when its drift consists of rounding errors.
"""

from collections.abc import Callable

import numpy as np

from ..._utils.arrays import Array

type Drift = Callable[[Array, float], Array]

_DIFFERENCE_ORDER = 8


def predict_change(drift: Drift, state: Array, t: float, duration: float) -> Array:
    """Return the order of magnitude of the change of each variable in the next `duration`, which must be short.

    Picard iteration carries the change along a chain of variables that start at 0.
    """
    change = duration * drift(state, t)
    is_rising = np.zeros(len(state), dtype=bool)
    while True:
        trial = duration * drift(state + change, t + duration)
        is_larger = (np.abs(trial) > 2 * np.abs(change)) & ~is_rising
        change = np.where(is_larger, trial, change)
        if not (is_larger & (np.abs(change) > np.abs(state))).any():
            return np.abs(change)
        is_rising |= is_larger


def estimate_relaxation_rates(drift: Drift, state: Array, t: float, scales: Array) -> Array:
    """Return the magnitude of each diagonal entry of the Jacobian, or 0 where it is undefined."""
    baseline, rates = drift(state, t), np.zeros(len(state))
    for index, increment in enumerate(1e-6 * np.where(np.abs(state) > 1e-290, state, 1e-6 * scales)):
        point = state.copy()
        point[index] += increment
        rates[index] = abs((drift(point, t)[index] - baseline[index]) / increment)
    return np.where(np.isfinite(rates), rates, 0.0)


def estimate_rounding_floors(drift: Drift, state: Array, t: float, time_scales: Array, tolerance: float) -> Array:
    """Return the rounding error that each variable accumulates in its time scale, or 0 if it is within `tolerance`.

    High-order differences along a line measure the rounding error of the drift (Moré and Wild 2011), amplified about
    100 times. The smaller of two opposite directions is used, because one of them may cross a discontinuity.
    """
    direction, errors = 1e-3 * state * np.linspace(0.6, 1, len(state)), []
    for sign in (1, -1):
        values = [drift(state + sign * k * direction, t * (1 + 1e-13 * k)) for k in range(1, _DIFFERENCE_ORDER + 4)]
        errors.append(np.abs(np.diff(values, _DIFFERENCE_ORDER, axis=0)).max(axis=0))
    floors = np.fmin(*errors) * time_scales
    return np.where(floors > tolerance * (np.abs(state) + np.abs(drift(state, t)) * time_scales), floors, 0.0)
