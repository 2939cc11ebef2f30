"""Krylov solvers for the stationary distribution on a grid without deep wells."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from ..._linalg.sparse_lu import factorize_lu
from ..._utils.arrays import Array
from ..._utils.errors import NotConverged
from ..grid.grid import GRID_SIZE_HINT
from ..work_budget import charge_work

_ITERATION_WORK = 150  # operations for each cell
_INCOMPLETE_LU_ITERATION_COUNT = 500  # take as long as a factorization with fill-in
_NO_PERMUTATION = {"permc_spec": "NATURAL", "diag_pivot_thresh": 0}


def solve_balance_equation(
    residual: Callable[[Array], Array],
    guess: Array,
    rtol: float,
    max_cycles: int,
    preconditioner: Callable[[Array], Array] | None = None,
) -> Array | None:
    """Solve residual(p) = 0 with sum(p) = 1. Return None if that takes over `max_cycles` cycles of 30 products.

    `preconditioner` approximates the inverse of the negated `residual`.
    """
    from scipy.sparse.linalg import LinearOperator, gcrotmk

    def apply_system(p: Array) -> Array:
        charge_work(_ITERATION_WORK * len(p))
        return rhs * p.sum() - residual(p)

    rhs = guess / guess.sum()
    system = LinearOperator((len(rhs),) * 2, apply_system, dtype=float)
    inverse = preconditioner and LinearOperator(system.shape, preconditioner, dtype=float)
    p, failed = gcrotmk(system, rhs, rhs, rtol=rtol, atol=0, m=30, k=15, maxiter=max_cycles, M=inverse)
    return None if failed else np.asarray(p / p.sum())


def solve_with_upwind_preconditioner(generator: sparse.csr_array, upwind: sparse.csr_array, guess: Array) -> Array:
    """Return the stationary vector of `generator`, given its first-order approximation `upwind`."""
    forward, size = generator.T.tocsr(), len(guess)
    shifted = (1e-3 * np.median(abs(generator.diagonal())) * sparse.eye_array(size) - upwind.T).tocsr()
    vector = solve_balance_equation(forward.dot, guess, 1e-11, 20, _create_diagonal_ilu(shifted))
    if vector is None:  # with little noise, fill-in is needed
        charge_work(_INCOMPLETE_LU_ITERATION_COUNT * _ITERATION_WORK * size)
        task, options = f"Solving on {size:,} cells", {"drop_tol": 1e-2, "fill_factor": 6, **_NO_PERMUTATION}
        factors = factorize_lu(shifted, 72 * shifted.nnz, task, GRID_SIZE_HINT, incomplete=True, **options)
        vector = solve_balance_equation(forward.dot, guess, 1e-9, 40, factors.solve)
    if vector is None:
        raise NotConverged(f"The stationary solver did not converge on {size:,} cells. {GRID_SIZE_HINT}")
    return vector


def _create_diagonal_ilu(matrix: sparse.csr_array) -> Callable[[Array], Array]:
    """Return the solver of (D + L) D⁻¹ (D + U), which has the diagonal and the strict triangles L and U of `matrix`."""
    triangles = sparse.tril(matrix, -1, "csr"), sparse.triu(matrix, 1, "csr")
    products, pivots = triangles[0].multiply(triangles[1].T).tocsr(), matrix.diagonal()
    for _ in range(30):  # each pivot depends on earlier ones, with an influence that decays quickly
        pivots = matrix.diagonal() - products @ (1 / pivots)
    task, options = f"Solving on {len(pivots):,} cells", {"relax": 1, "panel_size": 1, **_NO_PERMUTATION}
    lower, upper = (
        factorize_lu(
            triangle + sparse.diags_array(pivots), 24 * matrix.nnz, task, GRID_SIZE_HINT, incomplete=False, **options
        )
        for triangle in triangles
    )
    return lambda vector: upper.solve(pivots * lower.solve(vector))
