"""The transfer entropy of all links: a search over delays, and surrogate tests."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from .._utils.arrays import Array
from .._utils.errors import InputError
from .._utils.parallel import run_tasks
from .._utils.progress import track_progress
from ._parent_selection import CandidateLink, ParentSelector
from ._result import Estimate
from ._search.delay_search import DelaySearch, TargetFit
from ._search.lag_range import get_initial_max_lag, select_max_lag
from ._significance.false_discovery import find_discoveries
from ._transfer_entropy import attach_test_result
from ._transfer_problem import TransferOptions

_MAX_EXHAUSTIVE_PAIRS = 20  # up to this many pairs, no test stops early, so p-values match single estimates

type EstimatesByPair = dict[tuple[str, str], Estimate]


def search_delays(
    options: TransferOptions, names: Sequence[str], given: Sequence[str], direct: bool, max_lag: int | None
) -> tuple[dict[str, TargetFit], int]:
    """Return the fit of each target among `names`, and the longest delay that was searched."""
    covariates, variables = options.covariates, [*names, *given]

    def fit_targets(longest_delay: int) -> dict[str, TargetFit]:
        search, fits = DelaySearch(covariates, variables, longest_delay), {}
        for target in track_progress(names, "Delays", len(names)):
            sources = [name for name in names if name != target]
            fits[target] = search.fit_groups(target, [sources] if direct else [[name] for name in sources], given)
        return fits

    if max_lag is not None:
        return fit_targets(max_lag), max_lag
    fits = fit_targets(initial_max_lag := get_initial_max_lag(options.time_series))
    residuals = np.array([fit.residual for fit in fits.values()]) if direct else None
    max_lag = select_max_lag(covariates, variables, residuals)
    return fits if max_lag == initial_max_lag else fit_targets(max_lag), max_lag


def estimate_transfer_links(
    options: TransferOptions,
    names: Sequence[str],
    given: Sequence[str],
    fits: Mapping[str, TargetFit],
    direct: bool,
    alpha: float,
    n_jobs: int,
) -> EstimatesByPair:
    """Estimate and test every link among `names`: at the delays of `fits`, or without those at a fixed embedding."""
    budget, pair_count = options.surrogates, len(names) * (len(names) - 1)
    if direct and not budget and len(names) > 2:
        raise InputError("Selecting direct links requires `surrogates` > 0. Increase it, or pass direct=False.")
    selectors = [ParentSelector(options, target, names, given, alpha, fits.get(target)) for target in names]
    select_parents, stop_early = direct and len(names) > 2, pair_count > _MAX_EXHAUSTIVE_PAIRS
    tasks: list[tuple[Any, ...]] = [(selector, select_parents, stop_early) for selector in selectors]
    results = list(track_progress(run_tasks(ParentSelector.evaluate_candidates, tasks, n_jobs), "Targets", len(names)))
    while budget and (unresolved_count := _count_unresolved_links(chain.from_iterable(results), budget, alpha)):
        # Some unresolved links will get exceedances, so a 20% margin avoids another round.
        budget = min(math.ceil(1.2 * max(pair_count / (alpha * unresolved_count), budget)), 5 * budget)
        tasks = [(selector, links, budget) for selector, links in zip(selectors, results, strict=True)]
        extended = run_tasks(ParentSelector.extend_tests, tasks, n_jobs)
        results = list(track_progress(extended, "More surrogates", len(names)))
    return {
        (link.source, target): (
            attach_test_result(link.estimate, link.surrogate_counts, options, link.search_p_value, link.has_test)
            if budget
            else link.estimate
        )
        for target, links in zip(names, results, strict=True)
        for link in links
    }


def _count_unresolved_links(candidates: Iterable[CandidateLink], surrogate_count: int, alpha: float) -> int:
    """Count the links that have no exceedance, yet are not significant at the minimum attainable p-value."""
    pairs: Array = np.array([(candidate.p_value, candidate.has_test) for candidate in candidates])
    p_values, has_test = pairs[:, 0], pairs[:, 1] > 0
    return int((has_test & ~find_discoveries(p_values, alpha) & (p_values <= 1 / (1 + surrogate_count))).sum())
