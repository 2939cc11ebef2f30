"""The change of a natural effect between two chains, given the entire past of the source."""

import math

import numpy as np
from scipy import sparse

from .._backends.chain.whole_past import (
    FLOOR_FRACTION,
    create_work_counter,
    is_converged,
    is_gap_acceptable,
    prepare_stationary_chain,
)
from .._chain import MarkovChain
from .._chain.filtering.bounds import Bounds, ComparisonPropagation, ImpossibleObservations
from .._chain.filtering.observed_chain import Divergence, ObservedChain, compress_outcomes
from .._chain.filtering.sampling import FilterPair
from .._chain.response import iter_responses
from .._core.entropy import compute_kl_terms
from .._core.state_space import Name, StateSpace
from .._quantifiers.options import SAMPLING_METHOD, Options
from .._utils.arrays import Array, build_indicator
from .._utils.errors import Undefined, format_names

_SCALE = 0.1  # in nats


def compute_whole_past_change(
    reference: MarkovChain, system: MarkovChain, causes: list[Name], target: list[Name], divergence: Divergence
) -> tuple[float, float, str]:
    """Return the mean divergence of the next target given the past of `causes`, its error, and the method."""
    first, second = _observe_chains([reference, system], causes, target)
    options, floor = Options(), FLOOR_FRACTION * _SCALE
    work, value, error = create_work_counter(options), 0.0, math.inf
    try:
        if not set(first.classes.tolist()) <= set(second.classes.tolist()):
            raise ImpossibleObservations
        propagation = ComparisonPropagation(first, second, divergence)
        for lower, upper in propagation.iter_bounds(Bounds(0, math.inf), options.tolerance * floor / 100, work):
            if lower == math.inf:
                return math.inf, 0.0, "chain"
            value, error = (lower + upper) / 2, abs(upper - lower) / 2 + 1e-13
            if is_converged(error, max(lower, floor), options, work):
                break
        if error < math.inf and is_gap_acceptable(value, error, floor, options):
            return value, error, "chain"
        pair = FilterPair(first, second, divergence, first.classes, None, first.stationary)
        return *pair.estimate_divergence(options.sampling_tolerance, _SCALE / 10, options.seed), SAMPLING_METHOD
    except ImpossibleObservations:
        if divergence is compute_kl_terms:
            return math.inf, 0.0, "chain"
        raise Undefined(
            f"{format_names(causes)} has paths in `reference` that have probability 0 in `system`, where their "
            "natural effect is therefore undefined. Swap the two systems, or use a finite `history`."
        ) from None


def _observe_chains(systems: list[MarkovChain], causes: list[Name], target: list[Name]) -> list[ObservedChain]:
    """Return `systems` with common indices for the values of `causes`, and for those of `target`."""
    chains, distributions = zip(
        *(prepare_stationary_chain(chain, [*causes, *target]) for chain in systems), strict=True
    )
    projections = [chain.space.project_onto(causes) for chain in chains]
    class_count, indices = _index_union([space for space, _ in projections])
    classes = [index[states] for index, (_, states) in zip(indices, projections, strict=True)]
    responses = [next(iter_responses(chain, target, [1])) for chain in chains]
    outcome_count, indices = _index_union([response.target_space for response in responses])
    blocks = [
        sparse.csr_array(response.to_block()) @ build_indicator(index, outcome_count)
        for response, index in zip(responses, indices, strict=True)
    ]
    predictions = np.split(compress_outcomes(sparse.vstack(blocks), np.concatenate(classes)), [len(classes[0])])
    return [
        ObservedChain.from_chain(chain, stationary.probabilities, chain_classes, class_count, rows)
        for chain, stationary, chain_classes, rows in zip(chains, distributions, classes, predictions, strict=True)
    ]


def _index_union(spaces: list[StateSpace]) -> tuple[int, list[Array]]:
    """Return the number of states that occur in any of `spaces`, and the index among them of each space's states."""
    names = spaces[0].names
    union = StateSpace(
        {name: tuple(dict.fromkeys(x for space in spaces for x in space.labels[name])) for name in names}
    )
    distinct, ranks = np.unique(np.concatenate([union.locate_states(space) for space in spaces]), return_inverse=True)
    return len(distinct), np.split(ranks, [spaces[0].size])
