"""The empirical likelihood test of a zero mean (Owen 1988), which assumes neither normality nor equal variances."""

import numpy as np

from ..._utils.arrays import Array

_MAX_ITERATIONS, _TOLERANCE = 12, 1e-2


def compute_likelihood_ratio(moments: Array) -> float:
    """Return the chi-square statistic of the hypothesis that each row of `moments` has mean 0.

    Newton's method maximizes the concave dual. If it stops early, as for a very large statistic, the result is a
    lower bound.
    """
    weights, objective = np.ones(moments.shape[1]), 0.0
    for _ in range(_MAX_ITERATIONS):
        scaled = moments / weights
        gradient = scaled.sum(axis=1)
        step = np.linalg.lstsq(scaled @ scaled.T, gradient)[0]
        if gradient @ step < _TOLERANCE:
            return 2 * objective + float(gradient @ step)
        change = step @ moments
        for _ in range(50):
            if (candidate := weights + change).min() > 0 and (value := float(np.log(candidate).sum())) > objective:
                weights, objective = candidate, value
                break
            change /= 2
    return 2 * objective
