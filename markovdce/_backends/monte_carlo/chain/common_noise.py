"""The mean square difference of two trajectories with common noise."""

import math
from itertools import batched

import numpy as np

from ...._chain import MarkovChain
from ...._chain.initial_distribution import factorize_initial
from ...._chain.protocols import Start
from ...._estimators.jackknife import GROUP_COUNT, UNOBSERVED_COUNT
from ...._quantifiers.dce import DynamicalCausalEffect
from ...._quantifiers.options import Options
from ...._utils.arrays import Array
from ...._utils.errors import Undefined
from ...base import Unsupported, ValueAndError
from ..bit_parallel.counting import tabulate_columns
from ..bit_parallel.program import BLOCK_SIZE
from ..bit_parallel.simulator import ChainSimulator
from .context import InitialSampler, SamplingContext, advance_groups, find_ancestral_axes
from .dce import SumSampler, estimate_value


def compute_same_noise_effect(chain: MarkovChain, quantifier: DynamicalCausalEffect, options: Options) -> ValueAndError:
    """Run both arms with one seed, on programs in which one uniform number selects each next value by its quantile."""
    if quantifier.horizon == math.inf:
        raise Unsupported("it cannot verify that two trajectories with common noise have reached their long run")
    arms, space = quantifier.list_arms(chain), chain.space
    rules = {system: system.rules or [] for system, _ in arms}
    if not all(rules.values()):
        raise Unsupported("distinction='same_noise' needs mechanisms in every system")
    reference_rules = next(iter(rules.values()))
    if any(
        system.space != space or [r.rate for r in rules[system]] != [r.rate for r in reference_rules]
        for system in rules
    ):
        raise Undefined(
            "distinction='same_noise' requires two systems with the same variables, labels, lags and rates."
        )
    # All systems must simulate the same axes, or their events would differ.
    axes, previous_count = {space.axis[name] for name in quantifier.target}, 0
    while len(axes) > previous_count:
        previous_count, names = len(axes), [space.names[axis] for axis in axes]
        axes.update(axis for system in rules for axis in find_ancestral_axes(system, names))
    # A rate is the change in one update of each target variable, times the rate of that update.
    continuous = chain.continuous and not quantifier.is_rate
    simulators = {system: ChainSimulator(space, rules[system], axes, continuous, is_coupled=True) for system in rules}
    samplers = [_create_point_sampler(system, simulators[system], start) for system, start in arms]
    durations = [1.0] if quantifier.is_rate else np.diff(np.atleast_1d(quantifier.horizon), prepend=0).tolist()
    points = {space.axis[name]: space.get_subspace([name]).get_coordinates()[:, 0] for name in quantifier.target}
    weights = {axis: reference_rules[axis].rate if quantifier.is_rate else 1.0 for axis in points}

    def sum_distances(simulator: ChainSimulator, pair: list[Array]) -> Array:
        total = np.zeros(GROUP_COUNT)
        for axis, coordinates in points.items():
            levels, counts = tabulate_columns([simulator.get_column(states, axis) for states in pair], pair[0].shape[1])
            total += weights[axis] * counts @ (coordinates[levels[0]] - coordinates[levels[1]]) ** 2
        return total

    def draw_sums(batch_count: int, rng: np.random.Generator) -> Array:
        sums = [np.full(GROUP_COUNT, float(batch_count * BLOCK_SIZE))]
        for pair in batched(samplers, 2, strict=True):
            states, simulator = [sampler.draw_samples(batch_count, rng) for sampler in pair], pair[0].simulator
            sums.append(-sum_distances(simulator, states) * quantifier.is_rate)
            for duration, seed in zip(durations, rng.integers(2**63, size=len(durations)), strict=True):
                states = [
                    advance_groups(
                        [arm.simulator.advance_states], item, duration, np.random.default_rng(seed), options.n_jobs
                    )
                    for arm, item in zip(pair, states, strict=True)
                ]
                sums[-1] += sum_distances(simulator, states)
        return np.transpose(sums)

    max_distance = len(durations) * sum(weights[axis] * np.ptp(points[axis]) ** 2 for axis in points)
    pseudo_counts = UNOBSERVED_COUNT * np.array(
        [[1] + [bound] * len(quantifier.variations) for bound in (0, max_distance)]
    )
    work = GROUP_COUNT * sum(sampler.simulator.estimate_work(sum(durations), False) for sampler in samplers)
    context = SamplingContext(chain, samplers[0].simulator, options, np.random.default_rng(options.seed))
    return estimate_value(
        context,
        SumSampler(draw_sums, work),
        lambda cells: quantifier.assemble_values(cells[1:] / cells[0]),
        pseudo_counts,
        lambda cells: max_distance / 4,  # the largest variance
    )


def _create_point_sampler(chain: MarkovChain, simulator: ChainSimulator, start: Start) -> InitialSampler:
    initial = factorize_initial(chain, start)
    vectors = [*initial.marginals.values(), *([initial.joint.probabilities] if initial.joint else [])]
    if initial.stationary or any(np.count_nonzero(vector) > 1 for vector in vectors):
        raise Undefined("distinction='same_noise' compares single starting states. Give a value for every variable.")
    return InitialSampler(simulator, initial, None)
