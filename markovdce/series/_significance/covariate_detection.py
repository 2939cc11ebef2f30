"""Detection of covariates. Each must improve the forecast of a variable from that variable's own past."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..._utils.arrays import Array
from ..._utils.errors import InputError
from .._data.time_series import TimeSeries
from .._estimators.least_squares import compute_log_p_value, orthonormalize, project_out
from .covariates import Covariates, evaluate_cycle, evaluate_polynomials

_MIN_ROW_COUNT = 30
_LEVEL = 0.005  # the probability of finding each kind of covariate where no variable has it
_HARMONIC_LEVEL = 0.01  # for each harmonic of a cycle that is present
_MAX_ORDER, _MAX_DEGREE, _MAX_CYCLE_COUNT, _MAX_HARMONIC, _MAX_PEAK_COUNT = 8, 10, 12, 32, 3
_MAX_TREND_POINTS = 1024  # longer series are averaged in blocks
_MAX_HARMONIC_POINTS = 50_000
_DEGREE_PENALTY = 2.0  # in log p; a polynomial fits a nearly integrated series better than the F distribution implies
_NEGLIGIBLE_VARIANCE = 1e-10  # as a fraction of the variable's


def detect_covariates(time_series: TimeSeries, names: Sequence[str], enabled: object = True) -> Covariates:
    """Return the covariates that at least one of the variables `names` depends on, or none if not `enabled`."""
    if not isinstance(enabled, bool | np.bool):
        raise InputError(f"`covariates` must be True or False, got {enabled!r:.40}. Name variables in `given`.")
    covariates, log_level = Covariates(time_series, tuple(names)), np.log(_LEVEL / len(names))
    if not enabled:
        return covariates
    names = [name for name in names if len(time_series[name].observed_values) >= _MIN_ROW_COUNT]
    if any(_has_shared_response(time_series, name, log_level) for name in names):
        covariates = replace(covariates, has_response=True)
    for name in names:
        column = time_series[name]
        rows = np.arange(time_series.row_count) if column.missing is None else np.flatnonzero(~column.missing)
        scale = float(column.values.max()) - float(column.values.min())
        while scale:
            values = covariates.compute_anomalies(name)
            values = (values if column.missing is None else values[rows]) / scale
            if (variance := values @ values / len(values)) < _NEGLIGIBLE_VARIANCE**2:
                break
            values /= variance**0.5
            if (
                degree := _select_trend_degree(values, rows, time_series.row_count, log_level)
            ) > covariates.trend_degree:
                covariates = replace(covariates, trend_degree=degree)
            elif (
                len(covariates.cycles) < _MAX_CYCLE_COUNT
                and covariates.projector.rank < 0.6 * len(rows)
                and variance > _NEGLIGIBLE_VARIANCE
                and (frequency := _find_cycle(values, rows, time_series.row_count, log_level))
            ):
                covariates = _add_cycle(covariates, names, frequency)
            else:
                break
    return covariates


def _has_shared_response(time_series: TimeSeries, name: str, log_level: float) -> bool:
    """Test whether the prewhitened variable has different means at different steps of the trials."""
    if len(time_series.trial_bounds) < 3:
        return False
    column, response = time_series[name], Covariates(time_series, has_response=True)
    order = min(_MAX_ORDER, int(np.median(np.diff(time_series.trial_bounds))) // 10)
    rows = np.arange(order, time_series.row_count)
    rows = rows[time_series.get_trial_indices(rows - order) == time_series.get_trial_indices(rows)]
    indices = rows - np.arange(order + 1)[:, None]
    if column.missing is not None:
        indices = indices[:, ~column.missing[indices].any(axis=0)]
    if indices.shape[1] < _MIN_ROW_COUNT or not (scale := float(column.values.max()) - float(column.values.min())):
        return False
    projector, lagged = response.create_projector(indices[0]), column.values[indices] / scale
    if (dof := indices.shape[1] - order) - projector.rank < indices.shape[1] / 4:  # the trials hardly overlap
        return False
    anomalies = projector.remove_from(lagged)
    whitened = lagged[0] - np.linalg.lstsq(anomalies[1:].T, anomalies[0])[0] @ lagged[1:]
    if anomalies[0].var() < _NEGLIGIBLE_VARIANCE * lagged[0].var():
        return True
    explained = 1 - projector.remove_from(whitened).var() / (whitened.var() + _NEGLIGIBLE_VARIANCE * lagged[0].var())
    return bool(whitened.var() > _NEGLIGIBLE_VARIANCE * lagged[0].var()) and bool(
        compute_log_p_value(explained, projector.rank - 1, dof - 1) < log_level
    )


class _Autoregression:
    """The regression of standardized `values` on their past. It includes a square, for the sake of chaotic maps."""

    def __init__(self, values: Array):
        self.order = min(_MAX_ORDER, len(values) // 15)
        lagged = sliding_window_view(values, len(values) - self.order)
        self._basis = orthonormalize(np.vstack([np.ones(lagged.shape[1]), lagged[:-1], lagged[-2] ** 2]))
        self._residual, self._dof = project_out(lagged[-1], self._basis), lagged.shape[1] - len(self._basis)

    def compute_log_p_values(self, regressors: Array) -> Array:
        """Return the log p-values of adding the first 0, 1, 2, ... linearly independent `regressors`."""
        gains = (orthonormalize(regressors[:, self.order :], self._basis, 1e-6) @ self._residual) ** 2
        total = self._residual @ self._residual + _NEGLIGIBLE_VARIANCE * self._dof
        return compute_log_p_value(np.cumsum([0, *gains]) / total, np.arange(len(gains) + 1), self._dof)


def _select_trend_degree(values: Array, rows: Array, row_count: int, log_level: float) -> int:
    if (size := -(-len(values) // _MAX_TREND_POINTS)) > 1:
        values = values[: len(values) // size * size].reshape(-1, size).mean(axis=1)
        rows = rows[size // 2 :: size][: len(values)]
    polynomials = evaluate_polynomials(rows, row_count, min(_MAX_DEGREE, len(values) // 20))
    log_p_values = _Autoregression(values).compute_log_p_values(polynomials)
    degrees = np.arange(len(log_p_values))
    if (log_p_values + _DEGREE_PENALTY * degrees).min() > log_level:
        return 0
    return int(np.argmin(log_p_values + degrees / 2))


def _find_cycle(values: Array, rows: Array, row_count: int, log_level: float) -> float | None:
    """Return the angular frequency of a spectral line that is significant among all frequencies, if there is one."""
    model = None
    for peak in _find_spectral_peaks(values, rows, row_count):
        model = model or _Autoregression(values)
        frequency, explained = _refine_frequency(values, rows, row_count, peak)
        log_p_value = model.compute_log_p_values(evaluate_cycle(rows, row_count, frequency)[:2])[-1]
        # The past of a pure sinusoid predicts it exactly, so no regressor could improve that forecast.
        if log_p_value + np.log(row_count) < log_level or (explained > 0.9999 and frequency * row_count > 4 * np.pi):
            return frequency
    return None


def _find_spectral_peaks(values: Array, rows: Array, row_count: int) -> list[float]:
    """Return the frequencies at which the periodogram most exceeds its local background."""
    from scipy import fft

    filled = np.zeros(row_count, dtype=np.float32)
    filled[slice(None) if len(rows) == row_count else rows] = values
    filled = filled[1:] - filled[:-1] * np.float32(values[1:] @ values[:-1] / len(values))  # reduces leakage
    length = fft.next_fast_len(row_count * (2 if row_count < 20_000 else 1), real=True)
    power = abs(fft.rfft(filled, length)) ** 2 + np.float32(1e-20)
    width = max(int(row_count**0.5), 48)
    blocks = np.pad(power, (0, -len(power) % width), "reflect").reshape(-1, width)
    ratios = blocks.max(axis=1) / np.exp(np.log(blocks).mean(axis=1) + np.euler_gamma)
    best = [block for block in np.argsort(-ratios)[:_MAX_PEAK_COUNT] if ratios[block] > 1.4 * np.log(row_count)]
    peaks = [2 * np.pi * (block * width + power[block * width :][:width].argmax()) / length for block in best]
    return [peak for peak in peaks if peak * row_count > 4 * np.pi]  # anything slower is a trend


def _refine_frequency(values: Array, rows: Array, row_count: int, frequency: float) -> tuple[float, float]:
    """Fit a sinusoid by the Gauss-Newton method. Return its frequency and the fraction of variance explained."""
    for _ in range(5):
        design = np.vstack([evaluate_cycle(rows, row_count, frequency), np.ones(len(rows))])
        weights = np.linalg.lstsq(design @ design.T, products := design @ values, rcond=1e-10)[0]
        cosine, sine, cosine_drift, sine_drift, _ = weights
        step = np.clip((sine * cosine_drift - cosine * sine_drift) / (cosine**2 + sine**2 + 1e-300), -2, 2)
        frequency = min(frequency + step / row_count, np.pi)
    return float(frequency), float(weights @ products / len(values))


def _add_cycle(covariates: Covariates, names: Sequence[str], frequency: float) -> Covariates:
    """Add the cycle of `frequency`, with those of its harmonics that one of the variables `names` has."""
    time_series = covariates.time_series
    extended = replace(covariates, cycles=(*covariates.cycles, (frequency,)))
    count = min(int(np.pi / frequency + 0.01), _MAX_HARMONIC, time_series.row_count // 20)
    candidates, harmonics = [min(multiple * frequency, np.pi) for multiple in range(2, count + 1)], list[float]()
    for name in names if candidates else ():
        missing = time_series[name].missing
        rows = np.arange(time_series.row_count) if missing is None else np.flatnonzero(~missing)
        values = extended.compute_anomalies(name)[rows := rows[:_MAX_HARMONIC_POINTS]]
        if values.any() and not extended.explains(name):
            model = _Autoregression(values / abs(values).max())
            for harmonic in set(candidates) - set(harmonics):
                waves = evaluate_cycle(rows, time_series.row_count, harmonic)[:2]
                harmonics += [harmonic] * bool(model.compute_log_p_values(waves)[-1] < np.log(_HARMONIC_LEVEL))
    return replace(covariates, cycles=(*covariates.cycles, (frequency, *sorted(harmonics))))
