"""Arnoldi iteration and GMRES. On a small chain, the overhead of SciPy's GMRES exceeds the cost of the products."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from .._utils.arrays import Array


def iter_arnoldi_bases(
    apply: Callable[[Array], Array], start: Array, max_size: int, *, pass_count: int = 2
) -> Iterator[tuple[Array, Array]]:
    """Yield growing pairs (V, H) with apply(V[j]) = H[:, j] @ V, where V[0] is the unit vector `start`.

    The rows of V are orthonormal, and H has one column fewer than rows. The iteration ends at an invariant subspace.
    With a `pass_count` of 1, Gram-Schmidt takes half the time, and the rows gradually lose their orthogonality.
    """
    dtype = complex if np.iscomplexobj(start) else float
    basis, hessenberg = np.empty((max_size + 1, len(start)), dtype), np.zeros((max_size + 1, max_size), dtype)
    basis[0] = start
    for count in range(1, max_size + 1):
        previous, column, vector = basis[:count], hessenberg[: count + 1, count - 1], basis[count]
        vector[:] = apply(previous[-1])
        for _ in range(pass_count):
            coefficients = (previous @ vector.conj()).conj()
            vector -= coefficients @ previous
            column[:-1] += coefficients
        column[-1] = norm = math.sqrt(np.vdot(vector, vector).real)
        is_invariant = norm <= 1e-30 * abs(column[0]) or count == len(start)
        vector *= 0 if is_invariant else 1 / norm
        yield basis[: count + 1], hessenberg[: count + 1, :count]
        if is_invariant:
            return


def solve_gmres(apply: Callable[[Array], Array], rhs: Array, tolerance: float, max_iterations: int) -> Array:
    """Solve apply(x) = `rhs` to the relative residual `tolerance`, or return the last of `max_iterations` iterates."""
    rhs_norm = math.sqrt(rhs @ rhs)
    # `null_vector` is orthogonal to the columns of H, and the residual norm is rhs_norm / |null_vector|.
    null_vector, squared_norm = np.ones(max_iterations + 1), 1.0
    for basis, hessenberg in iter_arnoldi_bases(apply, rhs / rhs_norm, max_iterations):  # noqa: B007
        count = len(hessenberg) - 1
        null_vector[count] = entry = -(null_vector[:count] @ hessenberg[:-1, -1]) / max(hessenberg[-1, -1], 1e-100)
        squared_norm += entry * entry
        if squared_norm * tolerance**2 > 1:
            break
    projected_rhs = np.zeros(len(hessenberg))
    projected_rhs[0] = rhs_norm
    return _solve_least_squares(hessenberg, projected_rhs) @ basis[:-1]


def _solve_least_squares(matrix: Array, rhs: Array) -> Array:
    triangular = np.asarray(np.linalg.qr(np.column_stack([matrix, rhs]), "r"))[:-1]
    try:
        return np.linalg.solve(triangular[:, :-1], triangular[:, -1])
    except np.linalg.LinAlgError:
        return np.zeros(len(triangular))
