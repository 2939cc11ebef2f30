"""Groups of windows with similar unbinned values of the conditioning variables."""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from ..._utils.arrays import Array, concatenate_ranges
from .._data.time_series import standardize_values
from .._estimators.embedding import Windows

_MAX_LEAF_SIZE = 8  # a larger node is split in half
_MAX_LEAF_WIDTH = 1.0  # a wider node is split down to pairs; in standard deviations or quarters of the forecast error
_EXTRA_LAG_COUNT = 10  # steps beyond the history that a forecast may use
_FORECAST_WEIGHT = 4.0
_KNOTS = (-1.2, -0.6, 0.0, 0.6, 1.2)  # in standard deviations
_BLOCK_SIZE = 2**13  # windows whose terms fit in the cache


def compute_forecast(
    windows: Windows, outcome: Array, conditions: Sequence[Array], history: int, allow_nonlinear: bool
) -> Array:
    """Forecast `outcome` from the past of the `conditions`, as a coordinate for `partition_into_leaves`.

    Neighbours must above all agree in their prediction of the outcome, so this coordinate is divided by its
    residual standard deviation and multiplied by `_FORECAST_WEIGHT`. BIC selects the number of lags and, if
    `allow_nonlinear`, whether to include nonlinear terms of the present values. Lags beyond `history` prevent a
    source from appearing to drive the target only because it carries information about the target's earlier values.
    """
    window_count, outcome, forecast = windows.count, standardize_values(outcome), np.zeros(windows.count)
    if not (lag_count := min(history + _EXTRA_LAG_COUNT, window_count // (10 * len(conditions)), 200)):
        return forecast

    def iter_terms(block: slice, is_nonlinear: bool) -> Iterator[Array]:
        if is_nonlinear:
            yield from _iter_nonlinear_terms([series[windows.rows[block]] for series in conditions])
        yield from _iter_lagged_terms(windows, block, conditions, history, lag_count)

    # Fit all windows: in a long series, the estimation error of a fit to a subset would appear as a link.
    blocks = [slice(start, start + _BLOCK_SIZE) for start in range(0, window_count, _BLOCK_SIZE)]
    sums: Any = 0.0
    for block in blocks:
        design = np.array([np.ones(len(outcome[block])), outcome[block], *iter_terms(block, allow_nonlinear)])
        sums += design @ design.T / window_count
    gram, products = sums[2:, 2:] - np.outer(sums[0, 2:], sums[0, 2:]), sums[1, 2:]
    first_lag = len(gram) - lag_count * len(conditions)  # the nonlinear terms precede the lagged ones
    sizes = np.arange(min(history, lag_count), lag_count + 1) * len(conditions)
    score, weights = _fit_by_bic(gram[first_lag:, first_lag:], products[first_lag:], sizes, window_count)
    is_nonlinear = False
    if 0 < 5 * first_lag < window_count:
        nonlinear_score, nonlinear_weights = _fit_by_bic(gram, products, first_lag + sizes, window_count)
        if is_nonlinear := nonlinear_score < score:
            weights = nonlinear_weights
    for block in blocks:
        for weight, term in zip(weights, iter_terms(block, is_nonlinear), strict=False):
            forecast[block] += _FORECAST_WEIGHT * weight * term
    return forecast


def _iter_nonlinear_terms(present: list[Array]) -> Iterator[Array]:
    yield from (first * second for first, second in combinations_with_replacement(present[:4], 2))
    yield from (abs(values - knot) for values in present for knot in _KNOTS)


def _iter_lagged_terms(
    windows: Windows, block: slice, conditions: Sequence[Array], history: int, lag_count: int
) -> Iterator[Array]:
    """Yield each series at `lag_count` lags. The earliest value of a segment pads the lags before it."""
    rows, bounds = windows.rows[block], windows.segment_bounds
    starts = bounds[
        np.searchsorted(bounds, block.start, "right") - 1 : np.searchsorted(bounds, block.start + len(rows))
    ]
    first_indices, earliest = np.maximum(starts - block.start, 0), windows.rows[starts] - (history - 1)
    terms = [series.take(rows) for series in conditions]
    for step in range(1, lag_count + 1):
        yield from terms
        terms = [np.concatenate([term[:1], term[:-1]]) for term in terms]
        for term, series in zip(terms, conditions, strict=True):
            term[first_indices] = series[np.maximum(rows[first_indices] - step, earliest)]


def _fit_by_bic(gram: Array, products: Array, sizes: Array, window_count: int) -> tuple[float, Array]:
    """Return the minimum BIC over the first `sizes` terms, and that fit's weights divided by its residual std."""
    root = np.linalg.cholesky(gram + 1e-9 * np.diag(1 + gram.diagonal()))  # terms may be collinear
    loadings = np.linalg.solve(root, products)
    errors = np.maximum(1 - np.cumsum(loadings**2)[sizes - 1], 1e-9)
    scores = window_count * np.log(errors) + sizes * np.log(window_count)
    size = sizes[best := scores.argmin()]
    return scores[best], np.linalg.solve(root[:size, :size].T, loadings[:size]) / errors[best] ** 0.5


def partition_into_leaves(cell: Array, points: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the window indices ordered by the leaves of a k-d tree within each `cell`, and the leaf sizes.

    `points` has one row for each coordinate. A leaf contains 4 to 8 windows, as few as 2 where points are sparse, or
    any number of identical points. Ties are ordered randomly, so the order is independent of time.
    """
    order = rng.permutation(len(cell))
    order = order[np.argsort(cell[order], kind="stable")]
    starts = np.concatenate([[0], np.flatnonzero(np.diff(cell[order])) + 1])
    sizes, points = np.diff(starts, append=len(cell)), points.take(order, axis=1)
    while len(points):
        low = np.minimum.reduceat(points, starts, axis=1)
        extents = np.maximum.reduceat(points, starts, axis=1) - low
        axis, nodes = extents.argmax(axis=0), np.arange(len(starts))
        max_extents = extents[axis, nodes]
        split = (sizes > np.where(max_extents > _MAX_LEAF_WIDTH, 3, _MAX_LEAF_SIZE)) & (max_extents > 0)
        if not split.any():
            break
        node = np.repeat(nodes, sizes)
        coordinates = points.ravel()[(axis * len(cell))[node] + np.arange(len(cell))] - low[axis, nodes][node]
        permutation = np.argsort(node + coordinates / np.where(max_extents > 0, 2 * max_extents, 1)[node])
        order, points = order[permutation], points.take(permutation, axis=1)
        starts = np.sort(np.concatenate([starts, (starts + sizes // 2)[split]]))
        sizes = np.diff(starts, append=len(cell))
    # Sorting the leaves by size avoids branch mispredictions in the counting loop.
    by_size = np.argsort(sizes, kind="stable")
    starts, sizes = starts[by_size], sizes[by_size]
    return order[concatenate_ranges(starts, sizes)], sizes
