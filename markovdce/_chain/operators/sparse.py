"""Operators that store a sparse transition matrix or generator."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from ..._utils import memory
from ..._utils.arrays import (
    Array,
    Block,
    Sparse,
    replace_entries,
    scale_rows,
    slice_rows,
    sum_rows,
)
from ..communicating_classes import find_closed_classes
from ..propagation.uniformization import apply_poisson_steps
from .base import EmbeddedChain, Operator, find_row_argmax

_THREADING_MIN_WORK = 2**21  # multiplications above which a second thread is faster


class ExplicitOperator(Operator):
    """An operator that stores its matrix."""

    is_explicit = True

    def __init__(self, matrix: Sparse):
        self.matrix, self.size = matrix, matrix.shape[0]

    @cached_property
    def transposed(self) -> Sparse:
        return self.matrix.T

    def push_forward(self, distributions: Block) -> Block:
        if distributions.ndim > 1 or self.work < _THREADING_MIN_WORK:
            return self.transposed @ distributions
        return np.add(*self._multiply_in_two_threads(lambda half, rows: half.T @ distributions[rows]))

    def pull_back(self, functions: Block) -> Block:
        if functions.ndim > 1 or self.work < _THREADING_MIN_WORK:
            return self.matrix @ functions
        return np.concatenate(self._multiply_in_two_threads(lambda half, _: half @ functions))

    def _multiply_in_two_threads(self, multiply: Callable[[Sparse, slice], Array]) -> tuple[Array, Array]:
        first, second = self._halves
        with ThreadPoolExecutor(1) as pool:
            second_product = pool.submit(multiply, *second)
            return multiply(*first), second_product.result()

    @cached_property
    def _halves(self) -> list[tuple[Sparse, slice]]:
        middle = int(np.searchsorted(self.matrix.indptr, self.matrix.nnz // 2))
        return [(slice_rows(self.matrix, rows), rows) for rows in (slice(0, middle), slice(middle, self.size))]

    @property
    def work(self) -> int:
        return self.matrix.nnz + self.size

    @property
    def matrix_work(self) -> int:
        return 0

    def to_matrix(self) -> Sparse:
        return self.matrix

    def to_float32(self) -> ExplicitOperator:
        """Return a copy in single precision, which halves the memory traffic of a product."""
        return SparseMatrix(replace_entries(self.matrix, self.matrix.data.astype(np.float32)))

    def get_most_probable_successors(self) -> Array:
        return find_row_argmax(self.rates)

    def get_jump_chain(self) -> Operator:
        return self._jump_chain

    @cached_property
    def _jump_chain(self) -> Operator:
        absorbing = self.exit_rates == 0
        matrix = scale_rows(self.rates, 1 / (self.exit_rates + absorbing))
        return SparseMatrix(matrix + sparse.diags_array(absorbing * 1.0, format="csr") if absorbing.any() else matrix)

    def get_embedded_chain(self) -> EmbeddedChain:
        rates = self.exit_rates
        return EmbeddedChain(self._jump_chain, lift=lambda visits: visits / np.where(rates > 0, rates, 1))


class SparseMatrix(ExplicitOperator):
    """A sparse transition matrix."""

    def compute_matrix_power(self, work: int, step_count: int) -> tuple[Operator, int] | None:
        """Square the matrix if that adds no entries, or raise it to its period, which would stall Krylov steps."""
        matrix = self.matrix
        if (square := _multiply_within_budget(matrix, matrix, 5 * work)) is not None and (
            square.nnz <= matrix.nnz or matrix.diagonal().mean() < 0.01  # with few self-loops, the period is nearly 2
        ):
            return SparseMatrix(square), 2
        if not 1 < (period := math.lcm(*map(int, find_closed_classes(self).periods))) < step_count:
            return None
        power = matrix
        for bit in bin(period)[3:]:
            for factor in (power, matrix)[: 1 + int(bit)]:
                if (power := _multiply_within_budget(power, factor, 50 * work)) is None:
                    return None
        return SparseMatrix(power), period


class SparseGenerator(ExplicitOperator):
    """A sparse generator, constructed from its off-diagonal rates."""

    continuous = True

    def __init__(self, rates: Sparse):
        self.rates, self.size = rates, rates.shape[0]

    @cached_property
    def matrix(self) -> Sparse:
        return self.rates - sparse.diags_array(self.exit_rates, format="csr")

    @cached_property
    def uniformization_rate(self) -> float:  # type: ignore[override]
        return float(self.exit_rates.max())

    @cached_property
    def _uniformized_chain(self) -> Operator:
        """The transition matrix I + Q / `uniformization_rate`."""
        self_loops = sparse.diags_array(self.uniformization_rate - self.exit_rates, format="csr")
        return SparseMatrix((self.rates + self_loops) / self.uniformization_rate)

    def apply_steps(self, block: Block, step_count: float, forward: bool) -> Block:
        """Sum uniformized steps with Poisson weights. Nothing is subtracted, so the error is relative."""
        chain = self._uniformized_chain
        matrix = chain.to_matrix() if forward else chain.to_matrix().T
        return apply_poisson_steps(partial(chain.apply_step, forward=forward), block, step_count, matrix)


def _multiply_within_budget(first: Sparse, second: Sparse, max_entries: int) -> Sparse | None:
    """Return the product of two stochastic matrices, or None if it could have `max_entries` entries or more."""
    term_count = int(np.diff(second.indptr)[first.indices].sum())
    if term_count > max(4 * max_entries, 10**8) or not memory.can_allocate(32 * term_count):
        return None
    stride = 1 + first.shape[0] // 256
    if term_count > 2 * max_entries and stride > 1 and stride * (first[::stride] @ second).nnz > 2 * max_entries:
        return None  # estimated from a sample of the rows
    product = first @ second
    return scale_rows(product, 1 / sum_rows(product)) if product.nnz < max_entries else None
