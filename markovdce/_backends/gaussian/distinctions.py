"""Distinctions between Gaussian distributions, and their derivatives at time 0."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._models.linear.gaussian import Gaussian, compute_row_norms, orthonormalize_rows
from ..._models.linear.validation import convert_to_scipy
from ..._utils.arrays import Array
from ..._utils.errors import NotConverged, Undefined
from ..base import Unsupported
from ..chain.distinctions import NO_DERIVATIVE_MESSAGE, ZERO_VARIANCE_MESSAGE
from .divergences import DIVERGENCES, whiten_pair

type DistinctionSpec = str | Callable[[Any, Any], Any]


class MomentDerivatives(NamedTuple):
    """The time derivatives of a distribution's mean and covariance."""

    mean: Array
    covariance: Array


def _compute_log_determinant(rows: Array) -> tuple[float, int]:
    """Return the log pseudo-determinant and the rank of the covariance `rows @ rows.T`."""
    triangular = rows @ (basis := orthonormalize_rows(rows)).axes.T
    if len(basis.null):
        return 2 * float(np.log(np.linalg.svdvals(triangular)).sum()), len(basis.axes)
    return 2 * float(np.log(np.diag(triangular)).sum()), len(rows)


def _compute_variance(distribution: Gaussian) -> float:
    log_determinant, rank = _compute_log_determinant(distribution.rows)
    return float(np.exp(log_determinant)) if rank == len(distribution.mean) else 0.0


def _compute_wasserstein(first: Array, second: Array, mean_difference: Array) -> float:
    """Return the 1-Wasserstein distance, for univariate distributions or for equal covariances."""
    shift = float(compute_row_norms(mean_difference))
    if len(mean_difference) == 1 and (
        std_difference := abs(float(compute_row_norms(second)[0] - compute_row_norms(first)[0]))
    ):
        ratio = min(shift / std_difference / math.sqrt(2), 30)
        return std_difference * math.sqrt(2 / math.pi) * math.exp(-(ratio**2)) + shift * math.erf(ratio)
    stds = compute_row_norms(first)
    if (abs(second @ second.T - first @ first.T) > 1e-13 * np.outer(stds, stds)).any():
        raise Unsupported("the Wasserstein distance has a closed form only for one variable, or a pure shift")
    return shift


def compute_distinction(
    distinction: DistinctionSpec, first: Gaussian, second: Gaussian, mean_difference: Array
) -> tuple[Any, float]:
    """Return the distinction between the reference `first` and the alternative `second`, and its numerical error."""
    if callable(distinction):
        return distinction(convert_to_scipy(first), convert_to_scipy(second)), 0.0
    if distinction in DIVERGENCES:
        size = abs(first.mean) + abs(second.mean)
        return DIVERGENCES[distinction](whiten_pair(first.rows, second.rows, mean_difference[:, None], size))
    if distinction == "mean":
        return mean_difference, 0.0
    if distinction == "wasserstein":
        return _compute_wasserstein(first.rows, second.rows, mean_difference), 0.0
    if distinction == "variance":
        return _compute_variance(second) - _compute_variance(first), 1e-15 * _compute_variance(first)
    (before, rank), (after, new_rank) = _compute_log_determinant(first.rows), _compute_log_determinant(second.rows)
    change = after - before if rank == new_rank else math.copysign(math.inf, new_rank - rank)
    error = 1e-15 * (rank + abs(before))
    if distinction == "entropy":
        return change / 2, error
    if rank < len(mean_difference):
        raise Undefined(ZERO_VARIANCE_MESSAGE)
    return np.expm1(change), error


def compute_distinction_rate(
    distinction: DistinctionSpec, initial: Gaussian, first: MomentDerivatives, second: MomentDerivatives
) -> Any:
    """Return the distinction's time derivative at `initial`, or None if it has no closed form."""
    basis, change = orthonormalize_rows(initial.rows), second.covariance - first.covariance
    if distinction == "mean":
        return second.mean - first.mean
    if distinction == "variance":
        rows = np.arange(len(change))[:, None]
        return sum(np.linalg.det(np.where(rows == row, change, initial.covariance)) for row in rows)
    if len(basis.null):
        if distinction == "relative_variance":
            raise Undefined(ZERO_VARIANCE_MESSAGE)
        return None
    relative = np.trace(basis.whiten @ change @ basis.whiten.T)
    closed_forms = {"relative_variance": relative, "entropy": relative / 2, "kl": 0.0, "js": 0.0}
    return None if callable(distinction) else closed_forms.get(distinction)


def extrapolate_rate(evaluate: Callable[[float], Any], time: float, tolerance: float) -> tuple[Any, float]:
    """Return the limit of `evaluate(t) / t` as t → 0, possibly inf, and its error, by Richardson extrapolation."""
    quotients: list[Array] = []
    previous_row: list[Array] = []
    best = np.zeros(()), math.inf, math.inf
    for halvings in range(36):
        row = [np.asarray(evaluate(time / 2**halvings), dtype=float) / (time / 2**halvings)]
        if np.isinf(row[0]).any():
            return row[0], 0.0
        for order, earlier in enumerate(previous_row[:4], 1):
            row.append(row[-1] + (row[-1] - earlier) / (2**order - 1))
        quotients.append(row[0])
        if len(previous_row) == 5:
            error = float(abs(row[-1] - previous_row[-1]).max() + abs(row[-1] - row[-2]).max())
            relative_error = error / max(abs(row[-1]).max(), abs(np.array(quotients[-6:])).max() / 100, 1e-300)
            if relative_error < best[2]:
                best = row[-1], error, relative_error
            elif best[2] < tolerance / 100:  # rounding error dominates
                break
        previous_row = row
    if best[2] <= tolerance:
        return best[:2]
    if (abs(np.array(quotients[-12:])) > 1.2 * abs(np.array(quotients[-13:-1]))).all():
        return np.copysign(math.inf, quotients[-1]), 0.0
    raise NotConverged(NO_DERIVATIVE_MESSAGE)
