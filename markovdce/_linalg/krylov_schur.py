"""The Krylov-Schur method (Stewart 2001) for the leading eigenvalues of a real linear map.

ARPACK tests convergence only when its basis is full, although an inverse often converges much earlier, and it
orthogonalizes twice in each step when the map is close to the identity.
"""

import math
from collections.abc import Callable

import numpy as np

from .._utils.arrays import Array

_EPSILON = np.finfo(float).eps
_MIN_EXTRA_COUNT = 8  # the basis vectors beyond the number of eigenvalues, before convergence is accepted
_TEST_INTERVAL = 3


def find_invariant_subspace(
    apply: Callable[[Array], Array],
    draw_start: Callable[[], Array],
    sort_key: Callable[[Array], Array],
    k: int,
    *,
    basis_size: int,
    max_restarts: int,
    get_max_residuals: Callable[[Array], Array],
) -> tuple[Array, Array] | None:
    """Return the `k` eigenvalues of largest `sort_key` and their eigenvectors as columns, or None if not converged.

    `draw_start` returns a random vector. `get_max_residuals` maps the estimated eigenvalues to their tolerances.
    """
    from scipy.linalg.lapack import dgees, dtrsen

    start, count = draw_start(), 0
    basis, projection = np.empty((basis_size + 1, len(start))), np.zeros((basis_size + 1, basis_size))
    basis[0] = start / math.sqrt(start @ start)
    for restart in range(max_restarts + 1):
        while count < basis_size:
            count += 1
            previous, vector, column = basis[:count], basis[count], projection[: count + 1, count - 1]
            vector[:] = apply(previous[-1])
            column[:] = _orthonormalize_vector(vector, previous)
            if not np.isfinite(column).all():
                return None
            if not column[-1]:  # the subspace is invariant
                vector[:] = draw_start()
                _orthonormalize_vector(vector, previous)
            is_early_test = not restart and count >= k + _MIN_EXTRA_COUNT and count % _TEST_INTERVAL == 0
            if is_early_test or count == basis_size:
                values, vectors = np.linalg.eig(projection[:count, :count])
                leading = np.argsort(-sort_key(values))[:k]
                limits = np.maximum(get_max_residuals(values[leading]), _EPSILON * abs(values).max())
                if (abs(column[-1] * vectors[-1, leading]) <= limits).all():
                    vectors = vectors[:, leading].T
                    return values[leading], (vectors.real @ previous + 1j * (vectors.imag @ previous)).T
        triangular, _, real, imaginary, rotation, _, status = dgees(lambda *_: False, projection[:-1])
        is_selected = np.zeros(basis_size, np.int32)
        is_selected[np.argsort(-sort_key(real + 1j * imaginary))[: k + (basis_size - k) // 3]] = 1
        triangular, rotation, _, _, count, *_ = dtrsen(is_selected, triangular, rotation, job="N")
        if status:
            return None
        count += bool(triangular[count, count - 1])  # after an incomplete reordering, this can split a complex pair
        coupling = projection[-1] @ rotation[:, :count]
        basis[:count], basis[count] = rotation[:, :count].T @ basis[:-1], basis[-1]
        projection[:] = 0
        projection[:count, :count], projection[count, :count] = triangular[:count, :count], coupling
    return None


def _orthonormalize_vector(vector: Array, basis: Array) -> Array:
    """Make `vector` orthonormal to the rows of `basis`, in place. Return its coefficients, followed by its norm.

    The last two rows usually hold most of it. Once they are removed, one pass over all rows rarely cancels.
    """
    coefficients = np.zeros(len(basis) + 1)
    coefficients[:-1][-2:] = recent = basis[-2:] @ vector
    vector -= recent @ basis[-2:]
    for _ in range(3):
        coefficients[:-1] += (corrections := basis @ vector)
        vector -= corrections @ basis
        if (squared_norm := vector @ vector) > corrections @ corrections:
            coefficients[-1] = math.sqrt(squared_norm)
            vector /= coefficients[-1]
            break
    return coefficients
