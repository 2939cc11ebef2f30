"""Predictive asymmetry: transfer entropy to the target's future minus that to its past."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .._utils.errors import InputError, Undefined, emit_note, format_names
from .._utils.progress import track_progress
from .._utils.validation import validate_integer
from ._data.time_series import Names, SeriesData, TimeSeries
from ._estimators.binning import Bins
from ._estimators.embedding import Embedding, make_too_short_error
from ._transfer_entropy import compute_point_estimate
from ._transfer_problem import TransferOptions, TransferProblem

if TYPE_CHECKING:
    import pandas as pd


def predictive_asymmetry(
    data: SeriesData,
    *,
    source: Names,
    target: Names,
    lags: int | Sequence[int] = 8,
    given: Names = (),
    history: int = 1,
    source_history: int | None = None,
    given_history: int | None = None,
    future: int = 1,
    delay: int = 1,
    bins: Bins = None,
    binning: str = "quantile",
    estimator: str = "frequency",
    base: float = math.e,
) -> pd.Series:
    r"""Estimate the predictive asymmetry from `source` to `target` as a function of the lag.

    With :math:`T(\nu)` the transfer entropy at lag :math:`\nu`, the asymmetry at lag :math:`\eta` is

    .. math:: A(\eta) = \sum_{0 < \nu \le \eta} [T(\nu) - T(-\nu)].

    It is positive if `source` drives `target`. Only the target's future is mirrored in time. A lag whose mirrored
    future overlaps the target's history would create a spurious asymmetry, so it is omitted with a `Note`.

    Parameters
    ----------
    data : pandas.DataFrame, mapping, array, xarray or MNE object, or list of these
        The time series, with one column for each variable. A list has one element for each trial.
    source, target : str or sequence of str
        Disjoint sets of variable names.
    lags : int or sequence of int, default 8
        The maximum lag, a list of positive lags, or a list that is symmetric about 0.
    given : str or sequence of str, optional
        Names of additional conditioning variables.
    history : int, default 1
        Number of values in the target's history.
    source_history, given_history : int, optional
        Number of values in the history of each source and each conditioning variable. The default is `history`.
    future : int, default 1
        Number of predicted values of the target.
    delay : int, default 1
        Number of steps between consecutive values of a history or of the future.
    bins : int, sequence of int or mapping, optional
        A number of bins, a list of numbers whose results are averaged, or ``{name: inner edges}``. By default,
        categorical columns and columns with at most 16 distinct values are used as symbols. Other columns get
        :math:`\max(2, \lfloor N^{1/(d+1)} \rfloor)` bins, for :math:`N` rows and :math:`d` values in a window.
    binning : {"quantile", "width"}, default "quantile"
        Whether bins are equally populated or equally wide.
    estimator : {"frequency", "operator"}, default "frequency"
        Whether to use relative frequencies, or the stationary distribution of the estimated transfer operator.
    base : float, default e
        Logarithm base; 2 gives bits.

    Returns
    -------
    pandas.Series
        The asymmetry, indexed by lag. Its ``attrs`` contain the unit, the settings and the notes.

    Raises
    ------
    InputError
        If `data` or an option is invalid.
    Undefined
        If the series is too short, or if every mirrored lag overlaps the target's history.

    References
    ----------
    Haaga et al., as presented in the CausalityTools tutorial.

    Examples
    --------
    >>> x = np.random.default_rng(0).integers(2, size=5000)
    >>> data = {"x": x, "y": np.roll(x, 1)}
    >>> predictive_asymmetry(data, source="y", target="x", lags=2, base=2).round(2).tolist()
    [-1.0, -1.0]
    """
    import pandas as pd

    time_series = TimeSeries(data)
    sources, targets, conditions = time_series.resolve_roles(source, target, given)
    embedding = Embedding.from_options(history, source_history, given_history, future, delay)
    options = TransferOptions.from_options(time_series, embedding, bins, binning, estimator, surrogates=0, base=base)
    span = (embedding.future - 1) * embedding.delay
    mirrors = {lag: replace(embedding, lag=-lag - span) for lag in _parse_positive_lags(lags, time_series.row_count)}
    usable = [lag for lag, mirror in mirrors.items() if not mirror.has_overlap]
    if skipped := [lag for lag in mirrors if lag not in usable]:
        message = f"The mirrored future at lag {format_names(skipped)} overlaps the target's history"
        if not usable:
            raise Undefined(f"{message}, which creates a spurious asymmetry. Use larger `lags` or history=1.")
        emit_note(f"{message}, so that lag is omitted with both signs.")
    estimates = []
    for lag in track_progress(usable, "Lags", len(usable)):
        for lagged in replace(options, embedding=replace(embedding, lag=lag)), replace(options, embedding=mirrors[lag]):
            estimates.append(compute_point_estimate(TransferProblem(lagged, sources, targets, conditions), sources))
    forward, backward = np.reshape([estimate.value for estimate in estimates], (-1, 2)).T
    result = pd.Series(np.cumsum(forward - backward), index=pd.Index(usable, name="lag"))
    result.name = f"{', '.join(map(str, sources))} → {', '.join(map(str, targets))}"
    first = estimates[0]
    settings = {
        name: value
        for name, value in first.settings.items()
        if name not in ("lag", "source_lag", "covariates", "surrogates", "seed")
    }
    notes = max((estimate.notes for estimate in estimates), key=len)
    result.attrs = {"unit": first.unit, "settings": settings, "notes": notes}
    return result


def _parse_positive_lags(lags: int | Sequence[int], row_count: int) -> list[int]:
    if not np.iterable(lags):
        if validate_integer(lags, "lags") >= row_count:
            raise make_too_short_error()
        return list(range(1, int(lags) + 1))
    signed = {Embedding.from_options(lag=lag).lag for lag in lags if np.ndim(lag) or lag != 0}
    if not signed or (min(signed) < 0 and signed != {-lag for lag in signed}):
        raise InputError(
            "`lags` must be the maximum lag, a list of positive lags, or a list such as [-2, -1, 1, 2] "
            f"that has each lag with both signs, got {lags!r:.60}."
        )
    return sorted(lag for lag in signed if lag > 0)
