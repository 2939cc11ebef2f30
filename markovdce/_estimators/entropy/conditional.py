"""The conditional entropy of a few continuous variables, given a few others.

For any functions m and s, and the residual R = (X − m(C)) / s(C), H(X | C) = E ln s(C) + H(R) − I(R; C). Regressions
choose m and s so that the last term is small, and histograms at three resolutions then estimate it, with its bias.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import interpolate, linalg, special

from ..._utils.arrays import Array
from . import histograms
from .extrapolation import Entropy, NoDensityError, validate_density
from .polynomials import PolynomialRegression

MAX_DIMENSION = 7  # outcomes and conditions together
_QUANTILE_SAMPLE_COUNT, _MIN_SELECTION_COUNT, _MAX_SELECTION_COUNT = 100_000, 4000, 16_000
_KNOT_COUNT, _TABLE_SIZE = 9, 513
_MIN_SCORE_ADVANTAGE = 0.003  # nats by which normal scores must improve the fit
_MIN_RELATIVE_SCALE = 1e-6


class Variable(NamedTuple):
    """Samples with the groups outermost, and the period if the variable is an angle."""

    values: Array
    period: float | None = None


class _Coordinates(NamedTuple):
    values: Array  # indexed [variable, sample]
    is_angle: list[bool]
    log_jacobians: Array  # the sum over the variables of ln(d variable / d coordinate)


class _Residuals(NamedTuple):
    values: list[Array]
    log_scales: Array
    bias: float


def compute_normal_scores(values: Array, sample_count: int) -> tuple[Array, Array | float]:
    """Return a smooth increasing function of `values` that is nearly normal, and ln(d value / d score)."""
    ordered = np.sort(values[: sample_count : sample_count // _QUANTILE_SAMPLE_COUNT | 1])
    knots = special.ndtri(1 - 0.6 / sample_count) * np.linspace(-1, 1, _KNOT_COUNT)
    quantiles = ordered[(special.ndtr(knots) * len(ordered)).astype(int)]
    quantiles[[0, -1]] = values[:sample_count].min(), values[:sample_count].max()
    grid = np.linspace(knots[0], knots[-1], _TABLE_SIZE)
    table = interpolate.pchip_interpolate(knots, quantiles, grid)
    if not (np.diff(table) > 0).all():
        return values, 0.0
    derivatives, indices = np.diff(table) / np.diff(grid), np.searchsorted(table[1:-1], values)
    return grid[indices] + (values - table[indices]) / derivatives[indices], np.log(derivatives)[indices]


def _compute_coordinates(
    variables: Sequence[Variable], size: int, sample_count: int, uses_scores: bool
) -> _Coordinates:
    rows, log_jacobians = np.empty((len(variables), size)), np.zeros(size)
    for row, (values, period) in zip(rows, variables, strict=True):
        log_jacobian: Array | float
        if period:
            row[:], log_jacobian = values * (2 * math.pi / period), math.log(period / (2 * math.pi))
        else:
            scores, log_jacobian = compute_normal_scores(values, sample_count) if uses_scores else (values, 0.0)
            std = scores[:sample_count].std() + 1e-300
            row[:], log_jacobian = (scores - scores[:sample_count].mean()) / std, log_jacobian + math.log(std)
        log_jacobians += log_jacobian
    return _Coordinates(rows, [bool(period) for _, period in variables], log_jacobians)


def _whiten_conditions(conditions: _Coordinates, sample_count: int) -> Array:
    """Decorrelate each variable from the earlier ones, so that the histograms have few empty cells."""
    values, is_linear = conditions.values, ~np.array(conditions.is_angle, bool)
    if (count := is_linear.sum()) > 1:
        rows = values[is_linear]
        covariance = rows[:, :sample_count] @ rows[:, :sample_count].T / sample_count + 1e-12 * np.eye(count)
        values[is_linear] = linalg.inv(np.linalg.cholesky(covariance)) @ rows
    return values


def _standardize_outcomes(outcomes: _Coordinates, regression: PolynomialRegression, sample_count: int) -> _Residuals:
    """Remove the conditional mean, the correlation with earlier outcomes, and the conditional scale."""
    residuals, log_scales, total_bias, sample_slice = (
        list[Array](),
        outcomes.log_jacobians.copy(),
        0.0,
        slice(sample_count),
    )
    for values, is_angle in zip(outcomes.values, outcomes.is_angle, strict=True):
        if is_angle:
            (cosine, first_bias), (sine, second_bias) = map(regression.fit_response, (np.cos(values), np.sin(values)))
            errors = (values - np.arctan2(sine, cosine) + math.pi) % (2 * math.pi) - math.pi
            bias = max(first_bias, second_bias)
        else:
            mean, bias = regression.fit_response(values)
            errors = values - mean
            for earlier in residuals:
                errors -= (
                    earlier
                    * (earlier[sample_slice] @ errors[sample_slice])
                    / (earlier[sample_slice] @ earlier[sample_slice])
                )
                errors -= earlier * regression.fit_response(errors * np.clip(earlier, -4, 4))[0]
            if residuals:
                mean, bias = regression.fit_response(errors)
                errors -= mean
        sizes = abs(errors)
        if not (typical_size := sizes[sample_slice].mean()) > _MIN_RELATIVE_SCALE:
            raise NoDensityError("is concentrated on a surface, given the present")
        log_scale = regression.fit_response(np.log(sizes + 0.1 * typical_size))[0]
        if np.ptp(log_scale):  # one Newton step for the logarithm of the mean size
            ratios = sizes * np.exp(-log_scale)
            log_scale += regression.fit_response(np.minimum(ratios / ratios[sample_slice].mean(), 8))[0]
        log_scale = np.clip(
            log_scale, *(np.quantile(log_scale[sample_slice][::17], [1e-3, 1 - 1e-3]) + np.array([-1, 1]))
        )
        errors *= np.exp(-log_scale)
        std = math.sqrt(math.pi / 2) * abs(errors[sample_slice]).mean()
        residuals.append(errors / std)
        log_scales += log_scale + math.log(std)
        total_bias += bias
    return _Residuals(residuals, log_scales, total_bias)


def _prefers_normal_scores(outcomes: Sequence[Variable], conditions: Sequence[Variable], sample_count: int) -> bool:
    """Return whether the regressions leave less entropy in normal scores than in the variables, on a subsample."""
    count = min(max(sample_count // 16, _MIN_SELECTION_COUNT), _MAX_SELECTION_COUNT, sample_count) // 100 * 100
    indices, entropies = np.arange(count) * sample_count // count, []
    for uses_scores in (False, True):
        first, second = (
            _compute_coordinates([Variable(x[indices], period) for x, period in group], count, count, uses_scores)
            for group in (outcomes, conditions)
        )
        regression = PolynomialRegression(_whiten_conditions(second, count), second.is_angle, count, 1)
        try:
            residuals = _standardize_outcomes(first, regression, count)
        except NoDensityError:  # an outlier of a heavy tail can cause this, and the full sample is tested again
            return not uses_scores and bool(abs(first.values).max() > 10)
        terms = [histograms.estimate_marginal_entropy(x, count).group_values.mean() for x in residuals.values]
        entropies.append(residuals.log_scales.mean() + sum(terms))
    return bool(entropies[1] < entropies[0] - _MIN_SCORE_ADVANTAGE * bool(conditions))


def estimate_entropies(
    outcomes: Sequence[Variable],
    conditions: Sequence[Variable] = (),
    condition_counts: Sequence[int] | None = None,
    sample_count: int | None = None,
) -> list[Entropy]:
    """Return the entropy of `outcomes` given the first k `conditions`, for each k in `condition_counts`, or given all.

    The results share their coordinates and bins, so that their biases largely cancel. With `sample_count`, only that
    many entries are samples, and the result is the mean of −ln(conditional density) at the other entries.
    """
    size = len(outcomes[0].values)
    sample_count = sample_count or size
    for outcome in outcomes:
        validate_density(outcome.values[:sample_count])
    uses_scores = _prefers_normal_scores(outcomes, conditions, sample_count)
    first, second = (_compute_coordinates(x, size, sample_count, uses_scores) for x in (outcomes, conditions))
    points = _whiten_conditions(second, sample_count)
    bin_count = histograms.select_bin_count(len(conditions) + len(outcomes) - 1, sample_count)
    condition_bins, entropies = [histograms.assign_bins(row, sample_count, bin_count) for row in points], []
    for count in condition_counts or [len(conditions)]:
        regression = PolynomialRegression(points[:count], second.is_angle[:count], sample_count, bin_count)
        residuals, bins = _standardize_outcomes(first, regression, sample_count), condition_bins[:count]
        log_scales = residuals.log_scales[sample_count % size :]
        terms = [Entropy(histograms.average_by_group(log_scales), np.zeros(2), residuals.bias)]
        for index, values in enumerate(residuals.values):
            terms.append(histograms.estimate_marginal_entropy(values, sample_count))
            if index:
                bins.append(histograms.assign_bins(residuals.values[index - 1], sample_count, bin_count))
            if bins:
                terms.append(histograms.estimate_dependence(values, bins, sample_count, bin_count))
        groups, gains, biases, noises, *_ = zip(*terms, strict=True)
        sums = np.sum(groups, axis=0), np.sum(gains, axis=0), sum(biases), math.hypot(*noises)
        entropies.append(Entropy(*sums, regression.operation_count))
    return entropies
