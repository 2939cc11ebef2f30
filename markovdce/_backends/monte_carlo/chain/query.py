"""Joint distributions under interventions and evidence, by rejection sampling."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...._chain import Distribution, MarkovChain
from ...._chain.interventions.settings import parse_intervention
from ...._chain.mechanisms.tables import has_instantaneous_parents
from ...._chain.protocols import Start
from ...._core.state_space import Name, StateSpace
from ...._estimators.jackknife import GROUP_COUNT, create_pseudo_counts
from ...._estimators.sequential import Estimator
from ...._quantifiers.options import SAMPLING_METHOD, Options
from ...._utils.arrays import Array
from ..bit_parallel.counting import ALL_ONES, combine_levels, match_level, tabulate_columns, validate_cell_count
from ..bit_parallel.simulator import ChainSimulator
from ..query_times import assign_times, list_times
from .context import SamplingContext, advance_groups
from .dce import SumSampler, count_single_item, estimate_value


def sample_query(
    chain: MarkovChain,
    targets: Sequence[Name],
    do: Mapping[Any, Any],
    given: Mapping[Any, Any],
    start: Start | None,
    options: Options,
) -> Distribution:
    """Estimate the distribution of `targets`. A key is (name, time), or a name for the long run; `do` has times."""
    timed = assign_times([*targets, *do, *given])
    space = StateSpace({node: chain.space.labels[timed[node][0]] for node in targets})
    validate_cell_count(space.size)
    context = SamplingContext.create(chain, [name for name, _ in timed.values()], options)
    simulator, times = context.simulator, list_times(timed.values())
    is_instantaneous = has_instantaneous_parents(simulator.rules)
    first_time = times[0] - is_instantaneous if start is None or times[0] == math.inf else 0
    sampler = (
        context.create_final_sampler(start, math.inf) if times[0] == math.inf else context.create_initial_sampler(start)
    )
    axes = {node: chain.space.axis[name] for node, (name, _) in timed.items()}
    settings = {node: parse_intervention(chain.space, timed[node][0], value) for node, value in do.items()}
    evidence = {node: chain.space.match_labels(timed[node][0], value) for node, value in given.items()}
    # An intervention also affects the variables that depend on it within the same step.
    steps = {
        time: _create_intervened_step(simulator, {axes[node]: settings[node] for node in do if node[1] == time})
        for time in {node[1] for node in do if is_instantaneous and node[1] > first_time}
    }

    def draw_counts(batch_count: int, rng: np.random.Generator) -> Array:
        states, current_time, columns = sampler.draw_samples(batch_count, rng), first_time, {}
        accepted = np.full((1, states.shape[1]), ALL_ONES)
        for time in times:
            if time > current_time:
                duration = time - current_time - (time in steps)
                states = advance_groups([simulator.advance_states], states, duration, rng, options.n_jobs)
            states = steps[time].advance_states(states, 1, rng) if time in steps else states
            for node in (node for node in timed if timed[node][1] == time):
                if node in settings and time not in steps:
                    simulator.draw_column(states, axes[node], settings[node], rng)
                columns[node] = simulator.get_column(states, axes[node]).copy()
            current_time = time
        for node, mask in evidence.items():
            accepted &= np.bitwise_or.reduce(
                [match_level(columns[node], level) for level in np.flatnonzero(mask).tolist()]
            )
        histogram = tabulate_columns([*(columns[node] for node in targets), accepted], states.shape[1])
        *levels, is_accepted = histogram.levels
        return histogram.sum_rows(is_accepted[:, None], combine_levels(levels, space.shape), space.size)[..., 0]

    duration = 0 if times[0] == math.inf else times[-1] - first_time
    work = sampler.batch_work + GROUP_COUNT * simulator.estimate_work(duration, False)
    probabilities, error = estimate_value(
        context,
        SumSampler(draw_counts, work),
        lambda counts: counts / counts.sum(),
        create_pseudo_counts((space.size,)),
        lambda counts: 0.0,
    )
    return Distribution(space, probabilities, error, has_absolute_error=True, method=SAMPLING_METHOD)


def sample_marginals(chain: MarkovChain, start: Start | None, options: Options) -> dict[str, Distribution]:
    """Estimate the long-run distribution of each variable, from one set of samples."""
    context = SamplingContext.create(chain, chain.variables, options)
    simulator, spaces = context.simulator, {name: chain.space.get_subspace([name]) for name in chain.variables}
    estimators = [
        Estimator[Array](
            accumulate=partial(count_single_item, simulator, simulator.get_axes([name])),
            evaluate=lambda sums: sums / sums.sum(axis=-1, keepdims=True),
            pseudo_counts=create_pseudo_counts((space.size,)),
        )
        for name, space in spaces.items()
    ]
    results = context.estimate(context.create_final_sampler(start, math.inf), estimators)
    return {
        name: Distribution(space, values[0], errors.item(), has_absolute_error=True, method=SAMPLING_METHOD)
        for (name, space), (values, errors) in zip(spaces.items(), results, strict=True)
    }


def _create_intervened_step(simulator: ChainSimulator, settings: Mapping[int, Array]) -> ChainSimulator:
    rules = [
        replace(rule, parents=(), definition=settings[axis]) if axis in settings else rule
        for axis, rule in enumerate(simulator.rules)
    ]
    return ChainSimulator(simulator.space, rules, simulator.axes, continuous=False)
