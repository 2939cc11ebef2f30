"""Eigenvalues of a sparse symmetric matrix by bisection on its inertia, however clustered they are."""

import numpy as np
from scipy import sparse

from .._utils.arrays import Array, Sparse
from .._utils.progress import track_progress
from .sparse_lu import factorize_dominant_lu

MAX_RESTARTS_BEFORE_BISECTION = 50  # Arnoldi iteration that needs more is slower than bisection
_RELATIVE_RESOLUTION = 1e-14  # of the norm of the matrix


def bisect_largest_eigenvalues(matrix: Sparse, count: int, factor_bytes: float) -> Array:
    """Return the `count` largest eigenvalues of the negative semidefinite `matrix`, in descending order.

    By Sylvester's law of inertia, the positive pivots of `matrix` − shift count the eigenvalues above the shift.
    """
    size, norm = matrix.shape[0], float(abs(matrix).sum(axis=1).max())
    lower, upper, ranks = np.full(count, -1.01 * norm), np.zeros(count), np.arange(count)
    for rank in track_progress(range(count), "Timescales", count):
        while upper[rank] - lower[rank] > _RELATIVE_RESOLUTION * norm:
            shift = (lower[rank] + upper[rank]) / 2
            shifted = matrix - shift * sparse.eye_array(size)
            pivots = factorize_dominant_lu(shifted, factor_bytes, f"The eigenvalues of {size:,} states").U.diagonal()
            is_above = ranks < np.count_nonzero(pivots > 0)
            lower[is_above] = np.maximum(lower[is_above], shift)
            upper[~is_above] = np.minimum(upper[~is_above], shift)
    return (lower + upper) / 2
