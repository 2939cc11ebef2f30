"""Schemes that discretize the transition density of a map with continuous noise."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import cast

import numpy as np
from scipy import sparse

from ..._chain.operators.sparse import SparseMatrix
from ..._core.state_space import align_axes
from ..._models.equations.maps import Map
from ..._utils import memory
from ..._utils.arrays import Array, Sparse, concatenate_ranges
from ..._utils.errors import NotConverged
from ..distributions import get_circular_support, get_family_name, has_density_discontinuity, transform_to_normal
from ..exploration.pilot_run import create_nan_error
from ..grid.axes import Axis, transform_to_coordinates, transform_to_values
from ..grid.grid import GRID_SIZE_HINT, Grid
from .base import GridChain, Scheme
from .noise_transform import NoiseTransform

type _Function = Callable[[Array], Array]

_SMOOTH_FAMILIES = {"norm", "t", "logistic", "hypsecant", "cauchy", "gumbel_r", "gumbel_l", "skewnorm", "exponnorm"}
_FACE_SHIFTS = np.array([-3, -1, 1, 3]) / 8
_MAX_ENTRY_COUNT = 6e7


def _invert_monotonic(update: _Function, target: Array, bracket: Array, ends: Array) -> Array:
    """Solve update(z) = `target` by the Illinois method, in a `bracket` at which `update` has the values `ends`."""
    (a, b), (f_a, f_b) = bracket, ends - target
    atol = 1e-11 * abs(ends[1] - ends[0]) + 4e-16 * abs(target)
    for _ in range(40):
        z = b - f_b * (b - a) / np.where(f_b == f_a, np.inf, f_b - f_a)
        residual = update(z) - target
        if (abs(residual) <= atol).all():
            break
        crossed = residual * f_b < 0
        a, f_a, b, f_b = np.where(crossed, b, a), np.where(crossed, f_b, f_a / 2), z, residual
    return z


class NystromScheme(Scheme):
    """The transition density at cell centres. For a smooth density, it converges faster than any power of the width."""

    model: Map
    name = "Nyström"
    order = 9

    def __init__(self, model: Map, axes: list[Axis], points: Array):
        super().__init__(model, axes, points)
        self.noise_transform = NoiseTransform(model, axes)

    @classmethod
    def is_applicable(cls, model: Map, axes: list[Axis], points: Array) -> bool:
        transform = NoiseTransform(model, axes)
        if (transform.copies and not cls.requires_full_box) or not transform.has_density(points):
            return False
        return all(get_family_name(noise) in _SMOOTH_FAMILIES for noise in transform.used_distributions) or (
            transform.is_independent
            and all(
                get_family_name(transform.get_distribution(k)) in _SMOOTH_FAMILIES or transform.is_circular(points, k)
                for k in transform.order
            )
        )

    @cached_property
    def _score_sensitivity(self) -> Array:
        """The rate at which the scores change with each variable's next value and current value."""
        s, scores = transform_to_coordinates(self.axes, self.points), np.zeros(self.points.shape)
        noisy_axes = sorted(self.noise_transform.order)
        step_sizes, zero = 1e-4 * self.estimate_stationary_widths() + 1e-300, scores[0]

        def evaluate_next(s: Array, scores: Array) -> Array:
            x = transform_to_values(self.axes, s)
            return np.array([self.noise_transform.create_update_function(x, scores, k)(scores[k]) for k in noisy_axes])

        units, baseline = np.eye(len(s))[:, :, None], evaluate_next(s, scores)
        gains = [evaluate_next(s, zero + unit / 2) - evaluate_next(s, zero - unit / 2) for unit in units[noisy_axes]]
        jacobian = [(evaluate_next(s + units[k] * h, scores) - baseline) / h for k, h in enumerate(step_sizes)]
        inverse = np.linalg.inv(np.array(gains).T)
        squares = (np.nan_to_num(inverse @ np.array(jacobian).T) ** 2).sum(axis=1)
        squares[:, noisy_axes] += (inverse**2).sum(axis=1)
        for copy, original in list(self.noise_transform.copies.items()) * len(s):  # both need the same cell width
            squares[:, [copy, original]] = squares[:, [copy, original]].max(axis=1, keepdims=True)
        return np.sqrt(np.quantile(squares, 0.9, axis=0))

    def compute_initial_widths(self) -> Array:
        return (2.2 if self.noise_transform.is_normal else 1.0) / self._score_sensitivity

    def compute_max_cell_count(self, grid: Grid) -> float:
        zero = np.zeros(self.points.shape)
        updates = (self.noise_transform.create_update_function(self.points, zero, k) for k in range(len(zero)))
        spans = np.array([np.median(abs(update(zero[0] + 6.5) - update(zero[0] - 6.5))) for update in updates])
        return _MAX_ENTRY_COUNT / np.clip(spans / grid.widths, 1, grid.active.shape).prod()

    def build_chain(self, grid: Grid, threshold: float, level_index: int) -> GridChain:
        matrix, leak_rates = self.compute_transition_rows(grid, grid.points, threshold)
        return GridChain.from_grid(grid, SparseMatrix(matrix), leak_rates)

    def compute_transition_rows(self, grid: Grid, points: Array, threshold: float) -> tuple[Sparse, Array]:
        """Return the distribution of the next state from each of `points`, and its probability off the grid."""
        max_cell_count = self.compute_max_cell_count(grid)
        byte_count = 40 * _MAX_ENTRY_COUNT * points.shape[1] / max_cell_count
        memory.require_bytes(byte_count, "The transition matrix", GRID_SIZE_HINT)
        blocks, leak_rates, batch_size = [], [], max(int(max_cell_count / 100), 1)
        for first in range(0, points.shape[1], batch_size):
            batch = points[:, first : first + batch_size]
            rows, weights = np.arange(batch.shape[1]), np.ones(batch.shape[1])
            scores, indices = np.zeros(batch.shape), np.zeros(batch.shape, dtype=np.int32)
            for k in self.noise_transform.order:
                if self.noise_transform.is_independent:  # all branches of a point share one conditional
                    point_indices, cells, probabilities, _ = self.compute_conditional(
                        grid, batch, 0 * batch, k, np.arange(batch.shape[1]), threshold
                    )
                    counts = np.bincount(point_indices)
                    branch = np.repeat(np.arange(len(rows)), counts[rows])
                    selected = concatenate_ranges((np.cumsum(counts) - counts)[rows], counts[rows])
                    cells, probabilities = cells[selected], probabilities[selected]
                else:
                    branch, cells, probabilities, z = self.compute_conditional(grid, batch, scores, k, rows, threshold)
                    scores = scores[:, branch]
                    scores[k] = z
                rows, weights, indices = rows[branch], weights[branch] * probabilities, indices[:, branch]
                indices[k] = cells
            states, leaked = grid.find_states(list(indices), nearest=True)
            leak_rates.append(np.bincount(rows, weights * leaked))
            blocks.append(sparse.csr_array((weights, (rows.astype(np.int32), states)), (batch.shape[1], grid.size)))
        return sparse.vstack(blocks, "csr"), np.concatenate(leak_rates)

    def compute_conditional(
        self, grid: Grid, points: Array, scores: Array, k: int, rows: Array, threshold: float
    ) -> tuple[Array, Array, Array, Array]:
        """Return the distribution of variable `k` given `points[:, rows]` and the preceding variables' `scores`.

        The result is in coordinate format: the index into `rows`, the cell, the probability and the score.
        """
        transform, radius = self.noise_transform, math.sqrt(-2 * math.log(threshold)) + 0.5
        is_linear = transform.is_normal and self.model.compiled.has_affine_noise
        knots = np.linspace(-radius, radius, 2 if is_linear else 25)
        update, width = transform.create_update_function(points, scores, k, rows), grid.widths[k]
        table = (np.array([update(np.full(len(rows), z)) for z in knots]) - grid.centres[k][0]) / width
        if not np.isfinite(table).all():
            raise create_nan_error(self.model, points[:, rows[~np.isfinite(table).all(axis=0)]])
        signs, count = np.where(table[-1] < table[0], -1, 1), grid.active.shape[k]
        if (np.diff(table, axis=0) * signs < 0).any():
            raise NotConverged(f"The update of {self.axes[k].name!r} is not monotonic in its noise at some states.")
        reflecting = grid.reflecting_boundaries[:, k]
        margin = 20 * count if self.axes[k].periodic or reflecting.all() else count * reflecting.any() + 8
        support = np.round([table.min(axis=0) - 0.5, table.max(axis=0) + 0.5])
        low, high = np.clip(support, -margin, count + margin).astype(int)
        is_circular = not isinstance(self, CellProbabilityScheme) and transform.is_circular(self.points, k)
        if is_circular:  # the trapezoidal rule on a circle counts each cell once
            high = np.minimum(high, low + count - 1)
        entry, cells = np.repeat(np.arange(len(low)), high - low + 1), concatenate_ranges(low, high - low + 1)
        entry_update = None if is_linear else transform.create_update_function(points, scores[:, entry], k, rows[entry])
        affine = None if is_linear else transform.compute_affine_coefficients(points[:, rows], k)

        def compute_draws(cell: Array) -> Array:
            assert affine is not None
            return (cell * width + grid.centres[k][0] - affine[0][entry]) / affine[1][entry]

        def to_scores(cell: Array) -> Array:
            target = np.clip(cell, table.min(axis=0)[entry], table.max(axis=0)[entry])
            if entry_update is None:
                return (cell - table[0, entry]) / (table[1] - table[0])[entry] * 2 * radius - radius
            if affine is not None:
                return np.clip(
                    transform_to_normal(transform.get_distribution(k), compute_draws(target)), -radius, radius
                )
            upper = np.clip(sum((row * signs)[entry] < target * signs[entry] for row in table), 1, len(knots) - 1)
            ends = table[[upper - 1, upper], entry] * width + grid.centres[k][0]
            return _invert_monotonic(entry_update, target * width + grid.centres[k][0], knots[[upper - 1, upper]], ends)

        if affine is not None and not isinstance(self, CellProbabilityScheme):  # no later variable needs the scores
            distribution, draws = transform.get_distribution(k), compute_draws(cells)
            if is_circular:
                first, last = get_circular_support(distribution)
                draws = first + (draws - first) % (last - first)
            z, probabilities = 0.0 * cells, distribution.pdf(draws) + 1e-300
        else:
            z, probabilities = self._compute_cell_weights(
                cells, to_scores, entry_update, cells == low[entry], cells == high[entry], signs[entry]
            )
        return entry, cells, probabilities / np.bincount(entry, probabilities)[entry], z

    def _compute_cell_weights(
        self, cells: Array, to_scores: _Function, update: _Function | None, first: Array, last: Array, signs: Array
    ) -> tuple[Array, Array]:
        z = to_scores(cells)
        derivative = 1.0 if update is None else abs(update(z + 1e-4) - update(z - 1e-4))
        return z, np.exp(-(z**2) / 2) / np.where(derivative > 0, derivative, np.inf) + 1e-300


