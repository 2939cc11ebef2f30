"""The leading eigenvalues of a linear map, with their multiplicities.

A Krylov subspace contains one direction of each eigenspace, so a single run misses repeated eigenvalues. The
converged invariant subspace is therefore deflated, and the iteration restarts from a new random vector.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._utils.arrays import Array
from .._utils.progress import open_progress_bar
from .krylov_schur import find_invariant_subspace

_TOLERANCE, _COARSE_TOLERANCE = 1e-12, 1e-3


def compute_leading_eigenvalues(
    apply: Callable[[Array], Array], n: int, k: int, which: str, max_restarts: int
) -> Array | None:
    """Return the `k` eigenvalues of largest modulus ("LM") or real part ("LR"), by modulus; None if not converged."""
    if n <= 2 * k + 30:
        eigenvalues = np.linalg.eigvals(np.array([apply(unit) for unit in np.eye(n)]))
        return eigenvalues[np.argsort(-abs(eigenvalues))][:k]
    sort_key: Callable[[Array], Array] = np.abs if which == "LM" else np.real
    solver = _DeflatedEigensolver(apply, n, sort_key, 2 * k + 30)
    if (values := solver.find_next_eigenvalues(k, max_restarts)) is None:
        return None
    max_restarts = 3 + solver.product_count // 20  # a repeated eigenvalue converges as fast as the first
    for _ in range(k - 1):
        # A missed copy matters only above the last value, so a coarse run can exclude it.
        keys, resolution = np.sort(sort_key(values))[-k:], 1e-14 * abs(values).max()
        if not len(separations := keys[keys > keys[0] + resolution] - keys[0]):
            break
        coarse_values = solver.find_next_eigenvalues(1, max_restarts, keys[0] + separations[0])
        if coarse_values is None or sort_key(coarse_values[0]) < keys[0] + separations[0] / 2:
            break
        if (next_values := solver.find_next_eigenvalues(1, max_restarts)) is None:
            break
        values = np.append(values, next_values)
    values = values[np.argsort(-sort_key(values))[:k]]
    return values[np.argsort(-abs(values))]


class _DeflatedEigensolver:
    """Arnoldi iteration on the orthogonal complement of the invariant subspace that has converged so far."""

    def __init__(self, apply: Callable[[Array], Array], n: int, sort_key: Callable[[Array], Array], basis_size: int):
        self._apply, self._sort_key, self._basis_size = apply, sort_key, basis_size
        self._basis, self._rng = np.zeros((0, n)), np.random.default_rng(0)
        self.product_count = 0

    def _project_out(self, vector: Array) -> Array:
        return vector - (self._basis @ vector) @ self._basis if self._basis.size else vector

    def _apply_deflated(self, update_progress: Callable[[], object], vector: Array) -> Array:
        update_progress()
        self.product_count += 1
        return self._project_out(self._apply(self._project_out(vector)))

    def find_next_eigenvalues(self, k: int, max_restarts: int, threshold: float | None = None) -> Array | None:
        """Find and deflate `k` more eigenvalues.

        With a `threshold`, deflate nothing, and estimate them only well enough to compare their keys with it.
        """
        from scipy.linalg import orth

        def get_max_residuals(values: Array) -> Array:
            distances = 0 if threshold is None else abs(threshold - self._sort_key(values))
            return np.maximum(_TOLERANCE * abs(values), _COARSE_TOLERANCE * distances)

        with open_progress_bar("Timescales") as update_progress:
            result = find_invariant_subspace(
                partial(self._apply_deflated, update_progress),
                lambda: self._project_out(self._rng.standard_normal(self._basis.shape[1])),
                self._sort_key,
                k,
                basis_size=self._basis_size,
                max_restarts=max_restarts,
                get_max_residuals=get_max_residuals,
            )
        if result is None:
            return None
        values, vectors = result[0].astype(complex), result[1]
        if threshold is None:
            is_unpaired = np.isin(values.conj(), values, invert=True)
            imaginary_parts = vectors.imag[:, (values.imag > 0) | is_unpaired]
            real_parts = vectors.real[:, (values.imag >= 0) | is_unpaired]
            self._basis = np.ascontiguousarray(orth(np.hstack([self._basis.T, real_parts, imaginary_parts])).T)
        return np.append(values, np.setdiff1d(values.conj(), values))  # `k` may split a complex pair
