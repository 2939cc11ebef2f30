"""Conserved totals of a linear SDE, which make its drift matrix singular."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from ..._utils.arrays import Array
from .transition import StateEquation

_RANK_TOLERANCE = 1e-12


class Conservation(NamedTuple):
    """`equation` equals the original one while the totals have their given values, and restores them otherwise."""

    equation: StateEquation
    totals: Array  # one row of coefficients for each total
    projection: Array  # the derivative of the long-run mean with respect to the initial state


def find_conserved_totals(equation: StateEquation, point: Array) -> Conservation | None:
    """Find the linear combinations that neither the drift nor the noise changes. `point` gives their values."""
    coefficients = np.column_stack([equation.matrix, equation.shift, equation.rows])
    scales = np.ones(len(point))
    for _ in range(8):  # equilibrate, so that the rank does not depend on units
        coefficients = coefficients / _compute_safe_norms(coefficients.T)
        norms = _compute_safe_norms(coefficients)
        coefficients, scales = coefficients / norms[:, None], scales * norms
    basis = null_space(coefficients.T, _RANK_TOLERANCE)
    if not basis.size:
        return None
    orthogonal = basis @ basis.T
    orthogonal *= np.abs(orthogonal) > _RANK_TOLERANCE
    restoring = equation.drift_norm * orthogonal * scales[:, None] / scales
    restored = equation._replace(matrix=equation.matrix - restoring, shift=equation.shift + restoring @ point)
    if restored.find_unstable_eigenvalue() is not None:
        return None
    return Conservation(restored, basis.T / scales, -np.linalg.solve(restored.matrix, restoring))


def _compute_safe_norms(rows: Array) -> Array:
    norms = np.abs(rows).max(axis=1, initial=0)
    return np.where(norms > 0, norms, 1)
