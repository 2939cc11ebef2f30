"""The general dynamical causal effect, and the mean of a target."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...._chain import Distribution, MarkovChain
from ...._chain.distribution import align_vectors
from ...._core.horizon import get_final_time
from ...._core.state_space import Name, StateSpace
from ...._estimators.jackknife import GROUP_COUNT, UNOBSERVED_COUNT, create_pseudo_counts
from ...._estimators.mixing import StationarySampler
from ...._estimators.sequential import Estimator, Sampler
from ...._quantifiers.dce import DynamicalCausalEffect
from ...._quantifiers.definitions import TargetMean
from ...._quantifiers.options import Options
from ...._quantifiers.units import DIMENSIONLESS, SQUARED_UNITS, TARGET_UNITS
from ...._utils.arrays import Array
from ...base import ValueAndError
from ...chain.dce import create_initial_mismatch_error
from ...chain.distinctions import DISTINCTIONS, create_custom_distinction
from ..bit_parallel.counting import validate_cell_count
from ..bit_parallel.simulator import ChainSimulator
from ..futures.distinctions import RATIO_SCALE
from ..futures.histogram import evaluate_replicates
from .context import InitialSampler, SamplingContext, create_simulator
from .interventions import compute_mean_scales
from .prediction import Predictor, Snapshot, count_values

_MISMATCH_T_SCORE = 9.0


@dataclass(frozen=True)
class SumSampler:
    """A sampler that returns the sums [group, cell] of a single item."""

    draw_samples: Callable[[int, np.random.Generator], Array]
    batch_work: float


def estimate_value(
    context: SamplingContext,
    sampler: Sampler[Array],
    evaluate: Callable[[Array], object],
    pseudo_counts: Array,
    compute_scale: Callable[[Array], float],
) -> ValueAndError:
    """Estimate `evaluate` of the sums of `sampler`. Both functions take one vector of cells."""
    estimator = Estimator[Array](
        accumulate=lambda sums, items, rng: sums[:, None],
        evaluate=partial(evaluate_replicates, evaluate),
        pseudo_counts=pseudo_counts,
        compute_scales=lambda total: compute_scale(total[0]),
    )
    ((values, errors),) = context.estimate(sampler, [estimator])
    return values[0], errors.item()


def compute_target_mean(chain: MarkovChain, quantifier: TargetMean, options: Options) -> ValueAndError:
    context = SamplingContext.create(quantifier.unperturbed or chain, quantifier.target, options)
    duration = get_final_time(quantifier.horizon)
    if quantifier.unperturbed is None:
        sampler = context.create_final_sampler(quantifier.initial, duration)
    else:
        sampler = context.create_perturbed_sampler(chain, quantifier.initial, duration)
    estimators = [
        _create_mean_estimator(context, name, chain.space.get_subspace([name]).get_coordinates())
        for name in quantifier.target
    ]
    values, errors = zip(*context.estimate(sampler, estimators), strict=True)
    return np.ravel(values), float(np.max(errors))


def count_single_item(
    simulator: ChainSimulator, axes: list[int], states: Array, items: Array, rng: np.random.Generator
) -> Array:
    """Return the frequencies of `axes`, as the sums of an estimator with one item."""
    return count_values(Snapshot(simulator, states), axes)[:, None]


def _create_mean_estimator(context: SamplingContext, name: Name, points: Array) -> Estimator[Array]:
    simulator = context.simulator
    axes = simulator.get_axes([name])
    return Estimator(
        accumulate=partial(count_single_item, simulator, axes),
        evaluate=lambda sums: sums @ points / sums.sum(axis=-1, keepdims=True),
        pseudo_counts=create_pseudo_counts((len(points),)),
        compute_scales=lambda total: compute_mean_scales(total / total.sum(), points),
    )


@dataclass(frozen=True)
class _Arm:
    """One initial condition on one system. Its cells are the outcomes, followed by the target's initial values."""

    predictor: Predictor
    sampler: Sampler[Array]  # of the initial states or, for an infinite horizon, of the long-run states
    outcome_space: StateSpace
    initial_space: StateSpace

    def split_cells(self, cells: Array) -> tuple[Array, Array]:
        outcomes, initial = cells[: self.outcome_space.size], cells[self.outcome_space.size :]
        return outcomes / (initial if self.predictor.is_rate else outcomes).sum(), initial / initial.sum()


