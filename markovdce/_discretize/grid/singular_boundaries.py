"""Boundaries at which the noise variance vanishes linearly, as in a square-root diffusion (Feller 1951).

The stationary density is proportional to distance^(α − 1) there, where α = 2 drift / (slope of the variance).
"""

import math
from dataclasses import dataclass, field

import numpy as np

from ..._models.equations.dynamics import Dynamics
from ..._utils.arrays import Array
from .axes import Axis

_MAX_EXPONENT = 4  # for a larger α, the density is smooth enough for uniform cells


def find_singular_boundaries(model: Dynamics, points: Array) -> Array:
    """Return whether the density is singular at the low and at the high bound of each variable, with shape (2, d).

    The other variables range over the typical `points`. An unbounded variable is tested at 0.
    """
    is_singular = np.zeros((2, len(points)), dtype=bool)
    for k, name in enumerate(model.dynamic_variables):
        if not (model.continuous and name in model.compiled.noise_parents[name]):
            continue
        low, high = model.bounds.get(name, (-math.inf, math.inf))
        for end, bound in enumerate((0.0 if math.isinf(low) and np.median(points[k]) > 0 else low, high)):
            if math.isinf(bound):
                continue
            states, offset = points[:, :256].copy(), (1 - 2 * end) * 1e-7 * (abs(points[k] - bound).max() + abs(bound))
            variances = []
            for multiple in (2, 1, 0):
                states[k] = bound + multiple * offset
                variances.append(model.compiled.evaluate_noise_covariance(states)[k, k].mean())
            drifts = model.compiled.evaluate_drift(states)[k] * offset
            inward_drift = np.maximum(drifts, 0).mean() * (bound in (low, high) or drifts.min() >= 0)
            vanishes_linearly = variances[2] < 1e-6 * variances[1] and variances[0] < 3 * variances[1]
            is_singular[end, k] = vanishes_linearly and 0 < 2 * inward_drift < _MAX_EXPONENT * variances[1]
    return is_singular


@dataclass(frozen=True)
class QuadraticAxis(Axis):
    """An axis on which the distance from each finite one of `bounds` grows with the square of the coordinate."""

    bounds: tuple[float, float] = field(kw_only=True)

    @classmethod
    def from_uniform(cls, axis: Axis) -> QuadraticAxis:
        low = 0.0 if math.isfinite(axis.low) else -math.inf
        high = math.inf if math.isinf(axis.high) else math.pi / 2 * math.isfinite(axis.low)
        return cls(axis.name, low, high, bounds=(axis.low, axis.high))

    def to_values(self, s: Array, derivative: int = 0) -> Array:
        low, high = self.bounds
        if math.isfinite(span := high - low):
            return (low + span * np.sin(s) ** 2, span * np.sin(2 * s), 2 * span * np.cos(2 * s))[derivative]
        origin, sign = (low, 1) if math.isfinite(low) else (high, -1)
        return (origin + sign * s**2, 2 * sign * s, np.full(np.shape(s), 2.0 * sign))[derivative]

    def to_coordinates(self, x: Array) -> Array:
        (low, high), x = self.bounds, np.clip(x, *self.bounds)
        if math.isfinite(high - low):
            return np.arcsin(np.sqrt((x - low) / (high - low)))
        return np.sqrt(x - low) if math.isfinite(low) else -np.sqrt(high - x)
