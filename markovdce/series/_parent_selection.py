"""Selection of one target's parents, with sequential surrogate tests."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ._result import Estimate
from ._search.delay_search import TargetFit
from ._transfer_entropy import SurrogateCounts, compute_point_estimate
from ._transfer_problem import TransferOptions, TransferProblem

_MIN_BATCH_SIZE = 18
_BIAS_SURROGATE_COUNT = 9
_MAX_CACHED_VALUES = 2**19


class CandidateLink(NamedTuple):
    """A link under test. Without `has_test`, its surrogates serve only to estimate the bias."""

    source: str
    estimate: Estimate
    surrogate_counts: tuple[SurrogateCounts, ...] = (SurrogateCounts(), SurrogateCounts())
    search_p_value: float | None = None
    has_test: bool = True

    @property
    def p_value(self) -> float:
        return max([self.search_p_value or 0.0, *(counts.p_value for counts in self.surrogate_counts if self.has_test)])


class ParentSelector:
    """The tests of all links from `names` into one `target`. Computations that do not depend on the source are shared.

    With the `fit` of a search over delays, surrogates test only the links that its regression cannot vouch for.
    """

    def __init__(
        self,
        options: TransferOptions,
        target: str,
        names: Sequence[str],
        given: Sequence[str],
        alpha: float,
        fit: TargetFit | None,
    ):
        self._options, self._target, self._given, self._alpha = options, target, list(given), alpha
        self._sources, self._tests = [name for name in names if name != target], fit.tests if fit else {}
        self._lags = {name: test.lag for name, test in self._tests.items()} | (fit.given_lags if fit else {})
        self._tested_sources = [
            name
            for name in self._sources
            if not (test := self._tests.get(name)) or (test.needs_surrogates and test.p_value <= alpha)
        ]
        self._problem_cache: dict[tuple[object, ...], TransferProblem] = {}
        # With this many exceedances, p exceeds alpha regardless of the remaining surrogates.
        self._max_exceedances = max(math.ceil(alpha * (options.surrogates + 1)), 5)

    def evaluate_candidates(self, direct: bool, stop_early: bool) -> list[CandidateLink]:
        """Test every source, conditioned on the target's other parents if `direct` is true."""
        parents = self._prune_parents(self._select_parents()) if direct else []
        results, max_exceedances = {}, self._max_exceedances if stop_early else math.inf
        for source in sorted(self._sources, key=lambda name: (name in parents, self._lags.get(name, 0))):
            results[source] = self._make_candidate(source, parents)
            if budget := self._options.surrogates:
                results[source] = self._extend_test(results[source], budget, max_exceedances)
        self._release_cache()
        return [results[source] for source in self._sources]

    def extend_tests(self, candidates: Sequence[CandidateLink], budget: int) -> list[CandidateLink]:
        """Extend the tests that can still be significant to `budget` surrogates for each null model."""
        results = [
            self._extend_test(link, budget, self._max_exceedances)
            if link.has_test and all(counts.exceedances < self._max_exceedances for counts in link.surrogate_counts)
            else link
            for link in candidates
        ]
        self._release_cache()
        return results

    def _release_cache(self) -> None:
        """Release the cached arrays between rounds, unless the time series is small."""
        if self._options.time_series.row_count * len(self._sources) > _MAX_CACHED_VALUES:
            self._problem_cache = {}

    def _extend_test(self, candidate: CandidateLink, budget: int, max_exceedances: float) -> CandidateLink:
        problem = self._get_problem(candidate.source, candidate.estimate.settings["given"])
        if not candidate.has_test:
            test = problem.create_test([candidate.source], 0)
            counts = SurrogateCounts().add_surrogates(test, test.compute_surrogates(0, _BIAS_SURROGATE_COUNT))
            return candidate._replace(surrogate_counts=(counts,))
        all_counts = []
        for null_index, counts in enumerate(candidate.surrogate_counts):
            test = problem.create_test([candidate.source], null_index)
            while counts.drawn < budget and not counts.is_stopped:
                # Draw the expected number of surrogates needed to reach `max_exceedances`.
                expected_count = (max_exceedances - counts.exceedances) * (counts.drawn + 1) / (counts.exceedances + 1)
                batch_size = min(expected_count, counts.drawn) if max_exceedances < math.inf else budget
                stop = min(counts.drawn + max(round(batch_size), _MIN_BATCH_SIZE), budget)
                counts = counts.add_surrogates(test, test.compute_surrogates(counts.drawn, stop), max_exceedances)
            all_counts.append(counts)
            if counts.is_stopped and counts.p_value > self._alpha:  # the other null cannot change the result
                break
        return candidate._replace(surrogate_counts=tuple(all_counts))

    def _make_candidate(self, source: str, parents: Sequence[str]) -> CandidateLink:
        given = [name for name in self._sources if name in parents and name != source]
        estimate = compute_point_estimate(self._get_problem(source, given), [source])
        search_p_value = self._tests[source].p_value if self._tests else None
        return CandidateLink(source, estimate, search_p_value=search_p_value, has_test=source in self._tested_sources)

    def _get_problem(self, source: str, given: Sequence[str]) -> TransferProblem:
        options, given = self._options, list(dict.fromkeys([*self._given, *given]))
        is_shared = options.time_series[source].missing is None and list(options.embedding.future_offsets) == [1]
        is_shared &= not (options.covariates and options.covariates.explains(source))
        key = tuple(given), self._lags.get(source), None if is_shared else source
        if key not in self._problem_cache:
            self._problem_cache = dict(list(self._problem_cache.items())[-2:])  # each is as large as the data
            self._problem_cache[key] = TransferProblem(options, [source], [self._target], given, self._lags)
        return self._problem_cache[key]

    def _select_parents(self) -> list[str]:
        parents = [name for name, test in self._tests.items() if test.is_selected and not test.needs_surrogates]
        while (best := self._find_best_source(parents)) is not None:
            parents = [name for name in self._sources if name in parents or name == best]
        return parents

    def _find_best_source(self, parents: list[str]) -> str | None:
        """Return the source that adds most information to `parents`, if it passes the maximum-statistic test."""
        if not (sources := [name for name in self._tested_sources if name not in parents]):
            return None
        budget = max(self._options.surrogates, math.ceil(1 / self._alpha))
        is_significant, gains = np.ones(len(sources), dtype=bool), np.full(len(sources), np.inf)
        for null in range(2):
            values = np.empty((len(sources), 1 + budget))
            for row, source in zip(values, sources, strict=True):
                test = self._get_problem(source, parents).create_test([source], null)
                row[0], row[1:] = test.value, test.compute_surrogates(0, budget)
            # Sources differ in bias and standard deviation, so their z-scores are compared.
            values -= values.mean(axis=1, keepdims=True)
            scores = values / np.maximum(values.std(axis=1, keepdims=True), 1e-9)
            is_significant &= (scores.max(axis=0) >= scores[:, :1] - 1e-4).mean(axis=1) <= self._alpha
            if not is_significant.any():
                return None
            gains = np.minimum(gains, values[:, 0])
        return sources[int(np.argmax(np.where(is_significant, gains, -np.inf)))]

    def _prune_parents(self, parents: list[str]) -> list[str]:
        """Remove the `parents` that later additions made redundant."""
        budget = max(self._options.surrogates, math.ceil(1 / self._alpha))
        while len(parents) > 1 and (names := [name for name in parents if name in self._tested_sources]):
            candidates = (self._make_candidate(name, parents) for name in names)
            tested = [self._extend_test(candidate, budget, self._max_exceedances) for candidate in candidates]
            weakest = max(tested, key=lambda candidate: candidate.p_value)
            if weakest.p_value <= self._alpha:
                break
            parents = [name for name in parents if name != weakest.source]
        return parents
