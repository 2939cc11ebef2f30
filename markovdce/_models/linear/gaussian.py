"""Gaussian vectors in square-root form: `rows @ ε`, with ε standard normal.

No covariance matrix is inverted. Conditioning is a projection of rows, which is independent of the variables' units
and resolves a conditional variance down to 1e-24 of the unconditional variance.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ..._utils.arrays import Array

CANCELLATION_TOLERANCE = 1e-12  # relative rounding residual of a row that cancels exactly
_GRAM_SCHMIDT_MAX_ROWS = 6  # up to this row count, a loop is faster than Cholesky


def compute_row_norms(rows: Array) -> Array:
    return np.sqrt(np.einsum("...i,...i->...", rows, rows))


def factor_covariance(covariance: Array) -> Array:
    """Return a factor F with F Fᵀ = `covariance` and as many columns as its rank, by pivoted Cholesky."""
    scale = np.sqrt(np.diag(covariance))
    safe_scale = np.where(scale > 0, scale, 1)
    residual, columns = covariance / safe_scale / safe_scale[:, None], []
    while residual.size and residual[pivot := (np.diag(residual).argmax(),) * 2] > 2e-15 * len(residual):
        columns.append(residual[pivot[0]] / np.sqrt(residual[pivot]))
        residual = residual - np.outer(columns[-1], columns[-1])
    return scale[:, None] * np.reshape(columns, (len(columns), len(scale))).T


def compress_factors(*factors: Array) -> Array:
    """Return a factor of the sum of independent `factors`, with no more columns than rows."""
    rows = np.hstack(factors)
    return rows if rows.shape[1] <= len(rows) else np.transpose(np.linalg.qr(rows.T, mode="r"))


def stack_factors(*factors: Array) -> Array:
    """Stack the rows of `factors`, padding narrower ones with zero columns."""
    result, offset = np.zeros((sum(map(len, factors)), max(factor.shape[1] for factor in factors))), 0
    for factor in factors:
        result[offset : offset + len(factor), : factor.shape[1]] = factor
        offset += len(factor)
    return result


def project_out(rows: Array, axes: Array) -> Array:
    """Return the component of `rows` orthogonal to the orthonormal `axes`. Rows in their span become exactly 0."""
    residual = rows - (rows @ axes.T) @ axes
    residual -= (residual @ axes.T) @ axes
    return residual * (compute_row_norms(residual) > CANCELLATION_TOLERANCE * compute_row_norms(rows))[..., None]


class OrthonormalBasis(NamedTuple):
    """Orthonormal `axes` that span some rows: `whiten @ rows` is `axes`, and `null @ rows` is 0."""

    axes: Array
    whiten: Array
    null: Array

    def is_outside_support(self, other: Array, tolerance: Array | None = None) -> bool:
        """Return whether `other`, with row errors up to `tolerance`, varies along a direction in `null`."""
        tolerance = CANCELLATION_TOLERANCE * compute_row_norms(other) if tolerance is None else tolerance
        return bool((compute_row_norms(self.null @ other) > abs(self.null) @ tolerance).any())


def orthonormalize_rows(rows: Array) -> OrthonormalBasis:
    """Apply Gram-Schmidt with reorthogonalization, which keeps small correlations accurate."""
    row_count, norms = len(rows), compute_row_norms(rows)
    if row_count > _GRAM_SCHMIDT_MAX_ROWS and (basis := _orthonormalize_by_cholesky(rows)):
        return basis
    axes, whiten, null, rank = np.zeros(rows.shape), np.zeros((row_count, row_count)), [], 0
    for row, norm, coefficients in zip(rows, norms, np.eye(row_count), strict=True):
        for _ in range(2 if rank else 0):
            projection = axes[:rank] @ row
            row, coefficients = row - projection @ axes[:rank], coefficients - projection @ whiten[:rank]
        if (length := np.sqrt(row @ row)) > CANCELLATION_TOLERANCE * norm:
            axes[rank], whiten[rank], rank = row / length, coefficients / length, rank + 1
        else:
            is_significant = abs(coefficients) * norms > CANCELLATION_TOLERANCE * norm
            null.append(np.where(is_significant | (norms == 0), coefficients, 0))
    return OrthonormalBasis(axes[:rank], whiten[:rank], np.reshape(null, (len(null), row_count)))


def _orthonormalize_by_cholesky(rows: Array) -> OrthonormalBasis | None:
    """Compute the same basis with matrix operations. Return None if the rows are ill-conditioned."""
    axes, whiten = rows, np.eye(len(rows))
    for _ in range(2):
        lower, failed = lapack.dpotrf(axes @ axes.T, lower=True)
        if failed:
            return None
        inverse = lapack.dtrtri(lower, lower=True)[0]
        if not abs(inverse * compute_row_norms(axes)).max() < 1e3:
            return None
        axes, whiten = inverse @ axes, inverse @ whiten
    return OrthonormalBasis(axes, whiten, np.zeros((0, len(rows))))


class Gaussian(NamedTuple):
    """The distribution of `mean + rows @ ε`."""

    mean: Array
    rows: Array

    @property
    def covariance(self) -> Array:
        return self.rows @ self.rows.T

    def get_marginal(self, index: list[int]) -> Gaussian:
        return Gaussian(self.mean[index], self.rows[index])

    def replace_marginal(self, index: list[int], marginal: Gaussian) -> Gaussian:
        """Give the entries `index` the distribution `marginal`, independent of the other entries."""
        mean, rows = self.mean.copy(), np.pad(self.rows, [(0, 0), (0, marginal.rows.shape[1])])
        mean[index], rows[index] = marginal.mean, np.pad(marginal.rows, [(0, 0), (self.rows.shape[1], 0)])
        return Gaussian(mean, rows)
