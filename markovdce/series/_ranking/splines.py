"""Cross-validated smoothing splines for the repetitions of one environment."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..._utils.arrays import Array
from .data import Repetition

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

_MAX_KNOT_COUNT = 100
_SMOOTHING_PARAMETERS = np.logspace(-4, 6, 31)
# Standard generalized cross-validation often interpolates a short series. Inflating the degrees of freedom
# is the usual correction.
_DOF_INFLATION = 1.2


class SplineFit(NamedTuple):
    curves: list[BSpline]  # for each repetition, of all variables
    noise: Array  # each variable's variance about its curves


def smooth_repetitions(repetitions: Sequence[Repetition]) -> SplineFit:
    """Fit each repetition as the environment's common curve plus an individual deviation.

    The deviations are shrunk towards 0. True replicates therefore pool their information and fill in each other's
    missing values, while repetitions with different initial values keep distinct curves.
    """
    from scipy.interpolate import BSpline

    breakpoints = _choose_breakpoints(repetitions)
    degree = min(3, len(breakpoints) - 1)
    knots = np.pad(breakpoints, degree, mode="edge")
    bases = [BSpline.design_matrix(repetition.times, knots, degree).toarray() for repetition in repetitions]
    identity = np.eye(bases[0].shape[1])
    # Penalizing differences of adjacent coefficients allows most curvature where sampling is densest.
    second_diff, first_diff = np.diff(identity, 2, axis=0), np.diff(identity, axis=0)
    pooled = np.vstack([repetition.values for repetition in repetitions])
    mean = np.nanmean(pooled, axis=0)
    penalty = second_diff.T @ second_diff + 1e-6 * first_diff.T @ first_diff
    (common,), noise = _fit_penalized_splines([np.vstack(bases)], [pooled - mean], penalty)
    common, offsets = common + mean, [np.zeros_like(common)]
    if len(repetitions) > 1:
        deviations = [repetition.values - basis @ common for repetition, basis in zip(repetitions, bases, strict=True)]
        offsets, noise = _fit_penalized_splines(bases, deviations, first_diff.T @ first_diff + 0.01 * identity)
    return SplineFit([BSpline(knots, common + offset, degree) for offset in offsets], noise)


def _choose_breakpoints(repetitions: Sequence[Repetition]) -> Array:
    """Return breakpoints that are as dense as the times of the most densely sampled repetition."""
    times = np.unique(np.concatenate([repetition.times for repetition in repetitions]))
    density = max(len(sampled) / (np.ptp(np.searchsorted(times, sampled)) + 1) for sampled, _ in repetitions)
    return np.quantile(times, np.linspace(0, 1, min(round(density * len(times)), _MAX_KNOT_COUNT)))


def _fit_penalized_splines(bases: list[Array], samples: list[Array], penalty: Array) -> tuple[list[Array], Array]:
    """Return each sample's coefficients and the noise variances, with one smoothing parameter per variable."""
    from scipy.linalg import eigh

    variable_count = samples[0].shape[1]
    (squares, dof), count = np.zeros((2, len(_SMOOTHING_PARAMETERS), variable_count)), np.zeros(variable_count)
    parts = []
    for index, (basis, sample) in enumerate(zip(bases, samples, strict=True)):
        for columns in _group_by_missing_pattern(sample):
            is_observed = np.isfinite(sample[:, columns[0]])
            rows, values = basis[is_observed], sample[is_observed][:, columns]
            # One decomposition serves every smoothing parameter.
            eigenvalues, vectors = eigh(rows.T @ rows, rows.T @ rows + penalty)
            gain = 1 / (eigenvalues + _SMOOTHING_PARAMETERS[:, None] * np.maximum(1 - eigenvalues, 0))
            projected = vectors.T @ (rows.T @ values)
            squares[:, columns] += (values**2).sum(axis=0) - (gain * (2 - gain * eigenvalues)) @ projected**2
            dof[:, columns] += (gain @ eigenvalues)[:, None]
            count[columns] += len(rows)
            parts.append((index, columns, vectors, gain, projected))
    squares, residual_dof = np.maximum(squares, 0), count - _DOF_INFLATION * dof
    best = np.where(residual_dof > 0, squares / np.maximum(residual_dof, 1e-9) ** 2, np.inf).argmin(axis=0)
    coefficients = np.empty((len(samples), len(penalty), variable_count))
    for index, columns, vectors, gain, projected in parts:
        coefficients[index][:, columns] = vectors @ (gain[best[columns]].T * projected)
    noise = (squares / np.maximum(count - dof, 1))[best, np.arange(variable_count)]
    return list(coefficients), noise


def _group_by_missing_pattern(sample: Array) -> list[list[int]]:
    groups: dict[bytes, list[int]] = {}
    for column, is_observed in enumerate(np.isfinite(sample).T):
        groups.setdefault(is_observed.tobytes(), []).append(column)
    return list(groups.values())
