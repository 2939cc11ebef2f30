"""Operators that store a dense matrix, for chains that are small or have few zero entries."""

from functools import cached_property

import numpy as np
from scipy import sparse

from ..._linalg.gth import MIN_DENSITY
from ..._utils.arrays import Array, Block, Sparse, drop_diagonal
from .sparse import ExplicitOperator, SparseGenerator, SparseMatrix

_MAX_SMALL_SIZE = 128


def is_dense_preferred(matrix: Block) -> bool:
    """Return whether the square `matrix` is faster to store as a dense array."""
    size = matrix.shape[0]
    if size <= _MAX_SMALL_SIZE or sparse.issparse(matrix):
        return size <= _MAX_SMALL_SIZE
    sample = matrix[:: 1 + size // _MAX_SMALL_SIZE]
    return bool(np.count_nonzero(sample) >= MIN_DENSITY * sample.size)


class DenseOperator(ExplicitOperator):
    """An operator that stores P or Q as `array`. Its sparse matrix is built on first use."""

    def __init__(self, array: Array):
        self.array, self.size = array, len(array)

    @cached_property
    def matrix(self) -> Sparse:
        return sparse.csr_array(self.array)

    @cached_property
    def rates(self) -> Sparse:
        return drop_diagonal(self.matrix)

    @cached_property
    def work(self) -> int:
        return int(np.count_nonzero(self.array)) + self.size

    @cached_property
    def is_positive(self) -> bool:  # type: ignore[override]
        return bool(self.array.all())

    def push_forward(self, distributions: Block) -> Block:
        return (self.transposed if sparse.issparse(distributions) else self.array.T) @ distributions

    def pull_back(self, functions: Block) -> Block:
        return (self.matrix if sparse.issparse(functions) else self.array) @ functions


class DenseMatrix(DenseOperator, SparseMatrix):
    """A dense transition matrix."""

    def to_float32(self) -> ExplicitOperator:
        return DenseMatrix(self.array.astype(np.float32))


class DenseGenerator(DenseOperator, SparseGenerator):
    """A dense generator."""
