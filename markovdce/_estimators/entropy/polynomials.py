"""Least squares on polynomials and trigonometric polynomials of a few variables, with a degree chosen from the data.

Samples are indexed [variable, sample]. A tensor product of splines has too many functions beyond three variables.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg

from ..._utils.arrays import Array

_FIRST_DEGREE, _MAX_DEGREE, _MAX_FUNCTION_COUNT = 5, 24, 340
_PILOT_SAMPLES_PER_FUNCTION = 100
_MIN_PILOT_COUNT, _MAX_PILOT_COUNT = 10_000, 60_000
_CHUNK_SIZE = 4096
_MIN_FUNCTION_GAIN = 1e-5  # nats; the histograms find a smaller gain at a lower cost
_RIDGE = 1e-5  # in samples
_MIN_GAIN_RATIO, _MAX_GAIN_RATIO = 0.3, 0.8  # between successive thirds of the degrees
# Histograms of the residuals see the omitted terms, but for a fraction of about this × (degree / bin count)².
_UNRESOLVED_FRACTION = 0.4


@cache
def _list_terms(dimension: int, degree: int) -> tuple[Array, Array]:
    """Return, for each term in order of degree, the index of its factor without the last variable, and that power."""
    terms, prefixes = (
        [axes for total in range(degree + 1) for axes in combinations_with_replacement(range(count), total)]
        for count in (dimension, dimension - 1)
    )
    indices, powers = {axes: k for k, axes in enumerate(prefixes)}, [axes.count(dimension - 1) for axes in terms]
    return np.array([indices[x[: len(x) - power]] for x, power in zip(terms, powers, strict=True)]), np.array(powers)


def _multiply_factors(factors: Array) -> Array:
    """Return all terms [term, sample] from the functions of each variable, indexed [variable, power, sample]."""
    if len(factors) < 2:
        return factors[0] if len(factors) else np.ones((1, factors.shape[2]))
    prefixes, (indices, powers) = _multiply_factors(factors[:-1]), _list_terms(len(factors), factors.shape[1] - 1)
    basis = np.empty((len(indices), factors.shape[2]))
    for row, index, power in zip(basis, indices.tolist(), powers.tolist(), strict=True):
        np.multiply(prefixes[index], factors[-1, power], out=row)
    return basis


class PolynomialRegression:
    """Regressions on `points`, whose angles are in radians.

    Every second one of the first `sample_count` points is fitted. Over all of them, the residuals that are too small in
    the fitted half then cancel those that are too large in the other. Histograms with `bin_count` bins on each axis
    are to examine the residuals.
    """

    def __init__(self, points: Array, is_angle: Sequence[bool], sample_count: int, bin_count: int) -> None:
        self._is_angle, self._training, self._bin_count = is_angle, slice(0, sample_count, 2), bin_count
        pilot_count = min(max(sample_count // 12, _MIN_PILOT_COUNT), _MAX_PILOT_COUNT)
        self._pilot = slice(0, sample_count, sample_count // pilot_count | 1)
        self._points = points.copy()
        for row, values in enumerate(points):
            if not is_angle[row]:
                low, high = np.quantile(values[self._pilot], [5e-5, 1 - 5e-5])
                self._points[row] = (2 * values - low - high) / (high - low + 1e-300)
        max_size = min(min(pilot_count, sample_count) / _PILOT_SAMPLES_PER_FUNCTION, _MAX_FUNCTION_COUNT)
        sizes = [math.comb(len(points) + degree, degree) for degree in range(_MAX_DEGREE + 1)]
        self._sizes = np.array([size for degree, size in enumerate(sizes) if size <= max_size or degree <= 3])
        self._factor = np.zeros((0, 0))  # of the training samples; its leading blocks serve lower degrees
        self.operation_count = 0.0
        if len(points):
            self._prepare_pilot(_FIRST_DEGREE)

    def _prepare_pilot(self, degree: int) -> None:
        self._pilot_degree = min(degree, len(self._sizes) - 1)
        self._pilot_basis = _multiply_factors(self._evaluate_factors(self._points[:, self._pilot], self._pilot_degree))
        self.operation_count += self._pilot_basis.size * (15 + len(self._pilot_basis) / 2)
        self._pilot_factor = _factorize_gram(self._pilot_basis @ self._pilot_basis.T)

    def _evaluate_factors(self, points: Array, degree: int) -> Array:
        """Return Chebyshev polynomials, which are only linear outside [−1, 1], or the sines and cosines of an angle."""
        factors = np.empty((len(points), degree + 1, points.shape[1]))
        factors[:, 0] = 1
        for rows, values, is_angle in zip(factors, points, self._is_angle, strict=True):
            if is_angle:
                rows[1:3] = np.array([np.cos(values), np.sin(values)])[:degree]
            else:
                rows[1] = np.clip(values, -1, 1)
            doubled, stride = 2 * rows[1], 1 + is_angle
            for k in range(stride + 1, degree + 1):
                np.multiply(doubled, rows[k - stride], out=rows[k])
                rows[k] -= rows[k - 2 * stride] if k > 2 * stride else k == stride + 1
            rows[1] = rows[1] if is_angle else values
        return factors

    def _iter_factors(self, points: Array, degree: int) -> Iterator[tuple[slice, Array]]:
        size = _CHUNK_SIZE * (4 if degree < 4 else 1)
        for start in range(0, points.shape[1], size):
            yield (chunk := slice(start, start + size)), self._evaluate_factors(points[:, chunk], degree)

    def _select_degree(self, response: Array) -> tuple[int, float]:
        """Return the highest degree that is significant, and a bound on the information that is lost beyond it."""
        values, max_degree = response[self._pilot], self._pilot_degree
        scores = linalg.solve_triangular(self._pilot_factor, self._pilot_basis @ values, lower=True, check_finite=False)
        total, sizes = values @ values + 1e-300, self._sizes[: max_degree + 1]
        losses = np.log(np.maximum(total - np.cumsum(scores**2)[sizes - 1], 1e-13 * total)) / 2
        losses += sizes / (2 * len(values))  # the expected overfit
        penalties = (sizes / 2 + 4 * sizes**0.5) / (2 * len(values))
        degree = int(np.argmin(losses + penalties + _MIN_FUNCTION_GAIN * sizes))
        unresolved = min(_UNRESOLVED_FRACTION * (max_degree / self._bin_count) ** 2, 1)
        if degree <= max_degree - (stride := max(max_degree // 3, 2)):
            return degree, float(unresolved * (losses[degree] - losses[np.argmin(losses + penalties)]))
        if max_degree < len(self._sizes) - 1:
            self._prepare_pilot(2 * max_degree + 2)
            return self._select_degree(response)
        gain, previous_gain = np.maximum(np.diff(losses[:: -min(stride, max_degree // 2)][:3]), 0)
        ratio = np.clip(gain / (previous_gain + 1e-300), _MIN_GAIN_RATIO, _MAX_GAIN_RATIO)
        return degree, float(unresolved * (losses[degree] - losses.min() + gain * ratio / (1 - ratio)))

    def fit_response(self, response: Array) -> tuple[Array, float]:
        """Return the conditional mean of `response` at every point, and the nats that its truncation may lose."""
        fitted = np.full(len(response), mean := response[self._training].mean())
        degree, bias = self._select_degree(response := response - mean) if len(self._points) else (0, 0.0)
        if not degree:
            return fitted, bias
        # The sums over the powers of the last variable are matrix products, so only the Gram matrix needs every term.
        size, terms = self._sizes[degree], _list_terms(len(self._points), degree)
        needs_gram, gram, table = len(self._factor) < size, np.zeros((size, size)), np.zeros(())
        for chunk, factors in self._iter_factors(self._points[:, self._training], degree):
            table = table + (_multiply_factors(factors[:-1]) * response[self._training][chunk]) @ factors[-1].T
            if needs_gram:
                gram += (basis := _multiply_factors(factors)) @ basis.T
        sample_work = degree * (40 * len(self._points) + 2 * len(table)) + needs_gram * size * (7 + size / 4)
        self.operation_count += len(response) * sample_work
        self._factor = _factorize_gram(gram) if needs_gram else self._factor
        coefficients = np.zeros_like(table)
        coefficients[terms] = linalg.cho_solve((self._factor[:size, :size], True), table[terms], check_finite=False)
        for chunk, factors in self._iter_factors(self._points, degree):
            fitted[chunk] += np.einsum("kn,kn->n", coefficients.T @ _multiply_factors(factors[:-1]), factors[-1])
        return fitted, bias


def _factorize_gram(gram: Array) -> Array:
    return np.linalg.cholesky(gram + np.diag(_RIDGE + 1e-12 * gram.diagonal()))
