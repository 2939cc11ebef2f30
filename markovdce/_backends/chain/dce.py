"""The general dynamical causal effect on chains."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import batched
from typing import Any

import numpy as np

from ..._chain import Distribution, MarkovChain
from ..._chain.distribution import align_vectors
from ..._chain.propagation.krylov_propagation import exceeds_log_error_bound
from ..._chain.reduction.problem import ReducedProblem
from ..._chain.reduction.reducer import Reducer, Scope
from ..._chain.response import Response, iter_responses
from ..._core.horizon import get_final_time
from ..._core.state_space import Name, StateSpace
from ..._quantifiers.dce import DynamicalCausalEffect
from ..._quantifiers.options import Options
from ..._quantifiers.units import SQUARED_UNITS, TARGET_UNITS
from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import Undefined, format_names
from ..._utils.progress import track_progress
from ..base import ValueAndError
from .common_noise import create_same_noise_distinction
from .context import estimate_precision, prepare_chain
from .distinctions import CUSTOM_RATE_TOLERANCE, DISTINCTIONS, create_custom_distinction

_MAX_SHARED_STATES = 2**20

type ChainArm = tuple[MarkovChain, Distribution]


def compute_dce(chain: MarkovChain, quantifier: DynamicalCausalEffect, options: Options) -> ValueAndError:
    target, horizon = quantifier.target, quantifier.horizon
    is_coupled = quantifier.distinction == "same_noise"
    compare_arms = (_create_common_noise_comparison if is_coupled else _create_distribution_comparison)(quantifier)
    values, errors, scale = [], [], 1.0
    if power := {TARGET_UNITS: 1, SQUARED_UNITS: 2}.get(quantifier.unit):
        scale = max(np.ptp(chain.space.get_subspace([name]).get_coordinates()) for name in target) ** power
    pairs = batched(quantifier.list_arms(chain), 2, strict=True)
    for index, pair in enumerate(track_progress(pairs, "Variations", len(quantifier.variations))):
        arms = [_prepare_arm(system, initial, quantifier) for system, initial in pair]
        if horizon != math.inf:
            _validate_same_initial_target(arms, target, index)
        values.append(compare_arms(*arms))
        relative_error, jump_rate = np.max([estimate_precision(*arm, horizon) for arm in arms], axis=0)
        relative_error += CUSTOM_RATE_TOLERANCE * (callable(quantifier.distinction) and quantifier.is_rate)
        errors.append(relative_error * (jump_rate * scale + np.nan_to_num(np.abs(values[-1]), posinf=0).max()))
    return quantifier.assemble_values(values), max(errors)


def _reduce_arm(chain: MarkovChain, initial: Any, quantifier: DynamicalCausalEffect) -> ReducedProblem | None:
    """Return the reduced problem of one arm. On a small chain the arms share one response, which is faster."""
    if chain.size <= _MAX_SHARED_STATES or chain.mechanisms is None or quantifier.distinction == "same_noise":
        return None
    scope = Scope(frozenset(quantifier.target), 0 if quantifier.is_rate else get_final_time(quantifier.horizon))
    return ReducedProblem(Reducer(chain, chain.parse_initial(initial)), scope)


def _prepare_arm(chain: MarkovChain, initial: Any, quantifier: DynamicalCausalEffect) -> ChainArm:
    problem = _reduce_arm(chain, initial, quantifier)
    return prepare_chain(problem) if problem else (chain, chain.resolve_initial(initial))


def estimate_dce_cost(chain: MarkovChain, quantifier: DynamicalCausalEffect) -> tuple[float, float] | None:
    """Return the multiplications and the bytes of `compute_dce`, or None if it uses all states."""
    operation_count = byte_count = 0.0
    for system, initial in quantifier.list_arms(chain):
        if (problem := _reduce_arm(system, initial, quantifier)) is None:
            return None
        cost = problem.estimate_cost(2)
        operation_count, byte_count = operation_count + cost[0], max(byte_count, cost[1])
        if not memory.can_allocate(byte_count):
            break
    return operation_count, byte_count


def _compute_marginal(distribution: Distribution, names: list[Name]) -> tuple[StateSpace, Array]:
    marginal = distribution.marginal(names)
    return marginal.space, marginal.probabilities


def _validate_same_initial_target(arms: list[ChainArm], target: list[Name], variation_index: int) -> None:
    names = [name for name in arms[0][0].space.include_lagged(target) if name in arms[1][0].space.axis]
    space, reference, alternative = align_vectors(*(_compute_marginal(distribution, names) for _, distribution in arms))
    if (differences := abs(reference - alternative)).sum() > 1e-9:
        state = int(differences.argmax())
        raise create_initial_mismatch_error(
            variation_index,
            names,
            f"{space.get_state_labels(state)} has probability {reference[state]:.6g} in the reference and "
            f"{alternative[state]:.6g} in the alternative",
        )


def create_initial_mismatch_error(variation_index: int, target: list[Name], difference: str) -> Undefined:
    return Undefined(
        f"Variation {variation_index} gives the target different initial distributions: {difference}. The difference "
        f"of their futures is then not a causal effect. Give {format_names(target)} the same distribution in both."
    )


def _create_common_noise_comparison(quantifier: DynamicalCausalEffect) -> Callable[[ChainArm, ChainArm], Any]:
    couple_chains = cache(lambda a, b: create_same_noise_distinction(a, b, quantifier.target, quantifier.horizon))
    return lambda first, second: couple_chains(first[0], second[0])(first[1], second[1])


def _create_distribution_comparison(quantifier: DynamicalCausalEffect) -> Callable[[ChainArm, ChainArm], Any]:
    name, target, horizon = quantifier.distinction, quantifier.target, quantifier.horizon
    distinction = create_custom_distinction(name) if callable(name) else DISTINCTIONS[name]
    disable_krylov = cache(MarkovChain.disable_krylov)

    @lru_cache(maxsize=4)
    def get_response(chain: MarkovChain) -> Response | None:
        """Return one response for all arms, unless pushing each arm forward is cheaper."""
        has_few_arms = 2 * len(quantifier.variations) < chain.space.get_subspace(target).size
        if horizon == math.inf or (has_few_arms and not isinstance(horizon, str | tuple)):
            return None
        return next(iter_responses(chain, target, [horizon]))

    def predict_target(chain: MarkovChain, initial: Distribution) -> tuple[tuple[StateSpace, Array], bool]:
        """Return the predictive distribution, and whether its error is absolute."""
        if (response := get_response(chain)) is None:
            final = chain.propagate(initial, get_final_time(horizon))
            return _compute_marginal(final, target), final.has_absolute_error
        return (response.outcome_space, response.sum_rows_by(initial.probabilities, [])[0]), response.has_absolute_error

    def compare_arms(reference: ChainArm, alternative: ChainArm) -> Any:
        (first, _), (second, has_absolute_error) = predict_target(*reference), predict_target(*alternative)
        space, p, q = align_vectors(first, second)
        if has_absolute_error and name == "kl" and exceeds_log_error_bound(p, q):
            space, p, q = align_vectors(first, predict_target(disable_krylov(alternative[0]), alternative[1])[0])
        if quantifier.is_rate:
            return distinction.compute_rate(Distribution(space, reference[1].marginal(target).reindex_to(space)), p, q)
        return distinction.compare_distributions(Distribution(space, p), Distribution(space, q))

    return compare_arms
