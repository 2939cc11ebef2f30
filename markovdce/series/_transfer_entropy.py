"""Transfer entropy from data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from .._core.entropy import get_information_unit
from .._utils.arrays import Array
from .._utils.errors import InputError
from .._utils.parallel import run_tasks
from .._utils.progress import track_progress
from ._data.time_series import Names, SeriesData, TimeSeries
from ._estimators.binning import Bins
from ._estimators.embedding import Embedding
from ._result import Estimate, validate_confidence
from ._search.delay_search import DelaySearch
from ._significance.covariate_detection import detect_covariates
from ._significance.surrogates import MIN_TRIAL_COUNT
from ._transfer_problem import BINNED_ESTIMATORS, SurrogateTest, TransferOptions, TransferProblem

_MIN_SAMPLES_PER_CELL = 5
_MAX_TRIMMED_FRACTION = 0.1
_BLOCK_COUNT = 20
# The tasks do not depend on `n_jobs`, so neither does the rounding of the result.
_TASK_WINDOWS, _MAX_TASK_COUNT = 2**25, 32


def transfer_entropy(
    data: SeriesData,
    *,
    source: Names,
    target: Names,
    given: Names = (),
    history: int = 1,
    source_history: int | None = None,
    given_history: int | None = None,
    future: int = 1,
    delay: int = 1,
    lag: int = 1,
    source_lag: int | Literal["auto"] = 1,
    max_lag: int | None = None,
    bins: Bins = None,
    binning: str = "quantile",
    estimator: str = "frequency",
    neighbours: int = 4,
    surrogates: int = 199,
    covariates: bool = True,
    confidence: float | None = None,
    local: bool = False,
    seed: int | None = 0,
    base: float = math.e,
    n_jobs: int = 1,
) -> Estimate:
    r"""Estimate the transfer entropy from `source` to `target`, with a surrogate test.

    The transfer entropy is the conditional mutual information

    .. math:: I(Y^{(k)}_{t+\eta};\ X^{(m)}_t \mid Y^{(l)}_t, Z^{(n)}_t)

    between the target's future and the source's history, given the histories of `target` and `given`. Each history
    ends at the present time :math:`t`, except that the source's ends `source_lag` − 1 steps earlier.

    The p-value is the larger of two, each (1 + exceedances) / (1 + `surrogates`) for the frequency estimator. The
    first null model shifts the source circularly or permutes its trials. The second permutes the source among windows
    with similar unbinned values of the conditioning variables.

    Parameters
    ----------
    data : pandas.DataFrame, mapping, array, xarray or MNE object, or list of these
        The time series, with one column for each variable. A list has one element for each trial.
    source, target : str or sequence of str
        Disjoint sets of variable names.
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
    lag : int, default 1
        Number of steps from the present to the first predicted value. It may be negative, but not 0.
    source_lag : int or "auto", default 1
        The delay of the link: the number of steps from the source's newest value to the next value of the target.
        "auto" searches for it as `network` does, and the p-value allows for the search.
    max_lag : int, optional
        The longest delay that ``source_lag="auto"`` searches. The default is that of `network`.
    bins : int, sequence of int or mapping, optional
        A number of bins, a list of numbers whose results are averaged, or ``{name: inner edges}``. By default,
        categorical columns and columns with at most 16 distinct values are used as symbols. Other columns get
        :math:`\max(2, \lfloor N^{1/(d+1)} \rfloor)` bins, for :math:`N` rows and :math:`d` values in a window.
    binning : {"quantile", "width"}, default "quantile"
        Whether bins are equally populated or equally wide.
    estimator : {"frequency", "operator", "gaussian", "ksg"}, default "frequency"
        How `value` is computed: from the relative frequencies of the bins, from the stationary distribution of their
        transfer operator, from covariances, or from nearest neighbours. The test always uses the frequencies.
    neighbours : int, default 4
        Number of nearest neighbours of the "ksg" estimator.
    surrogates : int, default 199
        Number of surrogates for each null model; 0 skips the test.
    covariates : bool, default True
        Whether the test conditions on the trend, the cycles and the response shared by trials that it detects. They
        change `p_value` and `corrected`, but not `value`.
    confidence : float, optional
        A level such as 0.95. The result then has an `interval` and a `standard_error`.
    local : bool, default False
        Whether the result has `local_values`, the time-resolved transfer entropy, whose mean is `value`.
    seed : int or None, default 0
        Seed of the surrogates. None draws a random seed, which is stored in the settings.
    base : float, default e
        Logarithm base; 2 gives bits.
    n_jobs : int, default 1
        Number of parallel workers for the surrogates. It does not affect the result.

    Returns
    -------
    Estimate

    Raises
    ------
    InputError
        If `data` or an option is invalid.
    Undefined
        If the series is too short, or if a predicted value is part of the target's history.
    TooLarge
        If the estimate would exceed the available memory.

    References
    ----------
    Schreiber (2000); Diego et al. (2019) for the transfer operator estimator; Kraskov, Stögbauer and
    Grassberger (2004) and Frenzel and Pompe (2007) for "ksg".

    Examples
    --------
    >>> x = np.random.default_rng(0).integers(2, size=1000)
    >>> estimate = transfer_entropy({"x": x, "y": np.roll(x, 1)}, source="x", target="y", base=2)
    >>> round(estimate.value, 2), estimate.p_value
    (1.0, 0.005)
    """
    time_series = TimeSeries(data)
    sources, targets, conditions = time_series.resolve_roles(source, target, given)
    is_auto = isinstance(source_lag, str) and source_lag == "auto"
    lengths = history, source_history, given_history, future
    embedding = Embedding.from_options(*lengths, delay, lag, 1 if is_auto else source_lag)
    options = TransferOptions.from_options(
        time_series, embedding, bins, binning, estimator, surrogates, seed, base, neighbours
    )
    if is_auto and embedding.lag != 1:
        raise InputError(f'source_lag="auto" searches the delay to the next value, but `lag` is {lag!r}. Omit `lag`.')
    if max_lag is not None and not is_auto:
        raise InputError(f'`max_lag` needs source_lag="auto", got source_lag={source_lag!r}. Omit one of them.')
    if (local or confidence is not None) and estimator == "operator":
        raise InputError('estimator="operator" has no local values and no interval. Use estimator="frequency".')
    confidence = validate_confidence(confidence)
    if options.surrogates or is_auto:
        options = replace(
            options, covariates=detect_covariates(time_series, [*sources, *targets, *conditions], covariates)
        )
    lags, search_p_value, search_settings = dict[str, int](), None, {}
    if is_auto:
        search = DelaySearch(options.covariates, [*sources, *targets, *conditions], max_lag)
        lags, search_p_value = search.find_best_delays(sources, targets, conditions)
        search_settings = {"max_lag": search.max_lag}
    problem, all_counts = TransferProblem(options, sources, targets, conditions, lags), []
    task_count = min(1 + options.surrogates * problem.windows.count // _TASK_WINDOWS, _MAX_TASK_COUNT)
    task_ranges = list(pairwise(np.linspace(0, options.surrogates, task_count + 1).astype(int).tolist()))
    for null_index in range(2 if options.surrogates else 0):
        test = problem.create_test(sources, null_index)
        batches = track_progress(run_tasks(test.compute_surrogates, task_ranges, n_jobs), "Surrogates", task_count)
        all_counts.append(SurrogateCounts().add_surrogates(test, np.concatenate(list(batches))))
    local_values = problem.compute_local_values(sources) if local or confidence else None
    estimate = compute_point_estimate(problem, sources, local_values)
    estimate = replace(estimate, settings={**estimate.settings, **search_settings})
    if all_counts:
        estimate = attach_test_result(estimate, all_counts, options, search_p_value)
    if local_values is not None:
        local_values = local_values / get_information_unit(base)[1]
        if confidence:
            binning_bias = _compute_binning_bias(all_counts, options)
            estimate = _attach_interval(estimate, local_values, confidence, binning_bias)
        if local:
            import pandas as pd

            index = time_series.get_row_labels(problem.windows.rows + embedding.lag)
            estimate = replace(estimate, local_values=pd.Series(local_values, index, name=estimate.unit))
    return estimate


def _attach_interval(estimate: Estimate, local_values: Array, confidence: float, bias: float) -> Estimate:
    """Add the interval from the means of contiguous blocks of `local_values`, extended downward by `bias`."""
    from scipy.special import stdtrit

    means = [block.mean() for block in np.array_split(local_values, min(_BLOCK_COUNT, len(local_values)))]
    error = float(np.std(means, ddof=1) / len(means) ** 0.5) if len(means) > 1 else math.inf
    margin = float(stdtrit(max(len(means) - 1, 1), (1 + confidence) / 2)) * error
    interval = max(estimate.value - bias - margin, 0.0), max(estimate.value, 0.0) + margin
    return replace(estimate, standard_error=error, interval=interval)


@dataclass(frozen=True)
class SurrogateCounts:
    """The counts under one null model. `is_stopped` is true once the exceedance limit is reached."""

    null: str = ""
    drawn: int = 0
    exceedances: int = 0
    total: float = 0.0
    is_stopped: bool = False

    def add_surrogates(self, test: SurrogateTest, values: Array, max_exceedances: float = math.inf) -> SurrogateCounts:
        cumulative = self.exceedances + np.cumsum(test.find_exceedances(values))
        used_count = min(int(np.searchsorted(cumulative, max_exceedances)) + 1, len(values))
        count, total = int(cumulative[used_count - 1]), self.total + float(values[:used_count].sum())
        return SurrogateCounts(test.null.name, self.drawn + used_count, count, total, count >= max_exceedances)

    @property
    def p_value(self) -> float:
        """The p-value; after an early stop, the sequential p-value of Besag and Clifford (1991)."""
        return self.exceedances / self.drawn if self.is_stopped else (1 + self.exceedances) / (1 + self.drawn)


def compute_point_estimate(
    problem: TransferProblem, source: Sequence[str], local_values: Array | None = None
) -> Estimate:
    """Return the estimate for `source` with its settings and notes, but without a test.

    If there will be a test, `bias` is the part of the value that the covariates explain. `local_values` are those of
    `problem`, if they are known.
    """
    options, sample_count, codes = problem.options, problem.windows.count, problem.encode_source(source)
    names = [*source, *problem.target, *problem.given]
    counts = {name: [symbols.encoded.size for symbols in problem.get_symbols(name)] for name in names}
    settings = options.settings | {
        "source_lag": problem.source_lag,
        "covariates": () if problem.test_problem is problem else options.covariates.labels,
        "given": tuple(problem.given),
        "bins": {name: sizes if len(sizes) > 1 else sizes[0] for name, sizes in counts.items()},
        "trials": len(options.time_series.trial_bounds) - 1,
    }
    notes = options.time_series.collect_notes(names)
    value, occupied_count = problem.estimate_by_frequency(codes)
    if sample_count < _MIN_SAMPLES_PER_CELL * occupied_count:
        notes.append(
            f"The contingency table is too sparse: too few samples ({sample_count:,}) for its {occupied_count:,} "
            "occupied cells. Use fewer bins, a shorter history or more data."
        )
    is_binned, test_problem = options.estimator in BINNED_ESTIMATORS, problem.test_problem
    if not is_binned:
        value = float((problem.compute_local_values(source) if local_values is None else local_values).mean())
    explained = 0.0
    if options.surrogates and test_problem is not problem:
        explained = value - (
            test_problem.estimate_by_frequency(test_problem.encode_source(source))[0]
            if is_binned
            else float(test_problem.compute_local_values(source).mean())
        )
    if options.estimator == "gaussian":  # the mean of the likelihood ratio's chi-square distribution
        embedding = options.embedding
        explained += len(source) * embedding.source_history * len(problem.target) * embedding.future / 2 / sample_count
    if options.estimator == "operator":
        value, trimmed = problem.estimate_by_operator(codes)
        settings["trimmed"] = trimmed
        if trimmed > _MAX_TRIMMED_FRACTION:
            notes.append(
                f"{trimmed:.0%} of the steps lie outside the recurrent states and were trimmed. "
                "Use fewer bins, or the frequency estimator."
            )
    unit, nats_per_unit = get_information_unit(options.base)
    value = value / nats_per_unit if value > 1e-20 or options.estimator == "ksg" else 0.0
    bias = explained / nats_per_unit if options.surrogates else None
    return Estimate(value, None, unit, sample_count, settings, tuple(notes), bias)


def attach_test_result(
    estimate: Estimate,
    all_counts: Sequence[SurrogateCounts],
    options: TransferOptions,
    search_p_value: float | None = None,
    has_test: bool = True,
) -> Estimate:
    """Return `estimate` with its bias and the largest of its p-values.

    Without `has_test`, the surrogates of `all_counts` serve only to estimate the bias.
    """
    notes = estimate.notes
    if estimate.settings["trials"] > 1 and all_counts[0].null == "shift" and not options.covariates.has_response:
        notes += (
            f"Permuting trials requires {MIN_TRIAL_COUNT} trials of similar length. If the trials are locked to a "
            "stimulus, a common response that is too weak to detect can be mistaken for a link.",
        )
    p_values = {counts.null: counts.p_value for counts in all_counts if has_test}
    p_values |= {} if search_p_value is None else {"regression": search_p_value}
    bias = (estimate.bias or 0.0) + _compute_binning_bias(all_counts, options)
    settings = {**estimate.settings, "nulls": p_values, "temporal_null": all_counts[0].null}
    return replace(estimate, p_value=max(p_values.values()), bias=bias, settings=settings, notes=notes)


def _compute_binning_bias(all_counts: Sequence[SurrogateCounts], options: TransferOptions) -> float:
    """Return the mean under the temporal null model, in the unit of the result; 0 if the estimator has no bins."""
    if not all_counts or options.estimator not in BINNED_ESTIMATORS:
        return 0.0
    # Local permutation preserves part of a true link at any series length, so its mean is not a bias.
    bias = all_counts[0].total / all_counts[0].drawn
    return bias / get_information_unit(options.base)[1] if bias > 1e-13 else 0.0