class FactoredNystromScheme(NystromScheme):
    """The Nyström scheme for independent noise terms, stored as one conditional table for each variable."""

    requires_full_box = True

    @classmethod
    def is_applicable(cls, model: Map, axes: list[Axis], points: Array) -> bool:
        return NoiseTransform(model, axes).is_independent and super().is_applicable(model, axes, points)

    def get_parent_indices(self, k: int) -> list[int]:
        formula = self.model.compiled.rhs[k]
        return [j for j, axis in enumerate(self.axes) if axis.name in formula.names]

    def compute_max_cell_count(self, grid: Grid) -> float:
        shape = np.array(grid.active.shape, dtype=float)
        entries = sum(shape[[*self.get_parent_indices(k), k]].prod() for k in range(len(shape)))
        return min(grid.size * _MAX_ENTRY_COUNT / entries, 4e5)

    def build_chain(self, grid: Grid, threshold: float, level_index: int) -> GridChain:
        mechanisms, leak_rates, shape = {}, np.zeros(grid.active.shape), grid.active.shape
        for k, axis in enumerate(self.axes):
            parents = self.get_parent_indices(k)
            if (j := self.noise_transform.copies.get(k)) is not None:
                if grid.widths[j] != grid.widths[k]:
                    raise NotConverged(f"{axis.name!r} copies {self.axes[j].name!r}, but their cell widths differ.")
                cells, outside = grid.apply_boundary(k, np.arange(shape[j]) + grid.first_cell[j] - grid.first_cell[k])
                mechanisms[axis.name] = [self.axes[j].name], np.eye(shape[k])[cells]
                leak_rates += align_axes(outside, [j], shape)
                continue
            nodes = [x if j in parents else x[[len(x) // 2]] for j, x in enumerate(grid.nodes)]
            points = np.array(np.meshgrid(*nodes, indexing="ij")).reshape(len(nodes), -1)
            memory.require_bytes(32 * points.shape[1] * shape[k], f"The table of {axis.name!r}", GRID_SIZE_HINT)
            table, leaked = self.compute_table(grid, points, k, threshold)
            leak_rates += leaked.reshape([len(x) for x in nodes])
            names = [self.axes[j].name for j in parents]
            mechanisms[axis.name] = names, table.reshape(*(shape[j] for j in parents), -1)
        chain = cast(GridChain, GridChain.from_mechanisms(grid.space.variables, mechanisms))
        chain.leak_rates = leak_rates.ravel()
        return chain

    def compute_table(self, grid: Grid, points: Array, k: int, threshold: float) -> tuple[Array, Array]:
        """Return the distribution of variable `k` from each of `points`, and its probability off the grid."""
        count = grid.active.shape[k]
        table, leaked = np.zeros((points.shape[1], count)), np.zeros(points.shape[1])
        batch_size = 2**18 // count + 1
        for first in range(0, len(table), batch_size):
            batch, window = points[:, first : first + batch_size], slice(first, first + batch_size)
            rows = np.arange(batch.shape[1])
            rows, cells, probabilities, _ = self.compute_conditional(grid, batch, 0 * batch, k, rows, threshold)
            cells, outside = grid.apply_boundary(k, cells)
            table[window] = np.bincount(rows * count + cells, probabilities, table[window].size).reshape(-1, count)
            leaked[window] = np.bincount(rows, probabilities * outside)
        return table, leaked


class CellProbabilityScheme(FactoredNystromScheme):
    """The probability of each cell from each cell centre, for a density with kinks or discontinuities.

    For a discontinuous density, it is averaged over shifts of the cell faces. Otherwise the error would depend on the
    position of the discontinuity within its cell.
    """

    name = "cell probabilities"
    powers, order = (2, 4), 4

    @cached_property
    def _has_discontinuity(self) -> bool:
        return any(map(has_density_discontinuity, self.noise_transform.used_distributions))

    @classmethod
    def is_applicable(cls, model: Map, axes: list[Axis], points: Array) -> bool:
        return (transform := NoiseTransform(model, axes)).is_independent and transform.has_density(points)

    def _compute_cell_weights(
        self, cells: Array, to_scores: _Function, update: _Function | None, first: Array, last: Array, signs: Array
    ) -> tuple[Array, Array]:
        from scipy.special import ndtr

        below, above = np.zeros((2, len(cells)))  # the probability below and above each cell's upper face
        for shift in _FACE_SHIFTS if self._has_discontinuity else [0.0]:
            z = np.where(last, np.inf, signs * to_scores(cells + 0.5 + shift))
            below, above = below + ndtr(z), above + ndtr(-z)
        differences = np.where(below < above, below - np.roll(below, 1), np.roll(above, 1) - above)
        return z, np.maximum(np.where(first, below, differences), 0)
