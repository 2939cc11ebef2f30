"""The time-reversal test of Winkler et al. (2016).

Measurement noise, instantaneous mixing and a filter common to both series add only time-symmetric terms to their
cross-covariance. A true link makes the source lead the target, so it weakens when time is reversed.
"""

from itertools import accumulate

import numpy as np

from ..._utils.arrays import Array
from .._data.time_series import TimeSeries, standardize_values
from .._estimators.least_squares import orthonormalize, project_out
from .pair_moments import BLOCK_COUNT, EXTRA_LAG_COUNT, PairWindows, compute_jackknife_covariance

_SCREENING_WINDOW_COUNT, _DECISIVE_P_VALUE = 2000, 1e-4  # a long series is first tested on a subsample
_DEGREE, _MIN_NONLINEAR_STATISTIC, _MAX_FITTED_COUNT = 5, 25, 5000


def compute_reversal_p_value(time_series: TimeSeries, source: str, target: str, lag: int, dof_fraction: float) -> float:
    """Test whether the net Granger causality from `source` to `target` is larger forward in time than backward.

    `lag` is the link's delay. `dof_fraction` is the fraction of the degrees of freedom that the covariates leave.
    """
    windows = PairWindows(time_series, source, target, lag)
    if not len(windows.rows):
        return 1.0
    windows.source = _linearize_source(windows, lag)
    for stride in dict.fromkeys([max(len(windows.rows) // _SCREENING_WINDOW_COUNT, 1), 1]):
        p_value = _test_asymmetry(windows.compute_jackknife_grams(stride), dof_fraction)
        if min(p_value, 1 - p_value) < _DECISIVE_P_VALUE:
            break
    return p_value


def _linearize_source(windows: PairWindows, lag: int) -> Array:
    """Return the link's fitted function of the source if that function is mostly nonlinear, and else the source."""
    rows = windows.rows[:: max(len(windows.rows) // _MAX_FITTED_COUNT, 1)]
    targets = windows.target[rows - np.arange(min(windows.order, EXTRA_LAG_COUNT) + 1)[:, None]]

    def expand(values: Array) -> Array:
        return np.vstack([values, values**2, *accumulate([np.tanh(values)] * _DEGREE, np.multiply)])

    target_past = orthonormalize(np.vstack([np.ones(len(rows)), targets[1:]]))
    functions, residual = (
        project_out(expand(windows.source[rows - lag]), target_past),
        project_out(targets[0], target_past),
    )
    weights = np.linalg.lstsq(gram := functions @ functions.T, products := functions @ residual, rcond=1e-12)[0]
    linear_gain = products[0] ** 2 / (gram[0, 0] or 1.0)
    if weights @ products - linear_gain > max(linear_gain, _MIN_NONLINEAR_STATISTIC * residual.var()):
        return standardize_values(weights @ expand(windows.source))
    return windows.source


def _test_asymmetry(grams: Array, dof_fraction: float) -> float:
    """Return the one-sided p-value of the block jackknife."""
    from scipy.special import stdtr

    size, causalities = grams.shape[1] // 2, []
    for present in 0, size - 1:  # forward in time, then backward
        past = np.delete(np.arange(size), present)
        for first_offset, second_offset in (size, 0), (0, size):  # to the target, then to the source
            indices = np.concatenate([first_offset + past, second_offset + past, [first_offset + present]])
            loadings = np.linalg.cholesky(grams[:, indices][:, :, indices])[:, -1, size - 1 :]
            causalities.append(np.log((loadings**2).sum(axis=1) / loadings[:, -1] ** 2))
    forward, forward_reverse, backward, backward_reverse = causalities
    # Square roots stabilize the variance, which gives weak links more power.
    statistics = np.sqrt(forward + backward_reverse) - np.sqrt(forward_reverse + backward)
    standard_error = np.sqrt(compute_jackknife_covariance(statistics[:, None], dof_fraction).item())
    return float(stdtr(BLOCK_COUNT - 1, -statistics[0] / (standard_error + 1e-9)))
