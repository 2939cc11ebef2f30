"""The generator of mechanisms with asynchronous updates. Its matrix is built on first use."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from ..._core.state_space import align_axes
from ..._utils import memory
from ..._utils.arrays import Array, Sparse
from ..mechanisms.tables import UpdateRule
from .base import EmbeddedChain, ForwardOperator
from .hypercube_sweeps import HypercubeSweeps
from .sparse import SparseGenerator

_SWEEP_BIT_COUNTS = range(14, 33)  # with fewer variables, the matrix is faster than importing numba


class AsynchronousGenerator(SparseGenerator):
    """The generator in which each axis is redrawn from its table at its rate."""

    def __init__(self, rules: Sequence[UpdateRule]):
        self.rules, self.shape = rules, [rule.size for rule in rules]
        self.size = math.prod(self.shape)
        self._require_memory(6)

    def _require_memory(self, vector_count: int) -> None:
        task = f"The generator of asynchronous updates on {memory.format_count(self.size)} states"
        memory.require_bytes(8 * vector_count * self.size, task)

    def _get_values(self, axis: int) -> Array:
        return align_axes(np.arange(self.shape[axis]), [axis], self.shape)

    def get_jump_rates(self, axis: int, next_values: Array) -> Array:
        """Return the rate at which `axis` is redrawn as `next_values`. Both broadcast against `shape`."""
        rule = self.rules[axis]
        return rule.rate * rule.table[(*map(self._get_values, rule.parents), next_values)]

    def _list_jumps(self) -> list[tuple[int, Array]]:
        """Return the axis and the next values of each kind of jump."""
        sizes = enumerate(self.shape)
        return [(axis, (self._get_values(axis) + shift) % size) for axis, size in sizes for shift in range(1, size)]

    def compute_rate_response(self, axis: int) -> Array:
        """Return the time derivative of the distribution of `axis` from each state, indexed [value, axes...]."""
        values, current = np.arange(self.shape[axis]).reshape(-1, *[1] * len(self.shape)), self._get_values(axis)
        rates = self.get_jump_rates(axis, values) * (values != current)
        return rates - rates.sum(axis=0) * (values == current)

    @cached_property
    def exit_rates(self) -> Array:
        total = np.zeros(self.shape)
        for axis, next_values in self._list_jumps():
            total += self.get_jump_rates(axis, next_values)
        return total.ravel()

    @cached_property
    def rates(self) -> Sparse:
        jumps, shape, size = self._list_jumps(), self.shape, self.size
        self._require_memory(6 * (len(jumps) + 1))
        dtype = np.int32 if size * len(jumps) < 2**31 else np.int64
        successors, rates = np.empty((len(jumps), *shape), dtype=dtype), np.empty((len(jumps), *shape))
        states = np.arange(size, dtype=dtype).reshape(shape)
        for index, (axis, next_values) in enumerate(jumps):
            successors[index] = states + (next_values - self._get_values(axis)) * math.prod(shape[axis + 1 :])
            rates[index] = self.get_jump_rates(axis, next_values)
        entries = (array.reshape(len(jumps), size).T.ravel() for array in (rates, successors))
        matrix = sparse.csr_array((*entries, np.arange(size + 1, dtype=dtype) * len(jumps)), shape=(size, size))
        matrix.eliminate_zeros()
        matrix.sort_indices()
        return matrix

    def find_known_closed_class(self) -> Array | None:
        return np.ones(self.size, dtype=bool) if all(rule.table.all() for rule in self.rules) else None

    def get_accelerated_chain(self) -> EmbeddedChain[ForwardOperator] | None:
        if set(self.shape) != {2} or len(self.shape) not in _SWEEP_BIT_COUNTS:
            return None
        flip_rates = [self.get_jump_rates(*jump) for jump in self._list_jumps()]
        if not all(rates.all() and len(np.unique(rates)) <= 2 for rates in flip_rates):
            return None
        self._require_memory(24)
        return HypercubeSweeps(flip_rates, self.exit_rates).get_embedded_chain()
