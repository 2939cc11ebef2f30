"""Markov chains and vector autoregressions fitted to time series."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from .._chain import MarkovChain
from .._chain.approximation.chain import ApproximateChain
from .._chain.approximation.measurements import ArrayWithError
from .._chain.operators.sparse import SparseMatrix
from .._core.cells import CellLabels
from .._core.state_space import Name, StateSpace
from .._utils.arrays import Array, make_read_only
from .._utils.errors import InputError, Undefined, emit_note
from .._utils.validation import validate_integer
from ._data.time_series import Column, SeriesData, TimeSeries
from ._estimators.binning import Binning, Bins, Encoded, Symbols, combine_codes, renumber_codes
from ._estimators.embedding import Windows, make_too_short_error
from ._estimators.jackknife import create_sampling_companions
from ._estimators.lagged_regression import LaggedRegression, find_varying_columns
from ._estimators.transfer_operator import estimate_transfer_operator, find_representative_windows
from ._linear import select_autoregression_order

if TYPE_CHECKING:
    import pandas as pd

    from .._models.linear import VAR

_VAR_REPLICATE_COUNT = 12


def estimate_chain(
    data: SeriesData, bins: Bins = None, history: int = 1, *, lag: int = 1, binning: str = "quantile"
) -> MarkovChain:
    r"""Fit a Markov chain to a time series by counting transitions.

    The transition probability is :math:`P_{ij} = n_{ij} / \sum_k n_{ik}`, where :math:`n_{ij}` is the number of
    times at which the state is :math:`i` and, `lag` steps later, :math:`j`. Only the strongly connected component with
    the most transitions is kept, and a `Note` reports the fraction that was discarded.

    Parameters
    ----------
    data : pandas.DataFrame, mapping, array or list of these
        The time series, with one column for each variable. A list has one element for each trial. The variables of
        an array, or of a flat list of states, are named x1, x2 and so on.
    bins : int or mapping, optional
        A number of bins, or a mapping from column names to inner edges or to numbers of bins. By default, categorical
        and integer values are states, and other columns are binned as in `markovdce.series.transfer_entropy`. A bin
        is labelled by the mean of its values, and any number in it selects it.
    history : int, default 1
        Number of values of each variable in one state, `lag` steps apart.
    lag : int, default 1
        The number of rows in one step of the chain. `estimate_timescales` helps to choose it.
    binning : {"quantile", "width"}, default "quantile"
        Whether bins are equally populated or equally wide.

    Returns
    -------
    MarkovChain
        The ``error`` of every effect and distribution on it includes the sampling error, as a 99.7% interval plus
        the bias. It is relative to the chain that unlimited data would give with the same bins and lag.

    Raises
    ------
    InputError
        If `data` or an option is invalid.
    Undefined
        If the series is too short or never returns to a visited state.

    Examples
    --------
    >>> chain = estimate_chain({"x": [0, 1, 0, 0, 1, 1, 0]})
    >>> chain.matrix.toarray().round(2).tolist()
    [[0.33, 0.67], [0.67, 0.33]]
    """
    history, lag = validate_integer(history, "history"), validate_integer(lag, "lag")
    binner = _create_binner(data, bins, binning)
    chain, trimmed_fraction = _count_transitions(binner, history, lag)
    _emit_chain_notes(binner.time_series, trimmed_fraction)
    return chain


def estimate_timescales(
    data: SeriesData, lags: Iterable[int], count: int = 3, *, bins: Bins = None, binning: str = "quantile"
) -> pd.DataFrame:
    r"""Estimate the implied timescales of a time series as functions of the lag.

    The timescale of the eigenvalue :math:`\lambda` of ``estimate_chain(data, bins, lag=τ)`` is
    :math:`-\tau / \ln |\lambda|`. For a Markov process it does not depend on :math:`\tau`, so a suitable lag is one
    from which the slow timescales are constant. `markovdce.plot.timescales` draws the result.

    Parameters
    ----------
    data : pandas.DataFrame, mapping, array or list of these
        The time series, as in `estimate_chain`.
    lags : iterable of int
        The lags, in rows.
    count : int, default 3
        The number of timescales at each lag. A chain of n states has only n - 1.
    bins : int or mapping, optional
        The bins, as in `estimate_chain`.
    binning : {"quantile", "width"}, default "quantile"
        Whether bins are equally populated or equally wide.

    Returns
    -------
    pandas.DataFrame
        The columns `lag`, `mode` (1 for the slowest), `timescale` in rows, and its sampling `error`.

    Raises
    ------
    Undefined
        If the series is too short for one of the `lags`.

    Examples
    --------
    >>> states = np.random.default_rng(0).binomial(1, 0.05, 100_000).cumsum() % 2
    >>> estimate_timescales(states, [1, 2, 4])["timescale"].round().tolist()
    [9.0, 9.0, 9.0]
    """
    import pandas as pd

    validated = [validate_integer(lag, "lags") for lag in (lags if isinstance(lags, Iterable) else [lags])]
    if not validated:
        raise InputError("`lags` is empty. Give numbers of rows, such as [1, 2, 5, 10].")
    count, binner = validate_integer(count, "count"), _create_binner(data, bins, binning)
    rows, max_trimmed_fraction = [], 0.0
    for lag in validated:
        chain, trimmed_fraction = _count_transitions(binner, 1, lag)
        times, max_trimmed_fraction = chain.timescales(count), max(max_trimmed_fraction, trimmed_fraction)
        assert isinstance(times, ArrayWithError)
        rows += [(lag, mode, *row) for mode, row in enumerate(lag * np.column_stack([times, times.error]), 1)]
    _emit_chain_notes(binner.time_series, max_trimmed_fraction)
    return pd.DataFrame(rows, columns=["lag", "mode", "timescale", "error"])


def _create_binner(data: SeriesData, bins: Bins, binning: str) -> Binning:
    is_flat = isinstance(data, list | tuple) and len(data) > 0 and all(map(np.isscalar, data))
    binner = Binning(TimeSeries(np.array(data) if is_flat else data), bins, binning, integers_as_symbols=True)
    if len(binner.schemes) > 1:
        raise InputError(f"`bins` must be one count or a mapping of edges for a chain, got {bins!r:.60}.")
    return binner


def _count_transitions(binner: Binning, history: int, lag: int) -> tuple[MarkovChain, float]:
    """Return the estimated chain, and the fraction of the transitions that lie outside its states."""
    time_series, names = binner.time_series, binner.time_series.names
    if history * lag >= time_series.row_count:
        raise make_too_short_error()
    windows = Windows(time_series, dict.fromkeys(names, range((1 - history) * lag, 1, lag)))
    symbols = {name: binner.get_symbols(name, binner.schemes[0], len(names) * (history + 1)) for name in names}
    axes = [(name, -step) for step in range(history) for name in names]
    parts = [windows.take_codes(symbols[name].encoded, step * lag) for name, step in axes]
    state = combine_codes(parts, windows.count)
    operator = estimate_transfer_operator(state, windows, lag)
    is_combined = len(parts) > 1 or state.size < parts[0].size
    representatives = find_representative_windows(state)[operator.states] if is_combined else None
    axis_codes = [operator.states if representatives is None else part.codes[representatives] for part in parts]

    # A variable keeps only the labels that the remaining states have.
    labels, codes = {}, np.empty((len(operator.states), len(axes)), dtype=np.intp, order="F")
    label_error = 0.0
    for index, name in enumerate(names):
        column_codes = np.concatenate(axis_codes[index :: len(names)])
        all_labels = _get_state_labels(time_series[name], symbols[name])
        label_error = max(label_error, _estimate_label_error(time_series[name], symbols[name], all_labels))
        retained = np.flatnonzero(np.bincount(column_codes))
        labels[name] = tuple(map(all_labels.__getitem__, retained.tolist()))
        if (edges := symbols[name].edges) is not None:
            faces = np.array([np.append(-np.inf, edges), np.append(edges, np.inf)])
            labels[name] = CellLabels.from_faces(labels[name], faces[:, retained], is_grid=False)
        renumbered = renumber_codes(Encoded(column_codes, len(all_labels)))
        codes[:, index :: len(names)] = renumbered.codes.reshape(history, -1).T
    if len(set(map(str, names))) < len(names):
        raise InputError(f"The names {names} are not distinct as strings. Rename the columns.")
    variables: dict[Name, Sequence[Any]] = {(str(n), step) if step else str(n): labels[n] for n, step in axes}
    space = StateSpace(variables, make_read_only(codes) if len(axes) > 1 else None, len(axes) - len(names))
    companions = create_sampling_companions(space, *operator.transitions, operator.states, label_error, lag)
    nominal = MarkovChain.from_operator(space, SparseMatrix(operator.matrix))
    chain = ApproximateChain.from_chain(nominal, companions=companions, method="transition counts")
    return chain, operator.trimmed_fraction


def _emit_chain_notes(time_series: TimeSeries, trimmed_fraction: float) -> None:
    notes = time_series.collect_notes(time_series.names)
    if trimmed_fraction:
        notes.append(f"{100 * trimmed_fraction:.2g}% of the steps lie outside the recurrent states and were trimmed.")
    _warn_notes(notes)


def estimate_var(data: SeriesData, order: int | None = None) -> VAR:
    """Fit a vector autoregression to all columns by least squares.

    The regression has an intercept, and the returned model describes the deviations from the mean. The noise
    covariance is the residuals' sum of products divided by the residual degrees of freedom of one equation. The
    `error` of every effect on the model includes the sampling error of these parameters.

    Parameters
    ----------
    data : pandas.DataFrame, mapping or list of these
        The time series, with one column for each variable. A list has one element for each trial.
    order : int, optional
        Number of lags. By default, it is selected as in `markovdce.series.granger_causality`.

    Returns
    -------
    VAR

    Raises
    ------
    InputError
        If `data` or `order` is invalid, or if columns are collinear or categorical.
    Undefined
        If a column is constant, or if there are too few samples.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    >>> model = estimate_var({"x": x, "y": 0.5 * np.roll(x, 1) + noise})
    >>> abs(model.coefficients).round(1).tolist()
    [[[0.0, 0.0], [0.5, 0.0]]]
    """
    from .._models.linear import VAR
    from .._models.linear.gaussian import factor_covariance

    time_series = TimeSeries(data)
    names = find_varying_columns(time_series, time_series.names)
    if constant := [name for name in time_series.names if name not in names]:
        raise Undefined(f"Column {constant[0]!r} is constant, so it has no autoregression. Remove it.")
    regression = LaggedRegression(time_series, names, select_autoregression_order(time_series, names, order))
    fit, scales = regression.fit_coefficients(), regression.scales

    def convert_to_lags(weights: Array) -> Array:
        return weights.reshape(regression.order, len(names), -1).mT * np.outer(scales, 1 / scales)

    residual_dof = regression.sample_count - regression.regressor_count - 1
    noise = fit.residual_products * np.outer(scales, scales) / residual_dof
    _warn_notes(time_series.collect_notes(names))
    model = VAR(convert_to_lags(fit.coefficients), noise, list(map(str, names)))
    # The coefficients are matrix normal. The noise factor has the first-order error of a sample covariance.
    rng, factor = np.random.default_rng(0), factor_covariance(fit.residual_products / residual_dof)
    size, deviations = factor.shape[1], []
    for _ in range(_VAR_REPLICATE_COUNT):
        weights = fit.inverse @ rng.normal(size=(regression.regressor_count, size)) @ factor.T
        rows = scales[:, None] * factor @ (np.eye(size) + rng.normal(size=(size, size)) / np.sqrt(2 * residual_dof))
        deviations.append((convert_to_lags(weights), rows @ rows.T - noise))
    model.parameter_deviations = deviations
    return model


def _get_state_labels(column: Column, symbols: Symbols) -> Sequence[Any]:
    if isinstance(symbols.labels, range):
        return symbols.labels
    if symbols.labels is not None:
        return [label if isinstance(label, str | Real) else str(label) for label in symbols.labels]
    codes, size = symbols.encoded
    codes = codes if column.missing is None else codes[~column.missing]
    counts = np.maximum(np.bincount(codes, minlength=size), 1)
    return (np.bincount(codes, column.observed_values, size) / counts).tolist()


def _estimate_label_error(column: Column, symbols: Symbols, labels: Sequence[Any]) -> float:
    """Return three standard errors of a bin's mean, relative to the standard deviation of the bins' means."""
    if symbols.labels is not None or not np.ptp(labels):
        return 0.0
    codes = symbols.encoded.codes if column.missing is None else symbols.encoded.codes[~column.missing]
    residuals = column.observed_values - np.array(labels)[codes]
    return float(3 * np.sqrt(residuals @ residuals * len(labels)) / len(residuals) / np.std(labels))


def _warn_notes(notes: list[str]) -> None:
    if notes:
        emit_note(" ".join(notes))
