"""Conditional mutual information from nearest neighbours (Kraskov, Stögbauer and Grassberger; Frenzel and Pompe).

Each row of an array is one variable.
"""

import numpy as np

from .._utils.arrays import Array
from .._utils.errors import Undefined
from .._utils.jit import compile_kernel
from .gaussian import whiten_residuals

_JITTER = 1e-8  # in standard deviations; it breaks ties


def compute_local_information(
    outcome: Array, source: Array, conditions: Array, neighbour_count: int, rng: np.random.Generator
) -> Array:
    """Return each sample's contribution to I(outcome; source | conditions), in nats.

    The linear dependence on `conditions` is removed first. That leaves the information unchanged, and removes most of
    the estimator's bias on autocorrelated series.
    """
    from scipy.spatial import KDTree
    from scipy.special import digamma

    if (sample_count := outcome.shape[1]) <= neighbour_count:
        raise Undefined(f"`neighbours` is {neighbour_count:,}, but there are only {sample_count:,} samples. Reduce it.")
    conditions = whiten_residuals(conditions)
    outcome, source = whiten_residuals(outcome, conditions), whiten_residuals(source, conditions)
    if not len(outcome) or not len(source):
        return np.zeros(sample_count)
    points = np.vstack([conditions, outcome, source])
    points += _JITTER * rng.normal(size=points.shape)
    points = np.vstack([np.zeros((int(not len(conditions)), sample_count)), points])
    points = np.ascontiguousarray(points[:, order := np.argsort(points[0])])
    tree, radii = KDTree(points.T, balanced_tree=False), np.empty(sample_count)
    radii[tree.indices] = tree.query(tree.data[tree.indices], [neighbour_count + 1], p=np.inf)[0][:, 0]
    bounds = np.searchsorted(points[0], points[0] + np.array([[-1.000001], [1.000001]]) * radii)
    counts, outcome_start = np.empty((3, sample_count)), len(points) - len(source) - len(outcome)
    compile_kernel(_count_neighbours_kernel)(points, outcome_start, len(points) - len(source), radii, bounds, counts)
    local_values = np.empty(sample_count)
    local_values[order] = digamma(neighbour_count) + np.array([1, -1, -1]) @ digamma(counts)
    return local_values


def _count_neighbours_kernel(
    points: Array, outcome_start: int, source_start: int, radii: Array, bounds: Array, counts: Array
) -> None:
    """Count the points within each radius in three subspaces: conditions, with the outcome, and with the source.

    The points are sorted by their first coordinate, so only those within `bounds` are compared, in vectorized loops.
    """
    masks = np.empty(points.shape[1], dtype=np.uint8)
    for index in range(points.shape[1]):
        low, high, radius = bounds[0, index], bounds[1, index], radii[index]
        excluded = masks[: high - low]  # bit 0: outside in the outcome's subspace; bit 1: the source's; bit 2: both
        excluded[:] = 0
        for axis in range(len(points)):
            bits = np.uint8(7 if axis < outcome_start else 1 if axis < source_start else 2)
            centre, coordinates = points[axis, index], points[axis, low:high]
            for other in range(len(excluded)):
                excluded[other] |= bits if abs(coordinates[other] - centre) >= radius else np.uint8(0)
        for row, bit in enumerate((4, 1, 2)):
            count = 0
            for other in range(len(excluded)):
                count += (excluded[other] & bit) == 0
            counts[row, index] = count
