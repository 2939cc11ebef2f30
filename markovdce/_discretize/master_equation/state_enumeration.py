"""Enumeration of the reachable states within a box of counts, and of the transitions between them."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import breadth_first_order

from ..._chain import MarkovChain
from ..._chain.operators.sparse import SparseGenerator
from ..._core.state_space import Name, StateSpace
from ..._symbolic.codegen import CompiledFunction
from ..._utils import memory
from ..._utils.arrays import Array, Sparse, concatenate_ranges, make_read_only
from ..._utils.errors import TooLarge, Undefined
from .propensities import Propensities, SparseDistribution

MAX_STATE_COUNT = 4_000_000
TOO_MANY_STATES_HINT = "Use fewer species or molecules, fix some species with `do`, or use `to_sde`."
# These take about ten seconds. Elimination is much cheaper on a lattice of up to two dimensions.
_LIMITED_PLANAR_STATE_COUNT, _LIMITED_STATE_COUNT = 400_000, 100_000
_is_limited = ContextVar("is_limited", default=False)


@contextmanager
def limit_state_count() -> Iterator[None]:
    """Within this context, raise TooLarge for a region that would take longer to solve than sampling does."""
    with _is_limited.set(True):
        yield


@dataclass(frozen=True, eq=False)
class Region:
    """The `states` in C order, the transition `rates` between them, and the rates of leaving the box.

    `box` has the shape (2, species): the minimum and maximum counts. `exit_rates` has a column for each face of it.
    """

    propensities: Propensities
    box: Array
    states: Array
    rates: Sparse
    exit_rates: Array

    @cached_property
    def chain(self) -> MarkovChain:
        """The chain of the counted species."""
        return MarkovChain.from_operator(self.build_space(), SparseGenerator(self.rates))

    @property
    def open_faces(self) -> Array:
        """A mask with the shape of `box`: the faces with a nonzero exit rate."""
        return np.reshape(self.exit_rates.any(axis=0), self.box.shape)

    def build_space(self, derived: Collection[Name] = ()) -> StateSpace:
        """Build the state space of the species and the given `derived` variables."""
        species, formulas = self.propensities.species, self.propensities.derived
        columns: dict[Name, Array] = dict(zip(species, self.states.T, strict=True))
        for name in (name for name in formulas if name in derived):
            column = CompiledFunction([formulas[name]], species)(*self.states.T.astype(float))[0]
            if not np.isfinite(column).all():
                raise Undefined(f"The value of {name!r} is not finite at some counts. Correct its formula.")
            columns[name] = column
        return build_space_from_columns({x: columns[x] for x in self.propensities.variables if x in columns})

    def locate_states(self, states: Array) -> Array:
        """Return the index of each of `states`, or -1 if it is outside the region."""
        columns: dict[Name, Array] = dict(zip(self.propensities.species, states.T, strict=True))
        return self.chain.space.locate_states(build_space_from_columns(columns))

    def compute_probabilities(self, distribution: SparseDistribution) -> Array:
        return np.bincount(self.locate_states(distribution[0]), distribution[1], len(self.states))


def build_space_from_columns(columns: dict[Name, Array]) -> StateSpace:
    """Build the state space whose i-th state has the i-th value of each column."""
    labels, codes = {}, []
    for name, column in columns.items():
        values, code = np.unique(column, return_inverse=True)
        is_integral = (values == np.round(values)).all() and abs(values).max() < 2**53
        distinct = tuple((values.astype(np.int64) if is_integral else values).tolist())
        labels[name] = range(len(distinct)) if distinct == tuple(range(len(distinct))) else distinct
        codes.append(code)
    full = StateSpace(labels)
    if full.size == len(codes[0]) and (np.diff(np.ravel_multi_index(codes, full.shape)) == 1).all():
        return full
    return StateSpace(labels, make_read_only(np.asfortranarray(np.stack(codes, axis=1))))


def enumerate_reachable_states(
    propensities: Propensities, seeds: Array, box: Array, max_state_count: int = MAX_STATE_COUNT
) -> Region:
    """Enumerate the states that are reachable from `seeds` without leaving `box`, which must contain them."""
    states = _enumerate_lattice(propensities.changes, seeds, box, max_state_count)
    states = states[np.lexsort(states.T[::-1])]
    size, rates = len(states), propensities.compute_rates(states)
    weights, keys = _hash_states(states)
    order = np.argsort(keys)
    sorted_keys = keys[order]
    seed_indices = np.unique(order[np.searchsorted(sorted_keys, seeds @ weights)])
    rows, columns, values = [np.full(len(seed_indices), size)], [seed_indices], [np.ones(len(seed_indices))]
    exit_rates = np.zeros((size, *box.shape))
    for rate, change in zip(rates, propensities.changes, strict=True):
        inside = rate > 0
        for column in np.flatnonzero(change):
            after, face = states[:, column] + change[column], int(change[column] > 0)
            leaving = inside & (after > box[1, column] if face else after < box[0, column])
            exit_rates[leaving, face, column] += rate[leaving]
            inside &= ~leaving
        rows.append(np.flatnonzero(inside))
        columns.append(order[np.searchsorted(sorted_keys, keys[inside] + change[None] @ weights)])
        values.append(rate[inside])
    entries = (np.concatenate(values), (np.concatenate(rows), np.concatenate(columns)))
    graph = sparse.csr_array(entries, shape=(size + 1, size + 1))
    reached = np.sort(breadth_first_order(graph, size, return_predecessors=False))[:-1]
    propensities.validate_rates(states[reached], rates[:, reached])
    return Region(
        propensities, box, states[reached], graph[reached][:, reached], exit_rates[reached].reshape(len(reached), -1)
    )


def _hash_states(states: Array) -> tuple[Array, Array]:
    """Return random weights and the collision-free keys `states @ weights`, computed modulo 2**64."""
    rng = np.random.default_rng(0)
    while True:
        weights = rng.integers(-(2**63), 2**63, (states.shape[1],))
        if np.diff(np.sort(keys := states @ weights)).all():
            return weights, keys


def split_dependent_columns(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the indices `free` and `dependent`, and the weights of the free columns in each dependent one."""
    rank = np.linalg.matrix_rank(matrix) if matrix.size else 0
    order = linalg.qr(matrix, mode="r", pivoting=True)[1] if rank else np.arange(matrix.shape[1])
    free, dependent = order[:rank], order[rank:]
    weights = np.linalg.pinv(matrix[:, free]) @ matrix[:, dependent]
    return free, dependent, np.where(abs(weights - weights.round()) < 1e-9, weights.round(), weights)


