"""Transfer entropy from the sampled table of source, conditions and the target's outcome."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ...._estimators.jackknife import GROUP_COUNT, create_pseudo_counts
from ...._estimators.sequential import Estimator
from ...._utils.arrays import Array
from ..bit_parallel import kernels
from ..bit_parallel.counting import (
    BATCH_WORDS,
    Histogram,
    combine_levels,
    match_level,
    tabulate_columns,
    validate_cell_count,
)
from .prediction import Predictor, Trajectories

_MAX_SHARED_ROWS = 64  # of the target's histogram, up to which binary sources are counted against its masks
_HISTOGRAM_WORK = 200 * BATCH_WORDS


def iter_transfer_estimators(
    predictor: Predictor, target: list[int], given: list[int], history: int, sources: Sequence[list[int]]
) -> Iterator[tuple[list[int], Estimator[Trajectories]]]:
    """Yield estimators, each with the indices in `sources` of its items. An item that is exactly 0 is omitted."""
    sizes, conditions = predictor.simulator.sizes, list(dict.fromkeys(target + given))
    if predictor.find_ancestors(target) <= set(conditions):
        return
    indices_by_size: dict[int, list[int]] = {}
    for index, source in enumerate(sources):
        indices_by_size.setdefault(math.prod([sizes[axis] for axis in source]), []).append(index)
    for size, indices in indices_by_size.items():
        condition_count = math.prod(sizes[axis] for axis in conditions) ** min(history, 64)
        # A rate has one more column, for the frequency of the source and the conditions.
        shape = size ** min(history, 64), condition_count, predictor.count_outcomes(target) + predictor.is_rate
        validate_cell_count(math.prod(shape))
        weights = [predictor.get_rate_bound(target)] * (shape[2] - 1) + [1]
        pseudo_counts = create_pseudo_counts(shape).copy()
        if predictor.is_rate:
            pseudo_counts[..., -1] = pseudo_counts[..., :-1].sum(axis=-1)
        yield (
            indices,
            Estimator(
                accumulate=partial(
                    _accumulate_tables, predictor, target, conditions, [sources[i] for i in indices], shape
                ),
                evaluate=partial(_compute_information, shape, predictor.is_rate),
                pseudo_counts=(pseudo_counts * weights).reshape(2, -1),
                item_count=len(indices),
                shared_work=_HISTOGRAM_WORK,
                item_work=4 * BATCH_WORDS if shape[0] == 2 else _HISTOGRAM_WORK,
            ),
        )


def _accumulate_tables(
    predictor: Predictor,
    target: list[int],
    conditions: list[int],
    sources: Sequence[list[int]],
    shape: tuple[int, int, int],
    samples: Trajectories,
    items: Array,
    rng: np.random.Generator,
) -> Array:
    """Return the tables [source, conditions, outcome] of the `items` of `sources`."""
    present, simulator = samples.history[-1], predictor.simulator
    readout = predictor.create_readout(samples.future, target)

    def tabulate_outcomes(axes: list[int]) -> tuple[Histogram, Array, Array]:
        """Return the histogram, and for each row the index of the history of `axes` and the outcome's weights."""
        columns = [snapshot.get_column(axis) for axis in axes for snapshot in samples.history]
        sizes = [simulator.sizes[axis] for axis in axes for _ in samples.history]
        histogram = tabulate_columns(columns + readout.columns, present.word_count)
        outcomes = readout.decode(histogram.levels[len(sizes) :], histogram.counts.shape[1])
        if predictor.is_rate:
            outcomes = np.column_stack([np.maximum(outcomes, 0), np.ones(len(outcomes))])
        return histogram, combine_levels(histogram.levels[: len(sizes)], sizes), outcomes

    if shape[0] == 2 and len(samples.history) == 1 and len(items) > 1:  # several binary sources
        histogram, index, outcomes = tabulate_outcomes(conditions)
        if len(index) <= _MAX_SHARED_ROWS:
            columns = [present.get_column(axis) for axis in conditions] + readout.columns
            masks = np.empty((len(index) - 1, present.word_count), dtype=np.uint64)  # the last row is the remainder
            for row in range(len(masks)):
                matches = (match_level(np.asarray(c), v[row]) for c, v in zip(columns, histogram.levels, strict=True))
                np.bitwise_and.reduce(list(matches), out=masks[row])
            planes = np.array([simulator.planes[sources[item][0]].start for item in items.tolist()])
            counts = np.empty((GROUP_COUNT, len(items), 2, len(index)))
            counts[:, :, 1, :-1] = partial_counts = kernels.count_intersections(
                present.states, planes, masks, GROUP_COUNT
            )
            counts[:, :, 1, -1] = present.plane_counts[:, planes] - partial_counts.sum(axis=-1)
            counts[:, :, 0] = histogram.counts[:, None] - counts[:, :, 1]
            cells = np.zeros((len(index), *shape[1:]))
            cells[np.arange(len(index)), index] = outcomes
            return (counts.reshape(-1, len(index)) @ cells.reshape(len(index), -1)).reshape(GROUP_COUNT, len(items), -1)
    tables = np.empty((GROUP_COUNT, len(items), math.prod(shape)))
    for position, item in enumerate(items):
        histogram, index, outcomes = tabulate_outcomes(sources[item] + conditions)
        tables[:, position] = histogram.sum_rows(outcomes, index, shape[0] * shape[1]).reshape(GROUP_COUNT, -1)
    return tables


def _compute_information(shape: tuple[int, int, int], is_rate: bool, sums: Array) -> Array:
    rows = np.ascontiguousarray(sums).reshape(-1, sums.shape[-1])
    return np.reshape(kernels.compute_informations(rows, *shape[:2], is_rate), (*sums.shape[:-1], 1))
