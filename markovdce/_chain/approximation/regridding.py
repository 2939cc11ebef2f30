"""Transfer of points and distributions between the state spaces of a chain and of its companions."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..._core.cells import CellLabels, Interval
from ..._core.state_space import Likelihood, Name, StateSpace, Values, split_intervals
from ..._utils.arrays import Array
from ..._utils.errors import Undefined
from ..distribution import Distribution

_POINTS_PER_CELL = 16


def compute_point_weights(labels: Sequence[float], value: float) -> Array:
    """Return the probabilities, on the two cell centres in `labels` around `value`, whose mean is `value`."""
    value = labels.wrap_value(value) if isinstance(labels, CellLabels) else value
    position = np.interp(value, labels, indices := np.arange(len(labels)))
    return np.maximum(1 - abs(indices - np.round(position, 9)), 0)


def regrid_probabilities(labels: Sequence[float], new_labels: Sequence[float], tensor: Array, axis: int = 0) -> Array:
    """Integrate the cell probabilities in `tensor` over the cells of `new_labels`, by monotone interpolation."""
    if len(new_labels) == 1:
        return tensor.sum(axis=axis, keepdims=True)
    if len(labels) == 1:
        return np.moveaxis(tensor.take(0, axis)[..., None] * compute_point_weights(new_labels, labels[0]), -1, axis)
    from scipy.interpolate import PchipInterpolator

    faces, cumulative = _compute_cell_faces(labels), np.cumulative_sum(tensor, axis=axis, include_initial=True)
    with np.errstate(over="ignore"):  # the interpolator divides by differences, which can be subnormal
        interpolate = PchipInterpolator(faces, cumulative, axis)
    return np.maximum(np.diff(interpolate(np.clip(_compute_cell_faces(new_labels), *faces[[0, -1]])), axis=axis), 0)


def regrid_event(space: StateSpace, new_space: StateSpace, node: Name, labels: Any) -> Likelihood:
    """Return the weights on `new_space` that integrate an interpolated density over the cells `labels` of `space`."""
    name = node if isinstance(node, str) else node[0]
    if split_intervals(labels)[0]:
        return Likelihood(new_space.match_labels(name, convert_to_intervals(space, name, labels)))
    cells, faces = np.flatnonzero(space.match_labels(name, labels)), _compute_cell_faces(space.labels[name])
    points = faces[cells, None] + np.diff(faces)[cells, None] * (np.arange(_POINTS_PER_CELL) + 0.5) / _POINTS_PER_CELL
    count = len(new_space.labels[name])
    below, fraction = np.divmod(np.interp(points.ravel(), new_space.labels[name], np.arange(count)), 1)
    weights = np.bincount(np.append(below, below + 1).astype(int), np.append(1 - fraction, fraction), count + 1)
    return Likelihood(weights[:count] / weights.max())


def convert_to_intervals(space: StateSpace, name: Name, labels: object) -> list[Interval]:
    """Return the values that `labels` selects on a grid, as intervals that mean the same on any other grid."""
    intervals, single_labels = split_intervals(labels)
    faces = _compute_cell_faces(space.labels[name]).tolist()
    return intervals + [Interval(*faces[x : x + 2]) for x in np.flatnonzero(space.match_labels(name, single_labels))]


def translate_event(space: StateSpace, event: Values, intervened_variables: Collection[str]) -> Values:
    """Return `event` on the grid `space` as intervals, without the variables that are fixed at a point."""
    return {x: convert_to_intervals(space, x, event[x]) for x in exclude_variables(list(event), intervened_variables)}


def _compute_cell_faces(labels: Sequence[float]) -> Array:
    if isinstance(labels, CellLabels):
        return np.append(labels.faces[0], labels.faces[1, -1])
    centres = np.pad(np.asarray(labels, dtype=float), 1, "reflect", reflect_type="odd")
    return (centres[1:] + centres[:-1]) / 2


def transfer_probabilities(distribution: Distribution, space: StateSpace, is_grid: bool) -> Array:
    """Return the probabilities of the states of `space`. Their sum omits the probability outside `space`."""
    origin, probabilities = distribution.space, distribution.probabilities
    if origin == space:
        return probabilities
    if not is_grid:
        states = space.locate_states(origin)
        return np.bincount(states[states >= 0], probabilities[states >= 0], space.size)
    tensor = distribution.marginal(space.names).to_numpy()
    for axis, name in enumerate(space.names):
        if not origin.has_same_labels(space, name):
            tensor = regrid_probabilities(origin.labels[name], space.labels[name], tensor, axis)
    return tensor.ravel() if space.codes is None else tensor[tuple(space.codes.T)]


def create_normalized_distribution(space: StateSpace, weights: Array) -> Distribution:
    if not (total := weights.sum()) > 0:
        raise Undefined("The distribution has no probability on the states of a companion chain.")
    return Distribution(space, weights / total)


def create_point_distribution(space: StateSpace, point: dict[Any, float]) -> Distribution:
    """Return the distribution of the variables in `point`, on the adjacent cell centres, whose mean is `point`."""
    subspace = space.get_subspace(list(point))
    factors = [compute_point_weights(space.labels[name], point[name])[subspace.get_column(name)] for name in point]
    return create_normalized_distribution(subspace, np.prod(factors, axis=0))


def exclude_variables(names: Sequence[Name], excluded: Collection[str]) -> list[Name]:
    """Return `names` without the variables in `excluded`, at any time."""
    return [name for name in names if (name if isinstance(name, str) else name[0]) not in excluded]
