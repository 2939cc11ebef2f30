"""The general dynamical causal effect, and the variance effect."""

import math
from itertools import batched

import numpy as np

from ...._core.initial import MODEL_START, InitialCondition
from ...._core.state_space import Name
from ...._decoupling.reactions import cut_network
from ...._discretize.master_equation.state_enumeration import limit_state_count
from ...._estimators.jackknife import GROUP_COUNT
from ...._models.reactions import ReactionNetwork
from ...._models.reactions.gillespie.simulator import GillespieSimulator
from ...._models.reactions.jump_process import JumpProcess
from ...._quantifiers.base import Quantifier
from ...._quantifiers.dce import DynamicalCausalEffect
from ...._utils.arrays import Array
from ...._utils.errors import TooLarge, Undefined
from ...base import Unsupported, ValueAndError
from ...chain.dce import create_initial_mismatch_error
from ...chain.distinctions import ZERO_VARIANCE_MESSAGE
from ...master_equation.backend import list_network_arms
from ..futures.distinctions import RATIO_SCALE, compute_scale, estimate_distinction
from ..futures.histogram import estimate_function
from .context import Measurement, SamplingContext
from .futures import Arm, create_arm, create_future_draw, observe_variables
from .long_run import StationaryEnsemble, is_absorbing, run_burn_in

_MISMATCH_P_VALUE = 1e-7
_MIN_SAMPLES_PER_OUTCOME = 10  # with fewer, the bias of a frequency table no longer falls with the sample count
_MOMENT_DISTINCTIONS = ("mean", "variance", "relative_variance", "wasserstein")
_VARIANCE_BATCH_COUNT = 32


def compute_dce(context: SamplingContext, network: ReactionNetwork, quantifier: DynamicalCausalEffect) -> ValueAndError:
    systems, horizon, target = list_network_arms(network, quantifier), quantifier.horizon, quantifier.target
    if quantifier.is_rate and quantifier.distinction != "mean":
        raise Unsupported("on a network it estimates a rate only for the distinction 'mean'")
    seed, draws = int(context.rng.integers(2**63)), []
    for index, pair in enumerate(batched(systems, 2, strict=True)):
        arms = [create_arm(context, context.get_process(system, target), start, seed) for system, start in pair]
        if horizon != math.inf:
            _validate_same_initial_target(arms, target, index)
        draws.append(create_future_draw(context, arms, target, horizon))

    def measure_distinction(futures: Array) -> Measurement:
        values, errors, biases = estimate_distinction(quantifier, list(futures), is_discrete=True)
        scales = compute_scale(quantifier, futures[0])
        if quantifier.distinction not in _MOMENT_DISTINCTIONS:
            outcome_count = len(
                np.unique(futures.swapaxes(0, 1).reshape(futures.shape[1], -1).T @ context.rng.random(futures.shape[1]))
            )
            biases = biases + (math.inf if _MIN_SAMPLES_PER_OUTCOME * outcome_count > futures[0, 0].size else 0)
        return Measurement(values, errors, biases, np.maximum(scales, 1))

    values, errors = context.refine_estimate(
        lambda count: np.vstack([draw(count) for draw in draws]), measure_distinction
    )
    return values, float(errors.max())


def _validate_same_initial_target(arms: list[Arm], target: list[Name], variation_index: int) -> None:
    """Raise if the two arms give a target variable significantly different initial distributions."""
    from scipy.stats import ks_2samp

    starts = (observe_variables(arm.process, target, arm.draw_starts(1)).reshape(len(target), -1) for arm in arms)
    for name, first, second in zip(target, *starts, strict=True):
        if not np.array_equal(first, second) and ks_2samp(first, second, method="asymp").pvalue < _MISMATCH_P_VALUE:
            summaries = [f"{values.mean():.3g} ± {values.std():.3g}" for values in (first, second)]
            detail = f"{name!r} is {summaries[0]} in the reference and {summaries[1]} in the alternative"
            raise create_initial_mismatch_error(variation_index, target, detail)


def _find_stationary_ensemble(context: SamplingContext, process: JumpProcess) -> StationaryEnsemble:
    def mix_ensemble() -> StationaryEnsemble:
        starts = create_arm(context, process, InitialCondition(rest=MODEL_START), 0).draw_starts(1)
        if is_absorbing(context, process, starts):
            raise Undefined(
                "The network, or the cut one, ends in an absorbing state, so it has no stationary variance."
            )
        return run_burn_in(context, process, starts)

    return context.cache.get_or_compute(("ensemble", process), mix_ensemble)


def compute_variance_effect(
    context: SamplingContext, network: ReactionNetwork, quantifier: Quantifier
) -> ValueAndError:
    """Compare the variances within groups. If the source's marginal is sampled, each group has its own sample of it."""
    source, target = quantifier.source, quantifier.target
    process = context.get_process(network, target)
    coupled = _find_stationary_ensemble(context, process)
    if process.find_ancestors(target).isdisjoint(source):
        return 0.0, 0.0
    draw_coupled = coupled.create_draw(context, [GillespieSimulator(process)])
    counted = [name for name in source if name in process.species]

    def cut_with_samples(states: Array) -> JumpProcess:
        counts, frequencies = np.unique(
            observe_variables(process, counted, states).reshape(len(counted), -1).T, axis=0, return_counts=True
        )
        cut = cut_network(network, source, target, (counts, frequencies / frequencies.sum()))
        return JumpProcess(cut).restrict_to_ancestors(target)

    try:
        with limit_state_count():
            reference, is_exact = context.get_process(cut_network(network, source, target), target), True
    except TooLarge:
        reference, is_exact = cut_with_samples(coupled.states), False
    uncoupled = _find_stationary_ensemble(context, reference)

    def draw_covariances(batch_count: int) -> Array:
        states, simulators = draw_coupled(batch_count), [GillespieSimulator(reference)]
        if not is_exact:
            simulators = [GillespieSimulator(cut_with_samples(states[:, group])) for group in range(GROUP_COUNT)]
            uncoupled.states = context.run_groups(simulators, uncoupled.states, [uncoupled.mixing_time])[..., 0]
        arms = (reference, uncoupled.create_draw(context, simulators)(batch_count)), (process, states)
        values = np.array([observe_variables(item, target, counts) for item, counts in arms])
        values -= values.mean(axis=3, keepdims=True)
        return np.einsum("aign,ajgn->aijg", values, values)[..., None]

    def compare_determinants(cells: Array) -> float:
        first, second = np.linalg.det(cells.reshape(2, len(target), len(target)))
        if not first > 0:
            raise Undefined(ZERO_VARIANCE_MESSAGE)
        return second / first - 1

    def measure_ratio(sums: Array) -> Measurement:
        estimate = estimate_function(sums.sum(axis=-1).reshape(-1, GROUP_COUNT).T, compare_determinants)
        return Measurement(*estimate, RATIO_SCALE)

    values, errors = context.refine_estimate(draw_covariances, measure_ratio, _VARIANCE_BATCH_COUNT)
    return values.item(), errors.item()
