"""A stationary chain as a hidden Markov model, whose observation is a function of the state."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ..._utils import memory
from ..._utils.arrays import Array, Block, Sparse, build_indicator, get_entry_rows, rank_keys, sum_rows
from ..protocols import Chain

type Divergence = Callable[[Array, Array], Array]  # its terms; homogeneous of degree 1 and jointly convex


@dataclass(frozen=True, eq=False)
class ObservedChain:
    """The states of positive stationary probability, sorted by class. A class has the states of one observation."""

    transitions: Sparse  # the transition matrix, or the off-diagonal rates
    continuous: bool
    stationary: Array
    classes: Array
    class_count: int
    predictions: Array  # [state, outcome]: probabilities or jump rates
    original_states: Array

    @classmethod
    def from_chain(
        cls, chain: Chain, stationary: Array, classes: Array, class_count: int, predictions: Array
    ) -> ObservedChain:
        """Restrict `chain`, and the arrays over its states, to the support of `stationary`."""
        support = np.flatnonzero(stationary)
        states = support[np.argsort(classes[support], kind="stable")]
        matrix = chain.operator.rates if chain.continuous else chain.operator.to_matrix()
        transitions = sparse.csr_array(matrix[states][:, states])
        transitions.sort_indices()
        arrays = stationary[states], classes[states], class_count, predictions[states], states
        return cls(transitions, chain.continuous, *arrays)

    @cached_property
    def offsets(self) -> Array:
        """The first state of each class, and the state count."""
        return np.searchsorted(self.classes, np.arange(self.class_count + 1))

    @cached_property
    def slots(self) -> Array:
        """The index of each state within its class."""
        return np.arange(len(self.classes)) - self.offsets[self.classes]

    @property
    def width(self) -> int:
        """The size of the largest class."""
        return int(self.slots.max()) + 1

    @cached_property
    def exit_rates(self) -> Array:
        return sum_rows(self.transitions)

    def get_states(self, class_index: int) -> slice:
        return slice(*self.offsets[class_index : class_index + 2])

    def compute_class_means(self, values: Array) -> Array:
        """Return for each state the stationary mean of the rows of `values` over its class."""
        weights = self.stationary / np.bincount(self.classes, self.stationary)[self.classes]
        return (build_indicator(self.classes, self.class_count, weights).T @ values)[self.classes]

    def compute_entry_rates(self) -> Array:
        """Return the stationary rate of jumps into each state from other classes."""
        rows, columns = get_entry_rows(self.transitions), self.transitions.indices
        flows = self.stationary[rows] * self.transitions.data * (self.classes[rows] != self.classes[columns])
        return np.bincount(columns, flows, len(self.classes))


def compress_outcomes(predictions: Block, classes: Array) -> Array:
    """Return `predictions` as a dense array in which each class has only the outcomes that are possible in it."""
    matrix = sparse.csr_array(predictions)
    matrix.eliminate_zeros()
    rows, outcome_count = get_entry_rows(matrix), matrix.shape[1]
    key_count = (int(classes.max()) + 1) * outcome_count
    keys, ranks = rank_keys(classes[rows].astype(np.int64) * outcome_count + matrix.indices, key_count)
    columns = (np.arange(len(keys)) - np.searchsorted(keys, keys - keys % outcome_count))[ranks]
    shape = len(classes), int(columns.max(initial=0)) + 1
    memory.require_bytes(64 * shape[0] * shape[1], "The predictions from all states", "Use a smaller target.")
    result = np.zeros(shape)
    result[rows, columns] = matrix.data
    return result
