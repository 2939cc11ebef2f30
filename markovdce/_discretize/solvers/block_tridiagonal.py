"""A direct solver for matrices on grids of one or two dimensions.

Ordered by lines of cells, such a matrix is block tridiagonal. Wide stencils fill most of the blocks in any elimination
order, and dense blocks run at the speed of BLAS, several times as fast as a sparse LU factorization.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import sparse

from ..._utils import memory
from ..._utils.arrays import Array
from ..grid.grid import GRID_SIZE_HINT, Grid

_MIN_BLOCK_SIZE = 48  # smaller blocks do not amortize the overhead of a call


def find_line_blocks(grid: Grid, matrix: sparse.csr_array) -> list[Array]:
    """Partition the states so that `matrix` connects only adjacent blocks, with the least work of factorization."""
    positions = [
        np.minimum(2 * row, 2 * (count - row) - 1) if axis.periodic else row  # interleaves the two halves of a circle
        for row, count, axis in zip(grid.indices, grid.active.shape, grid.axes, strict=True)
    ]
    entries = matrix.tocoo()
    partitions = [_partition_states(np.lexsort(keys), entries) for keys in (positions, positions[::-1])]
    return min(partitions, key=lambda blocks: sum(len(block) ** 3 for block in blocks))


def _partition_states(order: Array, entries: sparse.coo_array) -> list[Array]:
    ranks, max_neighbors = np.argsort(order), np.arange(len(order))
    rows, columns = ranks[entries.row], ranks[entries.col]
    np.maximum.at(max_neighbors, np.minimum(rows, columns), np.maximum(rows, columns))
    max_neighbors, ends = np.maximum.accumulate(max_neighbors), [_MIN_BLOCK_SIZE]
    while ends[-1] < len(order):
        ends.append(max(max_neighbors[ends[-1] - 1] + 1, ends[-1] + _MIN_BLOCK_SIZE))
    return np.split(order, ends[:-1])


class BlockTridiagonalSolver:
    """The block LU factorization of `matrix`. Pivoting is within each of `blocks`, which suits a shifted generator."""

    def __init__(self, matrix: sparse.csr_array, blocks: Sequence[Array]) -> None:
        from scipy.linalg import get_lapack_funcs

        getrf, getri = get_lapack_funcs(("getrf", "getri"), dtype=matrix.dtype)
        entry_count = sum(len(block) ** 2 for block in blocks)
        memory.require_bytes(
            1.25 * matrix.dtype.itemsize * entry_count, f"Solving on {matrix.shape[0]:,} cells", GRID_SIZE_HINT
        )
        self._order = np.concatenate(blocks)
        self._slices = [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, blocks)]).tolist())]
        matrix = matrix[self._order][:, self._order]
        below = [matrix[later, earlier] for earlier, later in pairwise(self._slices)]
        above = [matrix[earlier, later] for earlier, later in pairwise(self._slices)]
        self._couplings = {False: (below, above), True: ([x.T for x in above], [x.T for x in below])}
        self._inverses: list[Array] = []
        for index, rows in enumerate(self._slices):
            complement = matrix[rows, rows].toarray()
            if index:
                complement -= below[index - 1] @ self._inverses[-1] @ above[index - 1]
            factors, pivots, _ = getrf(complement.T, overwrite_a=True)
            self._inverses.append(getri(factors, pivots, lwork=64 * len(factors), overwrite_lu=True)[0].T)

    def solve_system(self, rhs: Array, transposed: bool = False) -> Array:
        """Return the solution for a vector or for each column of `rhs`."""
        (below, above), values = self._couplings[transposed], rhs[self._order]
        parts = [values[rows] for rows in self._slices]
        inverses = [inverse.T for inverse in self._inverses] if transposed else self._inverses
        for index, part in enumerate(parts):
            part[:] = inverses[index] @ (part - below[index - 1] @ parts[index - 1] if index else part)
        for index in reversed(range(len(parts) - 1)):
            parts[index] -= inverses[index] @ (above[index] @ parts[index + 1])
        result = np.empty_like(values)
        result[self._order] = values
        return result
