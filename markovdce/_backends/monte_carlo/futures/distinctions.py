"""The distinctions of `dce`, from samples of the target's future in each arm.

An array of futures is indexed [component, group, sample]. Its components are the target's variables at each time in
turn. Arms may share their noise, because only the groups are taken to be independent.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ...._chain import Distribution
from ...._core.state_space import Name, StateSpace
from ...._estimators.entropy.extrapolation import NoDensityError, subtract_entropies, validate_density
from ...._estimators.jackknife import UNOBSERVED_COUNT, Estimate, average_groups, create_pseudo_counts
from ...._quantifiers.dce import DynamicalCausalEffect
from ...._quantifiers.units import DIMENSIONLESS, SQUARED_UNITS, TARGET_UNITS
from ...._utils.arrays import Array
from ...._utils.errors import Undefined, format_names
from ...base import Unsupported
from ...chain.distinctions import DISTINCTIONS, ZERO_VARIANCE_MESSAGE
from .histogram import count_cells, estimate_function

RATIO_SCALE = 10.0  # the tolerance of a relative change of variance applies to the ratio of the variances
_MAX_CELL_COUNT, _MAX_BINNED_DIMENSION = 2**16, 3
_EDGE_SAMPLE_COUNT = 50_000


@contextmanager
def require_density(target: Sequence[Name]) -> Iterator[None]:
    """Raise Unsupported if an estimator finds that the future of `target` has no density."""
    try:
        yield
    except NoDensityError as reason:
        raise Unsupported(f"the future distribution of {format_names(target)} {reason}") from None


def estimate_distinction(
    quantifier: DynamicalCausalEffect,
    futures: Sequence[Array],
    *,
    is_discrete: bool,
    periods: Sequence[float | None] | None = None,
) -> Estimate:
    """Return the assembled distinction. `futures` has one array for each arm of `quantifier.list_arms`."""
    estimates = []
    for reference, alternative in zip(futures[::2], futures[1::2], strict=True):
        if quantifier.distinction == "mean":
            estimates.append(estimate_mean(alternative, reference))
        elif quantifier.distinction in ("variance", "relative_variance"):
            estimates.append(_compare_variances(reference, alternative, quantifier.distinction != "variance"))
        elif is_discrete:
            estimates.append(_compare_frequencies(quantifier, np.stack([reference, alternative], axis=1)))
        elif quantifier.distinction in ("entropy", "kl"):
            estimates.append(_compare_entropies(quantifier, reference, alternative, periods or [None] * len(reference)))
        else:
            estimates.append(_compare_histograms(quantifier, np.stack([reference, alternative], axis=1)))
    return _assemble_estimates(quantifier, estimates)


def compute_scale(quantifier: DynamicalCausalEffect, futures: Array) -> Array | float:
    """Return the natural size of the distinction. The tolerance is absolute below a tenth of it."""
    if quantifier.unit not in (TARGET_UNITS, SQUARED_UNITS):
        return RATIO_SCALE if quantifier.unit == DIMENSIONLESS else 1.0
    stds = futures.std(axis=(1, 2))
    if quantifier.unit == SQUARED_UNITS:
        return RATIO_SCALE * float(np.prod(stds**2))
    return stds if quantifier.distinction == "mean" else float(stds.max())


def estimate_mean(futures: Array, reference: Array | float = 0.0) -> Estimate:
    """Estimate the mean of `futures` − `reference`."""
    values, sampling_errors = average_groups((futures - reference).mean(axis=2))
    # A rare event, such as a pair that separates into two wells, may not be among the samples.
    biases = UNOBSERVED_COUNT * np.ptp(futures, axis=(1, 2)) / futures[0].size + 1e-14 * abs(values)
    return Estimate(values, sampling_errors, biases)


def _compare_variances(reference: Array, alternative: Array, is_relative: bool) -> Estimate:
    size, sums, extremes = len(reference) + 1, [], []
    for futures in (reference, alternative):
        centred = futures - futures.mean(axis=(1, 2), keepdims=True)
        rows = np.concatenate([np.ones_like(centred[:1]), centred]).swapaxes(0, 1)
        sums.append((rows @ rows.mT).reshape(len(rows), -1))
        extremes.append(UNOBSERVED_COUNT * np.diag((rows**2).max(axis=(0, 2))).ravel())

    def compare_determinants(cells: Array) -> float:
        first, second = (np.linalg.det(moments / moments[0, 0]) for moments in cells.reshape(2, size, size))
        if is_relative and not first > 1e-24 * np.prod(reference[:, 0, 0] ** 2):
            raise Undefined(ZERO_VARIANCE_MESSAGE)
        return (second - first) / (first if is_relative else 1)

    return estimate_function(np.hstack(sums), compare_determinants, np.hstack(extremes) * np.eye(2).repeat(size**2, 1))


def _compare_entropies(
    quantifier: DynamicalCausalEffect, reference: Array, alternative: Array, periods: Sequence[float | None]
) -> Estimate:
    from ...._estimators.entropy.conditional import Variable, estimate_entropies  # the import loads SciPy

    _validate_dimension(quantifier, len(reference))
    if quantifier.distinction == "kl":  # the cross entropy minus the entropy
        first, count = np.concatenate([alternative, reference], axis=1), alternative[0].size
    else:
        first, count = alternative, None
    with require_density(quantifier.target):
        entropies = [
            estimate_entropies([Variable(x.ravel(), p) for x, p in zip(rows, periods, strict=True)], sample_count=n)[0]
            for rows, n in ((first, count), (reference, None))
        ]
    return subtract_entropies(*entropies)


def _validate_dimension(quantifier: DynamicalCausalEffect, dimension: int) -> None:
    limit = 1 if quantifier.distinction == "wasserstein" else _MAX_BINNED_DIMENSION
    if dimension > limit:
        raise Unsupported(
            f"`distinction` needs the joint density of {dimension} future values, and the bias of the estimate can be "
            f"bounded only for {limit}"
        )


def _compare_frequencies(quantifier: DynamicalCausalEffect, futures: Array) -> Estimate:
    """Compare the frequencies of the values in `futures`, which is indexed [component, arm, group, sample]."""
    labels, indices = zip(*(np.unique(values, return_inverse=True) for values in futures), strict=True)
    return _compare_counts(quantifier, labels, indices)


def _whiten_futures(quantifier: DynamicalCausalEffect, futures: Array) -> Array:
    """Apply the linear map that decorrelates the components within the arms, so that bins resolve a thin density."""
    with require_density(quantifier.target):
        for values in futures.reshape(2 * len(futures), -1):
            validate_density(values)
        if len(futures) == 1:
            return futures
        rows = futures.reshape(len(futures), -1)
        centred = (futures - futures.mean(axis=(2, 3), keepdims=True)).reshape(rows.shape)
        variances, axes = np.linalg.eigh(np.corrcoef(centred))
        if not variances.min() > 1e-12:
            raise NoDensityError("is concentrated on a surface")
    return (axes.T / centred.std(axis=1) @ rows).reshape(futures.shape)


def _compare_histograms(quantifier: DynamicalCausalEffect, futures: Array) -> Estimate:
    """Compare histograms of `futures` [component, arm, group, sample]. Half as many bins show their bias."""
    _validate_dimension(quantifier, len(futures))
    if quantifier.distinction in ("js", "total_variation"):
        futures = _whiten_futures(quantifier, futures)
    bin_count = 2 * math.ceil(0.4 * futures[0, 0].size ** (1 / (len(futures) + 2)))
    levels, fine_indices = np.arange(1, bin_count) / bin_count, []
    for values in futures:
        if callable(quantifier.distinction):  # it may assume equal cells, as an entropy does
            edges = values.min() + np.ptp(values) * levels
        else:
            edges = np.quantile(
                values.ravel()[:: values.size // _EDGE_SAMPLE_COUNT | 1], np.sin(levels * np.pi / 2) ** 2
            )
        fine_indices.append(np.searchsorted(edges, values, "right"))
    estimates = []
    for stride in (1, 2):
        labels, indices = [], []
        for values, bins in zip(futures, fine_indices, strict=True):
            counts = np.bincount(flat := (bins // stride).ravel())
            labels.append(np.bincount(flat, values.ravel())[counts > 0] / counts[counts > 0])
            indices.append((np.cumsum(counts > 0) - 1)[bins // stride])
        estimates.append(_compare_counts(quantifier, labels, indices))
    fine, coarse = estimates
    return fine._replace(biases=fine.biases + abs(fine.values - coarse.values))


def _compare_counts(quantifier: DynamicalCausalEffect, labels: Sequence[Array], indices: Sequence[Array]) -> Estimate:
    """Apply the distinction to the `labels` of each component, whose `indices` are indexed [arm, group, sample]."""
    if (cell_count := math.prod(shape := tuple(map(len, labels)))) > _MAX_CELL_COUNT:
        raise Unsupported(
            f"the target's future has {cell_count:,} values, and it compares frequencies of at most {_MAX_CELL_COUNT:,}"
        )
    horizon, target, name = quantifier.horizon, quantifier.target, quantifier.distinction
    nodes = [(variable, time) for time in horizon for variable in target] if isinstance(horizon, tuple) else target
    space = StateSpace({node: values.tolist() for node, values in zip(nodes, labels, strict=True)})  # type: ignore[misc]
    compare = name if callable(name) else DISTINCTIONS[name].compare_distributions
    counts = np.hstack([count_cells(cells, cell_count) for cells in np.ravel_multi_index(tuple(indices), shape)])
    return estimate_function(
        counts,
        lambda cells: compare(*(Distribution(space, part / part.sum()) for part in np.split(cells, 2))),
        create_pseudo_counts((2, cell_count)).reshape(2, -1),
    )


def _assemble_estimates(quantifier: DynamicalCausalEffect, estimates: Sequence[Estimate]) -> Estimate:
    """Assemble the values. Each variation adds the largest change of the result that its own error can cause."""
    values = [np.ravel(estimate.values) for estimate in estimates]
    result = np.ravel(quantifier.assemble_values(values))

    def propagate_errors(errors: Sequence[Array]) -> Array:
        total = np.zeros(result.shape)
        for index, error in enumerate(errors):
            if not np.isfinite(error).all():
                return total + np.inf
            shifted = ([*values[:index], values[index] + sign * error, *values[index + 1 :]] for sign in (-1, 1))
            total += np.maximum(*(abs(quantifier.assemble_values(items) - result) for items in shifted))
        return total

    _, sampling_errors, biases = zip(*estimates, strict=True)
    return Estimate(result, propagate_errors(sampling_errors), propagate_errors(biases))
