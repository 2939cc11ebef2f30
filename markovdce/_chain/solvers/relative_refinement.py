"""A Krylov solver for stationary distributions that is accurate in every entry, however small.

The unknown is the relative correction of the current iterate, so the residual weighs all states equally. A small
residual does not exclude a slow mode. The solution is therefore perturbed in every entry and solved again: a mode that
the solver cannot resolve keeps its part of the perturbation.
"""

from collections.abc import Callable

import numpy as np

from ..._linalg.bicgstab import solve_bicgstab
from ..._utils.arrays import Array
from ..._utils.progress import open_progress_bar
from ..operators.base import ForwardOperator
from .stationary_iterative import CONVERGENCE_TOLERANCE, IteratePair, compute_relative_difference

_RESIDUALS = (2e-12, 5e-14, 4e-15)  # the first suffices unless the chain mixes slowly
_PERTURBATION = 1e-3
_MIN_PROBABILITY = 1e-200
_COARSE_TOLERANCE = 1e-6  # for a correction whose scales are still wrong
_MAX_ROUND_COUNT = 40


class RelativeRefinement:
    """Iterative refinement on an `operator` with one closed class, in at most `max_product_count` products."""

    def __init__(self, operator: ForwardOperator, max_product_count: float):
        self._operator, self._remaining_products = operator, max_product_count
        self._update_progress: Callable[[], object] = lambda: None

    def solve_twice(self, start: Array) -> IteratePair | None:
        """Return the solution from `start` and that from its perturbation if they agree, and otherwise None."""
        rng, iterates = np.random.default_rng(0), [start]
        with open_progress_bar("Stationary distribution") as self._update_progress, np.errstate(all="ignore"):
            for max_residual in _RESIDUALS:
                for index in range(2):
                    if index == len(iterates):  # the ramp makes the mean over a large set of states differ from 0
                        noise = rng.random(len(start)) + np.linspace(-1, 0, len(start))
                        iterates.append(iterates[0] * (1 + _PERTURBATION * noise))
                    if (refined := self._refine_iterate(iterates[index], max_residual)) is None:
                        return None
                    iterates[index] = refined
                if compute_relative_difference(*iterates) <= CONVERGENCE_TOLERANCE:
                    return iterates
        return None

    def _push_forward(self, vector: Array) -> Array:
        self._update_progress()
        self._remaining_products -= 1
        return self._operator.push_forward(vector)

    def _refine_iterate(self, iterate: Array, max_residual: float) -> Array | None:
        """Return an iterate that one step changes by at most the fraction `max_residual` in each entry."""
        for _ in range(_MAX_ROUND_COUNT):
            iterate = self._push_forward(iterate)  # this restores the zeros, and smooths the smallest entries
            iterate /= iterate.sum()
            if not iterate.min(where=iterate != 0, initial=1) > _MIN_PROBABILITY:
                return None
            inverse = np.divide(1, iterate, out=np.zeros_like(iterate), where=iterate > 0)
            pushed = self._push_forward(iterate)
            if (norm := compute_relative_difference(iterate, pushed)) <= max_residual:
                return iterate
            if self._remaining_products <= 0:
                return None
            tolerance = _COARSE_TOLERANCE if norm > 0.1 else max(0.1 * max_residual / norm, 1e-12)
            correction = self._solve_correction(iterate, inverse, (pushed - iterate) * inverse, tolerance)
            iterate = np.maximum(abs(iterate + iterate * correction), iterate * 1e-14)
        return None

    def _solve_correction(self, iterate: Array, inverse: Array, residual: Array, tolerance: float) -> Array:
        def apply(correction: Array) -> Array:
            product = self._push_forward(change := correction * iterate)
            product *= inverse
            np.subtract(correction, product, out=product)
            product += change.sum()  # moves the eigenvalue 0 to 1
            return product

        return solve_bicgstab(apply, residual, tolerance, int(self._remaining_products) // 2 + 1)
