"""Small operations on dense and sparse arrays. SciPy is imported on first use, as Bayesian networks do not need it."""

import math
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from scipy import sparse

type Array = NDArray[Any]
type Sparse = sparse.csr_array
type Block = Any  # an Array or a Sparse

type MatrixLike = ArrayLike | sparse.sparray | sparse.spmatrix

_BLOCK_ENTRIES = 2**22


def to_dense(block: Block) -> Array:
    """Return `block` as a dense array."""
    return block.toarray() if hasattr(block, "toarray") else block


def make_read_only(array: Array) -> Array:
    """Mark `array` as read-only in place, and return it."""
    array.flags.writeable = False
    return array


def get_entry_rows(matrix: Sparse) -> Array:
    """Return the row index of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0], dtype=matrix.indices.dtype), np.diff(matrix.indptr))


def replace_entries(matrix: Sparse, entries: Array) -> Sparse:
    """Return a matrix with the sparsity pattern of `matrix` and the values `entries`."""
    from scipy import sparse

    return sparse.csr_array((entries, matrix.indices, matrix.indptr), shape=matrix.shape)


def slice_rows(matrix: Sparse, rows: slice) -> Sparse:
    """Return consecutive rows of `matrix` without copying their entries."""
    from scipy import sparse

    starts = matrix.indptr[rows.start : rows.stop + 1]
    submatrix = sparse.csr_array((len(starts) - 1, matrix.shape[1]), dtype=matrix.dtype)
    entries = slice(starts[0], starts[-1])
    submatrix.data, submatrix.indices, submatrix.indptr = (
        matrix.data[entries],
        matrix.indices[entries],
        starts - starts[0],
    )
    return submatrix


def sum_rows(matrix: Sparse) -> Array:
    """Return the sum of each row."""
    return matrix @ np.ones(matrix.shape[1])


def scale_rows(matrix: Sparse, factors: Array) -> Sparse:
    """Return `matrix` with row i multiplied by `factors[i]`."""
    entries = np.repeat(factors, np.diff(matrix.indptr))
    entries *= matrix.data
    return replace_entries(matrix, entries)


def drop_diagonal(matrix: Sparse) -> Sparse:
    """Return a copy of `matrix` without its diagonal entries."""
    result = matrix.copy()
    result.data[get_entry_rows(matrix) == matrix.indices] = 0
    result.eliminate_zeros()
    return result


def build_indicator(groups: Array, count: int, weights: Array | None = None) -> Sparse:
    """Return the matrix of `count` columns whose row i has one entry, 1 or `weights[i]`, in column `groups[i]`."""
    from scipy import sparse

    entries = np.ones(len(groups)) if weights is None else weights
    return sparse.csr_array((entries, groups, np.arange(len(groups) + 1)), shape=(len(groups), count))


def concatenate_ranges(starts: Array, counts: Array) -> Array:
    """Concatenate `arange(starts[k], starts[k] + counts[k])` over all k."""
    return np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)


def rank_keys(keys: Array, bound: int) -> tuple[Array, Array]:
    """Return the sorted distinct `keys`, which are below `bound`, and the rank of each key among them."""
    if bound > 8 * len(keys):
        return np.unique(keys, return_inverse=True)
    seen = np.zeros(bound, dtype=bool)
    seen[keys] = True
    distinct, rank = np.flatnonzero(seen), np.empty(bound, dtype=np.result_type(keys, np.int32))
    rank[distinct] = np.arange(len(distinct))
    return distinct, rank[keys]


def iter_batches(vector_count: int, length: int) -> Iterator[slice]:
    """Split `vector_count` vectors of size `length` into slices that keep temporary arrays small."""
    step = max(1, _BLOCK_ENTRIES // length)
    return (slice(start, start + step) for start in range(0, vector_count, step))


def sum_to_axes(tensor: Array, keep: Collection[int]) -> Array:
    """Sum over all axes except `keep`. The summed axes remain, with length 1.

    `numpy.sum` is slow over many short axes, so each run of adjacent summed axes is one matrix product.
    """
    shape = tensor.shape
    long_axes = (axis for axis, length in enumerate(shape) if length > 1)
    runs = [
        (math.prod([shape[axis] for axis in axes]), is_retained)
        for is_retained, axes in groupby(long_axes, keep.__contains__)
    ]
    lengths = [length for length, _ in runs]
    for length, run in sorted(((n, run) for run, (n, is_retained) in enumerate(runs) if not is_retained), reverse=True):
        after, ones = math.prod(lengths[run + 1 :]), np.ones(length)
        tensor = tensor.reshape(-1, length) @ ones if after == 1 else ones @ tensor.reshape(-1, length, after)
        lengths[run] = 1
    return tensor.reshape([length if axis in keep else 1 for axis, length in enumerate(shape)])


def compute_marginals(block: Array, lengths: tuple[int, ...]) -> Array:
    """Return the concatenated one-axis marginals of each row of `block`, a flattened array of shape `lengths`."""
    if len(lengths) == 1:
        return block
    if block.shape[1] <= 256:
        return block @ _build_one_hot(lengths)
    first, second = lengths[: len(lengths) // 2], lengths[len(lengths) // 2 :]
    cube = block.reshape(len(block), math.prod(first), -1)
    over_second, over_first = cube @ np.ones(cube.shape[2]), np.ones(cube.shape[1]) @ cube
    return np.hstack([compute_marginals(over_second, first), compute_marginals(over_first, second)])


@lru_cache
def _build_one_hot(lengths: tuple[int, ...]) -> Array:
    digits = np.unravel_index(np.arange(math.prod(lengths)), lengths)
    return np.hstack([np.eye(length)[digit] for length, digit in zip(lengths, digits, strict=True)])
