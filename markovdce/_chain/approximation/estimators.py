"""Estimators of the error of a result, from the same result on companion chains."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._utils.arrays import Array

type Norm = Callable[[Array], float]  # of a non-negative vector: its sum for a distribution, its maximum for an effect

_MIN_REDUCTION = 1.25  # differences that decrease by less than this factor do not establish convergence
_MAX_IRREGULAR_FRACTION = 0.25  # of the value; larger differences that do not decrease leave the error unknown
_CONFIDENCE_QUANTILE = 0.9985  # a two-sided interval of 99.7%


@dataclass(frozen=True)
class Refinement:
    """The companions are successively better approximations, such as finer grids or larger truncations.

    Each reduces the error by a factor of at most `reduction` in the geometric series that bounds the remainder. If
    `is_algebraic`, faster convergence is a coincidence. With two companions, the chain itself starts the sequence.
    Values that grow like a power or a logarithm, by steps above the fraction `min_divergence`, have an infinite error.
    """

    reduction: float
    is_algebraic: bool
    min_divergence: float = 1e-3

    def estimate_error(self, value: Array, companion_values: Array, norm: Norm, rounding_error: float) -> float:
        """Return the distance to the best companion, plus a bound on the remaining error of that companion."""
        sequence = np.vstack([value, companion_values])[-3:]
        previous, last = (norm(difference) for difference in abs(np.diff(sequence, axis=0)))
        distance = 1.1 * norm(abs(value - sequence[-1]))
        if last <= rounding_error or previous >= _MIN_REDUCTION * last:
            reduction = self.reduction if last <= rounding_error else min(previous / last, self.reduction)
            difference = max(last, previous / self.reduction) if self.is_algebraic else 2 * last
            return distance + 2 * difference / (reduction - 1)
        if distance <= rounding_error:  # as for a structural 0, beside which any truncation error is relatively large
            return distance + 4 * last
        is_monotone = norm(abs(sequence[-1] - sequence[0])) > 0.99 * (previous + last)
        is_growing = norm(abs(sequence[-1])) > 1.001 * norm(abs(sequence[0]))
        is_diverging = is_monotone and is_growing and 0.9 * previous < last < 1.3 * self.reduction * previous
        if last > (self.min_divergence if is_diverging else _MAX_IRREGULAR_FRACTION) * norm(abs(sequence[-1])):
            return math.inf
        return distance + 4 * last


@dataclass(frozen=True)
class Replication:
    """The companions repeat a randomized construction, each independently and with at least as many samples."""

    def estimate_error(self, value: Array, companion_values: Array, norm: Norm, rounding_error: float) -> float:
        return 3 * max(map(norm, abs(companion_values - value)))


@dataclass(frozen=True)
class Jackknife:
    """Each of the first `group_count` companions omits one group of the data. The last adds unobserved transitions."""

    group_count: int

    def estimate_error(self, value: Array, companion_values: Array, norm: Norm, rounding_error: float) -> float:
        """Return the half-width of a 99.7% interval, plus the bias, plus the effect of the unobserved transitions."""
        from scipy.special import stdtrit

        replicates, dof = companion_values[:-1], self.group_count - 1
        bias, standard_error = dof * abs(replicates.mean(axis=0) - value), np.sqrt(dof * replicates.var(axis=0))
        half_width = stdtrit(dof, _CONFIDENCE_QUANTILE) * standard_error
        return norm(bias + half_width + 1.1 * abs(companion_values[-1] - value))


@dataclass(frozen=True)
class Reference:
    """The results on the companions are the true values, one for each reading of an initial condition."""

    def estimate_error(self, value: Array, companion_values: Array, norm: Norm, rounding_error: float) -> float:
        return max(map(norm, abs(companion_values - value))) + rounding_error


type ErrorEstimator = Refinement | Replication | Jackknife | Reference

ESTIMATOR_TYPES = {estimator.__name__: estimator for estimator in (Refinement, Replication, Jackknife, Reference)}
