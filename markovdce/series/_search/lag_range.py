"""The default range of the search over delays."""

from collections.abc import Sequence

import numpy as np

from ..._utils.arrays import Array
from .._data.time_series import TimeSeries
from .._significance.covariates import Covariates

_MIN_RANGE, _MAX_RANGE = 10, 100
_ROWS_PER_LAG = 25
_PREWHITENING_ORDER = 5
_LEVEL = 0.01  # the probability that chance extends the range


def get_initial_max_lag(time_series: TimeSeries) -> int:
    """Return the longest delay that is always searched: 10 steps, if the record is long enough."""
    return max(min(_MIN_RANGE, time_series.row_count // _ROWS_PER_LAG, _get_trial_length(time_series) // 3), 1)


def _get_trial_length(time_series: TimeSeries) -> int:
    """Return the length of a typical row's trial."""
    lengths = np.diff(time_series.trial_bounds)
    return int(lengths @ lengths) // time_series.row_count


def select_max_lag(covariates: Covariates, names: Sequence[str], residuals: Array | None = None) -> int:
    """Return the initial range, or the latest significant peak of a prewhitened cross-correlation beyond it.

    `residuals` are the forecast errors of the first `names`. As targets, they have no peaks from indirect paths.
    """
    from scipy.special import ndtri

    time_series, row_count = covariates.time_series, covariates.time_series.row_count
    max_lag, trial_length = get_initial_max_lag(time_series), _get_trial_length(time_series)
    if (horizon := min(_MAX_RANGE, row_count // 10, trial_length // 2)) <= max_lag or not names:
        return max_lag
    anomalies = [_standardize(covariates.compute_anomalies(name)) for name in names]
    # Magnitudes reveal a link that is an even function of its source.
    magnitudes = [_standardize(abs(values)) for values in anomalies]
    sources = np.array([_prewhiten(values) for values in anomalies + magnitudes], dtype=np.float32)
    targets = sources[: len(names)] if residuals is None else np.array(list(map(_standardize, residuals)), np.float32)
    peaks = np.zeros((len(sources), len(targets)), dtype=np.float32)
    peak_lags = np.zeros(peaks.shape, dtype=int)
    for lag in range(1, horizon + 1):
        products = abs(sources[:, :-lag] @ targets[:, lag:].T)
        peak_lags[products > peaks] = lag
        np.maximum(peaks, products, out=peaks)
    threshold = -ndtri(_LEVEL / (2 * peaks.size * horizon))
    for source, target in np.argwhere((peak_lags > max_lag) & (peaks > threshold * row_count**0.5)):
        if source % len(names) != target and (lag := int(peak_lags[source, target])) >= max_lag:
            terms = sources[source, :-lag] * targets[target, lag:]
            if peaks[source, target] > threshold * np.linalg.norm(terms):  # self-normalized, against heavy tails
                max_lag = min(lag + 1, horizon)
    return max_lag


def _standardize(values: Array) -> Array:
    centred = (values - values.mean()) / (abs(values).max() or 1.0)
    return centred / (centred.std() or 1.0)


def _prewhiten(values: Array) -> Array:
    """Return the standardized residuals of the Yule-Walker autoregression."""
    lags = np.arange(_PREWHITENING_ORDER + 1)
    products = np.array([values[lag:] @ values[: len(values) - lag] for lag in lags])
    weights = np.linalg.lstsq(products[abs(lags[1:, None] - lags[1:])], products[1:])[0]
    residuals = np.convolve(values, [1, *-weights], "valid")
    return np.concatenate([np.zeros(_PREWHITENING_ORDER), _standardize(residuals)])
