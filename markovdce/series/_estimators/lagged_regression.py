"""Least squares on the lagged values of a time series, from one triangular factor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._utils import memory
from ..._utils.arrays import Array, iter_batches
from ..._utils.errors import InputError, Undefined, format_names
from ..._utils.validation import validate_integer
from .._data.time_series import Column, TimeSeries
from .embedding import Windows, make_too_short_error
from .least_squares import orthonormalize, project_out

MAX_ORDER = 20
_MAX_PERSISTENT_RELAXATION_COUNT = 40  # the length of the record times (1 − autocorrelation at lag 1)
_TERM_LEVEL = 0.01  # the probability that forward selection keeps a term by chance
_MAX_PERIOD, _MIN_DETERMINISTIC_ROWS = 400, 30
_MAX_GRAM_CONDITION = 1e6  # beyond this, forming the Gram matrix would cost more than six digits
RANK_TOLERANCE = 1e-11  # a residual below this fraction of a column's norm is rounding error
_COLLINEARITY_TOLERANCE = 1e-3  # the same fraction for data written with three digits


class RegressionFit(NamedTuple):
    """A fit in the scaled units of `LaggedRegression`, with one column for each target."""

    coefficients: Array
    inverse: Array  # R⁻¹ of the regressors, so that the inverse Gram matrix is R⁻¹ R⁻ᵀ
    residual_products: Array  # the residuals' sums of products


def find_varying_columns(time_series: TimeSeries, names: Sequence[str]) -> list[str]:
    """Return the `names` that are not constant. The intercept absorbs the constant columns."""
    for name in names:
        if len(time_series[name].labels or ()) > 2:
            raise InputError(
                f"Column {name!r} is categorical, but a regression needs numbers. Remove it, or use transfer entropy."
            )
    columns = {name: time_series[name].values for name in names}
    return [name for name, x in columns.items() if (x[:100] != x[0]).any() or (x != x[0]).any()]


def is_deterministic(column: Column) -> bool:
    """Return whether `column` is a clock or repeats exactly, so that its past determines it."""
    values = column.values
    if column.missing is not None or len(values) < _MIN_DETERMINISTIC_ROWS:
        return False
    tolerance = 16 * np.finfo(float).eps * max(abs(float(values[0])), abs(float(values[-1])))
    if all(abs(np.diff(part.astype(float), 2)).max() <= tolerance for part in (values[:8], values)):
        return True
    # A short comparison at the first change of value rejects most periods.
    start = max(int(np.argmax(values[: _MAX_PERIOD + 1] != values[0])) - 1, 0)
    periods = np.arange(2, min(_MAX_PERIOD, (len(values) - start) // 3) + 1)
    for row in range(start, min(start + 16, len(values) - int(periods.max(initial=0)))):
        periods = periods[values[row + periods] == values[row]]
    return values[start] != values[start + 1] and any(np.array_equal(values[p:], values[:-p]) for p in periods)


def is_persistent(values: Array) -> bool:
    """Return whether a series of moderate scale is nearly integrated: it forgets its past only a few times.

    In a regression between two such series, the F distribution holds only given an extra lag that is not tested.
    """
    relaxation_count = min(_MAX_PERSISTENT_RELAXATION_COUNT, len(values) / 5)
    return bool((np.diff(values) ** 2).sum() / 2 < relaxation_count * values.var())


class LaggedRegression:
    """The R factor of the QR decomposition of the centred design matrix.

    The columns are all `names` at lag 1, ..., at lag `order`, and at lag 0. Each series is divided by its entry in
    `scales`.
    """

    def __init__(self, time_series: TimeSeries, names: Sequence[str], order: int):
        self.names, self.order, self.regressor_count = list(names), order, len(names) * order
        if order >= time_series.row_count:
            raise make_too_short_error()
        windows = Windows(time_series, dict.fromkeys(names, range(-order, 1)))
        self.sample_count = windows.count
        if self.sample_count <= self.regressor_count + 1:
            raise Undefined(
                f"{self.sample_count:,} samples are too few to fit {self.regressor_count + 1:,} coefficients. "
                "Use a lower order, fewer variables or more data."
            )
        memory.require_bytes(
            32 * (self.regressor_count + len(names)) ** 2 + 16 * len(names) * time_series.row_count,
            f"A regression on {self.regressor_count:,} lagged values",
            "Use a lower order or fewer variables.",
        )
        series, self.scales = np.empty((len(names), time_series.row_count)), np.empty(len(names))
        for index, (row, name) in enumerate(zip(series, names, strict=True)):
            np.subtract(time_series[name].values, time_series[name].values.mean(dtype=float), out=row)
            self.scales[index] = max(row.max(), -row.min()) or 1.0
            row *= 1 / self.scales[index]
        gram = _compute_gram_matrix(series, windows, order)
        norms = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
        spectrum = np.linalg.eigvalsh(gram / np.outer(norms, norms))
        if spectrum[0] * _MAX_GRAM_CONDITION > spectrum[-1] and norms.min() > 1e-4 * self.sample_count**0.5:
            self.factor = np.linalg.cholesky(gram).T
        else:
            self.factor = _compute_qr_factor(series, windows, order)
        self.is_redundant = np.zeros(len(self.factor), dtype=bool)
        if len(self.dependent_columns):
            self._remove_redundant_lags()

    def _remove_redundant_lags(self) -> None:
        """Remove each lag that the same variable's earlier lags determine, as those of a clock or a cycle do.

        Its column is replaced by a unit vector orthogonal to all others, so that its coefficient is 0.
        """
        for name in self.names:
            basis = np.empty((len(self.factor), 0))
            for index in self.get_column_indices(name):
                residual = column = self.factor[:, index]
                for _ in range(2):  # reorthogonalization
                    residual = residual - basis @ (basis.T @ residual)
                if (norm := np.linalg.norm(residual)) <= RANK_TOLERANCE * max(np.linalg.norm(column), 1.0):
                    self.is_redundant[index] = True
                else:
                    basis = np.column_stack([basis, residual / norm])
        if self.is_redundant.any():
            unit_rows = np.eye(len(self.factor))[self.is_redundant]
            self.factor = np.linalg.qr(np.vstack([self.factor * ~self.is_redundant, unit_rows]), mode="r")

    def get_column_indices(self, name: str) -> Array:
        """Return the indices of the lagged columns of variable `name`."""
        return np.arange(self.names.index(name), self.regressor_count, len(self.names))

    @property
    def dependent_columns(self) -> Array:
        """The indices of the columns that depend linearly on earlier columns."""
        norms = np.maximum(np.linalg.norm(self.factor, axis=0), 1e-3)
        return np.flatnonzero(abs(self.factor.diagonal()) <= RANK_TOLERANCE * norms)

    @property
    def nearly_collinear_names(self) -> list[str]:
        """The variables that are collinear up to rounding, such as that of a text file or of float32."""
        block = self.factor[: len(self.names), : len(self.names)]
        columns = np.flatnonzero(abs(block.diagonal()) < _COLLINEARITY_TOLERANCE * np.linalg.norm(block, axis=0))
        return [self.names[index] for index in self._find_involved_columns(columns[0], 1e-3)] if len(columns) else []

    def _find_involved_columns(self, column: int, fraction: float) -> list[int]:
        """Return `column` and the earlier columns whose weight in it exceeds `fraction` of the largest weight."""
        weights = abs(np.linalg.solve(self.factor[:column, :column], self.factor[:column, column]))
        return [*np.flatnonzero(weights > fraction * weights.max(initial=0)), column]

    def fit_coefficients(self) -> RegressionFit:
        """Regress the present value of each variable on the past values of all variables."""
        size, factor = self.regressor_count, self.factor
        if len(self.dependent_columns) and (column := self.dependent_columns[0]) < size:
            involved = self._find_involved_columns(column, 1e-6)
            names = list(dict.fromkeys(self.names[index % len(self.names)] for index in involved))
            spans_lags = len({index // len(self.names) for index in involved}) > 1
            raise InputError(
                f"The values of {format_names(names)} are collinear{' across lags' * spans_lags}: one is a linear "
                "function of the others, so a regression cannot separate their effects. "
                f"Remove one of them{', or use a lower order' * spans_lags}."
            )
        inverse = np.linalg.inv(factor[:size, :size])
        return RegressionFit(inverse @ factor[:size, size:], inverse, factor[size:, size:].T @ factor[size:, size:])


def get_regression(time_series: TimeSeries, names: Sequence[str], order: int) -> LaggedRegression:
    """Return the regression from the cache of `time_series`."""
    return time_series.cache.get_or_compute(
        ("regression", order, *names), lambda: LaggedRegression(time_series, names, order)
    )


def select_order(time_series: TimeSeries, names: Sequence[str], order: int | None, max_order: int = MAX_ORDER) -> int:
    """Validate `order` or, if it is None, select the order of the VAR of `names`, up to `max_order`.

    The BIC charges a coefficient for every pair of variables at each lag, so it omits the long lags of a sparse
    network. The order is therefore at least the longest lag that a selection of single terms keeps.
    """
    if order is not None:
        return validate_integer(order, "order")
    dimension, lengths = len(names), np.diff(Windows(time_series, dict.fromkeys(names, (-1, 0))).segment_bounds)
    # All orders are compared on the same windows, so the maximum order must leave enough windows.
    window_counts = {
        lags: np.maximum(lengths + 1 - lags, 0).sum() for lags in range(2, min(max_order, time_series.row_count) + 1)
    }
    orders = (
        lags for lags, count in window_counts.items() if count >= max(3 * dimension * lags + 10, lengths.sum() / 2)
    )
    max_order = max(orders, default=1)
    if max_order == 1 or not dimension:
        return 1
    regression = LaggedRegression(time_series, names, max_order)
    scores, sample_count = [], regression.sample_count
    # The residuals of a deterministic variable vanish at a high order, which the criterion would always select.
    is_random = np.array([not is_deterministic(time_series[name]) for name in names])
    for lags in range(1, max(min([max_order, *regression.dependent_columns // dimension]), 1) + 1):
        residual_factor = regression.factor[dimension * lags :, regression.regressor_count :][:, is_random]
        singular_values = np.linalg.svd(residual_factor, compute_uv=False)
        log_determinant = 2 * np.log(np.maximum(singular_values, RANK_TOLERANCE * sample_count**0.5)).sum()
        scores.append(log_determinant + np.log(sample_count) * lags * dimension * is_random.sum() / sample_count)
    past = regression.factor[:, : dimension * len(scores)]
    outcomes = regression.factor[:, regression.regressor_count :][:, is_random]
    terms = [_select_single_terms(past, outcome, sample_count, len(names)) for outcome in outcomes.T]
    return max([int(np.argmin(scores)), *(index // dimension for indices in terms for index in indices)]) + 1


def _select_single_terms(regressors: Array, outcome: Array, sample_count: int, outcome_count: int) -> list[int]:
    """Return the columns of `regressors` that forward selection and then pruning keep, with Bonferroni's bound."""
    from scipy.special import stdtrit

    threshold = stdtrit(sample_count / 2, _TERM_LEVEL / (2 * outcome_count * regressors.shape[1])) ** 2
    norms, floor = np.einsum("ij,ij->j", regressors, regressors), RANK_TOLERANCE**2 * sample_count
    remaining_norms, basis, residual, selected = norms.copy(), np.empty((0, len(outcome))), outcome, list[int]()
    while len(selected) < regressors.shape[1]:
        gains = (residual @ regressors) ** 2 / np.where(remaining_norms > 1e-12 * norms, remaining_norms, np.inf)
        best = int(gains.argmax())
        if gains[best] * (sample_count - len(selected) - 2) <= threshold * max(
            residual @ residual - gains[best], floor
        ):
            break
        added = orthonormalize(regressors[None, :, best], basis)
        basis, residual = np.vstack([basis, added]), project_out(residual, added)
        remaining_norms -= ((added @ regressors) ** 2).sum(axis=0)
        remaining_norms[best] = 0
        selected += [best] * len(added)
    while selected:
        inverse = np.linalg.pinv(basis @ regressors[:, selected])
        gains = (inverse @ (basis @ outcome)) ** 2 / (inverse**2).sum(axis=1)
        if gains.min() * (sample_count - len(selected) - 1) > threshold * max(residual @ residual, floor):
            break
        del selected[gains.argmin()]
    return selected


