"""Joint distributions of counts under interventions and evidence, by rejection sampling."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...._chain import Distribution
from ...._core.cells import Interval, match_intervals
from ...._core.initial import InitialCondition
from ...._core.state_space import Name, StateSpace
from ...._models.reactions import ReactionNetwork
from ...._models.reactions.gillespie.simulator import GillespieSimulator
from ...._quantifiers.options import SAMPLING_METHOD, Options
from ...._utils.arguments import validate_real
from ...._utils.arrays import Array
from ...base import Unsupported
from ...master_equation.initial_distribution import parse_compared_values
from ..futures.histogram import estimate_probabilities
from ..query_times import assign_times, list_times
from .context import Measurement, SamplingContext
from .futures import create_arm, create_future_draw, get_species_rows, observe_variables

_MAX_CELL_COUNT = 2**16
_SMALL_COUNT = 100  # the labels of a variable with a smaller count start at 0


def sample_query(
    network: ReactionNetwork,
    targets: Sequence[Name],
    do: Mapping[Any, Any],
    given: Mapping[Any, Any],
    start: InitialCondition | None,
    options: Options,
) -> Distribution:
    """Estimate the distribution of `targets`. A key is (name, time), or a name for the long run; `do` has times."""
    timed = assign_times([*targets, *given, *do])
    context, names = SamplingContext(options), list(dict.fromkeys(name for name, _ in timed.values()))
    process, times = context.get_process(network, names), list_times(timed.values())
    if do and process.events:
        raise Unsupported("it does not combine events with interventions at single times")
    rows = get_species_rows(process, [name for name, _ in do])
    counts = [parse_compared_values([name], [{name: value}] * 2)[0][0, 0] for (name, _), value in do.items()]
    arm = create_arm(context, process, start or InitialCondition(), int(context.rng.integers(2**63)))
    simulators, space = [GillespieSimulator(process)], StateSpace({})

    def draw_timed_values(batch_count: int) -> Array:
        states, now, snapshots = arm.draw_starts(batch_count), times[0] if start is None else 0.0, dict[float, Array]()
        for end in sorted({time for _, time in do} | {times[-1]}):
            segment = [time for time in times if time <= end and time not in snapshots]
            snapshots |= zip(
                segment, np.moveaxis(context.run_groups(simulators, states, segment, now), 3, 0), strict=True
            )
            states, now = snapshots[end], end
            for (_, time), row, count in zip(do, rows, counts, strict=True):
                states[row] = count if time == end else states[row]
        return np.vstack([observe_variables(process, [x], snapshots[time], time) for x, time in timed.values()])

    def measure_probabilities(samples: Array) -> Measurement:
        nonlocal space
        columns = dict(zip(timed, samples.reshape(len(timed), *samples.shape[-2:]), strict=True))
        is_accepted = np.ones(samples.shape[-2:], bool)
        for node, evidence in given.items():
            is_accepted &= _match_values(columns[node], evidence, node)
        labels = {node: _list_labels(columns[node]) for node in targets}
        if (cell_count := math.prod(map(len, labels.values()))) > _MAX_CELL_COUNT:
            raise Unsupported(f"`targets` have {cell_count:,} values, and it tabulates at most {_MAX_CELL_COUNT:,}")
        space = StateSpace({node: values.tolist() for node, values in labels.items()})
        cells = np.ravel_multi_index([np.searchsorted(labels[node], columns[node]) for node in targets], space.shape)
        estimate = estimate_probabilities(np.where(is_accepted, cells, -1), cell_count)
        return Measurement(*estimate, 10 * estimate.values.max())

    draw = draw_timed_values if times[-1] < math.inf else create_future_draw(context, [arm], names, math.inf)
    probabilities, errors = context.refine_estimate(draw, measure_probabilities)
    return Distribution(space, probabilities, errors.max(), has_absolute_error=True, method=SAMPLING_METHOD)


def _list_labels(values: Array) -> Array:
    """Return the distinct `values` or, if they are counts, the range that contains them."""
    low, high = values.min(), values.max()
    if (values % 1).any() or high - low > _MAX_CELL_COUNT:
        return np.unique(values)
    return np.arange(0 if 0 <= low < _SMALL_COUNT else int(low), int(high) + 1)


def _match_values(values: Array, evidence: object, node: Name) -> Array:
    if isinstance(evidence, Interval):
        return match_intervals(values, [evidence])
    if isinstance(evidence, list | tuple | set | range | np.ndarray):
        return np.any([_match_values(values, item, node) for item in evidence], axis=0)
    return values == validate_real(evidence, f"The count of {node!r} in `given`")
