"""Queries on an approximate chain: the translation of interventions and evidence to its companions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ..._core.state_space import Name, Values, is_timed
from ..chain import MarkovChain
from ..distribution import Distribution
from ..interventions.settings import parse_intervention
from ..interventions.timed_query import compute_timed_query
from .chain import ApproximateChain
from .distribution import ApproximateDistribution, get_nominal_start, translate_start
from .lumped_chain import LumpedChain
from .regridding import regrid_event

type QueryFunction = Callable[[MarkovChain, list[Name], Values, Values, Any], Distribution]


def _query_fine_chain(
    chain: LumpedChain,
    targets: list[Any],
    do: Values,
    given: Values,
    is_stationary: bool,
    initial: Distribution,
    is_independent: bool,
) -> Distribution:
    """Return the distribution of `targets`, which are all timed or all in the long run, from the refined `initial`."""
    refined = chain.reference.chain
    if is_timed(targets[0]):
        intervene = partial(chain.lumping.intervene_on_block, is_independent)
        return compute_timed_query(refined, initial, targets, do, given, is_stationary, intervene)
    evidence = {name: labels for name, labels in given.items() if not is_timed(name)}
    return refined.stationary(initial).given(evidence).marginal(targets)


def compute_query_with_model_error(
    compute: QueryFunction, chain: ApproximateChain, targets: list[Name], do: Values, given: Values, start: Any
) -> Distribution:
    """Return ``compute(chain, targets, do, given, start)``, with the error of `chain`. `do` has only timed keys."""
    companions = chain.companions
    assert companions is not None
    times = [math.inf if isinstance(node, str) else node[1] for node in (*targets, *do, *given)]
    chain.validate_time(math.inf if start is None else max(times))
    if isinstance(chain, LumpedChain):
        query = partial(_query_fine_chain, chain, targets, do, dict(given), start is None)
        return chain.compute_with_references(compute(chain.nominal, targets, do, given, start), start, query, bool(do))
    nominal = compute(chain.nominal, targets, do, given, get_nominal_start(start, companions))
    space, given, start = chain.space, dict(given), None if start is None else chain.parse_initial(start)
    vectors = {node: parse_intervention(space, node[0], setting) for node, setting in do.items()}

    def compute_counterpart(index: int) -> Distribution:
        other, initial = companions.chains[index], translate_start(start, space, companions, index)
        settings = {
            node: companions.translate_intervention(
                space.labels[node[0]], vector, other.space.labels[node[0]], do[node]
            )
            for node, vector in vectors.items()
        }
        evidence = {node: regrid_event(space, other.space, node, given[node]) for node in given if companions.is_grid}
        return compute(other, targets, settings, evidence or given, initial)

    return ApproximateDistribution(
        nominal, companions, lambda: list(map(compute_counterpart, range(len(companions.chains))))
    )
