"""Ulam's method and the matrix exponential: schemes for transitions of a given duration."""

import math
from functools import cached_property

import numpy as np
from scipy import sparse

from ..._chain.operators.sparse import SparseMatrix
from ..._models.equations.dynamics import Dynamics
from ..._utils import memory
from ..._utils.arrays import Array, scale_rows
from ..exploration.pilot_run import create_nan_error
from ..exploration.pilot_simulation import get_noise_mask
from ..grid.axes import Axis, transform_to_coordinates, transform_to_values
from ..grid.grid import GRID_SIZE_HINT, Grid
from .base import GridChain, Scheme
from .finite_difference import FiniteDifferenceScheme
from .quasi_monte_carlo import BatchIntegrator, generate_sobol_points

_MAX_EVALUATION_COUNT = 3e8  # evaluations of the equations for one chain


class UlamScheme(Scheme):
    """Transition probabilities as the fraction of each cell's points that ends in each other cell (Ulam 1960).

    All cells use the same Sobol set for their points and noise. With independent samples, the sampling error would
    differ between cells and appear as a causal effect.
    """

    name = "Ulam"
    powers, order, requires_full_box, uses_cell_centres = (2,), 2, True, False

    def __init__(self, model: Dynamics, axes: list[Axis], points: Array, step: float | None = None):
        super().__init__(model, axes, points)
        self.step, self.is_ergodic = step, model.continuous and any(get_noise_mask(model))

    @cached_property
    def _integrator(self) -> BatchIntegrator:
        return BatchIntegrator(self.model)

    @cached_property
    def _substep_count(self) -> int:
        """The number of integration steps in one transition of a differential equation."""
        if self.step is None:
            return 1
        return math.ceil(self.step * self._integrator.estimate_max_rate(self.points) / 0.15 + 1e-9)

    def compute_initial_widths(self) -> Array:
        return transform_to_coordinates(self.axes, self.points).std(axis=1) / 1.5

    def compute_max_cell_count(self, grid: Grid) -> float:
        return _MAX_EVALUATION_COUNT / 4096 / self._substep_count

    def build_chain(self, grid: Grid, threshold: float, level_index: int) -> GridChain:
        d, is_flow = len(self.axes), self.step is not None
        substeps = self._substep_count + is_flow * self._substep_count * level_index // 6
        power = int(np.clip(math.log2(_MAX_EVALUATION_COUNT / 2 / grid.size / substeps), 8, 12 + level_index // 2))
        memory.require_bytes(24 * grid.size * min(2**power, grid.size), "Ulam's matrix", GRID_SIZE_HINT)
        cube, scores = generate_sobol_points(d, substeps, len(self._integrator.channels), power, level_index, is_flow)
        draws = self._integrator.transform_scores(scores)
        blocks, leak_rates, batch_size = [], [], max(2**17 >> power, 1)
        for first in range(0, grid.size, batch_size):
            s = grid.coordinates[:, first : first + batch_size, None] + ((cube - 0.5) * grid.widths[:, None])[:, None]
            start, count = transform_to_values(self.axes, s.reshape(d, -1)), s.shape[1]
            ends = self._integrator.advance_points(start, np.tile(draws, count), self.step or 1)
            if np.isnan(ends).any() and self.step is None:
                raise create_nan_error(self.model, start[:, np.isnan(ends).any(axis=0)])
            cells = grid.find_cells(transform_to_coordinates(self.axes, np.where(np.isnan(ends), start, ends)))
            states, is_outside = grid.find_states(list(cells - grid.first_cell[:, None]), nearest=True)
            leak_rates.append((is_outside | np.isnan(ends).any(axis=0)).reshape(count, -1).mean(axis=1))
            indptr = np.arange(count + 1, dtype=np.int32) << power
            blocks.append(sparse.csr_array((np.full(len(states), 0.5**power), states, indptr), (count, grid.size)))
            blocks[-1].sum_duplicates()
            blocks[-1] = blocks[-1].copy()  # releases the memory of the duplicates
        return GridChain.from_grid(grid, SparseMatrix(sparse.vstack(blocks, "csr")), np.concatenate(leak_rates))


class MatrixExponentialScheme(FiniteDifferenceScheme):
    """The transition matrix exp(step × generator), for an SDE with at most two variables and noise on each."""

    name = "exponential of differences of order 8"
    adapts_widths = False

    def __init__(self, model: Dynamics, axes: list[Axis], points: Array, step: float):
        super().__init__(model, axes, points)
        self.step = step

    def compute_initial_widths(self) -> Array:
        kernel_widths = self.estimate_kernel_widths(list(range(len(self.axes))), self.step)
        return np.minimum(super().compute_initial_widths(), kernel_widths)

    def compute_max_cell_count(self, grid: Grid) -> float:
        return 7000

    def build_chain(self, grid: Grid, threshold: float, level_index: int) -> GridChain:
        memory.require_bytes(48 * grid.size**2, "The transition matrix", GRID_SIZE_HINT)
        generator = super().build_chain(grid, threshold, level_index).operator.to_matrix() * self.step
        squaring_count = max(math.ceil(math.log2(abs(generator).sum(axis=1).max())), 0)
        kernel = term = np.eye(grid.size)  # dense, because one step connects most pairs of cells
        for power in range(1, 9):
            term = generator @ term / (power * 2.0**squaring_count)
            kernel = kernel + term
        for _ in range(squaring_count):
            kernel[abs(kernel) < 1e-100] = 0  # subnormal numbers are slow
            kernel = kernel @ kernel
        leak_rates = np.maximum(1 - kernel.sum(axis=1), 0)
        # Entries below the magnitude of a row's most negative entry are spurious oscillations.
        kernel[kernel < np.maximum(-kernel.min(axis=1, keepdims=True), threshold * 1e-3)] = 0
        matrix = sparse.csr_array(kernel) + sparse.diags_array(1.0 * ~kernel.any(axis=1), format="csr")
        return GridChain.from_grid(grid, SparseMatrix(scale_rows(matrix, 1 / matrix.sum(axis=1))), leak_rates)