def compute_dce(chain: MarkovChain, quantifier: DynamicalCausalEffect, options: Options) -> ValueAndError:
    rng, horizon, target = np.random.default_rng(options.seed), quantifier.horizon, quantifier.target
    contexts: dict[MarkovChain, SamplingContext] = {}
    arms = []
    for system, start in quantifier.list_arms(chain):
        if system not in contexts:
            simulator = create_simulator(system, system.space.include_lagged(target))
            contexts[system] = SamplingContext(system, simulator, options, rng)
        context, is_long_run = contexts[system], horizon == math.inf
        predictor = Predictor(context.simulator, 0 if is_long_run else horizon)
        initial_space = system.space.get_subspace(system.space.include_lagged(target))
        validate_cell_count(max(initial_space.size, predictor.count_outcomes(context.simulator.get_axes(target))))
        sampler = (
            context.create_final_sampler(start, math.inf) if is_long_run else context.create_initial_sampler(start)
        )
        arms.append(_Arm(predictor, sampler, predictor.build_outcome_space(target), initial_space))
    offsets = np.cumsum([arm.outcome_space.size + arm.initial_space.size for arm in arms])[:-1]
    name = quantifier.distinction
    distinction = create_custom_distinction(name) if callable(name) else DISTINCTIONS[name]

    def compare_arms(cells: Array) -> object:
        tables, values = [arm.split_cells(part) for arm, part in zip(arms, np.split(cells, offsets), strict=True)], []
        for index in range(0, len(arms), 2):
            first, second = ((arms[arm].outcome_space, tables[arm][0]) for arm in (index, index + 1))
            space, p, q = align_vectors(first, second)
            if quantifier.is_rate:
                initial = Distribution(space, Distribution(first[0], tables[index][1]).reindex_to(space))
                values.append(distinction.compute_rate(initial, p, q))
            else:
                values.append(distinction.compare_distributions(Distribution(space, p), Distribution(space, q)))
        return quantifier.assemble_values(values)

    def compute_scale(cells: Array) -> float:
        if not (power := {TARGET_UNITS: 1, SQUARED_UNITS: 2}.get(quantifier.unit)):
            return RATIO_SCALE if quantifier.unit == DIMENSIONLESS else 1.0
        probabilities = arms[0].split_cells(cells[: offsets[0]])[quantifier.is_rate]
        return float(compute_mean_scales(probabilities, arms[0].outcome_space.get_coordinates())) ** power

    pseudo_counts = []
    for index, arm in enumerate(arms):
        counts = create_pseudo_counts((2, arm.outcome_space.size))[:, index % 2]
        if quantifier.is_rate:  # a derivative sums to 0
            bound = arm.predictor.get_rate_bound(arm.predictor.simulator.get_axes(target))
            counts = bound * (counts - counts.mean(axis=1, keepdims=True))
        pseudo_counts += [counts, np.zeros((2, arm.initial_space.size))]
    work = sum(arm.sampler.batch_work + arm.predictor.batch_work for arm in arms)
    arm_sampler = SumSampler(partial(_draw_arms, arms, quantifier, options.n_jobs), work)
    return estimate_value(context, arm_sampler, compare_arms, np.hstack(pseudo_counts), compute_scale)


def _draw_arms(
    arms: Sequence[_Arm], quantifier: DynamicalCausalEffect, n_jobs: int, batch_count: int, rng: np.random.Generator
) -> Array:
    """Return the sums of all arms. They have common noise, and the arms of one system share their stationary states."""
    initial_seed, seed = rng.integers(2**63, size=2).tolist()
    stationary_states: dict[object, Array] = {}
    tables = []
    for arm in arms:
        sampler, simulator = arm.sampler, arm.predictor.simulator
        stationary = sampler.stationary if isinstance(sampler, InitialSampler) else sampler
        if isinstance(stationary, StationarySampler):
            if stationary not in stationary_states:
                stationary_states[stationary] = stationary.draw_samples(batch_count, rng)
            states = stationary_states[stationary].copy()
            if isinstance(sampler, InitialSampler):
                sampler.complete_states(states, batch_count, np.random.default_rng(initial_seed))
        else:
            states = sampler.draw_samples(batch_count, np.random.default_rng(initial_seed))
        start = Snapshot(simulator, states)
        future = arm.predictor.run_trajectories(start, seed, n_jobs)
        tables.append(arm.predictor.sum_outcomes(future, simulator.get_axes(quantifier.target)))
        tables.append(count_values(start, simulator.get_axes(arm.initial_space.names)))
    if quantifier.horizon != math.inf:
        for index in range(0, len(arms), 2):
            _validate_same_initial_target(arms[index : index + 2], tables[2 * index + 1 :: 2][:2], index // 2)
    return np.hstack(tables)


def _validate_same_initial_target(arms: Sequence[_Arm], counts: Sequence[Array], variation_index: int) -> None:
    """Raise if the two arms give the target significantly different initial frequencies."""
    names = [name for name in arms[0].initial_space.names if name in arms[1].initial_space.axis]
    sample_count, groups = counts[0][0].sum(), []
    for rows in zip(*counts, strict=True):
        marginals = (
            Distribution(arm.initial_space, row / sample_count).marginal(names)
            for arm, row in zip(arms, rows, strict=True)
        )
        space, *vectors = align_vectors(*((marginal.space, marginal.probabilities) for marginal in marginals))
        groups.append(vectors)
    reference, alternative = np.transpose(groups, (1, 0, 2))
    difference = reference - alternative
    limit = _MISMATCH_T_SCORE * difference.std(axis=0, ddof=1) / math.sqrt(GROUP_COUNT)
    if (excess := abs(difference.mean(axis=0)) - limit - UNOBSERVED_COUNT / sample_count).max() > 0:
        state = int(excess.argmax())
        raise create_initial_mismatch_error(
            variation_index,
            names,
            f"{space.get_state_labels(state)} has frequency {reference[:, state].mean():.3g} in the reference and "
            f"{alternative[:, state].mean():.3g} in the alternative",
        )
