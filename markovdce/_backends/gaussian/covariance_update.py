"""The change of a Gaussian distribution when a correlated term is added to it.

`rows` and `update` are covariance factors over the same standard normal vector. Every term of cov(rows + update) −
cov(rows) is proportional to `update`, so the formulas keep their relative accuracy for a weak coupling.
"""

import math

import numpy as np

from ..._models.linear.gaussian import CANCELLATION_TOLERANCE, OrthonormalBasis, compute_row_norms, orthonormalize_rows
from ..._utils.arrays import Array
from ..._utils.errors import Undefined


def _compute_variance_change(base: OrthonormalBasis, update: Array) -> tuple[Array, Array]:
    """Return the relative change of the variance along each principal axis, and the whitening map onto those axes."""
    whitened = base.whiten @ update
    cross = whitened @ base.axes.T
    change, eigenvectors = np.linalg.eigh(whitened @ whitened.T + cross + cross.T)
    return change, eigenvectors.T @ base.whiten


def compute_log_determinant_ratio(rows: Array, update: Array) -> float:
    """Return ln det cov(rows + update) − ln det cov(rows), on the support of the distributions."""
    base = orthonormalize_rows(rows)
    if base.is_outside_support(update):
        return math.inf
    change = _compute_variance_change(base, update)[0]
    if abs(change).max(initial=0) < 0.5:
        return float(np.log1p(change).sum())
    with np.errstate(divide="ignore"):  # ratios far from 1 are more accurate when computed directly
        return float(2 * np.log(np.linalg.svdvals(base.whiten @ (rows + update))).sum())


def compute_log_density_gain(rows: Array, update: Array, point: Array) -> float:
    """Return E[ln p(point | do(update)) − ln p(point)], where p is the density of `rows + update`."""
    base = orthonormalize_rows(rows)
    rounding_bound = CANCELLATION_TOLERANCE * (compute_row_norms(point) + compute_row_norms(update))
    if base.is_outside_support(update):
        return -math.inf if base.is_outside_support(point - update, rounding_bound) else math.inf
    change, whitened = _compute_variance_change(base, update)
    if base.is_outside_support(point, rounding_bound) or change.min(initial=0) < -1 + CANCELLATION_TOLERANCE:
        raise Undefined(
            "The target's predictive distribution has no density at the initial value, because its covariance is "
            "singular. Use a longer `horizon`, or a `target` with noise in every variable."
        )
    whitened_update, whitened_point = whitened @ update, whitened @ point
    terms = np.log1p(change) - change / (1 + change) * compute_row_norms(whitened_point) ** 2
    return float(terms.sum() + (whitened_update * (2 * whitened_point - whitened_update)).sum()) / 2