def compute_conserved_totals(states: Array, free: Array, dependent: Array, weights: Array) -> Array:
    """Return the distinct values of the conserved totals among `states`, one row for each."""
    totals = states[:, dependent] - states[:, free] @ weights
    return totals[np.unique(totals.round(5), axis=0, return_index=True)[1]] if len(dependent) else totals[:1]


def _enumerate_lattice(changes: Array, seeds: Array, box: Array, max_count: int) -> Array:
    """Enumerate the points of `box` whose conserved totals equal those of some seed.

    The free species are added one at a time, each over the counts for which the dependent species can stay in the box.
    """
    free, dependent, weights = split_dependent_columns(changes)
    if _is_limited.get():
        max_count = min(max_count, _LIMITED_PLANAR_STATE_COUNT if len(free) <= 2 else _LIMITED_STATE_COUNT)
    offsets = compute_conserved_totals(seeds, free, dependent, weights)
    free_counts = np.zeros((len(offsets), 0), dtype=np.int64)
    spans = np.sort(box[:, free, None] * weights, axis=0)
    for index, (species, weight) in enumerate(zip(free, weights, strict=True)):
        bounds = box[:, dependent] - spans[::-1, index + 1 :].sum(axis=1)
        nonzero = weight != 0
        ends = np.sort((bounds[:, None, nonzero] - offsets[:, nonzero]) / weight[nonzero], axis=0)
        first = np.ceil(ends[0].max(axis=1, initial=box[0, species]) - 1e-4).astype(np.int64)
        last = np.floor(ends[1].min(axis=1, initial=box[1, species]) + 1e-4).astype(np.int64)
        counts = np.maximum(last - first + 1, 0)
        if (size := int(counts.sum(dtype=float))) > max_count:
            raise TooLarge(f"The master equation would need over {max_count:,} states. {TOO_MANY_STATES_HINT}")
        byte_count = 64 * size * (box.shape[1] + len(changes))
        memory.require_bytes(byte_count, f"A chain of {size:,} states", TOO_MANY_STATES_HINT)
        parent = np.repeat(np.arange(len(counts)), counts)
        value = concatenate_ranges(first, counts)
        free_counts, offsets = np.column_stack([free_counts[parent], value]), offsets[parent] + value[:, None] * weight
    states = np.column_stack([free_counts, offsets.round().astype(np.int64)])[:, np.argsort([*free, *dependent])]
    is_integral = (abs(offsets - offsets.round()) < 1e-4).all(axis=1)
    return states[is_integral & ((states >= box[0]) & (states <= box[1])).all(axis=1)]
