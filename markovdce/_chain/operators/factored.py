"""The transition operator of mechanisms with synchronous updates."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from ..._core.state_space import align_axes
from ..._utils import memory
from ..._utils.arrays import Array, Block, Sparse, build_indicator
from ..mechanisms.tables import UpdateRule, get_sampling_order, has_instantaneous_parents
from .base import EmbeddedChain, Operator, to_dense_checked
from .contraction import Contraction
from .deterministic_map import DeterministicMap, ImageOperator, compute_flat_index
from .sparse import SparseMatrix

_SPARSE_MAX_SUCCESSORS = 16  # mean successors per state up to which a sparse matrix is cheapest
_SMALL_MATRIX_ENTRIES = 2**12
_WORKING_VECTORS = 6


class FactoredOperator(Operator):
    """A synchronous step in which each axis is drawn from its table. It need not build the transition matrix."""

    def __init__(self, rules: Sequence[UpdateRule]):
        self.rules = rules
        self.shape = [rule.size for rule in rules]
        self.size = math.prod(self.shape)

    @cached_property
    def is_positive(self) -> bool:  # type: ignore[override]
        return all(rule.table.all() for rule in self.rules)

    @cached_property
    def _entry_count(self) -> int:
        """An estimate of the number of nonzero entries in the transition matrix."""
        logs = (math.log2(np.count_nonzero(rule.table) * rule.size / rule.table.size) for rule in self.rules)
        exponent, fraction = divmod(sum(logs), 1)
        return int(self.size * 2 ** int(exponent) * round(1024 * 2**fraction)) // 1024

    @cached_property
    def _implementation(self) -> Operator | DeterministicMap | Contraction:
        _require_vector_memory(self.size, _WORKING_VECTORS, "Propagating")
        if self._entry_count <= max(_SPARSE_MAX_SUCCESSORS * self.size, _SMALL_MATRIX_ENTRIES):
            return SparseMatrix(self.to_matrix())
        mapping = None if has_instantaneous_parents(self.rules) else DeterministicMap(self.rules)
        if mapping is not None and mapping.image_size <= 4 * self.size:
            return mapping
        contraction = Contraction(self.rules)
        return SparseMatrix(self.to_matrix()) if self._entry_count < contraction.work else contraction

    def push_forward(self, distributions: Block) -> Block:
        return self._implementation.push_forward(self._convert_block(distributions))

    def pull_back(self, functions: Block) -> Block:
        return self._implementation.pull_back(self._convert_block(functions))

    def _convert_block(self, block: Block) -> Block:
        return block if isinstance(self._implementation, Operator) else to_dense_checked(block)

    def find_known_closed_class(self) -> Array | None:
        supports = [(rule.table > 0).reshape(-1, rule.size) for rule in self.rules]
        if any((rows != rows[0]).any() for rows in supports):
            return None
        return reduce(lambda inner, rows: np.outer(rows[0], inner).ravel(), supports[::-1], np.ones(1, dtype=bool))

    def reduce_dimension(self) -> Operator:
        return self._reduced_operator

    @cached_property
    def _reduced_operator(self) -> Operator:
        if isinstance(self._implementation, DeterministicMap):
            return ImageOperator(self._implementation, self.is_positive)
        return self.materialize()

    def materialize(self) -> Operator:
        return self._implementation if isinstance(self._implementation, Operator) else self

    def get_embedded_chain(self) -> EmbeddedChain:
        return EmbeddedChain(self) if self._reduced_operator is self else self._reduced_operator.get_embedded_chain()

    @property
    def matrix_work(self) -> int:
        return 16 * self._entry_count

    def get_most_probable_successors(self) -> Array:
        n = len(self.rules)
        values = [align_axes(np.arange(length), [axis], self.shape) for axis, length in enumerate(self.shape)] * 2
        for axis in get_sampling_order(self.rules):
            parents, table = self.rules[axis].parents, self.rules[axis].table
            values[n + axis] = table.argmax(axis=-1)[tuple(values[parent] for parent in parents)]
        return compute_flat_index(values[n:], self.shape, self.shape)

    def to_matrix(self) -> Sparse:
        memory.require_bytes(
            64 * self._entry_count,
            f"The matrix of these mechanisms, with {memory.format_count(self._entry_count)} entries,",
            "Distributions and effects do not need it.",
        )
        if self._entry_count == self.size:
            return build_indicator(self.get_most_probable_successors(), self.size)
        n = len(self.rules)
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(n)]
        origin, successor, weight = np.arange(self.size), np.zeros(self.size, dtype=int), np.ones(self.size)
        for axis in get_sampling_order(self.rules):
            parents, table = self.rules[axis].parents, self.rules[axis].table
            row = np.zeros_like(origin)
            for parent in parents:
                length = self.shape[parent % n]
                row = row * length + (origin if parent < n else successor) // strides[parent % n] % length
            options = sparse.csr_array(table.reshape(-1, self.shape[axis]))[row]
            counts = np.diff(options.indptr)
            origin, successor, weight = origin.repeat(counts), successor.repeat(counts), weight.repeat(counts)
            successor += options.indices * np.int64(strides[axis])
            weight *= options.data
        return sparse.csr_array((weight, (origin, successor)), shape=(self.size, self.size))


def _require_vector_memory(size: int, vector_count: int, task: str) -> None:
    memory.require_bytes(8 * vector_count * size, f"{task} on {memory.format_count(size)} states")
