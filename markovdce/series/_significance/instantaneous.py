"""Tests of dependence at lag 0, between the errors of two forecasts. Each returns a matrix of p-values."""

from collections.abc import Sequence

import numpy as np

from ..._utils.arrays import Array
from ..._utils.errors import Undefined
from .._data.time_series import TimeSeries
from .._estimators.lagged_regression import RANK_TOLERANCE, get_regression
from .._estimators.least_squares import compute_log_p_value


def compare_residuals(residuals: Array, dof_fraction: float) -> Array:
    """Test the correlation of each two rows of `residuals`, which are 0 where they are missing.

    `dof_fraction` is the fraction of the degrees of freedom that the covariates leave.
    """
    from scipy.special import chdtrc

    squares, is_observed = residuals**2, (residuals != 0) * 1.0
    sums = squares @ is_observed.T
    # The second variance holds for heavy tails and for noise whose size varies in common.
    variances = np.maximum(sums * sums.T / np.maximum(is_observed @ is_observed.T, 1), squares @ squares.T)
    return chdtrc(1, dof_fraction * (residuals @ residuals.T) ** 2 / np.maximum(variances, 1e-300))


def compare_autoregression_residuals(
    time_series: TimeSeries, names: Sequence[str], order: int, dof_fraction: float
) -> Array:
    """Test the residual correlations of the vector autoregression of `names`, whose lags may be collinear."""
    try:
        regression = get_regression(time_series, names, order)
    except Undefined:
        if order == 1:
            return np.ones((len(names), len(names)))
        return compare_autoregression_residuals(time_series, names, order // 2, dof_fraction)
    residuals = regression.factor[regression.regressor_count :, regression.regressor_count :]
    products = residuals.T @ residuals
    variances = products.diagonal() + RANK_TOLERANCE**1.5 * regression.sample_count
    dof = dof_fraction * regression.sample_count - regression.regressor_count
    return np.exp(compute_log_p_value(products**2 / np.outer(variances, variances), 1, dof))
