"""A generator on a grid, whose rates may be negative: its stationary distribution and its time propagation."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse

from ..._chain.operators.base import to_dense_checked
from ..._chain.operators.sparse import ExplicitOperator
from ..._linalg.sparse_lu import factorize_dominant_lu
from ..._utils import memory
from ..._utils.arrays import Array, Block
from ..._utils.errors import NotConverged
from ..grid.grid import GRID_SIZE_HINT, Grid
from ..work_budget import charge_factorization, charge_work
from .block_tridiagonal import BlockTridiagonalSolver, find_line_blocks
from .matrix_exponential import apply_exponential, list_pade_fractions
from .stationary_solver import solve_with_upwind_preconditioner

type Solver = Callable[[Array, bool], Array]  # of a right-hand side, and whether to transpose the matrix

_MAX_MULTIPLICATION_COUNT = 6e10  # multiplications for one grid: about half a minute
_MAX_EXPLICIT_STEP_COUNT = 48  # beyond this, a factorization and its solves are faster
_PRODUCTS_PER_IMPLICIT_STEP = 96  # the approximate cost
_SOLVE_WORK = 2  # operations of a triangular solve, for each entry of the generator
_MAX_BATCH_ENTRIES = 2**19  # in the columns that share one Krylov subspace
# The time in units of the resolvent's shift, and the maximum size of the subspace. Vectors make iterations cheap.
_FORWARD_SETTINGS, _BACKWARD_SETTINGS = (40, 150), (20, 44)
# The relative error of backward propagation on the coarsest grid, and its factor per level.
_INITIAL_ERROR, _ERROR_DECAY = 1e-5, 0.15
_MIN_ROW_WEIGHT = 1e-4


class SignedGenerator(ExplicitOperator):
    """A generator with negative rates and absorbing boundaries. It is factorized only in one or two dimensions.

    The error of propagation falls with `level_index`, so comparing levels also tests it. Forward propagation resolves
    densities down to `density_threshold`.
    """

    continuous = True
    build_upwind_generator: Callable[[], sparse.csr_array]  # first order; preconditions the stationary solver
    density: Array | None = None  # of peak 1; backward propagation is less accurate from states where it is small
    _stationary_vector: Array | None = None

    def __init__(self, matrix: sparse.csr_array, grid: Grid, density_threshold: float, level_index: int):
        super().__init__(matrix)
        self._grid, self._density_threshold, self._is_low_dimensional = grid, density_threshold, len(grid.axes) < 3
        self._level_index = level_index
        self.backward_tolerance = min(_INITIAL_ERROR * _ERROR_DECAY**level_index, 1e3 * density_threshold)
        self._resolvents: dict[tuple[float, complex], Solver] = {}

    def solve_signed_stationary(self, guess: Array | None = None) -> Array:
        if self._stationary_vector is None:
            if self._is_low_dimensional or self.size < 1000:
                vector = self._solve_by_factorization()
            else:
                guess = np.ones(self.size) if guess is None else guess
                vector = solve_with_upwind_preconditioner(self.matrix, self.build_upwind_generator(), guess)
            self._stationary_vector = vector / vector.sum()
        return self._stationary_vector

    def _solve_by_factorization(self) -> Array:
        # Inverse iteration with a tiny shift converges within a few iterations.
        solve = self._factorize(self.matrix - sparse.diags_array(1e-14 * abs(self.matrix.diagonal()), format="csr"))
        vector = np.ones(self.size)
        for _ in range(4):
            vector = solve(vector, True)
            vector /= vector[abs(vector).argmax()]
        return vector

    @cached_property
    def _line_blocks(self) -> list[Array]:
        return find_line_blocks(self._grid, self.matrix)

    def _factorize(self, matrix: sparse.csr_array) -> Solver:
        """Return a solver by dense blocks or, if those are large for the width of the stencil, by sparse LU."""
        charge_factorization(self.size, len(self._grid.axes))
        if sum(len(block) ** 2 for block in self._line_blocks) <= min(40 * matrix.nnz + 10**6, 4e7):
            return BlockTridiagonalSolver(matrix, self._line_blocks).solve_system
        task = f"Solving on {self.size:,} cells"
        factors = factorize_dominant_lu(matrix, 2e4 * self.size, task, GRID_SIZE_HINT, pivot_threshold=0.001)
        return lambda rhs, transposed: factors.solve(rhs, "T" if transposed else "N")

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_resolvents": {}}

    def propagate_block(self, block: Block, time: float, *, forward: bool) -> Block:
        """Propagate `block` over `time`. In the backward direction, each row must be a distribution."""
        block = self.propagate_to_checkpoints(to_dense_checked(block), time, 1, forward=forward)[0]
        if forward:
            return block
        self._resolvents = {}  # the factors are large, and only forward propagation reuses them
        block = np.maximum(block, 1e-300)
        return block / block.sum(axis=1, keepdims=True)

    def propagate_to_checkpoints(self, block: Array, time: float, count: int, *, forward: bool) -> list[Array]:
        """Return `block` at `count` evenly spaced times, of which the last is `time`."""
        step_count = math.ceil(time / count * abs(self.matrix).sum(axis=1).max() / 3.2)
        if self._is_low_dimensional and count * step_count > _MAX_EXPLICIT_STEP_COUNT:
            self._validate_work(_PRODUCTS_PER_IMPLICIT_STEP * (4 + 2 * self._level_index), block, time)
            columns = block.reshape(self.size, -1)
            batch_count = math.ceil(columns.shape[1] / max(_MAX_BATCH_ENTRIES // self.size, 8))
            batches = np.array_split(columns, batch_count, axis=1)
            parts: list[Array] = []
            for batch in batches:
                if (part := self._propagate_by_krylov(batch, time, count, forward)) is None:
                    parts += [self._propagate_by_pade(rest, time, count, forward) for rest in batches[len(parts) :]]
                    break
                parts.append(part)
            return list(np.concatenate(parts, axis=2).reshape(count, *block.shape))
        self._validate_work(8 * step_count, block, time)
        charge_work(4 * count * step_count * self.matrix.nnz * block[0].size)
        matrix, results = self.transposed.tocsr() if forward else self.matrix, []
        for _ in range(count):
            for _ in range(step_count):
                term = block
                for power in range(1, 9):
                    term = matrix @ term
                    term *= time / count / step_count / power
                    block = block + term
            results.append(block)
        return results

    def _propagate_by_krylov(self, columns: Array, time: float, count: int, forward: bool) -> Array | None:
        """Return the checkpoints, or None if the iteration converges slowly, as it does for a rotating flow."""
        ratio, max_size = _FORWARD_SETTINGS if forward else _BACKWARD_SETTINGS
        if not memory.can_allocate(8 * max_size * columns.size):
            return None
        tolerance = self._density_threshold if forward else self.backward_tolerance
        weights = 1.0 if forward or self.density is None else np.sqrt(self.density)[:, None] + _MIN_ROW_WEIGHT
        solve = self._get_resolvent(time, 1 / ratio)

        def apply_resolvent(vector: Array) -> Array:
            charge_work(_SOLVE_WORK * self.matrix.nnz * columns.shape[1])
            return (weights * solve(vector.reshape(columns.shape) / weights, forward)).ravel()

        times = np.linspace(0, ratio, count + 1)[1:]
        results = apply_exponential(apply_resolvent, (weights * columns).ravel(), times, tolerance, max_size)
        return None if results is None else results.reshape(count, *columns.shape) / weights

    def _propagate_by_pade(self, columns: Array, time: float, count: int, forward: bool) -> Array:
        """Return the checkpoints from steps of order 7, whose number grows with the level."""
        step_count, results = math.ceil((4 if forward else 2) * (2 + self._level_index) / count), []
        charge_work(8 * _SOLVE_WORK * count * step_count * self.matrix.nnz * columns.shape[1])  # two complex solves
        solvers = [(weight, self._get_resolvent(time, z / (count * step_count))) for weight, z in list_pade_fractions()]
        for _ in range(count):
            for _ in range(step_count):
                columns = np.add(*((weight * solve(columns + 0j, forward)).real for weight, solve in solvers))
            results.append(columns)
        return np.array(results)

    def _get_resolvent(self, time: float, fraction: complex) -> Solver:
        """Return the solver of I − `fraction` `time` Q. Those of the latest `time` are cached."""
        self._resolvents = {key: solver for key, solver in self._resolvents.items() if key[0] == time}
        if (time, fraction) not in self._resolvents:
            matrix = sparse.eye_array(self.size, format="csr") - time * fraction * self.matrix
            self._resolvents[time, fraction] = self._factorize(matrix)
        return self._resolvents[time, fraction]

    def _validate_work(self, product_count: float, block: Array, time: float) -> None:
        # An error estimate requires three levels, so fail early if the third would exceed the work limit.
        work = product_count * self.matrix.nnz * block[0].size * 3 ** max(2 - self._level_index, 0)
        if work > _MAX_MULTIPLICATION_COUNT:
            raise NotConverged(
                f"A horizon of {time:g} on {self.size:,} cells would take about {work:.0e} multiplications, and "
                f"the limit is {_MAX_MULTIPLICATION_COUNT:.0e}. {GRID_SIZE_HINT}"
            )
