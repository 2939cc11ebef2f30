"""The entropy of a standardized residual, and its remaining dependence on the conditions, from histograms.

The first `sample_count` entries of an array are samples of the distribution, with the groups outermost. If further
entries follow, the result is the cross entropy: the mean of −ln(density) at those.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from ..._utils.arrays import Array
from ..jackknife import GROUP_COUNT
from .extrapolation import Entropy

_BIN_COUNTS = (4, 8, 12, 16, 24, 32, 48)  # every second and every fourth edge give coarser histograms
_MIN_OUTCOME_BIN_COUNT = 8
_SAMPLES_PER_CELL = 16
_TAIL_WEIGHT = 1.3  # edges are at the quantiles of a distribution this much wider
_EDGE_SAMPLE_COUNT = 20_000


def average_by_group(values: Array) -> Array:
    return values.reshape(GROUP_COUNT, -1).mean(axis=1)


def compute_min_sample_count(condition_count: int, bin_count: int = _BIN_COUNTS[0]) -> int:
    return _SAMPLES_PER_CELL * bin_count**condition_count * max(bin_count, _MIN_OUTCOME_BIN_COUNT)


def select_bin_count(condition_count: int, sample_count: int) -> int:
    fitting = [count for count in _BIN_COUNTS if compute_min_sample_count(condition_count, count) <= sample_count]
    return max(fitting, default=_BIN_COUNTS[0])


def assign_bins(values: Array, sample_count: int, bin_count: int) -> Array:
    levels = special.ndtr(_TAIL_WEIGHT * special.ndtri(np.arange(1, bin_count) / bin_count))
    subsample = np.sort(values[: sample_count : sample_count // _EDGE_SAMPLE_COUNT | 1])
    bins = np.zeros(len(values), np.uint8)
    for edge in subsample[(levels * len(subsample)).astype(int)]:
        bins += values >= edge
    return bins


def _iter_coarsenings(table: Array) -> Iterator[Array]:
    """Yield `table`, and the tables with a half and a quarter of the bins on every axis."""
    yield table
    for _ in range(2):
        for axis, size in enumerate(table.shape):
            table = np.add.reduceat(table, np.arange(0, size, 2), axis)
        yield table


def _compute_log_counts(counts: Array) -> Array:
    """Return Grassberger's estimate of the logarithm of the expected count, for a sample that is among `counts`."""
    return special.digamma(np.maximum(counts, 1))


def _create_entropy(levels: Sequence[float] | Array, deviations: Array, bias: float, noise: float) -> Entropy:
    return Entropy(levels[0] + deviations - deviations.mean(), np.diff(levels), bias, noise)


def estimate_marginal_entropy(residuals: Array, sample_count: int) -> Entropy:
    """Return the entropy of `residuals`, whose scale is about 1."""
    scores, bin_count = np.arcsinh(residuals), 4 * math.ceil(math.sqrt(sample_count) / 6)
    low, high = scores[:sample_count].min(), scores[:sample_count].max()
    width = (high - low) / bin_count * (1 + 1e-9)
    bins = np.clip((scores - low) / width, 0, bin_count - 1).astype(np.intp)
    counts = np.bincount(bins[:sample_count], minlength=bin_count)
    is_cross = len(residuals) > sample_count
    queried = slice(sample_count if is_cross else 0, None)
    weights = np.bincount(bins[queried], minlength=bin_count) / len(bins[queried])
    levels = [
        math.log(sample_count * width * 2**level) - weight @ _compute_log_counts(count + is_cross)
        for level, (count, weight) in enumerate(zip(*map(_iter_coarsenings, (counts, weights)), strict=True))
    ]
    log_jacobians = np.log1p(residuals[queried] ** 2) / 2
    deviations = average_by_group(log_jacobians - _compute_log_counts(counts + is_cross)[bins[queried]])
    bias = 0.3 * np.count_nonzero(counts == 1) / sample_count
    if is_cross:
        deviations -= average_by_group((weights * sample_count / np.maximum(counts, 1))[bins[:sample_count]])
        # Beyond the samples, the density is taken to fall no faster than a normal one.
        excess = residuals[queried] ** 2 - np.sinh(np.clip(scores[queried], low, high)) ** 2
        bias = weights @ (counts <= 1) + np.maximum(excess, 0).mean()
    return _create_entropy(np.add(levels, log_jacobians.mean()), deviations, bias, math.sqrt(bin_count) / sample_count)


def estimate_dependence(residuals: Array, conditions: Sequence[Array], sample_count: int, bin_count: int) -> Entropy:
    """Return the change of the entropy of `residuals` by conditioning on the bins `conditions`, which is negative."""
    shape = (*[bin_count] * len(conditions), max(bin_count, _MIN_OUTCOME_BIN_COUNT))
    outcomes = assign_bins(residuals, sample_count, shape[-1])
    offsets = np.ravel_multi_index((*conditions, 0), shape)
    cells = offsets + outcomes

    def count_cells(indices: Array) -> Array:
        return np.bincount(indices, minlength=math.prod(shape)).reshape(shape)

    def compute_expected_counts(table: Array) -> Array:
        """Return the counts under independence."""
        return table.sum(axis=-1, keepdims=True) * table.reshape(-1, table.shape[-1]).sum(axis=0) / sample_count

    counts = count_cells(cells[:sample_count])
    noise = math.sqrt(np.count_nonzero(counts)) / sample_count
    if len(residuals) == sample_count:
        # Residuals from another group are independent, and have the same bias from sparse cells and autocorrelation.
        null_counts = count_cells(offsets + np.roll(outcomes, sample_count // GROUP_COUNT))
        levels = [
            np.sum(null * _compute_log_counts(null) - table * _compute_log_counts(table)) / sample_count
            for table, null in zip(_iter_coarsenings(counts), _iter_coarsenings(null_counts), strict=True)
        ]
        local_values = np.log(compute_expected_counts(counts) + 1e-300) - _compute_log_counts(counts)
        bias = 0.5 * abs(np.count_nonzero(counts == 1) - np.count_nonzero(null_counts == 1)) / sample_count
        return _create_entropy(levels, average_by_group(local_values.ravel()[cells]), bias, noise)

    def compute_local_values(table: Array) -> Array:
        expected = compute_expected_counts(table) + 1e-12
        return np.log(expected) + special.exp1(expected) - special.digamma(table + 1)  # 0 on average if independent

    weights = count_cells(cells[sample_count:]) / (len(cells) - sample_count)
    pairs = zip(_iter_coarsenings(counts), _iter_coarsenings(weights), strict=True)
    levels = [np.vdot(weight, compute_local_values(table)) for table, weight in pairs]
    influences = sum(  # of one sample on the result
        sign * sample_count * weights.sum(axes, keepdims=True) / np.maximum(counts.sum(axes, keepdims=True), 1)
        for sign, axes in ((-1, ()), (1, (-1,)), (1, tuple(range(len(conditions)))))
    )
    deviations = average_by_group(compute_local_values(counts).ravel()[cells[sample_count:]])
    deviations += average_by_group(np.ravel(influences)[cells[:sample_count]])
    bias = np.vdot(weights * (counts == 0), 2 + np.log1p(compute_expected_counts(counts)))
    return _create_entropy(levels, deviations, float(bias), noise)
