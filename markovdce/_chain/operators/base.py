"""The base class of transition operators, which push distributions forward and pull functions back.

A block is a dense or sparse array with one vector over the states in each column.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from ..._utils import memory
from ..._utils.arrays import (
    Array,
    Block,
    Sparse,
    drop_diagonal,
    get_entry_rows,
    iter_batches,
    sum_rows,
    to_dense,
)
from ..._utils.progress import track_progress
from ..propagation.dispatch import is_krylov_selected, propagate_continuous, propagate_discrete

_SQUARING_MAX_STATES = 4096


class ForwardOperator(Protocol):
    """What the Krylov solver of stationary distributions needs of a discrete-time operator."""

    size: int

    @property
    def has_cheap_products(self) -> bool:
        """Whether a product costs less than orthogonalizing against a Krylov basis."""

    def push_forward(self, distributions: Array, /) -> Array: ...


class EmbeddedChain[Step: ForwardOperator = Operator](NamedTuple):
    """A discrete-time chain whose stationary distributions `lift` to those of another operator.

    `project` maps a support on the states of that operator to the states of this chain.
    """

    operator: Step
    project: Callable[[Array], Array] = lambda vector: vector
    lift: Callable[[Array], Array] = lambda vector: vector


class Operator(ABC):
    """The transition matrix P of a chain or, if `continuous`, its generator Q."""

    size: int
    continuous = False
    is_explicit = False  # the matrix is stored, so graph algorithms and elimination apply
    is_positive = False  # every transition is known to have positive probability
    allow_krylov = True  # if False, long horizons are slow, but small probabilities keep their relative accuracy
    uniformization_rate = 1.0  # steps per unit time

    @abstractmethod
    def push_forward(self, distributions: Block, /) -> Block:
        """Return Pᵀ @ `distributions`."""

    @abstractmethod
    def pull_back(self, functions: Block, /) -> Block:
        """Return P @ `functions`."""

    @abstractmethod
    def get_most_probable_successors(self) -> Array:
        """Return the most probable next state of each state."""

    @property
    def work(self) -> int:
        """The approximate number of multiplications in one matrix-vector product."""
        return 32 * self.size

    @property
    def has_cheap_products(self) -> bool:
        return self.is_explicit

    @property
    def matrix_work(self) -> int:
        """The approximate number of multiplications in `to_matrix`."""
        return self.size * self.work

    @property
    def allows_squaring(self) -> bool:
        """Whether the operator is small enough for repeated squaring of its dense matrix."""
        return self.size <= _SQUARING_MAX_STATES

    def to_matrix(self) -> Sparse:
        """Return P or Q as a sparse matrix."""
        memory.require_bytes(32 * self.size**2, f"The matrix of {memory.format_count(self.size)} states")
        identity = sparse.eye_array(self.size, format="csc")
        blocks = (self.push_forward(to_dense(identity[:, batch])) for batch in iter_batches(self.size, self.work // 8))
        return sparse.vstack([sparse.csr_array(block.T) for block in blocks], "csr")

    @cached_property
    def rates(self) -> Sparse:
        """The off-diagonal entries. Long-run solvers use only these, which avoids cancellation."""
        return drop_diagonal(self.to_matrix())

    @cached_property
    def exit_rates(self) -> Array:
        """The probability or rate of leaving each state."""
        return sum_rows(self.rates)

    def materialize(self) -> Operator:
        """Return an equivalent operator, which is explicit if that is the cheapest representation."""
        return self

    def reduce_dimension(self) -> Operator:
        """Return the cheapest operator with the same nonzero eigenvalues."""
        return self

    def find_known_closed_class(self) -> Array | None:
        """Return the mask of the only closed class, if it is aperiodic and known without a search."""
        return np.ones(self.size, dtype=bool) if self.is_positive else None

    def get_jump_chain(self) -> Operator:
        """Return a discrete-time operator that visits the same states in the same order."""
        return self

    def get_embedded_chain(self) -> EmbeddedChain:
        return EmbeddedChain(self)

    def get_accelerated_chain(self) -> EmbeddedChain[ForwardOperator] | None:
        """Return an irreducible embedded chain that mixes faster than that of `get_embedded_chain`, if there is one."""
        return None

    def propagate_block(self, block: Block, duration: float, /, *, forward: bool) -> Block:
        """Push distributions `forward`, or pull functions back, over `duration`."""
        if self.continuous:
            return propagate_continuous(self, block, duration, forward)
        return propagate_discrete(self, block, int(duration), forward)

    def uses_krylov_approximation(self, block: Block, duration: float) -> bool:
        """Return whether the error of `propagate_block` may be absolute and not relative."""
        return is_krylov_selected(self, block, duration)

    def apply_steps(self, block: Block, step_count: float, forward: bool) -> Block:
        """Propagate `block` with one matrix product for each step."""
        for _ in track_progress(range(int(step_count)), "Propagating", int(step_count)):
            block = self.apply_step(block, forward)
        return block

    def apply_step(self, block: Block, forward: bool) -> Block:
        """Apply one product. A sparse block becomes dense once over 1/8 of its entries are nonzero."""
        block = self.push_forward(block) if forward else self.pull_back(block)
        return to_dense_checked(block) if sparse.issparse(block) and 8 * block.nnz > math.prod(block.shape) else block

    def compute_matrix_power(self, work: int, step_count: int) -> tuple[Operator, int] | None:
        """Return (Pᵏ, k) if Pᵏ speeds up `step_count` steps and its product costs a small multiple of `work`."""
        return None


def find_row_argmax(matrix: Sparse) -> Array:
    """Return the column of the largest entry in each row. For an empty row, return the row's index."""
    columns, rows = np.arange(matrix.shape[0]), get_entry_rows(matrix)
    row_maxima = np.zeros(matrix.shape[0])
    np.maximum.at(row_maxima, rows, matrix.data)
    is_maximum = matrix.data == row_maxima[rows]
    columns[rows[is_maximum]] = matrix.indices[is_maximum]
    return columns


def to_dense_checked(block: Block) -> Array:
    """Return `block` as a dense array. Raise TooLarge unless it and the temporaries of a product fit in memory."""
    if sparse.issparse(block):
        row_count, column_count = block.shape
        task = f"Propagating {column_count:,} outcomes from each of {row_count:,} states"
        hint = "Use a smaller target, fewer times or a shorter history."
        memory.require_bytes(32 * row_count * column_count, task, hint)
    return to_dense(block)
