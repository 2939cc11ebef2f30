"""The quantile coupling of two sets of mechanisms: both copies of a variable use the same uniform sample."""

import math
from collections.abc import Sequence

import numpy as np

from ..._core.dependencies import find_ancestors
from ..._core.state_space import align_axes
from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import Undefined
from .tables import UpdateRule, has_instantaneous_parents


def couple_rules(
    first: Sequence[UpdateRule], second: Sequence[UpdateRule], axes: list[int], step_count: float
) -> tuple[list[int], list[UpdateRule]]:
    """Return the axes that affect `axes` within `step_count` steps, and the update rules for pairs of their values.

    On an axis with k values, the pair (a, b) is encoded as a k + b.
    """
    n = len(first)
    parents = [sorted({*left.parents, *right.parents}) for left, right in zip(first, second, strict=True)]
    max_depth = n if has_instantaneous_parents(first) or has_instantaneous_parents(second) else int(min(step_count, n))
    ancestors = find_ancestors({axis: [parent % n for parent in parents[axis]] for axis in range(n)}, axes, max_depth)
    coupled_axes, lengths = sorted(ancestors), [rule.size for rule in first] * 2
    rules = []
    for index, axis in enumerate(coupled_axes):
        if all(parent % n in ancestors for parent in parents[axis]):
            renamed = tuple(
                coupled_axes.index(parent % n) + len(coupled_axes) * (parent >= n) for parent in parents[axis]
            )
            if first[axis].rate != second[axis].rate:
                raise Undefined("distinction='same_noise' requires two systems with the same update `rates`.")
            overlaps = _compute_quantile_overlaps(first[axis], second[axis], parents[axis], lengths)
            rules.append(UpdateRule(renamed, overlaps, first[axis].rate))
        else:  # only its initial value is used
            rules.append(UpdateRule((index,), np.eye(lengths[axis] ** 2)))
    return coupled_axes, rules


def _compute_quantile_overlaps(first: UpdateRule, second: UpdateRule, parents: list[int], lengths: list[int]) -> Array:
    """Return the length of the intersection of each pair of quantile intervals."""
    sizes = [*(lengths[parent] for parent in parents), first.size]
    memory.require_bytes(32 * math.prod(sizes) ** 2, "Coupling two copies of a mechanism")
    shape = np.repeat(sizes, 2).tolist()
    lows, highs = [], []
    for arm, rule in enumerate((first, second)):
        edges = np.cumsum(np.insert(rule.table, 0, 0, axis=-1), axis=-1)
        edges /= edges[..., -1:]
        axes = [*(2 * parents.index(parent) + arm for parent in rule.parents), 2 * len(parents) + arm]
        lows.append(align_axes(edges[..., :-1], axes, shape))
        highs.append(align_axes(edges[..., 1:], axes, shape))
    overlaps = np.minimum(*highs) - np.maximum(*lows)
    overlaps[overlaps < 2e-16] = 0  # adjacent intervals that overlap through rounding error
    return np.broadcast_to(overlaps, shape).reshape([size**2 for size in sizes])
