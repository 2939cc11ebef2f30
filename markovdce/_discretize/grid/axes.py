"""Grid axes. Cells are uniform in a coordinate s, and the variable's value x is a monotonic function of s."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ..._models.equations.dynamics import Dynamics
from ..._utils.arrays import Array

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

_KNOTS_PER_STD = 6
_MIN_RADIUS, _MAX_RADIUS = 9, 40  # of a stretched axis, in standard deviations of the stationary distribution


@dataclass(frozen=True)
class Axis:
    """The axis of one variable, with x = curve(s), or x = s if `curve` is None.

    `low` and `high` limit s. They are reflecting boundaries, one period, or the ends of the curve.
    """

    name: str
    low: float = -math.inf
    high: float = math.inf
    periodic: bool = False
    curve: BSpline | None = None

    @property
    def is_reflecting(self) -> bool:
        """Whether the finite limits are reflecting boundaries."""
        return self.curve is None and not self.periodic

    def to_values(self, s: Array, derivative: int = 0) -> Array:
        """Return x(s), or its first or second derivative."""
        if self.curve is not None:
            return self.curve(s, derivative)
        return np.full(np.shape(s), 2.0 - derivative) if derivative else s

    def contains_values(self, x: Array | float) -> Array:
        """Return whether each value lies between the ends of the curve."""
        low, high = (-math.inf, math.inf) if self.curve is None else self.curve([self.low, self.high])
        return np.logical_and(low < x, x < high)

    def to_coordinates(self, x: Array) -> Array:
        """Return s(x), by Newton's method. Values outside the curve's range are clipped to it."""
        if self.curve is None:
            return x
        knots = np.unique(self.curve.t)
        values = self.curve(knots)
        x = np.clip(x, values[0], values[-1])
        s = np.interp(x, values, knots)
        for _ in range(4):
            s = np.clip(s - (self.curve(s) - x) / self.curve(s, 1), self.low, self.high)
        return s


def create_uniform_axes(model: Dynamics) -> list[Axis]:
    limits, unbounded = {**model.bounds, **model.periodic}, (-math.inf, math.inf)
    return [Axis(name, *limits.get(name, unbounded), name in model.periodic) for name in model.dynamic_variables]


def get_axis_limits(axes: Sequence[Axis]) -> Array:
    """Return the low and high limits, with shape (2, d)."""
    return np.array([[axis.low, axis.high] for axis in axes]).T


def transform_to_coordinates(axes: Sequence[Axis], points: Array) -> Array:
    return np.array([axis.to_coordinates(row) for axis, row in zip(axes, points, strict=True)])


def transform_to_values(axes: Sequence[Axis], s: Array, derivative: int = 0) -> Array:
    return np.array([axis.to_values(row, derivative) for axis, row in zip(axes, s, strict=True)])


def stretch_axis(axis: Axis, transform: Callable[[Array], Array], std: float, x: Array, noise: Array) -> Axis:
    """Return `axis` stretched by `transform` if that makes the amplitudes `noise` at `x` more uniform, else `axis`."""
    s = np.arange(-_MAX_RADIUS * _KNOTS_PER_STD, _MAX_RADIUS * _KNOTS_PER_STD + 1) / _KNOTS_PER_STD * std
    with np.errstate(all="ignore"):
        curve = transform(s)
        steps = np.diff(curve)
        is_valid = (steps > 1e-11 * abs(curve[1:])) & (curve[:-1] > axis.low) & (curve[1:] < axis.high)
        is_valid[1:] &= abs(np.log(steps[1:] / steps[:-1])) < 0.5  # otherwise the spline oscillates
    middle = len(s) // 2
    first = middle - int(np.argmin(np.append(is_valid[:middle][::-1], False)))
    last = middle + int(np.argmin(np.append(is_valid[middle:], False)))
    if min(middle - first, last - middle) < _MIN_RADIUS * _KNOTS_PER_STD:
        return axis
    from scipy.interpolate import make_interp_spline

    s, curve = s[first : last + 1], curve[first : last + 1]
    stretched = replace(axis, low=s[0], high=s[-1], curve=make_interp_spline(s, curve, k=9))
    with np.errstate(all="ignore"):
        log_noise_std = np.log(noise / stretched.to_values(stretched.to_coordinates(x), 1)).std()
    return stretched if log_noise_std < 0.7 * np.log(noise).std() else axis


def is_heteroscedastic(noise: Array) -> bool:
    """Return whether the amplitudes `noise` vary enough to justify a stretched axis."""
    return bool((noise > 0).all() and np.log(noise).std() > 0.05)


def create_lamperti_transform(
    amplitude: Callable[[Array], Array], centre: float, lower_bound: float = -math.inf
) -> Callable[[Array], Array]:
    """Return the solution x(s) of dx/ds = amplitude(x) through `centre`, damped to stay above `lower_bound`."""

    def evaluate_damped_amplitude(x: Array) -> Array:
        magnitude = amplitude(x)
        return magnitude / np.hypot(
            1, magnitude / (x - lower_bound) * (centre - lower_bound) / amplitude(np.array([centre])) / 2
        )

    def integrate_curve(s: Array) -> Array:
        step = (s[1] - s[0]) * np.array([-1, 1])
        path = [np.full(2, centre)]
        derivative = amplitude if math.isinf(lower_bound) else evaluate_damped_amplitude
        for _ in range(len(s) // 2):  # Runge-Kutta 4; its error is smooth in s, so it is harmless
            x = path[-1]
            k1 = derivative(x)
            k2 = derivative(x + step * k1 / 2)
            k3 = derivative(x + step * k2 / 2)
            path.append(x + step * (k1 + 2 * k2 + 2 * k3 + derivative(x + step * k3)) / 6)
        down, up = np.transpose(path)
        return np.concatenate([down[:0:-1], up])

    return integrate_curve
