"""The mean entropy of many small blocks of samples, by the nearest-neighbour estimator of Kozachenko and Leonenko."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from ..._utils.arrays import Array
from .conditional import Variable, compute_normal_scores
from .extrapolation import Entropy, NoDensityError, validate_density
from .histograms import average_by_group

MAX_DIMENSION = 3
_NEIGHBOUR_COUNT = 8


def transform_outcome(first: Variable, second: Variable, block_size: int) -> tuple[Variable, Variable]:
    """Return two samples of one distribution, in its normal scores if those bring the blocks closer to normal."""
    if first.period:
        return first, second
    values = np.append(first.values, second.values)
    scores, log_jacobians = compute_normal_scores(values, len(values))
    raw_bound, score_bound = (np.log(x.reshape(-1, block_size).std(axis=1) + 1e-300).mean() for x in (values, scores))
    if not score_bound + np.mean(log_jacobians) < raw_bound:  # each bounds the mean entropy, up to the same constant
        return first, second
    return Variable(scores[: len(first.values)]), Variable(scores[len(first.values) :])


def estimate_block_entropy(outcomes: Sequence[Variable], block_size: int) -> Entropy:
    """Return the mean entropy of consecutive blocks, each a sample of its own distribution, up to a constant.

    The constant, and the bias for a normal distribution, depend only on the dimension and on `block_size`.
    """
    rows = []
    for values, period in outcomes:
        validate_density(values[: 16 * block_size])
        blocks = values.reshape(-1, block_size)
        if period:  # cut the circle opposite to the mean
            centres = np.angle(np.exp(2j * math.pi / period * blocks).sum(axis=1)) * period / (2 * math.pi)
            blocks = (blocks - centres[:, None] + period / 2) % period
        rows.append(blocks - blocks.mean(axis=1, keepdims=True))
    points = np.stack(rows, axis=1)  # indexed [block, variable, sample]
    scales = points.std(axis=2, keepdims=True) + 1e-300
    points /= scales
    variances, axes = np.linalg.eigh(points @ points.mT / block_size)
    if not variances.min() > 1e-12:
        raise NoDensityError("is concentrated on a surface, given the present")
    points = (axes / np.sqrt(variances[:, None])) @ axes.mT @ points
    log_volumes = np.log(scales[..., 0] * np.sqrt(variances)).sum(axis=1)
    levels = _estimate_levels(points)
    gains = np.diff(levels, axis=0)
    return Entropy(levels[0] + average_by_group(log_volumes), gains.mean(axis=1), group_gains=gains[0])


def _estimate_levels(points: Array) -> Array:
    """Return the entropy [level, group] of whitened blocks, of their halves and of their quarters."""
    dimension, block_size = points.shape[1:]
    parts = (points.transpose(1, 0, 2).reshape(dimension, -1, block_size // count) for count in (1, 2, 4))
    return np.array(
        [
            dimension * average_by_group(np.log(_find_neighbour_distances(x) + 1e-300)) + math.log(x.shape[2])
            for x in parts
        ]
    )


def _find_neighbour_distances(points: Array) -> Array:
    """Return the distance of each of `points`, indexed [variable, block, sample], to a near neighbour in its block."""
    k, size = _NEIGHBOUR_COUNT, points.shape[2]
    if len(points) == 1:
        padded = np.pad(ordered := np.sort(points[0]), [(0, 0), (k, k)], constant_values=(-np.inf, np.inf))
        distances = np.full(ordered.shape, np.inf)
        for shift in range(k + 1):  # the neighbours form a window of the sorted values
            below, above = padded[:, shift : shift + size], padded[:, shift + k : shift + k + size]
            np.minimum(distances, np.maximum(ordered - below, above - ordered), out=distances)
        return distances
    return np.array([KDTree(block).query(block, [k + 1])[0] for block in points.transpose(1, 2, 0)])
