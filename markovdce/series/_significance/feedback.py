"""An errors-in-variables test for one direction of a feedback loop, which time reversal cannot confirm."""

import numpy as np

from ..._utils.arrays import Array
from .._data.time_series import TimeSeries
from .pair_moments import BLOCK_COUNT, PairWindows, compute_jackknife_covariance

_NOISE_FRACTIONS = 1 - np.linspace(0, 1, 24)[:0:-1] ** 2  # of the largest noise variance that the data allow
_LAG_ZERO_FACTOR = 2  # the minimum ratio of the link's partial correlation to that at lag 0


def compute_feedback_p_value(
    time_series: TimeSeries, source: str, target: str, lag: int, reverse_lag: int, dof_fraction: float
) -> float:
    """Test the link from `source` to `target` at `lag`, given a link in the other direction at `reverse_lag`.

    The result is the largest p-value of three explanations without that link. `dof_fraction` is the fraction of the
    degrees of freedom that the covariates leave.
    """
    windows = PairWindows(time_series, source, target, max(lag, reverse_lag))
    if not len(windows.rows):
        return 1.0
    grams = windows.compute_jackknife_grams()
    return max(
        _test_symmetry(grams, {lag, reverse_lag}, dof_fraction),
        _test_lag_zero_dependence(grams, lag, dof_fraction),
        _test_measurement_noise(grams, lag, dof_fraction),
    )


def _test_symmetry(grams: Array, lags: set[int], dof_fraction: float) -> float:
    """Test that the cross-covariance is symmetric in time, as that of any mixture of independent series is."""
    from scipy.special import stdtr

    size, indices = grams.shape[1] // 2, np.array(sorted({1, *lags}))
    differences = grams[:, indices, size] - grams[:, 0, size + indices]
    errors = np.sqrt(compute_jackknife_covariance(differences, dof_fraction).diagonal()) + 1e-300
    return 2 * len(indices) * float(stdtr(BLOCK_COUNT - 1, -abs(differences[0] / errors).max()))


def _test_lag_zero_dependence(grams: Array, lag: int, dof_fraction: float) -> float:
    """Test that the link is no stronger than a side effect of the dependence at lag 0.

    Mixing, coloured measurement noise and coarse sampling create a reverse link, but a larger correlation of the
    forecast errors.
    """
    from scipy.special import stdtr

    size = grams.shape[1] // 2
    # The first correlation is given the past of both series. The second is given the target's and earlier values.
    lag_zero = _compute_partial_correlation(grams, 0, size, [*range(1, size), *range(size + 1, 2 * size)])
    lagged = _compute_partial_correlation(grams, lag, size, [*range(lag + 1, size), *range(size + 1, 2 * size)])
    margins = abs(lagged)[:, None] - _LAG_ZERO_FACTOR * np.outer(lag_zero, [1, -1])
    errors = np.sqrt(compute_jackknife_covariance(margins, dof_fraction).diagonal()) + 1e-300
    return float(stdtr(BLOCK_COUNT - 1, -(margins[0] / errors).min()))


def _compute_partial_correlation(grams: Array, first: int, second: int, given: list[int]) -> Array:
    indices = [*given, first, second]
    loadings = np.linalg.cholesky(grams[:, indices][:, :, indices])[:, -1, -2:]
    return loadings[:, 0] / np.linalg.norm(loadings, axis=1)


def _test_measurement_noise(grams: Array, lag: int, dof_fraction: float) -> float:
    """Test that the target is autonomous, and is measured with white noise of some variance.

    That noise adds only to the diagonal of the target's Gram matrix. Once it is subtracted, the target is uncorrelated
    with the source at lags 0 and `lag`, given its own past. The p-value is the largest over the variances.
    """
    from scipy.special import fdtrc

    size = grams.shape[1] // 2
    max_variance = 1 / np.linalg.eigvalsh(np.linalg.inv(grams[0])[size:, size:])[-1]
    noise = max_variance * _NOISE_FRACTIONS[:, None, None, None] * np.eye(size - 1)
    weights = np.linalg.solve(grams[:, size + 1 :, size + 1 :] - noise, grams[:, size + 1 :, size, None])
    source_products = grams[:, [0, lag], size:]
    moments = source_products[..., 0] - (source_products[..., 1:] @ weights)[..., 0]
    precisions = np.linalg.pinv(compute_jackknife_covariance(moments, dof_fraction))
    statistic = np.einsum("vi,vij,vj->v", moments[:, 0], precisions, moments[:, 0]).min()  # Hotelling's T²
    return float(fdtrc(2, BLOCK_COUNT - 2, statistic * (BLOCK_COUNT - 2) / (2 * (BLOCK_COUNT - 1))))
