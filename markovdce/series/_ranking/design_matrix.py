"""Mass-action terms, integrated over time and reduced to one Gram matrix for each environment."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import Undefined
from .data import Experiments, Repetition
from .splines import smooth_repetitions

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

# The permitted deviation of the refitted curve from a model's prediction over one repetition: the variance of a
# random walk, in units of the noise. The prediction is an integral of noisy values, so its errors add up.
_PROCESS_NOISE_VARIANCE = 30.0
# Interpolation and a rate law are never exact, so the noise is at least this fraction of the target's range
# in the environment, and at least a smaller fraction of its typical range in all environments.
_MIN_NOISE, _MIN_SHARED_NOISE = 0.02, 0.003
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)  # exact for the product of two cubics


class Design(NamedTuple):
    """With w = (coefficients of the terms, −1), an environment's sum of squared residuals is wᵀ gram w."""

    factors: Array  # two variable indices for each term; the index after the last denotes the constant 1
    grams: Array  # environment by term by term; the target's change comes after the terms
    counts: Array  # the number of target increments in each environment
    duration: float  # the unit of time


def build_design(experiments: Experiments) -> Design:
    environments, target = experiments.environments, experiments.target
    variable_count = len(experiments.names)
    time_courses = [repetition for repetitions in environments for repetition in repetitions]
    size = (variable_count + 1) * (variable_count + 2) // 2 + 1
    memory.require_bytes(
        8 * size * (size * (2 * len(environments) + 2) + 6 * max(len(repetition.times) for repetition in time_courses)),
        f"Comparing {size - 1:,} terms in {len(environments):,} environments",
        "Use fewer variables.",
    )
    ranges = [_compute_range([repetition], target) for repetition in time_courses]
    if not any(ranges):
        raise Undefined(f"{experiments.names[target]!r} never changes within a repetition, so it has no parents.")
    typical_range = np.median(ranges) + 0.01 * max(ranges)
    duration = max(np.ptp(repetition.times) for repetition in time_courses)
    factors = np.column_stack(np.triu_indices(variable_count + 1))[::-1]  # the simplest first
    grams, counts = np.zeros((len(environments), size, size)), np.zeros(len(environments), dtype=int)
    for index, repetitions in enumerate(environments):
        curves, noise = smooth_repetitions(repetitions)
        for repetition, curve in zip(repetitions, curves, strict=True):
            observed_rows = np.flatnonzero(np.isfinite(repetition.values[:, target]))
            integrals = _integrate_terms(curve, repetition.times[: observed_rows[-1] + 1], factors)
            integrals = np.add.reduceat(integrals, observed_rows[:-1])
            changes = np.column_stack([integrals / duration, np.diff(repetition.values[observed_rows, target])])
            grams[index] += _compute_refit_gram(changes, np.diff(repetition.times[observed_rows]) / duration)
            counts[index] += len(changes)
        min_noise = _MIN_NOISE * _compute_range(repetitions, target)
        grams[index] /= noise[target] + (min_noise**2 + (_MIN_SHARED_NOISE * typical_range) ** 2)
    return Design(factors, grams, counts, duration)


def _compute_range(time_courses: list[Repetition], column: int) -> float:
    values = np.concatenate([repetition.values[:, column] for repetition in time_courses])
    return float(np.nanmax(values) - np.nanmin(values))


def _integrate_terms(curve: BSpline, times: Array, factors: Array) -> Array:
    """Return each term's integral over each interval between consecutive `times`."""
    half_steps = np.diff(times)[:, None] / 2
    values = curve(times[:-1, None] + half_steps * (_NODES + 1))
    values = np.concatenate([values, np.ones((*values.shape[:2], 1))], axis=2)
    products = (values * (half_steps * _WEIGHTS)[..., None]).transpose(0, 2, 1) @ values
    return products[:, factors[:, 0], factors[:, 1]]


def _compute_refit_gram(changes: Array, steps: Array) -> Array:
    """Return the Gram matrix of the residuals when the target's curve s is constrained by a predicted derivative f.

    With process noise variance q, the minimum over s of Σ (y − s)² + Σ (Δs − ∫f)² / q is rᵀ (D Dᵀ + q)⁻¹ r, where
    r = Δy − ∫f and D is the difference matrix. This is quadratic in the coefficients, so no model needs a separate
    spline fit.
    """
    from scipy.linalg import solve_banded

    off_diagonal = np.full(len(steps), -1.0)
    bands = np.array([off_diagonal, 2 + _PROCESS_NOISE_VARIANCE * steps**2 / (steps @ steps), off_diagonal])
    return changes.T @ solve_banded((1, 1), bands, changes)
