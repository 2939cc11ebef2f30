"""Joint histograms of variables that are stored as bit planes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...._estimators.jackknife import GROUP_COUNT
from ...._utils.arrays import Array, rank_keys
from ...base import Unsupported
from . import kernels
from .program import BLOCK_WORDS

type Column = Array | int  # the bit planes of one variable, or its label index in every trajectory

BATCH_WORDS = GROUP_COUNT * BLOCK_WORDS
MAX_CELL_COUNT = 2**14
ALL_ONES = ~np.uint64(0)
_MAX_PATTERN_BITS = 8  # with more bits, unpacking each trajectory is faster than counting each pattern
_MAX_CODE_BITS = 62


class Histogram(NamedTuple):
    """The combinations of values that occur in some columns."""

    levels: list[Array]  # for each column, its value in each row
    counts: Array  # [group, row]

    def sum_rows(self, values: Array, index: Array | int = 0, size: int = 1) -> Array:
        """Return the weighted sum of the rows of `values` for each value of `index`, indexed [group, index, column]."""
        cells = (np.reshape(index, (-1, 1)) * values.shape[1] + np.indices(values.shape)[1]).ravel()
        cell_count = size * values.shape[1]
        if len(values) * cell_count <= 2**16:
            matrix = np.zeros((len(values), cell_count))
            matrix[np.arange(len(values)).repeat(values.shape[1]), cells] = values.ravel()
            sums = self.counts @ matrix
        else:
            sums = np.array([np.bincount(cells, (row[:, None] * values).ravel(), cell_count) for row in self.counts])
        return sums.reshape(len(self.counts), size, -1)


def tabulate_columns(columns: Sequence[Column], word_count: int, group_count: int = GROUP_COUNT) -> Histogram:
    """Count the joint values of `columns` in each of `group_count` equal ranges of the trajectories."""
    offsets, planes = dict[int, int](), [np.zeros((0, word_count), dtype=np.uint64)]
    for column in columns:
        if isinstance(column, np.ndarray) and id(column) not in offsets:
            offsets[id(column)] = sum(map(len, planes))
            planes.append(column)
    stacked = np.concatenate(planes)
    if len(stacked) <= _MAX_PATTERN_BITS:
        counts = kernels.count_patterns(stacked, math.gcd(word_count // group_count, 2 * BLOCK_WORDS), group_count)
        codes = np.flatnonzero(counts.any(axis=0))
        counts = counts[:, codes]
    elif len(stacked) <= _MAX_CODE_BITS:
        codes, index = rank_keys(kernels.unpack_codes(stacked), 1 << len(stacked))
        counts = np.array([np.bincount(part, minlength=len(codes)) for part in index.reshape(group_count, -1)])
    else:
        raise Unsupported(f"it needs the joint frequencies of {len(stacked)} bits, and the limit is {_MAX_CODE_BITS}")
    levels = [
        (codes >> offsets[id(column)]) & ((1 << len(column)) - 1)
        if isinstance(column, np.ndarray)
        else np.full(len(codes), column)
        for column in columns
    ]
    return Histogram(levels, counts)


def combine_levels(levels: Sequence[Array], sizes: Sequence[int]) -> Array:
    """Return the index of each row in the product of `sizes`, in C order."""
    return np.asarray(np.ravel_multi_index(tuple(levels), tuple(sizes)))


def validate_cell_count(cell_count: int) -> None:
    if cell_count > MAX_CELL_COUNT:
        raise Unsupported(
            f"it needs a table of more than {MAX_CELL_COUNT:,} joint frequencies, whose sampling bias cannot be bounded"
        )


def match_level(planes: Array, level: int) -> Array:
    """Return the mask of the trajectories in which the variable with these `planes` has the value `level`."""
    mask = np.full(planes.shape[1], ALL_ONES)
    for bit, plane in enumerate(planes):
        mask &= plane if level >> bit & 1 else ~plane
    return mask


def pack_levels(levels: Array | int, bit_count: int, word_count: int) -> Array:
    """Return the bit planes of `levels`: one value for each trajectory, or one for all."""
    bits = (np.asarray(levels) >> np.arange(bit_count)[:, None]) & 1
    if not np.ndim(levels):
        return np.broadcast_to(bits.astype(np.uint64) * ALL_ONES, (bit_count, word_count))
    return np.packbits(bits.astype(bool), axis=1, bitorder="little").view(np.uint64)
