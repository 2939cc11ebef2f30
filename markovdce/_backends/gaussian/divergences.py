"""Divergences between two Gaussian distributions p and q, in any dimension.

The Jensen-Shannon divergence and the total variation distance have the form ∫ √(pq) g(ln q/p). The Fourier transform
of g reduces each to one integral over ω of M(ω) = ∫ p^(1/2 − iω) q^(1/2 + iω), which has a closed form.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from ..._models.linear.gaussian import CANCELLATION_TOLERANCE, compress_factors, compute_row_norms, orthonormalize_rows
from ..._utils.arrays import Array
from ..base import ValueAndError


class WhitenedPair(NamedTuple):
    """Two Gaussians in coordinates where p is standard normal and q has independent standard `deviations`.

    The mean of q is `mean_difference[:, 0] + mean_difference[:, 1:] @ ε`. A divergence is averaged over ε ~ N(0, I).
    """

    deviations: Array
    mean_difference: Array

    @property
    def variance_change(self) -> Array:
        return (self.deviations - 1) * (self.deviations + 1)

    def compute_overlap_deficit(self, frequencies: Array) -> Array:
        """Return 1 − Re M(ω) at each of `frequencies`."""
        exponent, product = 0.5 - 1j * frequencies[:, None], 0.25 + frequencies[:, None] ** 2
        logs = (exponent * np.log(self.deviations) - special.log1p(exponent * self.variance_change) / 2).sum(axis=1)
        form = np.einsum(
            "wk,ki,kj->wij", product / (1 + exponent * self.variance_change), self.mean_difference, self.mean_difference
        )
        logs -= form[:, 0, 0] / 2
        if random_count := self.mean_difference.shape[1] - 1:
            inner, cross = form[:, 1:, 1:], form[:, 1:, :1]
            logs += (cross * np.linalg.solve(np.eye(random_count) + inner, cross)).sum(axis=(1, 2)) / 2
            logs -= special.log1p(np.linalg.eigvals(inner)).sum(axis=1) / 2
        return -special.expm1(logs).real


def whiten_pair(first: Array, second: Array, mean_difference: Array, mean_scale: Array) -> WhitenedPair | None:
    """Whiten the Gaussians with covariance factors `first` and `second`. Return None if their supports differ.

    `mean_scale` is the magnitude of the means, which bounds the rounding error of `mean_difference`.
    """
    basis = orthonormalize_rows(first)
    if (
        basis.is_outside_support(second)
        or basis.is_outside_support(mean_difference, CANCELLATION_TOLERANCE * mean_scale)
        or len(orthonormalize_rows(second).axes) < len(basis.axes)
    ):
        return None
    rotation, deviations, _ = np.linalg.svd(basis.whiten @ second, full_matrices=False)
    whitened = rotation.T @ basis.whiten @ mean_difference
    return WhitenedPair(deviations, np.hstack([whitened[:, :1], compress_factors(whitened[:, 1:])[:, : len(whitened)]]))


def compute_kullback_leibler(pair: WhitenedPair | None) -> ValueAndError:
    """Return KL(p ‖ q) (Chicharro and Ledberg 2012, Eq. 22, with the sign of its trace term corrected)."""
    if pair is None:
        return math.inf, 0.0
    logs = -2 * np.log(pair.deviations)
    shifts = compute_row_norms(pair.mean_difference) / pair.deviations
    return float((np.expm1(logs) - logs + shifts**2).sum() / 2), 0.0


def compute_jensen_shannon(pair: WhitenedPair | None) -> ValueAndError:
    if pair is None:
        return math.log(2), 0.0
    # The integrand is bounded in the strip |Im ω| < 1/2, so the error of the midpoint rule is e^(−π / step).
    frequencies = np.arange(0.025, 14, 0.05)
    weights = 0.05 / (2 * (0.25 + frequencies**2) * np.cosh(math.pi * frequencies))
    return min(max(float(weights @ pair.compute_overlap_deficit(frequencies)), 0.0), math.log(2)), 0.0


def compute_total_variation(pair: WhitenedPair | None) -> ValueAndError:
    if pair is None:
        return 1.0, 0.0
    change, shift = pair.variance_change, float(compute_row_norms(pair.mean_difference[:, 0]))
    if abs(change).max(initial=0) <= 1e-14:
        return math.erf(shift / math.sqrt(8)), 0.0
    if len(change) == 1:
        deviation, log = pair.deviations[0], math.log(pair.deviations[0])
        numerator = -shift - deviation * math.sqrt(shift**2 + 2 * change[0] * log)
        crossings = np.array([numerator / change[0], -(shift**2 + 2 * deviation**2 * log) / numerator])
        differences = special.ndtr(crossings) - special.ndtr((crossings - shift) / deviation)
        return float(abs(differences[0] - differences[1])), 1e-15
    points, step = np.linspace(0, 24 - math.log(min(shift + abs(change).max(), 1)), 2**15, retstep=True)
    terms = pair.compute_overlap_deficit(np.sinh(points) / 2) * 2 / math.pi / np.cosh(points)
    terms[0] /= 2
    fine, coarse, coarsest = (float(terms[::stride].sum() * stride * step) for stride in (1, 2, 4))
    return min(fine, 1.0), abs(fine - coarse) + abs(fine - coarsest)


DIVERGENCES = {"kl": compute_kullback_leibler, "js": compute_jensen_shannon, "total_variation": compute_total_variation}