def _compute_gram_matrix(series: Array, windows: Windows, order: int) -> Array:
    """Return the Gram matrix of the centred columns.

    Increasing both lags by one changes a sum only at the ends of each segment. So only the first block row needs a
    pass over the data, and the others follow by recurrence.
    """
    dimension, row_count = len(series), series.shape[1]
    first_rows, last_rows = windows.rows[windows.segment_bounds[:-1]], windows.rows[windows.segment_bounds[1:] - 1]
    present = series[:, order:]
    if windows.count < row_count - order:
        present = present * np.bincount(windows.rows, minlength=row_count)[order:]
    blocks, sums = (np.empty((order + 1, order + 1, dimension, dimension)), np.empty((order + 1, dimension)))
    sums[0] = present.sum(axis=1)
    for lag in range(order + 1):
        blocks[0, lag] = present @ series[:, order - lag : row_count - lag].T
        blocks[lag, 0] = blocks[0, lag].T
    entering = np.stack([series[:, first_rows - 1 - lag] for lag in range(order)])
    leaving = np.stack([series[:, last_rows - lag] for lag in range(order)])
    for lag in range(order):
        sums[lag + 1] = sums[lag] + (entering[lag] - leaving[lag]).sum(axis=1)
        blocks[lag + 1, 1:] = blocks[lag, :-1] + entering[lag] @ entering.mT - leaving[lag] @ leaving.mT
    gram = np.roll(blocks, -1, axis=(0, 1)).transpose(0, 2, 1, 3).reshape(sums.size, sums.size)
    totals = np.roll(sums, -1, axis=0).ravel()
    return gram - np.outer(totals, totals) / windows.count


def _compute_qr_factor(series: Array, windows: Windows, order: int) -> Array:
    """Compute the R factor by batched QR, which avoids squaring the condition number."""
    width = 1 + len(series) * (order + 1)
    factor: Array = np.zeros((width, width))
    for batch in iter_batches(windows.count, width):
        rows = windows.rows[batch]
        design = np.vstack([np.ones(len(rows)), *(series[:, rows - lag] for lag in (*range(1, order + 1), 0))])
        factor = np.linalg.qr(np.vstack([factor, design.T]), mode="r")
    return factor[1:, 1:]  # dropping the intercept's row and column centres the others
