"""The encoded windows of one transfer entropy estimate, and their surrogates."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from .._chain import MarkovChain
from .._core.entropy import get_information_unit
from .._estimators import gaussian, ksg
from .._utils import memory
from .._utils.arrays import Array
from .._utils.errors import InputError, make_unknown_error
from .._utils.validation import validate_integer
from ._data.time_series import TimeSeries, standardize_values
from ._estimators import contingency
from ._estimators.binning import Binning, Bins, Encoded, Symbols, combine_codes, renumber_codes
from ._estimators.contingency import JointCodes, compute_sparse_information, compute_surrogate_information
from ._estimators.embedding import Embedding, Offsets, Windows
from ._estimators.transfer_operator import estimate_transfer_operator, find_representative_windows
from ._significance.covariates import Covariates
from ._significance.local_permutation import compute_forecast, partition_into_leaves
from ._significance.surrogates import LocalPermutation, NullModel, select_temporal_null

BINNED_ESTIMATORS, CONTINUOUS_ESTIMATORS = ("frequency", "operator"), ("gaussian", "ksg")
_BATCH_WINDOWS = 2**22
_MAX_OVERLAP_CORRELATION = 0.15  # between the contributions of two windows that a test treats as independent


@dataclass(frozen=True)
class TransferOptions:
    """A binned time series and the validated options of a transfer entropy estimate."""

    binning: Binning
    embedding: Embedding
    estimator: str
    surrogates: int
    seed: int
    base: float
    neighbours: int
    covariates: Covariates

    @classmethod
    def from_options(
        cls,
        time_series: TimeSeries,
        embedding: Embedding,
        bins: Bins = None,
        binning: str = "quantile",
        estimator: str = "frequency",
        surrogates: int = 199,
        seed: int | None = 0,
        base: float = math.e,
        neighbours: int = 4,
    ) -> TransferOptions:
        if estimator not in (estimators := [*BINNED_ESTIMATORS, *CONTINUOUS_ESTIMATORS]):
            raise make_unknown_error("estimator", estimator, estimators)
        get_information_unit(base)
        surrogates = validate_integer(surrogates, "surrogates", 0)
        memory.require_bytes(64 * surrogates, f"{memory.format_count(surrogates)} surrogates", "Reduce `surrogates`.")
        seed = int(np.random.default_rng().integers(2**32)) if seed is None else validate_integer(seed, "seed", 0)
        binner, neighbours = Binning(time_series, bins, binning), validate_integer(neighbours, "neighbours")
        return cls(binner, embedding, estimator, surrogates, seed, base, neighbours, Covariates(time_series))

    @cached_property
    def adjusted(self) -> TransferOptions:
        """The options for the anomalies from the covariates. Discrete variables keep their symbols."""
        names = [name for name in self.covariates.names if not self.binning.is_discrete(name)]
        return replace(self, binning=self.binning.with_time_series(self.covariates.subtract_from(names)))

    @property
    def time_series(self) -> TimeSeries:
        return self.binning.time_series

    @property
    def settings(self) -> dict[str, Any]:
        values = {"binning": self.binning.rule, "estimator": self.estimator, "surrogates": self.surrogates}
        values |= {"neighbours": self.neighbours} if self.estimator == "ksg" else {}
        return vars(self.embedding) | values | {"seed": self.seed, "base": self.base}


class TransferProblem:
    """The windows of `target` and `given`, valid for any source with the size and missing values of `source`.

    Each list has one element for each binning scheme. The results of the schemes are averaged. `lags` has the
    delays of the source and of conditioning variables, where they differ from those of the embedding.
    """

    def __init__(
        self,
        options: TransferOptions,
        source: Sequence[str],
        target: Sequence[str],
        given: Sequence[str],
        lags: Mapping[str, int] | None = None,
    ):
        time_series, embedding = options.time_series, options.embedding
        embedding.validate_length(time_series.row_count)
        self.options, self.target, self.given = options, list(target), list(given)
        self._source, self._lags = list(source), lags or {}
        self.source_lag = self._lags.get(source[0], embedding.source_lag)
        self._future_offsets = dict.fromkeys(target, embedding.future_offsets)
        self._condition_offsets = dict.fromkeys(target, embedding.get_past_offsets(embedding.history))
        for name in given:
            self._condition_offsets[name] = embedding.get_past_offsets(embedding.given_history, self._lags.get(name, 1))
        offsets: dict[str, Sequence[int]] = {**self._get_source_offsets(source), **self._condition_offsets}
        offsets |= {name: [*offsets[name], *embedding.future_offsets] for name in target}
        self._dimension = sum(map(len, offsets.values()))
        self.windows = Windows(time_series, offsets)
        size = (100 if options.surrogates else 20) * self.windows.count * len(options.binning.schemes)
        memory.require_bytes(size, f"A transfer entropy of {self.windows.count:,} samples", "Use a shorter series.")
        self._condition_codes = self._encode_windows(self._condition_offsets)
        outcomes = self._encode_windows(self._future_offsets)
        self.joint_codes = list(map(JointCodes.from_codes, outcomes, self._condition_codes, strict=True))

    def get_symbols(self, name: str) -> list[Symbols]:
        binning = self.options.binning
        return [binning.get_symbols(name, scheme, self._dimension) for scheme in binning.schemes]

    def encode_source(self, names: Sequence[str]) -> list[Encoded]:
        """Return the codes of the history of the source variables `names`."""
        return self._encode_windows(self._get_source_offsets(names))

    def estimate_by_frequency(self, source: list[Encoded]) -> tuple[float, int]:
        """Return the transfer entropy in nats, and the maximum number of occupied cells in a table."""
        results = map(contingency.compute_observed_information, source, self.joint_codes, strict=True)
        values, occupied_counts = zip(*results, strict=True)
        return fmean(values), max(occupied_counts)

    def estimate_by_operator(self, source: list[Encoded]) -> tuple[float, float]:
        """Return the transfer entropy under the operator's stationary distribution, and the fraction trimmed."""
        values, trimmed = [], 0.0
        for source_codes, cells in zip(source, self.joint_codes, strict=True):
            state = renumber_codes(combine_codes([renumber_codes(source_codes), renumber_codes(cells.encoded)], 2**62))
            operator = estimate_transfer_operator(state, self.windows)
            distribution = MarkovChain(operator.matrix).stationary().to_numpy()
            rows = find_representative_windows(state)[operator.states]
            state_sources = Encoded(source_codes.codes[rows], source_codes.size)
            values.append(compute_sparse_information(state_sources, cells.select_windows(rows), distribution)[0])
            trimmed = max(trimmed, operator.trimmed_fraction)
        return fmean(values), trimmed

    def compute_local_values(self, source: Sequence[str]) -> Array:
        """Return each window's contribution to the transfer entropy, in nats. Their mean is the estimate."""
        if (estimator := self.options.estimator) in BINNED_ESTIMATORS:
            schemes = zip(self.encode_source(source), self.joint_codes, strict=True)
            return np.mean([contingency.compute_local_information(*scheme) for scheme in schemes], axis=0)
        offsets = self._future_offsets, self._get_source_offsets(source), self._condition_offsets
        outcome, sources, conditions = map(self._take_numbers, offsets)
        if estimator == "gaussian":
            return gaussian.compute_local_information(outcome, sources, conditions)
        rng = np.random.default_rng(self.options.seed)
        return ksg.compute_local_information(outcome, sources, conditions, self.options.neighbours, rng)

    @cached_property
    def test_problem(self) -> TransferProblem:
        """The problem that is tested: that of the anomalies, if the test conditions on covariates."""
        if not self._is_conditioned:
            return self
        return TransferProblem(self.options.adjusted, self._source, self.target, self.given, self._lags)

    @cached_property
    def temporal_null(self) -> NullModel:
        return select_temporal_null(self.windows, self._spawn_seeds()[0])

    @cached_property
    def local_null(self) -> NullModel:
        _, tie_seed, rotation_seed = self._spawn_seeds()
        subsample = slice(None, None, self._select_subsample_step())
        cell = combine_codes(self._condition_codes, self.windows.count).codes
        points = self._compute_coordinates()[:, subsample]
        order, sizes = partition_into_leaves(cell[subsample], points, np.random.default_rng(tie_seed))
        return LocalPermutation(order * subsample.step, sizes, rotation_seed)

    def create_test(self, source: Sequence[str], null_index: int) -> SurrogateTest:
        """Return the test of `source` against the temporal null model (index 0) or the local permutation (1)."""
        problem = self.test_problem
        null = problem.local_null if null_index else problem.temporal_null
        return SurrogateTest(problem, problem.encode_source(source), null)

    @property
    def _is_conditioned(self) -> bool:
        return bool(self.options.covariates) and not all(map(self.options.covariates.explains, self._source))

    def _spawn_seeds(self) -> list[np.random.SeedSequence]:
        # The surrogates depend only on the seed, not on variable names, task order or workers.
        return np.random.SeedSequence(self.options.seed).spawn(3)

    def _select_subsample_step(self) -> int:
        """Return the distance between windows beyond which overlapping futures do not make them dependent.

        Futures that overlap share noise. That matters only while both the outcome and the source are autocorrelated.
        """
        if (span := max(abs(step) for step in self.options.embedding.future_offsets)) == 1:
            return 1
        codes = self._encode_windows(self._future_offsets)[0], self.encode_source(self._source)[0]
        for step in range(span - 1, 0, -1):
            if (
                math.prod(contingency.compute_maximal_correlation(part, step) for part in codes)
                > _MAX_OVERLAP_CORRELATION
            ):
                return step + 1
        return 1

    def _get_source_offsets(self, source: Sequence[str]) -> dict[str, range]:
        embedding = self.options.embedding
        return dict.fromkeys(source, embedding.get_past_offsets(embedding.source_history, self.source_lag))

    def _take_numbers(self, offsets: Offsets) -> Array:
        columns = {name: self.options.time_series[name] for name in offsets}
        if categorical := [name for name, column in columns.items() if len(column.labels or ()) > 2]:
            raise InputError(
                f"Column {categorical[0]!r} is categorical, but estimator={self.options.estimator!r} needs numbers. "
                'Use estimator="frequency".'
            )
        values = [self.windows.take_values(columns[name].values, step) for name in offsets for step in offsets[name]]
        return np.array(values, dtype=float)

    def _encode_windows(self, offsets: Offsets) -> list[Encoded]:
        codes = []
        for scheme in zip(*map(self.get_symbols, offsets), strict=True):
            columns = zip(scheme, offsets.values(), strict=True)
            parts = (self.windows.take_codes(symbols.encoded, step) for symbols, steps in columns for step in steps)
            codes.append(combine_codes(parts, self.windows.count // 4))
        return codes

    def _compute_coordinates(self) -> Array:
        """Return the unbinned conditioning values and the target's forecast, with one row for each coordinate."""
        time_series, embedding, windows = self.options.time_series, self.options.embedding, self.windows
        series = {name: standardize_values(time_series[name].values) for name in self._condition_offsets}
        binned = [name for name in series if any(symbols.edges is not None for symbols in self.get_symbols(name))]
        points = [windows.take_values(series[name], step) for name in binned for step in self._condition_offsets[name]]
        if embedding.lag > 0:
            history = 1 - max(self._condition_offsets[name][-1] for name in series if name not in self._lags)
            # Each variable is aligned at its delay, so that the forecast's nonlinear terms are of the right values.
            aligned = [_delay_values(values, self._lags.get(name, 1) - 1) for name, values in series.items()]
            for name in self.target:
                outcome = windows.take_values(series[name], embedding.lag)
                points.append(compute_forecast(windows, outcome, aligned, history, bool(binned)))
        covariates = self.options.covariates
        # A permutation of trials already preserves their shared response.
        if self._is_conditioned and (
            covariates.trend_degree or covariates.cycles or self.temporal_null.name != "trials"
        ):
            for name in self.target:
                fitted = covariates.time_series[name].values - covariates.compute_anomalies(name)
                points.append(standardize_values(windows.take_values(fitted, embedding.lag)))
        return np.array(points).reshape(-1, windows.count)


def _delay_values(values: Array, step_count: int) -> Array:
    return np.pad(values, (step_count, 0), "edge")[: len(values)] if step_count else values


class SurrogateTest:
    """The frequency estimate of one source, and of its surrogates under one `null` model."""

    def __init__(self, problem: TransferProblem, source: list[Encoded], null: NullModel):
        self.null = null
        self._cells = [cells._replace(encoded=null.reorder_codes(cells.encoded)) for cells in problem.joint_codes]
        self._pools, source_codes = list(map(null.pool_source, source)), map(null.reorder_codes, source)
        self.value = fmean(map(contingency.compute_reference_information, source_codes, self._cells, strict=True))

    def compute_surrogates(self, first: int, stop: int) -> Array:
        """Return the values of the surrogates in range(`first`, `stop`)."""
        schemes = list(zip(self._pools, self._cells, strict=True))
        table_size = max(pool.size * cells.encoded.size for pool, cells in schemes)
        window_count = len(self.null.windows)
        table_size = min(table_size, contingency.get_max_table_size(window_count))
        batch_size = max(1, _BATCH_WINDOWS // max(window_count, table_size))
        values = np.zeros(stop - first)
        for start in range(0, len(values), batch_size):
            offsets = self.null.draw_offsets(first + start, min(batch_size, len(values) - start))
            for pool, cells in schemes:
                values[start:][:batch_size] += compute_surrogate_information(pool, cells, self.null.bounds, offsets)
        return values / len(self._pools)

    def find_exceedances(self, surrogates: Array) -> Array:
        """Return a mask of the `surrogates` that are at least the observed value, up to rounding."""
        return surrogates >= self.value - 1e-12
