"""GTH elimination of a dense matrix, at the speed of LAPACK.

The argument is −Q, with a row for each state and further columns for states that are not eliminated. Its diagonal is
ignored. It is overwritten with L on and below the diagonal, and with the unit triangular U above it.
"""

from functools import lru_cache

import numpy as np

from .._utils.arrays import Array

_MIN_VALUE = 1e-200  # smaller pivots and probabilities need the rescaling of `GTHFactorization`
_PANEL_WIDTH = 128
_MAX_MEAN_PIVOT_ERROR = 8 * np.finfo(float).eps


def eliminate_states(matrix: Array, count: int) -> None:
    """Eliminate the first `count` states of `matrix` in place, in Crout's order."""
    if count <= _PANEL_WIDTH:  # this takes less time than importing scipy.linalg
        _eliminate_by_rows(matrix, count)
        return
    from scipy.linalg.blas import dtrsm

    for first in range(0, count, _PANEL_WIDTH):
        stop = min(first + _PANEL_WIDTH, count)
        if first:
            matrix[first:stop, first:] -= matrix[first:stop, :first] @ matrix[:first, first:]
            matrix[stop:, first:stop] -= matrix[stop:, :first] @ matrix[:first, first:stop]
        rows, columns, block = matrix[first:stop, stop:], matrix[stop:, first:stop], matrix[first:stop, first:stop]
        block[:] = factor = _factorize_panel(np.column_stack([block, rows.sum(axis=1)]))
        np.fill_diagonal(factor, np.where(factor.diagonal() > 0, factor.diagonal(), 1))  # a zero pivot has a zero row
        rows[:] = dtrsm(1, factor.T, rows.T, side=1).T
        columns[:] = dtrsm(1, factor.T, columns.T, lower=1, diag=1).T


def solve_absorbing_system(matrix: Array, rhs: Array, *, transpose: bool) -> Array | None:
    """Solve −Q x = `rhs` ≥ 0, or its transpose. `matrix` has one more column than rows, for the absorbing state.

    Return None unless each state certainly reaches that state, and no entry is near the limits of floating point.
    """
    count = len(matrix)
    if count <= _PANEL_WIDTH:
        factor = _factorize_panel(matrix)
    else:
        eliminate_states(matrix, count)
        factor = matrix[:, :count]
    if not factor.diagonal().min() > _MIN_VALUE:
        return None
    solution = solve_factorized(factor, rhs, transpose=transpose)
    return solution if solution.min() > _MIN_VALUE and solution.max() < 1 / _MIN_VALUE else None


def solve_factorized(factors: Array, rhs: Array, *, transpose: bool) -> Array:
    """Solve with the square `factors` L U, or with their transpose."""
    from scipy.linalg.lapack import dgetrs

    return dgetrs(factors.T, np.arange(len(factors), dtype=np.int32), rhs, trans=not transpose)[0] if rhs.size else rhs


def _factorize_panel(panel: Array) -> Array:
    """Return the square factors of `panel`, which has one more column than rows, and is overwritten.

    LAPACK's pivots are differences. They are accepted if they equal those of GTH, which are sums.
    """
    from scipy.linalg.lapack import dgetrf

    count = len(panel)
    scales, weights = _get_panel_weights(count)
    np.fill_diagonal(panel, 0)
    trial = panel * scales
    np.fill_diagonal(trial, -panel.sum(axis=1))
    trial = dgetrf(trial.T, overwrite_a=True)[0].T
    if trial.diagonal().min() > 0 and abs(np.vecdot(trial, weights) + 1).sum() <= _MAX_MEAN_PIVOT_ERROR * count:
        return trial[:, :count]
    _eliminate_by_rows(panel, count)
    return panel[:, :count]


def _eliminate_by_rows(matrix: Array, count: int) -> None:
    for p in range(count):
        row = matrix[p, p + 1 :]
        row -= matrix[p, :p] @ matrix[:p, p + 1 :]
        matrix[p + 1 :, p] -= matrix[p + 1 :, :p] @ matrix[:p, p]
        matrix[p, p] = pivot = -row.sum()
        row /= pivot or 1


@lru_cache
def _get_panel_weights(count: int) -> tuple[Array, Array]:
    """Return column scales that keep LAPACK from pivoting on the last column, and weights that sum the rows of U."""
    scales = np.append(np.ones(count), 0.5)
    return scales, np.triu(np.ones((count, 1)) / scales, 1)
