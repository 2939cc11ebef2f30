"""Lyapunov equations by Smith's squared iteration, which needs only matrix products and preserves exact zeros."""

import numpy as np

from .._utils.arrays import Array

_MAX_DOUBLING_COUNT = 30


def solve_lyapunov(matrix: Array, noise: Array, continuous: bool) -> Array | None:
    """Solve A C + C Aᵀ + Γ = 0 or, in discrete time, C = A C Aᵀ + Γ.

    Return None unless A is clearly stable on the entries that the noise reaches.
    """
    with np.errstate(all="ignore"):
        if continuous:  # the Cayley transform gives an equation in discrete time with the same solution
            if not (shift := -matrix.diagonal().mean()) > 0:
                return None
            try:
                inverse = np.linalg.inv(shift * np.eye(len(matrix)) - matrix)
            except np.linalg.LinAlgError:
                return None
            matrix, noise = 2 * shift * inverse - np.eye(len(matrix)), 2 * shift * inverse @ noise @ inverse.T
        covariance = noise
        for _ in range(_MAX_DOUBLING_COUNT):
            covariance = covariance + matrix @ covariance @ matrix.T
            matrix, scales = matrix @ matrix, np.sqrt(covariance.diagonal())
            if (abs(matrix) @ scales <= 1e-12 * scales).all():  # the next term is below 1e-24 of each variance
                return (covariance + covariance.T) / 2 if np.isfinite(scales).all() else None
    return None
