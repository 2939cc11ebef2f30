"""Means of the target's future, and their differences between coupled trajectories."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ...._core.initial import InitialCondition
from ...._estimators.jackknife import UNOBSERVED_COUNT, average_groups
from ...._models.reactions import ReactionNetwork
from ...._quantifiers.definitions import AverageCausalEffect, TargetMean
from ...._utils.arrays import Array
from ...base import ValueAndError
from ...master_equation.source_values import SourceIntervention, list_source_interventions
from .context import Measurement, SamplingContext
from .futures import create_arm, create_future_draw
from .long_run import have_equal_totals, is_absorbing, run_burn_in


def measure_means(futures: Array) -> Measurement:
    """Measure the means of the only arm of `futures`, or those of the second arm minus those of the first."""
    samples = futures[0] if len(futures) == 1 else futures[1] - futures[0]
    scales = np.maximum(futures[0].std(axis=(1, 2)), 1)  # at least one molecule
    ranges = np.maximum(np.ptp(samples, axis=(1, 2)), 2 * scales)  # of an outcome too rare to be among the samples
    return Measurement(*average_groups(samples.mean(axis=2)), UNOBSERVED_COUNT * ranges / samples[0].size, scales)


def compute_target_mean(context: SamplingContext, network: ReactionNetwork, quantifier: TargetMean) -> ValueAndError:
    process = context.get_process(network, quantifier.target)
    initial, horizon = quantifier.initial or InitialCondition(), quantifier.horizon
    horizon = 0.0 if initial.is_stationary else horizon
    arm = create_arm(context, process, initial, int(context.rng.integers(2**63)))
    values, errors = context.refine_estimate(
        create_future_draw(context, [arm], quantifier.target, horizon), measure_means
    )
    return values, float(errors.max())


def compute_average_effects(
    context: SamplingContext, network: ReactionNetwork, quantifiers: Sequence[AverageCausalEffect]
) -> list[ValueAndError]:
    """Return effects that differ only in their targets, from the same trajectories."""
    first, time_count = quantifiers[0], np.size(quantifiers[0].horizon)
    names = list(dict.fromkeys(name for item in quantifiers for name in item.target))
    full = context.get_process(network, network.variables)
    settings = list_source_interventions(network, full, first)
    affected = [name for name in names if not full.find_ancestors([name]).isdisjoint(settings[0].counts)]
    values, errors = np.zeros((2, time_count, len(names)))
    if affected:
        process, seed = context.get_process(network, affected), int(context.rng.integers(2**63))
        interventions = [partial(SourceIntervention.apply_to, setting, process) for setting in settings]
        arms = [create_arm(context, process, first.initial, seed, intervene) for intervene in interventions]
        if first.horizon == math.inf:
            starts = np.concatenate([arm.draw_starts(1) for arm in arms], axis=1)
            if have_equal_totals(process, starts) and not is_absorbing(context, process, starts):
                run_burn_in(context, process, starts)  # it shows that both arms have the same long run
                return [(np.zeros(len(item.target)), 0.0) for item in quantifiers]
        result = context.refine_estimate(create_future_draw(context, arms, affected, first.horizon), measure_means)
        columns = [names.index(name) for name in affected]
        values[:, columns], errors[:, columns] = np.reshape(result, (2, time_count, -1))
    indices = ([names.index(name) for name in item.target] for item in quantifiers)
    return [(values[:, columns].ravel(), float(errors[:, columns].max())) for columns in indices]
