"""The variance effect. Each group cuts the coupling with its own estimate of the source's marginal."""

import math

import numpy as np

from ...._chain import Distribution, MarkovChain
from ...._core.horizon import get_final_time
from ...._estimators.jackknife import GROUP_COUNT, create_pseudo_counts
from ...._estimators.mixing import StationarySampler
from ...._quantifiers.base import Quantifier
from ...._quantifiers.options import Options
from ...._utils.arrays import Array
from ...base import Unsupported, ValueAndError
from ...chain.distinctions import DISTINCTIONS
from ..bit_parallel.counting import tabulate_columns, validate_cell_count
from ..bit_parallel.program import Cut
from ..bit_parallel.simulator import ChainSimulator
from ..futures.distinctions import RATIO_SCALE
from .context import SamplingContext, TransientSampler, advance_groups
from .dce import SumSampler, estimate_value
from .prediction import Snapshot, count_values

_FIRST_MARGINAL_BATCH_COUNT = 16


class _CutEstimate:
    """The frequencies, in each group, of the source's values that the target's rules read."""

    def __init__(self, simulator: ChainSimulator, parents: dict[int, list[int]]):
        self._simulator, self._parents = simulator, parents
        self._counts: dict[int, Array] = {}

    def add_states(self, states: Array) -> list[ChainSimulator]:
        """Count the long-run `states`, and return the cut simulator of each group."""
        simulator = self._simulator
        for axis, parents in self._parents.items():
            planes = np.concatenate([simulator.get_column(states, parent) for parent in parents])
            validate_cell_count(1 << len(planes))
            histogram = tabulate_columns([planes], states.shape[1])
            counts = self._counts.setdefault(axis, np.zeros((GROUP_COUNT, 1 << len(planes))))
            counts[:, histogram.levels[0]] += histogram.counts
        return [
            ChainSimulator(simulator.space, simulator.rules, simulator.axes, simulator.continuous, cuts=cuts)
            for cuts in (
                {axis: Cut(self._parents[axis], counts[group]) for axis, counts in self._counts.items()}
                for group in range(GROUP_COUNT)
            )
        ]


def compute_variance_effect(chain: MarkovChain, quantifier: Quantifier, options: Options) -> ValueAndError:
    assert chain.rules is not None
    if isinstance(quantifier.horizon, str | tuple):
        raise Unsupported("it computes the variance effect only at one time or in the long run")
    space, horizon = chain.space.get_subspace(quantifier.target), get_final_time(quantifier.horizon)
    validate_cell_count(space.size)
    space.get_coordinates()  # raises for labels that are not numbers
    source = {chain.space.axis[name] for name in chain.space.include_lagged(quantifier.source)}
    target = [chain.space.axis[name] for name in quantifier.target]
    if any(parent - len(chain.rules) in source for axis in target for parent in chain.rules[axis].parents):
        raise Unsupported("the target depends on the source in the same step, so the coupling cannot be cut")
    parents = {axis: [parent for parent in chain.rules[axis].parents if parent in source] for axis in target}
    if not any(parents.values()):
        return 0.0, 0.0
    context = SamplingContext.create(chain, quantifier.target, options)
    long_run = context.create_final_sampler(quantifier.initial, math.inf)
    estimate = _CutEstimate(context.simulator, {axis: items for axis, items in parents.items() if items})
    simulators = estimate.add_states(long_run.draw_samples(_FIRST_MARGINAL_BATCH_COUNT, context.rng))
    if horizon < math.inf:
        coupled = context.create_final_sampler(quantifier.initial, horizon)
    elif isinstance(long_run, StationarySampler):
        cut_context = SamplingContext(chain, simulators[0], options, context.rng)
        coupled, uncoupled = long_run, cut_context.get_stationary_sampler(context.factorize_initial(quantifier.initial))
        uncoupled.ensemble.simulators = simulators
        uncoupled.ensemble.advance_randomly(uncoupled.mixing_time, context.rng)
    else:
        raise Unsupported("it computes the long-run variance effect only if the stationary distribution is unique")

    def draw_sums(batch_count: int, rng: np.random.Generator) -> Array:
        states = long_run.draw_samples(batch_count, rng)
        simulators = estimate.add_states(states)
        if isinstance(coupled, TransientSampler):
            start, seed = coupled.initial.draw_samples(batch_count, rng), rng.integers(2**63)
            pair = [
                advance_groups(
                    [item.advance_states for item in items], start, horizon, np.random.default_rng(seed), options.n_jobs
                )
                for items in (simulators, [context.simulator])
            ]
        else:
            uncoupled.ensemble.simulators = simulators
            pair = [uncoupled.draw_samples(batch_count, rng), states]
        return np.hstack([count_values(Snapshot(context.simulator, item), target) for item in pair])

    def compare_variances(cells: Array) -> object:
        distributions = (Distribution(space, counts / counts.sum()) for counts in np.split(cells, 2))
        return DISTINCTIONS["relative_variance"].compare_distributions(*distributions)

    sampler = SumSampler(draw_sums, long_run.batch_work + 2 * coupled.batch_work)
    pseudo_counts = create_pseudo_counts((2, space.size)).reshape(2, -1)
    values, error = estimate_value(context, sampler, compare_variances, pseudo_counts, lambda cells: RATIO_SCALE)
    return values.item(), error
