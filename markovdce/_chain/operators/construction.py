"""The operator of a matrix that a user supplies."""

import numpy as np

from ..._utils.arrays import Array, Block, to_dense
from ..validation import RowFormatter, get_sum_tolerance, validate_generator, validate_stochastic
from .base import Operator
from .dense import DenseGenerator, DenseMatrix, is_dense_preferred
from .sparse import SparseGenerator, SparseMatrix


def build_operator(matrix: Block, format_row: RowFormatter, continuous: bool) -> Operator:
    """Validate a transition matrix or, if `continuous`, a generator, and store a copy in the faster format."""
    if is_dense_preferred(matrix) and (array := _normalize_dense(matrix, continuous)) is not None:
        return DenseGenerator(array) if continuous else DenseMatrix(array)
    if continuous:
        return SparseGenerator(validate_generator(matrix, format_row))
    return SparseMatrix(validate_stochastic(matrix, format_row))


def _normalize_dense(matrix: Block, continuous: bool) -> Array | None:
    """Return a dense copy whose rows have exact sums, or None if `matrix` is invalid."""
    array, tolerance = np.array(to_dense(matrix), dtype=float, order="C"), get_sum_tolerance(matrix)
    if continuous:
        expected_sums = -array.diagonal()
        np.fill_diagonal(array, 0)
    if not (array.min() >= 0 and array.max() < 1e300):
        return None
    sums = array.sum(axis=1)
    if continuous:
        np.fill_diagonal(array, -sums)
        return array if (abs(sums - expected_sums) <= tolerance * sums).all() else None
    return np.divide(array, sums[:, None], out=array) if abs(sums - 1).max() <= tolerance else None
