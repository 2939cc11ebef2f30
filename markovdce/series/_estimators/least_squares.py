"""Nested least squares models, as orthonormal bases. Each row of an array is one regressor."""

import numpy as np
from numpy.typing import ArrayLike

from ..._utils.arrays import Array

_RANK_TOLERANCE = 1e-9  # a residual below this fraction of a regressor's norm is rounding error


def project_out(vectors: Array, basis: Array) -> Array:
    return vectors - vectors @ basis.T @ basis


def orthonormalize(vectors: Array, basis: Array | None = None, min_norm: float = 0.0) -> Array:
    """Return an orthonormal basis of what `vectors` add to the orthonormal `basis`, in the order of `vectors`."""
    thresholds = np.maximum(_RANK_TOLERANCE * np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), min_norm)
    result = np.array(vectors, dtype=float) if basis is None else project_out(project_out(vectors, basis), basis)
    rank = 0
    for vector, threshold in zip(result, thresholds, strict=True):
        if rank:  # the second projection restores the orthogonality that rounding loses
            vector = project_out(project_out(vector, result[:rank]), result[:rank])
        if (norm := np.sqrt(vector @ vector)) > threshold:
            result[rank], rank = vector / norm, rank + 1
    return result[:rank]


def compute_log_p_value(explained: ArrayLike, tested_dof: ArrayLike, dof: ArrayLike) -> Array:
    """Return the logarithm of the F test's p-value, which stays finite where the p-value underflows.

    `tested_dof` regressors explain the fraction `explained` of a residual that has `dof` degrees of freedom.
    """
    from scipy.special import betainc

    remaining, tested = np.clip(1 - np.asarray(explained), 1e-30, 1), np.asarray(tested_dof, dtype=float)
    residual_dof = np.maximum(np.subtract(dof, tested), 1)
    p_values = np.where(
        (tested > 0) & (tested < np.asarray(dof)), betainc(residual_dof / 2, np.maximum(tested, 1) / 2, remaining), 1
    )
    asymptote = residual_dof / 2 * np.log(remaining) + (tested / 2 - 1) * np.log(residual_dof / 2)
    return np.where(p_values > 1e-300, np.log(np.maximum(p_values, 1e-300)), np.minimum(asymptote, np.log(1e-300)))
