"""The error of a smooth function of sums over independent groups of samples."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array

GROUP_COUNT = 20
COVERAGE_FACTOR = 3.45  # the quantile of Student's t with GROUP_COUNT - 1 degrees of freedom that matches 3 sigma
_PART_COUNT = 4
UNOBSERVED_COUNT = 6.0  # an event with this expected count is unobserved with probability 0.25%


class Estimate(NamedTuple):
    """Values and the two parts of their errors, all indexed [item, component]."""

    values: Array
    sampling_errors: Array  # the half-width of a 99.7% interval
    biases: Array  # of the estimator, and from events too rare to be observed


def average_groups(group_values: Array) -> tuple[Array, Array]:
    """Return the mean over the last axis, which indexes the groups, and the half-width of its 99.7% interval."""
    return group_values.mean(axis=-1), COVERAGE_FACTOR * group_values.std(axis=-1, ddof=1) / math.sqrt(GROUP_COUNT)


def compute_jackknife(sums: Array, pseudo_counts: Array, evaluate: Callable[[Array], Array]) -> Estimate:
    """Estimate `evaluate` of the total of `sums`, which is indexed [group, item, cell].

    `evaluate` maps [replicate, item, cell] to [replicate, item, component], and is invariant to the scale of its
    argument. Each of `pseudo_counts`, indexed [alternative, cell], is added to the total in turn to measure the
    influence of unobserved events. An error is inf if a replicate is not finite.
    """
    total = sums.sum(axis=0, dtype=float)
    parts = sums.reshape(_PART_COUNT, -1, *total.shape).sum(axis=1)
    with np.errstate(all="ignore"):
        results = evaluate(np.concatenate([total[None], total - sums, parts, total + pseudo_counts[:, None]]))
        values, leave_one_out, partial, perturbed = np.split(results, np.cumsum([1, GROUP_COUNT, _PART_COUNT]))
        sampling_errors = COVERAGE_FACTOR * np.sqrt((GROUP_COUNT - 1) * leave_one_out.var(axis=0))
        # A quarter of the samples doubles a bias of order 1 / sqrt(n), and quadruples one of order 1 / n.
        biases = abs(partial.mean(axis=0) - values[0]) + abs(perturbed - values).max(axis=0)
    return Estimate(values[0], *(np.where(np.isnan(part), np.inf, part) for part in (sampling_errors, biases)))


@cache
def create_pseudo_counts(shape: tuple[int, ...]) -> Array:
    """Return two complementary checkerboards of counts for a table of `shape`, indexed [alternative, table axes...].

    A checkerboard fills empty cells, and also changes differences and dependences, which equal counts would not.
    """
    parity = np.indices(shape).sum(axis=0) % 2
    weight = UNOBSERVED_COUNT * np.clip(8 / parity.size, 0.1, 1)
    return weight * (0.05 + np.stack([parity, 1 - parity]))
