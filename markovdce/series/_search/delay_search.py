"""The tests of all sources of a target, with a search over their delays."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Array
from ..._utils.errors import InputError, Undefined
from ..._utils.validation import validate_integer
from .._data.time_series import standardize_values
from .._significance.covariates import Covariates
from .lag_range import select_max_lag
from .selection import SparseRegression
from .terms import BasisFunctions, Design, compute_ranks

_SCALE_WEIGHT = 0.1  # the fraction of the significance level that goes to an effect on the size of the noise
_MAX_LABEL_COUNT = 8  # the most frequent labels of a categorical target are forecast
_MIN_DOF, _MAX_REFIT_COUNT = 2, 3


class DelayTest(NamedTuple):
    """The result for one source. If `needs_surrogates`, the regression cannot vouch for its p-value."""

    p_value: float
    lag: int
    is_selected: bool
    needs_surrogates: bool


class TargetFit(NamedTuple):
    tests: dict[str, DelayTest]
    residual: Array  # one value for each row; 0 where there is none
    given_lags: dict[str, int]  # the delay of each conditioning variable


class DelaySearch:
    """Sparse regressions among the variables `names`, given `covariates`, with delays up to `max_lag`."""

    def __init__(self, covariates: Covariates, names: Sequence[str], max_lag: int | None):
        self.covariates, self._names, time_series = covariates, list(names), covariates.time_series
        self._columns = [time_series[name] for name in names]
        self.max_lag = select_max_lag(covariates, names) if max_lag is None else validate_integer(max_lag, "max_lag")
        if self.max_lag > 1 and self.max_lag + _MIN_DOF >= (length := int(np.diff(time_series.trial_bounds).max())):
            raise InputError(f"`max_lag` is {max_lag:,}, but the longest trial has only {length:,} rows. Reduce it.")
        rows = np.arange(time_series.row_count)
        self._rows = rows[rows - time_series.trial_bounds[time_series.get_trial_indices(rows)] >= self.max_lag]
        self._functions = BasisFunctions(self._columns)

    def fit_groups(self, target: str, groups: Sequence[Sequence[str]], given: Sequence[str]) -> TargetFit:
        """Apply `fit_target` to each group of sources. A source that the covariates explain is tested without them."""
        fits = [self.fit_target(target, sources, given) for sources in groups]
        tests = {name: test for fit in fits for name, test in fit.tests.items()}
        for sources in groups if self.covariates else ():
            if explained := list(filter(self.covariates.explains, sources)):
                unconditioned = self._unconditioned_search.fit_target(target, sources, given).tests
                tests |= {name: unconditioned[name] for name in explained}
        return min(fits, key=lambda fit: fit.residual @ fit.residual)._replace(tests=tests)

    def find_best_delays(
        self, sources: Sequence[str], targets: Sequence[str], given: Sequence[str]
    ) -> tuple[dict[str, int], float]:
        """Return the delay of each of `sources` and `given`, and the p-value of any link from `sources` to `targets`.

        The sources share the delay of the most significant one.
        """
        results = [
            (fit.tests[source], fit)
            for target in targets
            for fit in [
                self.fit_groups(
                    target, [[name] for name in sources], [*given, *(name for name in targets if name != target)]
                )
            ]
            for source in sources
        ]
        best, fit = min(results, key=lambda result: result[0].p_value)
        lags = {name: fit.given_lags[name] for name in given} | dict.fromkeys(sources, best.lag)
        return lags, min(best.p_value * len(results), 1.0)

    @cached_property
    def _unconditioned_search(self) -> DelaySearch:
        return DelaySearch(Covariates(self.covariates.time_series), self._names, self.max_lag)

    def fit_target(self, target: str, sources: Sequence[str], given: Sequence[str] = ()) -> TargetFit:
        """Test each of `sources`, given the selected terms of the other sources, of `given` and of `target`.

        A source can change the target's mean or the size of its noise. Bonferroni's bound combines these tests.
        """
        index, indices = self._names.index(target), [self._names.index(name) for name in sources]
        forced, column = [self._names.index(name) for name in given], self._columns[index]
        outcomes = [self._functions.values[index, 0]]
        if len(column.labels or ()) > 2:
            labels = np.argsort(-np.bincount(column.observed_values), kind="stable")[:_MAX_LABEL_COUNT]
            outcomes = [standardize_values((column.values == label) * 1.0) for label in labels]
        fits = [self._fit_outcome(outcome, index, indices, forced) for outcome in outcomes]
        weighted = [(model, (1 - _SCALE_WEIGHT) / len(fits), not model.is_adequate()) for model, _ in fits]
        model, design = fits[0]
        if column.labels is None and not model.is_exact and len(np.unique(column.observed_values[:1000])) > 2:
            scale = SparseRegression(
                design, standardize_values(compute_ranks(abs(model.residual))), index, indices, forced
            )
            scale.select_terms(allow_products=False)
            weighted.append((scale, _SCALE_WEIGHT, True))
        candidates = [
            [
                DelayTest(
                    min(test.p_value / weight, 1), test.lag, any(t.involves(source) for t in fit.terms), is_doubtful
                )
                for source, test in zip(indices, fit.test_sources(indices), strict=True)
            ]
            for fit, weight, is_doubtful in weighted
        ]
        tests = [
            min(results, key=lambda test: (test.needs_surrogates or not test.is_selected, test.p_value))
            for results in zip(*candidates, strict=True)
        ]
        residual = np.zeros(len(column.values))
        residual[design.rows] = 0 if model.is_exact else model.residual
        given_lags = {name: test.lag for name, test in zip(given, model.test_sources(forced), strict=True)}
        return TargetFit(dict(zip(sources, tests, strict=True)), residual, given_lags)

    def _fit_outcome(
        self, outcome: Array, target: int, sources: list[int], forced: list[int]
    ) -> tuple[SparseRegression, Design]:
        """Select terms. Rows in which a selected term is missing are dropped, and the selection is repeated."""
        rows = self._drop_missing(self._rows, [(target, 0), *((variable, 1) for variable in (target, *forced))])
        for _ in range(_MAX_REFIT_COUNT):
            design = self._complete_design if len(rows) == len(self._rows) else self._create_design(rows)
            model = SparseRegression(design, outcome[rows], target, sources, forced)
            model.select_terms(allow_products=True)
            rows = self._drop_missing(rows, [factor for term in model.terms for factor in term.factors])
            if len(rows) == len(design.rows) or len(rows) < len(design.rows) / 10:
                break
        return model, design

    def _drop_missing(self, rows: Array, factors: Sequence[tuple[int, int]]) -> Array:
        for variable, lag in factors:
            if (missing := self._columns[variable].missing) is not None:
                rows = rows[~missing[rows - lag]]
        return rows

    @cached_property
    def _complete_design(self) -> Design:
        return self._create_design(self._rows)

    def _create_design(self, rows: Array) -> Design:
        if len(rows) <= _MIN_DOF:
            raise Undefined(
                f"Only {len(rows)} values can be forecast with delays up to `max_lag` = {self.max_lag}, which is too "
                "few. Pass a longer series, or one with fewer missing values."
            )
        return Design(self._functions, self.covariates, rows, self.max_lag)
