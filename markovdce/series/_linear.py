"""Linear estimates: Granger causality and Liang's information flow."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .._core.entropy import get_information_unit
from .._utils.arrays import Array
from .._utils.errors import InputError, Undefined, format_names
from .._utils.validation import validate_integer, validate_positive
from ._data.time_series import Names, SeriesData, TimeSeries, standardize_values
from ._estimators.embedding import Windows
from ._estimators.lagged_regression import (
    MAX_ORDER,
    RANK_TOLERANCE,
    LaggedRegression,
    RegressionFit,
    find_varying_columns,
    get_regression,
    is_deterministic,
    is_persistent,
    select_order,
)
from ._result import Estimate, validate_confidence
from ._search.lag_range import select_max_lag
from ._significance.covariate_detection import detect_covariates
from ._significance.covariates import Covariates


def granger_causality(
    data: SeriesData,
    *,
    source: Names,
    target: str,
    given: Names = (),
    order: int | None = None,
    max_lag: int | None = None,
    covariates: bool = True,
    confidence: float | None = None,
    base: float = math.e,
) -> Estimate:
    r"""Estimate the Granger causality from `source` to `target`, with an F test.

    The value is :math:`\ln(\mathrm{RSS}_\text{without} / \mathrm{RSS}_\text{with})`, where RSS is the residual sum of
    squares of the target's regression without and with the source's past. Both regressions have an intercept and
    `order` past values of `target` and `given`. For Gaussian series, the transfer entropy is half of this value.

    Parameters
    ----------
    data : pandas.DataFrame, mapping, array, xarray or MNE object, or list of these
        The time series, with one column for each variable. A list has one element for each trial.
    source : str or sequence of str
        Names of the source variables.
    target : str
        Name of the target variable.
    given : str or sequence of str, optional
        Names of additional conditioning variables.
    order : int, optional
        Number of lags. The default is the longest lag that the Bayesian information criterion or a forward selection
        of single terms keeps.
    max_lag : int, optional
        The largest order that is considered. The default is 20, or more if a cross-correlation has its peak later.
    covariates : bool, default True
        Whether the test conditions on the trend, the cycles and the response shared by trials that it detects. They
        change `p_value` and `statistic`, but not `value`.
    confidence : float, optional
        A level such as 0.95. The result then has an `interval` for `value`, from the noncentral F distribution.
    base : float, default e
        Logarithm base; 2 gives bits.

    Returns
    -------
    Estimate
        Its `statistic` and `p_value` are those of the F test.

    Raises
    ------
    InputError
        If `data` or an option is invalid, or if columns are collinear or categorical.
    Undefined
        If there are too few samples, or if `target` is an exact linear function of the past values.

    References
    ----------
    Granger (1969); Hlinka, *Estimating complex causal structure: There and back again*, Eq. 6.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    >>> estimate = granger_causality({"x": x, "y": np.roll(x, 2) + noise}, source="x", target="y")
    >>> round(math.exp(estimate.value), 1), estimate.settings["order"]
    (2.0, 2)
    """
    time_series = TimeSeries(data)
    sources, targets, conditions = time_series.resolve_roles(source, target, given)
    names = [*targets, *sources, *conditions]
    analysis = LinearAnalysis(detect_covariates(time_series, names, covariates), names, order, max_lag)
    return analysis.estimate_granger(sources, _get_single_target(targets), base, validate_confidence(confidence))


def liang_kleeman_flow(
    data: SeriesData,
    *,
    source: Names,
    target: str,
    step: float = 1.0,
    given: Names | None = None,
    max_lag: int | None = None,
    covariates: bool = True,
    base: float = math.e,
) -> Estimate:
    r"""Estimate the Liang-Kleeman information flow from `source` to `target` under a linear model.

    The flow from variable :math:`j` to variable :math:`i` is

    .. math:: T_j = a_{ij} C_{ij} / C_{ii},

    where :math:`C` is the covariance matrix and :math:`a_{ij}` is the source's coefficient in the regression of the
    target's forward difference over `step`.

    Parameters
    ----------
    data : pandas.DataFrame, mapping, array, xarray or MNE object, or list of these
        The time series, with one column for each variable. A list has one element for each trial.
    source : str or sequence of str
        Names of the source variables.
    target : str
        Name of the target variable.
    step : float, default 1
        Time between consecutive rows.
    given : str or sequence of str, optional
        The regressors in addition to `source` and `target`. The default is all other columns.
    max_lag : int, optional
        The largest order that the test considers, as in `granger_causality`.
    covariates : bool, default True
        Whether the test conditions on the trend, the cycles and the response shared by trials that it detects.
    base : float, default e
        Logarithm base; 2 gives bits.

    Returns
    -------
    Estimate
        Its `p_value` is that of Granger causality at the order of the series, which at order 1 is the test of
        :math:`a_{ij}`. Its `standard_error` is :math:`|C_{ij} / C_{ii}|` times that of :math:`a_{ij}`.
        Its `normalised` is :math:`T_j / (|a_{ii}| + \sum_k |T_k| + g_{ii} / (2 C_{ii}))`, where
        :math:`g_{ii}` is the intensity of the target's noise.

    Raises
    ------
    InputError
        If `data` or an option is invalid, or if columns are collinear or categorical.
    Undefined
        If there are too few samples, or if `target` is an exact linear function of the past values.

    References
    ----------
    Liang (2014).

    Examples
    --------
    >>> from scipy.signal import lfilter
    >>> drive, noise = np.random.default_rng(0).normal(size=(2, 5000))
    >>> x = lfilter([1], [1, -0.9], drive)
    >>> estimate = liang_kleeman_flow({"x": x, "y": np.roll(x, 1) + noise}, source="x", target="y")
    >>> estimate.value > 10 * estimate.standard_error
    True
    """
    time_series = TimeSeries(data)
    sources, targets, conditions = time_series.resolve_roles(source, target, given)
    names = time_series.names if given is None else [*targets, *sources, *conditions]
    analysis = LinearAnalysis(detect_covariates(time_series, names, covariates), names, None, max_lag)
    return analysis.estimate_liang(sources, _get_single_target(targets), step, base)


def _get_single_target(targets: list[str]) -> str:
    if len(targets) > 1:
        raise InputError(f"`target` must be one variable for a linear estimate, got {targets}. Pass each separately.")
    return targets[0]


def select_autoregression_order(
    time_series: TimeSeries, names: Sequence[str], order: int | None, max_lag: int | None = None
) -> int:
    """Validate `order` or, if it is None, select it up to `max_lag`, whose default follows from the data."""
    if order is not None and max_lag is not None:
        raise InputError(f"`max_lag` limits the selected order, but `order` is fixed at {order!r}. Omit one of them.")
    if order is None and max_lag is None:
        max_lag = max(MAX_ORDER, select_max_lag(Covariates(time_series), names))
    return select_order(time_series, names, order, validate_integer(1 if max_lag is None else max_lag, "max_lag"))


class LinearAnalysis:
    """Linear estimates among `names`. Values come from the data, and tests from their anomalies from `covariates`."""

    def __init__(self, covariates: Covariates, names: Sequence[str], order: int | None, max_lag: int | None):
        self._covariates, self._names, self._order, self._max_lag = covariates, names, order, max_lag

    def estimate_granger(
        self, sources: Sequence[str], target: str, base: float = math.e, confidence: float | None = None
    ) -> Estimate:
        estimate = self._raw_model.estimate_granger(sources, target, base)
        if confidence:
            estimate = replace(estimate, interval=_compute_granger_interval(estimate, confidence, base))
        model = self._get_test_model(sources, target)
        test = estimate if model is self._raw_model else model.estimate_granger(sources, target, base)
        dof = {name: value for name, value in test.settings.items() if name == "degrees_of_freedom"}
        estimate = replace(estimate, statistic=test.statistic, settings={**estimate.settings, **dof})
        return self._attach_test(estimate, test.p_value, sources, target)

    def estimate_liang(self, sources: Sequence[str], target: str, step: float = 1.0, base: float = math.e) -> Estimate:
        estimate = self._first_order_model.estimate_liang(sources, target, step, base)
        test = self._get_test_model(sources, target).estimate_granger(sources, target)
        return self._attach_test(estimate, test.p_value, sources, target)

    def _attach_test(self, estimate: Estimate, p_value: float | None, sources: Sequence[str], target: str) -> Estimate:
        model, labels = self._get_test_model(sources, target), self._covariates.labels * self._is_conditioned(sources)
        settings = {"test_order": model.order, "source_lag": model.find_delay(sources, target), "covariates": labels}
        return replace(estimate, p_value=p_value, settings={**estimate.settings, **settings})

    def _is_conditioned(self, sources: Sequence[str]) -> bool:
        return bool(self._covariates) and not all(map(self._covariates.explains, sources))

    def _get_test_model(self, sources: Sequence[str], target: str) -> Autoregression:
        if self._covariates and not self._raw_model.find_active_sources(sources, target):
            return self._raw_model  # the anomalies of a source that is constant in all windows are not constant
        model = self._anomaly_model if self._is_conditioned(sources) else self._raw_model
        is_integrated = (
            self._order is None and target in model.persistent_names and model.persistent_names & set(sources)
        )
        return model.augmented_model if is_integrated else model

    @cached_property
    def _first_order_model(self) -> Autoregression:
        return Autoregression(self._covariates.time_series, self._names, 1, None, self._data_notes)

    @cached_property
    def _raw_model(self) -> Autoregression:
        return Autoregression(self._covariates.time_series, self._names, self._order, self._max_lag, self._data_notes)

    @cached_property
    def _anomaly_model(self) -> Autoregression:
        anomalies = self._covariates.subtract_from(self._names)
        return Autoregression(anomalies, self._names, self._order, self._max_lag, (), self._covariates.dof_fraction)

    @cached_property
    def _data_notes(self) -> list[str]:
        return self._covariates.time_series.collect_notes(self._names)


def _compute_granger_interval(estimate: Estimate, confidence: float, base: float) -> tuple[float, float]:
    """Invert the noncentral F distribution, widened for the sampling variance of the random regressors."""
    from scipy.special import ncfdtr, ncfdtrinc

    if not estimate.statistic:
        return 0.0, 0.0
    dof, nats_per_unit = estimate.settings["degrees_of_freedom"], get_information_unit(base)[1]
    levels = np.array([1 + confidence, 1 - confidence]) / 2
    noncentralities = np.where(
        ncfdtr(*dof, 0, estimate.statistic) > levels, ncfdtrinc(*dof, levels, estimate.statistic), 0
    )
    value = estimate.value * nats_per_unit
    widening = math.sqrt(2 / (1 + math.exp(-value)))
    low, high = np.maximum(value + widening * (np.log1p(noncentralities / sum(dof)) - value), 0) / nats_per_unit
    return float(low), float(high)


class Autoregression:
    """The regression of each of `names` on the past of all of them, shared by all source-target pairs.

    `dof_fraction` is the fraction of the degrees of freedom that the removal of covariates has left. The last
    `untested_lag_count` lags are not part of any test (Toda and Yamamoto 1995).
    """

    def __init__(
        self,
        time_series: TimeSeries,
        names: Sequence[str],
        order: int | None,
        max_lag: int | None,
        data_notes: Sequence[str],
        dof_fraction: float = 1.0,
        untested_lag_count: int = 0,
    ):
        self._time_series, self._names = time_series, list(names)
        self._varying = find_varying_columns(time_series, names)
        self.order = select_autoregression_order(time_series, self._varying, order, max_lag)
        self._by_bic, self._data_notes, self._dof_fraction = order is None, data_notes, dof_fraction
        self._rss_increase_cache: dict[tuple[str, ...], Array] = {}
        self._tested_order = self.order - untested_lag_count

    @cached_property
    def persistent_names(self) -> set[str]:
        """The random variables that are nearly integrated."""
        columns = {name: self._time_series[name].observed_values for name in self._random_names}
        return {name for name, values in columns.items() if is_persistent(standardize_values(values))}

    @cached_property
    def augmented_model(self) -> Autoregression:
        """The model with one more lag, which is not tested, if there are enough samples for it."""
        if self._sample_count < 3 * len(self._varying) * (self.order + 1) or self._regression.is_redundant.any():
            return self
        return Autoregression(self._time_series, self._names, self.order + 1, None, (), self._dof_fraction, 1)

    def estimate_granger(self, sources: Sequence[str], target: str, base: float = math.e) -> Estimate:
        from scipy.special import fdtrc

        unit, nats_per_unit = get_information_unit(base)
        settings: dict[str, object] = {"order": self.order, "order_by_bic": self._by_bic, "base": base}
        if not (active := self.find_active_sources(sources, target)):
            return self._make_estimate(0.0, 1.0, unit, sources, target, settings, statistic=0.0)
        ratio = float(self._get_rss_increases(tuple(active))[self._varying.index(target)]) / self._get_rss(target)
        tested_dof = sum(self._lag_counts[name] for name in active)
        coefficient_count = self._regression.regressor_count - int(self._regression.is_redundant.sum()) + 1
        residual_dof = max(round(self._dof_fraction * self._sample_count) - coefficient_count, 1)
        statistic = ratio * residual_dof / tested_dof
        p_value = float(fdtrc(tested_dof, residual_dof, statistic))
        settings |= {"degrees_of_freedom": (tested_dof, residual_dof)}
        value = math.log1p(ratio) / nats_per_unit
        return self._make_estimate(value, p_value, unit, sources, target, settings, statistic=statistic)

    def estimate_liang(self, sources: Sequence[str], target: str, step: float = 1.0, base: float = math.e) -> Estimate:
        step, (unit, nats_per_unit) = validate_positive(step, "step"), get_information_unit(base)
        unit, settings = f"{unit} per unit time", {"step": step, "base": base}
        if not (active := self.find_active_sources(sources, target)):
            return self._make_estimate(0.0, 1.0, unit, sources, target, settings, standard_error=0.0, normalised=0.0)
        regression, fit, target_index = self._regression, self._fit, self._varying.index(target)
        source_indices, rss = [self._varying.index(name) for name in active], self._get_rss(target)
        past = regression.factor[:, : regression.regressor_count]
        products = past.T @ past[:, target_index]
        drift = fit.coefficients[:, target_index] - (np.arange(regression.regressor_count) == target_index)  # per step
        flows = drift * products / products[target_index]  # the target's entry is a_ii
        covariance_factor = fit.inverse[source_indices] * math.sqrt(rss / regression.sample_count)
        flow = float(flows[source_indices].sum())
        error = float(np.linalg.norm(products[source_indices] @ covariance_factor) / products[target_index])
        value, error = flow / step / nats_per_unit + 0.0, error / step / nats_per_unit
        relative_flow = float(flow / (abs(flows).sum() + rss / (2 * products[target_index])))
        statistics = {"standard_error": error, "normalised": relative_flow}
        estimate = self._make_estimate(value, None, unit, sources, target, settings, **statistics)
        if step == 1 and 0 < (time_step := self._time_series.step) != 1:
            note = f"The rows are {time_step:.6g} apart in time, but the flow is per row. Pass `step` to rescale it."
            return replace(estimate, notes=(*estimate.notes, note))
        return estimate

    def find_delay(self, sources: Sequence[str], target: str) -> int:
        """Return the lag at which a coefficient of `sources` has the largest t statistic."""
        if self.order == 1 or not (active := self.find_active_sources(sources, target)):
            return 1
        indices = self._get_tested_columns(active)
        coefficients = self._fit.coefficients[indices, self._varying.index(target)]
        return int(np.argmax(coefficients**2 / (self._fit.inverse[indices] ** 2).sum(axis=1))) % self._tested_order + 1

    @cached_property
    def _regression(self) -> LaggedRegression:
        return get_regression(self._time_series, self._varying, self.order)

    @cached_property
    def _fit(self) -> RegressionFit:
        return self._regression.fit_coefficients()

    @cached_property
    def _sample_count(self) -> int:
        if self._varying:
            return self._regression.sample_count
        return Windows(self._time_series, dict.fromkeys(self._names, (-self.order, 0))).count

    @cached_property
    def _notes(self) -> tuple[str, ...]:
        notes = list(self._data_notes)
        if self._sample_count < 10 * (coefficient_count := len(self._varying) * self.order + 1):
            notes.append(
                f"There are too few samples ({self._sample_count:,}) for {coefficient_count:,} reliable coefficients. "
                "Use a lower order, fewer variables or more data."
            )
        if self._varying and (names := self._regression.nearly_collinear_names):
            notes.append(
                f"The values of {format_names(names)} are nearly collinear, so conditioning on some of them masks the "
                "effects of the others. Remove one of them."
            )
        return tuple(notes)

    def _get_tested_columns(self, sources: Sequence[str]) -> Array:
        return np.concatenate([self._regression.get_column_indices(name)[: self._tested_order] for name in sources])

    def _get_rss_increases(self, sources: tuple[str, ...]) -> Array:
        """Return the increase of each residual sum of squares when `sources` are omitted, without cancellation."""
        if sources not in self._rss_increase_cache:
            column_indices = self._get_tested_columns(sources)
            root = np.linalg.qr(self._fit.inverse[column_indices].T).R.T
            whitened = np.linalg.solve(root, self._fit.coefficients[column_indices])
            self._rss_increase_cache[sources] = (whitened**2).sum(axis=0)
        return self._rss_increase_cache[sources]

    @cached_property
    def _lag_counts(self) -> dict[str, int]:
        """The number of linearly independent lags of each variable."""
        redundant = self._regression.is_redundant[: self._regression.regressor_count].reshape(self.order, -1)
        return dict(zip(self._varying, (~redundant[: self._tested_order]).sum(axis=0).tolist(), strict=True))

    @cached_property
    def _random_names(self) -> set[str]:
        return {name for name in self._varying if not is_deterministic(self._time_series[name])}

    def find_active_sources(self, sources: Sequence[str], target: str) -> list[str]:
        """Return the `sources` that vary within the windows, or none if `target` is determined without them."""
        if target not in self._random_names:
            return []
        active, index = [name for name in sources if name in self._varying], self._varying.index(target)
        if not (active := [name for name in active if self._lag_counts[name]]):
            return []
        rss = self._fit.residual_products[index, index] + self._get_rss_increases(tuple(active))[index]
        return active if rss > RANK_TOLERANCE**2 * self._sample_count else []

    def _get_rss(self, target: str) -> float:
        rss = float(self._fit.residual_products.diagonal()[self._varying.index(target)])
        if rss <= RANK_TOLERANCE**2 * self._sample_count:
            raise Undefined(
                f"{target!r} is an exact linear function of the past values, so its residual variance is 0. "
                "Use transfer entropy, or remove the column that it copies."
            )
        return rss

    def _make_estimate(
        self,
        value: float,
        p_value: float | None,
        unit: str,
        sources: Sequence[str],
        target: str,
        settings: Mapping[str, object],
        **fields: Any,
    ) -> Estimate:
        given = tuple(name for name in self._names if name != target and name not in sources)
        return Estimate(value, p_value, unit, self._sample_count, {**settings, "given": given}, self._notes, **fields)
