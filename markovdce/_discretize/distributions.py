"""Properties and transforms of scipy.stats distributions and of samples."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from .._utils.arguments import FrozenDistribution
from .._utils.arrays import Array

CIRCULAR_FAMILIES = {"vonmises", "vonmises_line", "wrapcauchy"}  # the density is smooth on a circle
_TABLE_SIZE, _MAX_SCORE = 2049, 7


def transform_from_normal(distribution: FrozenDistribution, scores: Array) -> Array:
    """Return the quantiles of `distribution` that correspond to the standard normal `scores`."""
    from scipy.special import ndtr

    if get_family_name(distribution) == "norm":
        return distribution.mean() + distribution.std() * scores
    if (interpolate := _tabulate_quantiles(distribution)) is not None:
        return interpolate(scores)
    tails = np.maximum(ndtr(-abs(scores)), 1e-300)
    draws, upper = np.empty(np.shape(scores)), scores > 0
    draws[upper], draws[~upper] = distribution.isf(tails[upper]), distribution.ppf(tails[~upper])
    return draws


@lru_cache(maxsize=32)
def _tabulate_quantiles(distribution: FrozenDistribution) -> Callable[[Array], Array] | None:
    """Return the quantile as a spline of the normal score, if SciPy would solve cdf(x) = p for one point at a time."""
    from scipy import special, stats
    from scipy.interpolate import CubicSpline

    if getattr(type(getattr(distribution, "dist", None)), "_ppf", None) is not stats.rv_continuous._ppf:
        return None
    # Knots that subdivide exact quantiles are nearly uniform in the score, and need only the CDF.
    anchors = distribution.ppf(special.ndtr(np.linspace(-_MAX_SCORE, _MAX_SCORE, 29)))
    knots = np.interp(np.linspace(0, 28, _TABLE_SIZE), np.arange(29), anchors)
    scores = transform_to_normal(distribution, knots)
    is_increasing = np.isfinite(scores) & (scores > np.fmax.accumulate(np.append(-np.inf, scores[:-1])))
    spline = CubicSpline(scores[is_increasing], knots[is_increasing])
    return lambda z: spline(np.clip(z, spline.x[0], spline.x[-1]))


def transform_to_normal(distribution: FrozenDistribution, draws: Array) -> Array:
    """Return the standard normal scores of `draws`. This is the inverse of `transform_from_normal`."""
    from scipy.special import ndtri

    scores, upper = np.empty(draws.shape), draws > distribution.median()
    scores[upper], scores[~upper] = -ndtri(distribution.sf(draws[upper])), ndtri(distribution.cdf(draws[~upper]))
    return scores


def has_density_discontinuity(distribution: FrozenDistribution) -> bool:
    """Return whether the density is positive at an end of its support, as for a uniform or an exponential."""
    end_densities = distribution.pdf(distribution.ppf([1e-9, 1 - 1e-9]))
    return bool(end_densities.max() > 1e-3 * distribution.pdf(distribution.median()))


@lru_cache(maxsize=32)
def get_circular_support(distribution: FrozenDistribution) -> tuple[float, float]:
    """Return the ends of one period of a circular distribution. SciPy's `vonmises` reports the real line."""
    from scipy import stats

    if get_family_name(distribution) == "vonmises":
        distribution = stats.vonmises_line(*distribution.args, **distribution.kwds)
    low, high = distribution.support()
    return float(low), float(high)


def is_discrete(distribution: FrozenDistribution) -> bool:
    return hasattr(distribution, "pmf") and not hasattr(distribution, "pdf")


def get_family_name(distribution: FrozenDistribution) -> str:
    return str(getattr(getattr(distribution, "dist", None), "name", ""))


def compute_conditional_stds(sample: Array) -> Array:
    """Return the standard deviation of each row of `sample` given the other rows, under a normal approximation."""
    stds = sample.std(axis=1)
    scaled = (sample - sample.mean(axis=1, keepdims=True)) / np.where(stds > 0, stds, 1)[:, None]
    return stds / np.sqrt(np.diag(np.linalg.inv(scaled @ scaled.T / sample.shape[1] + 1e-9 * np.eye(len(sample)))))
