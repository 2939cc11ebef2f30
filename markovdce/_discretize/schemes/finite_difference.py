"""The generator of an SDE by finite differences of order 8.

Some off-diagonal entries are negative, so the result is not a Markov chain and is never returned to users. It needs
few cells at any ratio of drift to noise, and supports correlated and degenerate noise.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy import sparse

from ..._chain import Distribution
from ..._utils.arrays import Array, sum_rows
from ..grid.grid import Grid
from ..solvers.signed_generator import SignedGenerator
from .base import GridChain
from .finite_volume import DiffusionScheme, StencilEntry, assemble_rates

# The weights of the neighbours 1 to 4 cells away in the first and second derivative, and in the eighth difference.
_FIRST_DERIVATIVE_WEIGHTS = np.array([4 / 5, -1 / 5, 4 / 105, -1 / 280])
_SECOND_DERIVATIVE_WEIGHTS = np.array([8 / 5, -1 / 5, 8 / 315, -1 / 560])
_DAMPING_WEIGHTS = np.array([56, -28, 8, -1]) / 280 / 4


class FiniteDifferenceScheme(DiffusionScheme):
    name = "differences of order 8"
    order, adapts_widths, min_density_threshold = 8, True, 1e-14

    def compute_initial_widths(self) -> Array:
        return 0.8 * self.estimate_stationary_widths()

    def compute_max_cell_count(self, grid: Grid) -> float:
        if len(self.axes) > 3 and not np.diag(self.typical_coefficients[1]).all():
            return 5e4  # without noise on some variables, iteration is slow
        return 1.2e5 if len(self.axes) < 3 else 4e5

    def build_chain(self, grid: Grid, threshold: float, level_index: int) -> GridChain:
        generator, leak_rates = _assemble_generator(grid, self._iter_stencil(grid))
        operator = SignedGenerator(generator, grid, threshold, level_index)
        operator.build_upwind_generator = lambda: _assemble_generator(grid, self._iter_upwind_stencil(grid))[0]
        return SignedChain.from_grid(grid, operator, leak_rates)

    def _iter_upwind_stencil(self, grid: Grid) -> Iterator[StencilEntry]:
        drift, diffusion = self.evaluate_cell_coefficients(grid, grid.coordinates)
        for i, unit in enumerate(np.eye(len(drift), dtype=int)):
            for sign in (1, -1):
                yield sign * unit, diffusion[i, i] + np.maximum(sign * drift[i], 0)

    def _iter_stencil(self, grid: Grid) -> Iterator[StencilEntry]:
        drift, diffusion = self.evaluate_cell_coefficients(grid, grid.coordinates)
        units, axial = np.eye(len(drift), dtype=int), np.einsum("iin->in", diffusion).copy()
        for i, j in combinations(range(len(drift)), 2):
            if diffusion[i, j].any():
                sign = 1 if self.typical_coefficients[1][i, j] > 0 else -1
                axial[[i, j]] -= sign * diffusion[i, j]
                for distance, weight in enumerate(_SECOND_DERIVATIVE_WEIGHTS, 1):
                    for offset in (distance, -distance):
                        yield offset * (units[i] + sign * units[j]), weight * sign * diffusion[i, j]
        # Where the drift dominates the noise, central differences need damping of grid-scale oscillations.
        speeds = np.hypot(drift, (self.typical_coefficients[0] / grid.widths)[:, None])
        for i, unit in enumerate(units):
            weights = zip(_FIRST_DERIVATIVE_WEIGHTS, _SECOND_DERIVATIVE_WEIGHTS, _DAMPING_WEIGHTS, strict=True)
            for distance, (first, second, damping) in enumerate(weights, 1):
                symmetric = second * axial[i] + damping * speeds[i]
                yield distance * unit, symmetric + first * drift[i]
                yield -distance * unit, symmetric - first * drift[i]


def _assemble_generator(grid: Grid, stencil: Iterator[StencilEntry]) -> tuple[sparse.csr_array, Array]:
    rates, leak_rates = assemble_rates(grid, stencil)
    return rates - sparse.diags_array(sum_rows(rates) + leak_rates, format="csr"), leak_rates


class SignedChain(GridChain):
    operator: SignedGenerator

    def require_stationary(self, hint: str) -> Distribution:
        vector = abs(self.operator.solve_signed_stationary()) + 1e-200
        return Distribution(self.space, vector / vector.sum())
