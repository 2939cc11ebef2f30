"""Absorption in sets of states. On a grid, the boundary of a set can lie inside a cell.

Selecting whole cells would move the boundary by up to one cell, an error of first order in the cell width. Instead,
a generator absorbs where a jump crosses the boundary, at the jump's rate divided by the fraction of the jump that
lies outside the set. This is the linear extrapolation of a Dirichlet condition, which has second order. A chain in
discrete time absorbs the fraction of each cell that the set covers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._core.cells import CellLabels, is_grid_axis, list_interval_copies
from ..._core.state_space import Name, StateSpace, Values, split_intervals
from ..._utils.arrays import Array, Block, Sparse, get_entry_rows, replace_entries
from ..operators.base import Operator, to_dense_checked
from ..operators.sparse import SparseGenerator, SparseMatrix
from .dense import solve_dense_hitting_time
from .first_passage import solve_first_passage, solve_hitting_time_iteratively

_MIN_JUMP_FRACTION = 1e-6  # a boundary that is closer to a cell centre is moved to this distance


class AbsorbingChain(NamedTuple):
    """An operator, and the probability that a chain which starts in each of its states is at once in each set.

    If a set covers part of a cell in discrete time, the operator has one more state for each set, after the others.
    """

    operator: Operator
    weights: Array  # [state of the original chain, set]
    members: Array  # the mask of the absorbing states, as [state of `operator`, set]


class _PartialAbsorption(Operator):
    """After each step of `operator`, state i moves to the additional state k with probability `weights[i, k]`."""

    def __init__(self, operator: Operator, weights: Array):
        self._operator, self._weights, self._survival = operator, weights, np.maximum(1 - weights.sum(axis=1), 0)
        self.size = sum(weights.shape)

    def push_forward(self, distributions: Block) -> Array:
        free, absorbed = np.split(to_dense_checked(distributions), [self._operator.size])
        pushed = self._operator.push_forward(free)
        return np.concatenate([(pushed.T * self._survival).T, absorbed + self._weights.T @ pushed])

    def pull_back(self, functions: Block) -> Array:
        free, absorbed = np.split(to_dense_checked(functions), [self._operator.size])
        expected = self._operator.pull_back((free.T * self._survival).T + self._weights @ absorbed)
        return np.concatenate([expected, absorbed])

    def get_most_probable_successors(self) -> Array:
        successors, size = self._operator.get_most_probable_successors(), self._operator.size
        destinations = np.where(self._survival < 0.5, size + self._weights.argmax(axis=1), np.arange(size))
        return np.append(destinations[successors], np.arange(size, self.size))

    def materialize(self) -> Operator:
        if not (operator := self._operator.materialize()).is_explicit:
            return self
        matrix, weights = operator.to_matrix(), sparse.csr_array(self._weights)
        blocks = [
            [matrix @ sparse.diags_array(self._survival), matrix @ weights],
            [None, sparse.eye_array(weights.shape[1])],
        ]
        return SparseMatrix(sparse.block_array(blocks, format="csr"))


def build_absorbing_chain(space: StateSpace, operator: Operator, events: Sequence[Values]) -> AbsorbingChain:
    """Return `operator` with the boundaries of the disjoint sets `events`. Its members still have their transitions."""
    weights = np.column_stack([space.match_states(event) for event in events])
    if weights.dtype == bool:
        return AbsorbingChain(operator, weights, weights)
    if not operator.continuous:
        members = np.vstack([weights == 1, np.eye(len(events), dtype=bool)])
        return AbsorbingChain(_PartialAbsorption(operator, weights).materialize(), weights, members)
    rates, masks = operator.rates, list[Array]()
    for event in events:
        mask, fractions = _locate_boundary(space, rates, event)
        rates, masks = replace_entries(rates, rates.data / fractions), [*masks, mask]
    members = np.column_stack(masks)
    return AbsorbingChain(SparseGenerator(rates), members, members)


def _locate_boundary(space: StateSpace, rates: Sparse, event: Values) -> tuple[Array, Array]:
    """Return the mask of the states whose centre is in `event`, and the fraction of each jump before it enters."""
    depths = {name: _compute_depths(space, name, labels) for name, labels in event.items()}
    mask = np.all([~np.isnan(depth[0])[space.get_column(name)] for name, depth in depths.items()], axis=0)
    origins = get_entry_rows(rates)
    entering = np.flatnonzero(mask[rates.indices] & ~mask[origins])
    outside = np.zeros(len(entering))
    for name, depth in depths.items():
        before, after = (space.get_column(name, states[entering]) for states in (origins, rates.indices))
        if not (isinstance(labels := space.labels[name], CellLabels) and labels.is_grid):
            outside[np.isnan(depth[0, before])] = 1
            continue
        steps = np.take(labels, after) - np.take(labels, before)
        if labels.is_periodic:
            steps -= labels.period * np.rint(steps / labels.period)
        crossing = np.flatnonzero(np.isnan(depth[0, before]))
        inside = depth[(steps < 0).astype(int), after][crossing] / abs(steps[crossing])
        outside[crossing] = np.maximum(outside[crossing], 1 - inside)
    fractions = np.ones(rates.nnz)
    fractions[entering] = np.maximum(outside, _MIN_JUMP_FRACTION)
    return mask, fractions


def _compute_depths(space: StateSpace, name: Name, selection: object) -> Array:
    """Return the distance from each label to the lower and to the upper end of `selection`, or NaN outside it.

    An interval that contains no cell centre selects the cell that it covers most, and a distance is then negative.
    """
    labels, (intervals, single_labels) = space.labels[name], split_intervals(selection)
    is_grid = is_grid_axis(labels)
    depths = np.tile(np.where(space.match_labels(name, single_labels if is_grid else selection), 0, np.nan), (2, 1))
    for interval in intervals if is_grid else ():
        fractions, centres = space.match_labels(name, interval), np.asarray(labels)
        bounds = np.array(list_interval_copies(labels, interval))
        distances = np.array([centres - bounds[:, :1], bounds[:, 1:] - centres])  # [end, copy, label]
        distances = distances[:, distances.min(axis=0).argmax(axis=0), np.arange(len(labels))]
        is_member = (distances[0] >= 0) & (distances[1] > 0)
        if fractions.any() and not is_member.any():
            is_member[fractions.argmax()] = True
        depths = np.fmax(depths, np.where(is_member, distances, np.nan))
    return depths


def compute_hitting_time(space: StateSpace, operator: Operator, goal: Values, start: Array) -> float:
    """Return the mean time until the chain first reaches `goal` from the distribution `start`."""
    space.require_memory(16, "A hitting time")
    operator, weights, members = build_absorbing_chain(space, operator, [goal])
    if len(members) > len(start):
        start = np.append(start * (1 - weights[:, 0]), start @ weights)
    for solve in (solve_dense_hitting_time, solve_hitting_time_iteratively):
        if (time := solve(operator, members[:, 0], start)) is not None:
            return time
    return solve_first_passage(operator, members[:, 0], start)[0]
