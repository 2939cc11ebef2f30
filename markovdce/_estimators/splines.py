"""Smooth conditional means in a few variables, by least squares on tensor products of quadratic B-splines."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy import linalg, special

from .._utils.arrays import Array
from .._utils.jit import compile_kernel

_TAIL_WEIGHT = 1.5  # knots are at the quantiles of a distribution this much wider, because tails need resolution too
_RIDGE = 1e-10


class SplineAxis:
    """The `interval_count` + 2 basis functions of one variable. They continue as polynomials beyond `values`."""

    def __init__(self, values: Array, interval_count: int, *, is_bounded: bool) -> None:
        self.size = interval_count + 2
        levels = np.linspace(0, 1, interval_count + 1)
        knots = np.quantile(values, levels if is_bounded else special.ndtr(_TAIL_WEIGHT * special.ndtri(levels)))
        min_width = 1e-13 * abs(knots).max() + 1e-100  # separates the knots at a point mass
        self.knots = knots + min_width * np.arange(len(knots))
        # At the relative position u in an interval, the three nonzero functions are a (1 − u)², the rest, and b u².
        widths = np.pad(np.diff(self.knots), 1)
        left, right = (widths[1:-1] / (widths[1:-1] + other) for other in (widths[:-2], widths[2:]))
        self.table = np.column_stack([self.knots[:-1], 1 / widths[1:-1], left, right])

    def build_prolongation(self) -> Array:
        """Return the coefficients of the basis on every second knot, in this basis."""
        fine, coarse = (np.pad(self.knots[::step], 2, "edge") for step in (1, 2))
        matrix = np.zeros((len(fine) - 3, len(coarse) - 3))
        for row in range(len(matrix)):  # a coefficient is the blossom at the two inner knots of its function
            k = min(row, len(matrix) - 3) // 2
            (before, low, high, after), (u, v) = coarse[k + 1 : k + 5], fine[row + 1 : row + 3]
            first = (high - u) * (high - v) / ((high - low) * (high - before))
            last = (u - low) * (v - low) / ((high - low) * (after - low))
            matrix[row, k : k + 3] = first, 1 - first - last, last
        return matrix


class SplineBasis:
    """The products of the functions of `axes`, each of which has the same power of 2 as its number of intervals."""

    def __init__(self, axes: Sequence[SplineAxis]) -> None:
        self._shape, self._tables = tuple(axis.size for axis in axes), np.stack([axis.table for axis in axes])
        self.size = math.prod(self._shape)
        self.prolongation = reduce(np.kron, [axis.build_prolongation() for axis in axes])
        self._offsets = np.ravel_multi_index(tuple(np.indices([3] * len(axes)).reshape(len(axes), -1)), self._shape)

    def add_products(self, points: Array, responses: Array, derivative_axes: Array, gram: Array, sums: Array) -> None:
        """Add the products of the functions at `points` [variable, sample] to `gram`, and with `responses` to `sums`.

        A response multiplies the derivatives along its entry of `derivative_axes`, or the functions if that is −1.
        """
        basis = self._shape, self._tables, self._offsets
        compile_kernel(_add_products)(*basis, points, responses, derivative_axes, gram, sums)


def solve_normal_equations(gram: Array, rhs: Array) -> Array:
    """Return the coefficients for each column of `rhs`. Basis functions without samples get the coefficient 0."""
    is_used, solution = gram.diagonal() > 1e-12, np.zeros(rhs.shape)
    matrix = gram[np.ix_(is_used, is_used)]
    matrix[np.diag_indices(len(matrix))] *= 1 + _RIDGE
    factor = linalg.cho_factor(matrix.T, overwrite_a=True, check_finite=False)
    solution[is_used] = linalg.cho_solve(factor, rhs[is_used], check_finite=False)
    return solution


def _add_products(
    shape: tuple[int, ...],
    tables: Array,
    offsets: Array,
    points: Array,
    responses: Array,
    derivative_axes: Array,
    gram: Array,
    sums: Array,
) -> None:
    count = 1  # a constant for the compiler, because the length of a tuple is part of its type
    for _ in range(len(shape)):
        count *= 3
    weights = np.empty((1 + len(shape), count))  # the nonzero functions, and their derivatives along each axis
    for sample in range(points.shape[1]):
        cell, filled = 0, 1
        for row in range(1 + len(shape)):
            weights[row, 0] = 1
        for axis in range(len(shape)):
            k, stride = 0, tables.shape[1] // 2
            while stride:
                k += stride * (points[axis, sample] >= tables[axis, np.uint64(k + stride), 0])
                stride //= 2
            factor, left, right = tables[axis, k, 1], tables[axis, k, 2], tables[axis, k, 3]
            u, cell = (points[axis, sample] - tables[axis, k, 0]) * factor, cell * shape[axis] + k
            for row in range(1 + len(shape)):
                first, last, total = left * (1 - u) * (1 - u), right * u * u, 1.0
                if row == 1 + axis:
                    first, last, total = -2 * left * (1 - u) * factor, 2 * right * u * factor, 0.0
                for j in range(filled):
                    i = filled - 1 - j
                    weight = weights[row, i]
                    weights[row, 3 * i], weights[row, 3 * i + 2] = weight * first, weight * last
                    weights[row, 3 * i + 1] = weight * (total - first - last)
            filled *= 3
        for i in range(count):
            index = np.uint64(cell + offsets[i])
            for j in range(count):
                gram[index, np.uint64(cell + offsets[j])] += weights[0, i] * weights[0, j]
            for j in range(len(responses)):
                sums[j, index] += weights[np.uint64(1 + derivative_axes[j]), i] * responses[j, sample]
