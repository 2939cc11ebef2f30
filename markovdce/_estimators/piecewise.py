"""Conditional means in a few variables, by least squares on piecewise polynomials.

The sufficient statistics are sums of monomials in each cell, so samples are not stored, and each cell is fitted
separately. The samples form independent groups, but those of one group may be correlated.
"""

import math
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from .._utils.arrays import Array
from .._utils.jit import compile_kernel
from .jackknife import GROUP_COUNT
from .piecewise_kernels import LANE_COUNT, ROW_COUNT, add_tensor_moments, add_tree_moments, find_cells

MAX_DIMENSION = 4
MAX_TENSOR_DIMENSION = 2
_TREE_DEGREE = 3
_MIN_SPLIT_COUNT = 8  # pilot samples in a cell
_MIN_GAIN_RATIO, _MAX_GAIN_RATIO = 0.5, 0.85  # between successive halvings of the cells
_CHUNK_SIZE = 256  # cells
_RIDGE = 1e-11
_OVERFIT_UNCERTAINTY = 0.3  # the fraction of the correction for overfitting that counts as error


class Location(NamedTuple):
    cells: Array  # indexed [copy, sample]
    coordinates: Array  # standardized within the cell, indexed [variable, copy, sample]


class Partition:
    """A k-d tree of `depth` levels, which splits the variables in turn at the mean of the `points` in each cell.

    Unlike medians, means give narrow cells in the tails. Node k has the children 2k and 2k + 1, and the root is 1.
    """

    def __init__(self, points: Array, depth: int) -> None:
        self.depth, self._thresholds = depth, np.full(2**depth, np.inf)
        self._centres, self._scales = np.ones((2, 2 ** (depth + 1), len(points)))
        self._centres[1], stds = points.mean(axis=1), points.std(axis=1)
        self._scales[1] = np.where(stds > 0, stds, 1)
        nodes, counts = np.ones(points.shape[1], int), np.array([points.shape[1]])
        for level in range(depth):
            axis, first = level % len(points), 2 ** (level + 1)
            parents, children = slice(first // 2, first), slice(first, 2 * first)
            self._thresholds[parents] = np.where(counts >= _MIN_SPLIT_COUNT, self._centres[parents, axis], np.inf)
            nodes = 2 * nodes + (points[axis] > self._thresholds[nodes])
            counts = np.bincount(nodes, minlength=2 * first)[first:]
            centres, scales = (x[parents].repeat(2, axis=0) for x in (self._centres, self._scales))
            for k, values in enumerate(points):
                deviations = values - centres[nodes - first, k]
                mean, square = (np.bincount(nodes - first, deviations**p, first) / counts.clip(1) for p in (1, 2))
                std = np.sqrt(np.maximum(square - mean**2, 0))
                self._centres[children, k] = centres[:, k] + mean
                self._scales[children, k] = np.where(std > 1e-3 * scales[:, k], std, scales[:, k])

    def get_frames(self, depth: int) -> Array:
        """Return the centres and the scales of the cells at `depth`, indexed [2, cell, variable]."""
        return np.array([x[2**depth : 2 ** (depth + 1)] for x in (self._centres, self._scales)])

    def locate_points(self, points: Array) -> Location:
        """Return the cell of each of `points`, which are indexed [variable, copy, sample]."""
        location = Location(np.empty(points.shape[1:], np.uint16), np.empty(points.shape))
        centres, scales = self.get_frames(self.depth)
        arguments = np.ascontiguousarray(points), self.depth, self._thresholds, centres, 1 / scales
        compile_kernel(find_cells)(*arguments, *location)
        return location


class Fit(NamedTuple):
    """The variance that the true conditional mean leaves unexplained, and two bounds on its bias."""

    variances: Array  # one estimate for each group, corrected for overfitting
    resolution_bias: float  # decreases with smaller cells
    overfit_bias: float  # decreases with more samples


class _Basis(NamedTuple):
    exponents: Array  # indexed [function, variable]
    gram_indices: Array  # the moment that is the product of two functions
    response_indices: Array  # the moment that is the product of the response and a function
    moment_count: int


class _Regression:
    """The sums of each group. The response is centred at `offset`, which avoids cancellation."""

    def __init__(self, basis: _Basis, cell_count: int, offset: float) -> None:
        self._basis, self._offset = basis, offset
        size = GROUP_COUNT * cell_count * basis.moment_count
        buffer = np.zeros(size + LANE_COUNT)
        start = -buffer.ctypes.data // 8 % LANE_COUNT  # a vector must not cross a cache line
        self._moments = buffer[start : start + size].reshape(GROUP_COUNT, cell_count, -1)
        self._totals = np.zeros((GROUP_COUNT, 3))  # the count, and the sum and the maximum of the squared response

    @property
    def sample_count(self) -> float:
        return float(self._totals[:, 0].sum())

    @property
    def max_sample_weight(self) -> float:
        """The largest fraction of one sample in the variance of the response. It is NaN if a response is not finite."""
        return float(self._totals[:, 2].max() / (self._totals[:, 1].sum() + 1e-300))

    def _fit_cells(self, order: Array | slice, frames: list[Array]) -> Fit:
        """Fit the cells of `frames[0]`. The later frames are coarser, and in `order` their cells are contiguous."""
        basis, moments = self._basis, self._moments.swapaxes(0, 1)[order]
        total, size, count = moments.sum(axis=1), len(basis.exponents), self.sample_count
        gram, products = total[:, basis.gram_indices], total[:, basis.response_indices, None]
        coefficients = _solve_normal_equations(gram, products)
        scores = np.empty((len(total), GROUP_COUNT, size))  # each group's products of the residual with the basis
        for cells in (slice(start, start + _CHUNK_SIZE) for start in range(0, len(total), _CHUNK_SIZE)):
            weights = np.zeros((*total[cells].shape, size))
            weights[:, basis.response_indices, range(size)] = 1
            weights[:, basis.gram_indices, np.arange(size)[:, None]] = -coefficients[cells].mT
            scores[cells] = moments[cells] @ weights
        explained = ((moments[..., basis.response_indices] + scores) @ coefficients).sum(axis=(0, 2))
        # The noise of the coefficients follows from the variation between groups, whatever the autocorrelation.
        sums, fits, overfits = np.concatenate([products, scores.mT], axis=2), [], []
        for fine, coarse in zip([None, *frames], frames, strict=False):
            if fine is not None:
                change = _build_change_of_basis(basis.exponents, fine, coarse)
                gram = (change @ gram @ change.mT).reshape(len(coarse[0]), -1, size, size).sum(axis=1)
                sums = (change @ sums).reshape(len(gram), -1, size, 1 + GROUP_COUNT).sum(axis=1)
            squares = (sums * _solve_normal_equations(gram, sums)).sum(axis=(0, 1)) / count
            overfits.append(squares[1:].sum() * GROUP_COUNT / (GROUP_COUNT - 1))
            fits.append(squares[0] - overfits[-1])
        # The gains of further halvings form a geometric series, which converges slowly on a thin attractor.
        gain, previous_gain = np.maximum(-np.diff(fits), 0)
        ratio = min(gain / (previous_gain + overfits[0] + 1e-300), _MAX_GAIN_RATIO)
        remainder, bound = (gain * x / (1 - x) for x in (ratio, max(ratio, _MIN_GAIN_RATIO)))
        correction = min(remainder, bound / 2)  # the true remainder is between 0 and `bound`
        variances = (self._totals[:, 1] - explained) / self._totals[:, 0] + overfits[0] - correction
        return Fit(variances, bound - correction, _OVERFIT_UNCERTAINTY * overfits[0])


class TensorRegression(_Regression):
    """Products of quadratics on the product of one or two `partitions`, each of one variable and of the same depth.

    A table of all pairs therefore locates each variable only once.
    """

    def __init__(self, partitions: list[Partition], offset: float) -> None:
        super().__init__(_build_tensor_basis(len(partitions)), 2 ** sum(x.depth for x in partitions), offset)
        self._partitions = partitions

    def add_samples(self, group: int, response: Array, locations: list[Location], shifts: list[int]) -> None:
        """Add `response` [copy, sample]. Its copy k pairs with the copy k + `shifts[i]` of `locations[i]`."""
        first, last = locations[0], locations[-1]
        column_count = 2 ** self._partitions[1].depth if len(locations) > 1 else 1
        axes = first.cells, first.coordinates[0], shifts[0], last.cells, last.coordinates[0], shifts[-1], column_count
        compile_kernel(add_tensor_moments)(*axes, response, self._offset, self._moments[group], self._totals[group])

    def fit_conditional_mean(self) -> Fit:
        dimension, depth, frames = len(self._partitions), self._partitions[0].depth, []
        for level in (depth, depth - 1, depth - 2):
            indices = _interleave_cells(dimension, level)
            parts = [x.get_frames(level)[:, cells] for x, cells in zip(self._partitions, indices, strict=True)]
            frames.append(np.concatenate(parts, axis=2))
        order = np.ravel_multi_index(tuple(_interleave_cells(dimension, depth)), [2**depth] * dimension)
        return self._fit_cells(np.asarray(order), frames)


class TreeRegression(_Regression):
    """Cubic polynomials in the cells of `partition`, which follow a thin or curved distribution."""

    def __init__(self, partition: Partition, offset: float) -> None:
        self._partition, self._dimension = partition, partition.get_frames(0).shape[2]
        basis, self._recurrence = _build_tree_basis(self._dimension)
        super().__init__(basis, 2**partition.depth, offset)

    def add_samples(self, group: int, response: Array, location: Location) -> None:
        sums = self._moments[group], self._totals[group]
        compile_kernel(add_tree_moments)(*location, self._recurrence, response, self._offset, *sums)

    def fit_conditional_mean(self) -> Fit:
        depths = [self._partition.depth - k * self._dimension for k in range(3)]
        return self._fit_cells(slice(None), list(map(self._partition.get_frames, depths)))


def count_moments(dimension: int) -> int:
    """Return the number of sums that a regression on `dimension` variables has for each cell and group."""
    is_tensor = 0 < dimension <= MAX_TENSOR_DIMENSION
    return (_build_tensor_basis(dimension) if is_tensor else _build_tree_basis(dimension)[0]).moment_count


@cache
def _build_tensor_basis(dimension: int) -> _Basis:
    exponents = np.array(list(product(range(3), repeat=dimension)))
    indices = exponents @ [1, LANE_COUNT][:dimension]
    return _Basis(exponents, indices[:, None] + indices, indices + ROW_COUNT, ROW_COUNT * LANE_COUNT)


@cache
def _build_tree_basis(dimension: int) -> tuple[_Basis, Array]:
    """Return the basis, and for each monomial an earlier monomial and the variable that multiplies it."""
    powers = product(range(2 * _TREE_DEGREE + 1), repeat=dimension)
    monomials = sorted((x for x in powers if sum(x) <= 2 * _TREE_DEGREE), key=sum)
    indices, size = {x: k for k, x in enumerate(monomials)}, math.comb(dimension + _TREE_DEGREE, dimension)
    exponents, recurrence = np.array(monomials[:size], int), np.zeros((len(monomials), 2), np.uint32)
    for k, monomial in enumerate(monomials[1:], 1):
        axis = int(np.argmax(monomial))
        recurrence[k] = indices[tuple(x - (j == axis) for j, x in enumerate(monomial))], axis
    gram_indices = np.array([[indices[tuple(x)] for x in row] for row in (exponents[:, None] + exponents).tolist()])
    return _Basis(exponents, gram_indices, len(monomials) + np.arange(size), len(monomials) + size), recurrence


@cache
def _interleave_cells(dimension: int, depth: int) -> Array:
    """Return the indices [variable, cell] of a product of partitions in Morton order, where siblings are adjacent."""
    bits = np.arange(2 ** (dimension * depth))[:, None] >> np.arange(dimension * depth) & 1
    return np.array([bits[:, k::dimension] @ 2 ** np.arange(depth) for k in range(dimension)])


def _solve_normal_equations(gram: Array, rhs: Array) -> Array:
    """Solve in each cell. A function without samples gets the coefficient 0."""
    norms = np.sqrt(abs(np.einsum("cii->ci", gram)))[..., None] + 1e-100
    return np.linalg.solve(gram / norms / norms.mT + _RIDGE * np.eye(gram.shape[1]), rhs / norms) / norms


def _build_change_of_basis(exponents: Array, fine: Array, coarse: Array) -> Array:
    """Return for each `fine` cell the coefficients [function of its `coarse` cell, its function]."""
    centres, scales = coarse.repeat(fine.shape[1] // coarse.shape[1], axis=1)
    shifts, factors = ((fine[0] - centres) / scales)[..., None, None], (fine[1] / scales)[..., None, None]
    rows, columns = np.indices([_TREE_DEGREE + 1] * 2)
    expansions = special.binom(rows, columns) * factors**columns * shifts ** np.maximum(rows - columns, 0)
    change = np.ones((len(centres), len(exponents), len(exponents)))
    for axis, powers in enumerate(exponents.T):
        change *= expansions[:, axis, powers[:, None], powers]
    return change
