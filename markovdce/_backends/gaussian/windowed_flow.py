"""The windowed flow to one target variable for finite windows, by quadrature of the exact densities.

Lengths are measured from the mean of the target's initial value x, in units of its standard deviation.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from ..._models.linear.gaussian import compute_row_norms, orthonormalize_rows, project_out
from ..._utils.arrays import Array
from ..._utils.errors import NotConverged, Undefined

_FLOW_FLOOR = 1e-7  # nats


class QuadratureResult(NamedTuple):
    """The value of an integral and an estimate of its error."""

    value: float
    error: float


def _create_normal_rule(count: int) -> tuple[Array, Array]:
    nodes = np.linspace(-7.5, 7.5, count)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


def _create_tanh_sinh_rule(count: int) -> tuple[Array, Array]:
    """Return the nodes and weights of the tanh-sinh rule on [0, 1], which resolves steep endpoint behaviour."""
    steps = np.linspace(-2.9, 2.9, count)
    inner = math.pi * np.sinh(steps)
    weights = np.cosh(steps) / np.cosh(inner / 2) ** 2
    return special.expit(inner), weights / weights.sum()


def _compute_log_probability(low: Array, high: Array) -> Array:
    """Return ln(Φ(high) − Φ(low)), accurately also in the tails."""
    top, bottom = special.log_ndtr(np.minimum(high, -low)), special.log_ndtr(np.minimum(low, -high))
    return top + np.log(np.maximum(-np.expm1(bottom - top), 1e-300))


class _WindowedEnsemble(NamedTuple):
    """The distribution of `coefficient` x + `shift` + `noise` ε, for x ~ N(0, 1) truncated to `centre` ± `width`."""

    coefficient: float
    shift: Array
    noise: float
    centre: float
    width: float

    def compute_surprisal(self, points: Array) -> Array:
        points = points - self.shift
        if self.width == 0:
            return ((points - self.coefficient * self.centre) / self.noise) ** 2 / 2 + math.log(self.noise)
        std, ends = math.hypot(self.coefficient, self.noise), (self.centre - self.width, self.centre + self.width)
        log_probability = _compute_log_probability(
            *((end - self.coefficient * points / std**2) * std / self.noise for end in ends)
        )
        return (points / std) ** 2 / 2 + math.log(std) - log_probability

    def compute_window_entropy(self, window: float, count: int) -> Array:
        """Return the mean surprisal within `window` of the centre, up to a constant common to both ensembles."""
        if window == 0:
            return self.compute_surprisal(np.array(self.centre))[:, 0]
        ends = np.clip(self.centre + np.array([-self.width, self.width]), -17, 17)
        breakpoints = self.shift + np.sort(self.coefficient * np.array([*ends, np.clip(0, *ends)]))
        low, high = self.centre - window, self.centre + window
        breakpoints = np.clip(breakpoints, low, high)
        radius = 9 * self.noise + (9 * abs(self.coefficient) if self.width > 9 else 0)
        breakpoints = np.hstack(
            [np.maximum(breakpoints[:, :1] - radius, low), breakpoints, np.minimum(breakpoints[:, 2:] + radius, high)]
        )
        (nodes, weights), lengths = _create_tanh_sinh_rule(count), np.diff(breakpoints)[:, :, None]
        surprisal = self.compute_surprisal((breakpoints[:, :-1, None] + lengths * nodes).reshape(len(breakpoints), -1))
        probabilities = (lengths * weights).reshape(len(breakpoints), -1) * np.exp(
            surprisal.min(axis=1, keepdims=True) - surprisal
        )
        return (probabilities * surprisal).sum(axis=1) / probabilities.sum(axis=1)


def integrate_windowed_flow(
    initial: Array,
    base: Array,
    update: Array,
    mean_shift: float,
    initial_window: float,
    distinction_window: float,
    tolerance: float,
) -> QuadratureResult:
    """Compute the windowed flow at a finite horizon.

    `initial`, `base` and `update` are the covariance factors of x, of its future with the source fixed, and of the
    source's contribution to that future. `mean_shift` is the change of the target's mean over the horizon.
    """
    axis = orthonormalize_rows(np.pad(initial, (0, len(base) - len(initial)))[None]).axes
    unit = float(compute_row_norms(initial) or compute_row_norms(base) or 1)
    coefficients = [float((axis @ rows).sum()) / unit for rows in (base + update, base, update)]
    noises = [float(compute_row_norms(project_out(rows, axis))) / unit for rows in (base + update, base, update)]
    if not noises[0] or not noises[1]:
        raise Undefined("Finite windows require noise to reach the target within `horizon`. Increase `horizon`.")
    offset, width = mean_shift / unit, initial_window / unit
    previous_value = math.inf
    for count in (17, 25, 37, 55, 83, 125, 187, 281):
        (nodes, weights), value = _create_normal_rule(count), 0.0
        for centre, weight in zip(nodes * len(axis), weights, strict=True):
            shifts = np.array([[offset]]), offset + (coefficients[2] * centre + noises[2] * nodes)[:, None]
            free, intervened = (
                _WindowedEnsemble(coefficient, shift, noise, centre, width).compute_window_entropy(
                    distinction_window / unit, count + 10
                )
                for coefficient, shift, noise in zip(coefficients, shifts, noises, strict=False)
            )
            value += weight * (free[0] - weights @ intervened)
        error, previous_value = abs(value - previous_value) + 1e-14, value
        if error <= tolerance * max(abs(value), _FLOW_FLOOR) / 4:
            return QuadratureResult(value, error)
    raise NotConverged(f"The windowed flow converged only to {value:.6g} ± {error:.1g} nats. Increase `tolerance`.")


def integrate_windowed_rate(liang_kleeman: float, window: float, has_equal_windows: bool) -> QuadratureResult:
    """Compute the rate of the windowed flow, for a distinction window no wider than the initial window.

    Averaged over its values, fixing the source changes the density ρ at the rate l ∂[ρ (x − centre)], where l is
    `liang_kleeman`. If the two windows are equal, diffusion halves the density at their edges instantaneously.
    """
    values = []
    for count in (201, 301):
        (centres, weights), (nodes, node_weights) = _create_normal_rule(count), _create_tanh_sinh_rule(count)
        ends = np.clip(centres[:, None] + [-window, window], -12, 12)
        x = ends[:, :1] + np.diff(ends) * nodes
        probabilities = np.diff(ends) * node_weights * np.exp(-(x**2) / 2)
        total = probabilities.sum(axis=1, keepdims=True)
        second_moment = (probabilities * x**2).sum(axis=1, keepdims=True) / total
        terms = (probabilities / total * (1 - x * (x - centres[:, None])) * (1 + (second_moment - x**2) / 2)).sum(
            axis=1
        )
        if has_equal_windows:
            edges = np.exp(-(ends**2) / 2) / total * ((second_moment - ends**2) / 2 + math.log(2))
            terms -= window / 2 * edges.sum(axis=1)
        values.append(liang_kleeman * float(weights @ terms))
    return QuadratureResult(values[1], abs(values[1] - values[0]) + 1e-12 * abs(liang_kleeman))
