"""Contingency tables of symbols and their conditional mutual information."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._core.entropy import compute_conditional_information, compute_entropy_terms, compute_grouped_information
from ..._utils.arrays import Array, Sparse
from ..._utils.jit import compile_kernel
from .binning import JIT_MIN_ROWS, Encoded, combine_codes, downcast_codes, renumber_codes

_CACHE_CELL_COUNT = 2**15
_LARGE_TABLE_SIZE = 2**20
_JIT_MIN_TOTAL_COUNT = 40_000_000
_MAX_DENSE_SYMBOL_COUNT = 256
_total_count = 0


class JointCodes(NamedTuple):
    """The outcome and the condition of each window, encoded as outcome × `condition_size` + condition."""

    encoded: Encoded
    condition_size: int

    @classmethod
    def from_codes(cls, outcome: Encoded, condition: Encoded) -> JointCodes:
        return cls(combine_codes([outcome, condition], 2**62), condition.size)

    def select_windows(self, windows: Array) -> JointCodes:
        return JointCodes(Encoded(self.encoded.codes.take(windows), self.encoded.size), self.condition_size)


def get_max_table_size(window_count: int) -> int:
    """Return the cell count up to which a dense table is no more expensive than a sparse one."""
    return max(8 * window_count, 4096)


def count_tables(source: Encoded, cells: Encoded, bounds: Array, offsets: Array) -> Array:
    """Return the contingency tables `counts[surrogate, source, cell]`.

    Group g contains the windows from `bounds[g]` to `bounds[g + 1]`. Its window i is paired with entry
    i + `offsets[surrogate, g]` of `source`.
    """
    shape, window_count = (len(offsets), source.size * cells.size), len(cells.codes)
    if not _should_compile(len(offsets) * window_count):
        keys = _gather_source(source.codes, bounds, offsets) * np.intp(cells.size) + cells.codes
        keys += shape[1] * np.arange(shape[0])[:, None]
        return np.bincount(keys.ravel(), minlength=shape[0] * shape[1]).reshape(-1, source.size, cells.size)
    if len(offsets) > 2 and source.size**3 * cells.size <= min(_CACHE_CELL_COUNT, window_count // 2):
        counts = np.zeros((len(offsets), source.size, cells.size), dtype=np.uint32)
        compile_kernel(_count_table_triples_kernel)(source.codes, cells.codes, bounds, offsets, counts)
        return counts
    # Try uint8 for a large table, to use a quarter of the memory. A wrong total reveals an overflow.
    for dtype in (np.uint8, np.uint32) if shape[1] > max(_LARGE_TABLE_SIZE, window_count // 4) else (np.uint32,):
        counts = np.zeros(shape, dtype=dtype)
        compile_kernel(_count_tables_kernel)(source.codes, cells.codes, np.uint64(cells.size), bounds, offsets, counts)
        if dtype is np.uint32 or (counts.sum(axis=1, dtype=np.uint32) == window_count).all():
            break
    return counts.reshape(-1, source.size, cells.size)


def _should_compile(count: int) -> bool:
    """Return whether to use numba: true once NumPy has counted for about as long as importing numba takes."""
    global _total_count
    _total_count += count
    return _total_count > _JIT_MIN_TOTAL_COUNT or count > JIT_MIN_ROWS


def _gather_source(source: Array, bounds: Array, offsets: Array) -> Array:
    return source[np.repeat(offsets, np.diff(bounds), axis=-1) + np.arange(bounds[-1])]


def _count_tables_kernel(source: Array, cells: Array, width: int, bounds: Array, offsets: Array, counts: Array) -> None:
    for surrogate in range(len(offsets)):
        table = counts[surrogate]
        for group in range(len(bounds) - 1):
            offset = offsets[surrogate, group]
            for window in range(bounds[group], bounds[group + 1]):
                # Unsigned indices avoid numba's checks for negative indices.
                symbol, cell = source[np.uint64(window + offset)], cells[np.uint64(window)]
                table[np.uint64(symbol) * width + np.uint64(cell)] += 1


def _count_table_triples_kernel(source: Array, cells: Array, bounds: Array, offsets: Array, counts: Array) -> None:
    """Count three surrogates in one joint table and marginalize it, because increments dominate the cost."""
    surrogate_count, size, width = counts.shape
    joint, keys = np.empty(size**3 * width, dtype=np.uint32), np.empty(len(cells), dtype=np.uint16)
    radix, stride = np.uint16(size), np.uint16(width)
    for start in range(0, surrogate_count, 3):
        first = min(start, surrogate_count - 3)
        for group in range(len(bounds) - 1):
            low = np.uint64(bounds[group])
            a = np.uint64(bounds[group] + offsets[first, group])
            b = np.uint64(bounds[group] + offsets[first + 1, group])
            c = np.uint64(bounds[group] + offsets[first + 2, group])
            for i in range(np.uint64(bounds[group + 1] - bounds[group])):
                symbols = (source[a + i] * radix + source[b + i]) * radix + source[c + i]
                keys[low + i] = symbols * stride + cells[low + i]
        joint[:] = 0
        for key in keys:
            joint[key] += 1
        counts[first : first + 3] = 0
        for row in range(size**3):
            row_counts = joint[row * width : (row + 1) * width]
            for member in range(3):
                marginal = counts[first + member, row // size ** (2 - member) % size]
                for cell in range(width):
                    marginal[cell] += row_counts[cell]


def _make_identity_offsets(window_count: int) -> tuple[Array, Array]:
    return np.array([0, window_count]), np.zeros((1, 1), dtype=np.intp)


def count_pairs(first: Encoded, second: Encoded) -> Sparse:
    """Return the number of occurrences of each pair of symbols."""
    window_count = len(first.codes)
    if first.size * second.size <= get_max_table_size(window_count) // 8:
        return sparse.csr_array(count_tables(first, second, *_make_identity_offsets(window_count))[0])
    shape = first.size, second.size
    if not _should_compile(10 * window_count):
        return sparse.csr_array((np.ones(window_count), (first.codes, second.codes)), shape=shape)
    index_dtype = np.int32 if max(window_count, *shape) < 2**31 else np.int64
    starts, columns = np.zeros(first.size + 1, index_dtype), np.empty(window_count, index_dtype)
    counts = np.empty(window_count)
    compile_kernel(_count_pairs_kernel)(first.codes, second.codes, second.size, starts, columns, counts)
    matrix = sparse.csr_array((counts[: starts[-1]].copy(), columns[: starts[-1]].copy(), starts), shape=shape)
    matrix.sort_indices()
    return matrix


def _count_pairs_kernel(first: Array, second: Array, width: int, starts: Array, columns: Array, counts: Array) -> None:
    """Fill CSR arrays without a comparison sort: bucket the pairs by row, then count within each row."""
    for row in first:
        starts[np.uint64(row) + np.uint64(1)] += 1
    ends = np.cumsum(starts[:-1]).astype(starts.dtype)
    for pair in range(len(first)):
        row = np.uint64(first[pair])
        columns[np.uint64(ends[row])] = second[pair]
        ends[row] += 1
    row_counts, entry_count, begin = np.zeros(width, dtype=np.uint32), 0, 0
    for row in range(len(ends)):
        for column in columns[begin : ends[row]]:
            columns[np.uint64(entry_count)] = column
            entry_count += row_counts[np.uint64(column)] == 0
            row_counts[np.uint64(column)] += 1
        for entry in range(starts[row], entry_count):
            counts[entry], row_counts[columns[entry]] = row_counts[columns[entry]], 0
        starts[row + 1], begin = entry_count, ends[row]


def compute_observed_information(source: Encoded, cells: JointCodes) -> tuple[float, int]:
    """Return I(outcome; source | condition) and the number of occupied cells."""
    window_count = len(source.codes)
    if source.size * cells.encoded.size > get_max_table_size(window_count):
        return compute_sparse_information(source, cells)
    counts = count_tables(source, cells.encoded, *_make_identity_offsets(window_count))
    information = _compute_table_information(counts, cells.condition_size)[0] / window_count
    return float(information), int(np.count_nonzero(counts))


def compute_local_information(source: Encoded, cells: JointCodes) -> Array:
    """Return ln p(outcome | source, condition) − ln p(outcome | condition) for each window."""
    condition = downcast_codes(cells.encoded.codes.astype(np.intp) % cells.condition_size, cells.condition_size)

    def compute_log_counts(*parts: Encoded) -> Array:
        codes = combine_codes(parts, len(source.codes)).codes
        return np.log(np.bincount(codes)[codes])

    given_source = compute_log_counts(source, cells.encoded) - compute_log_counts(source, condition)
    return given_source - compute_log_counts(cells.encoded) + compute_log_counts(condition)


def compute_maximal_correlation(encoded: Encoded, lag: int) -> float:
    """Return the largest correlation between a function of the symbol and one of the symbol `lag` windows later."""
    if encoded.size > _MAX_DENSE_SYMBOL_COUNT or lag >= len(encoded.codes):
        return 1.0
    counts = count_pairs(Encoded(encoded.codes[:-lag], encoded.size), Encoded(encoded.codes[lag:], encoded.size))
    table = counts.toarray().astype(float)
    table /= np.sqrt(np.maximum(np.outer(table.sum(axis=1), table.sum(axis=0)), 1))
    return float(np.linalg.svd(table, compute_uv=False)[1:].max(initial=0))


def compute_reference_information(source: Encoded, cells: JointCodes) -> float:
    """Return the information of the unpermuted windows, with the same rounding as their surrogates."""
    return float(compute_surrogate_information(source, cells, *_make_identity_offsets(len(source.codes)))[0])


def compute_surrogate_information(source: Encoded, cells: JointCodes, bounds: Array, offsets: Array) -> Array:
    """Return I(outcome; source | condition) for each row of `offsets`, as defined in `count_tables`."""
    window_count = len(cells.encoded.codes)
    if source.size * cells.encoded.size > get_max_table_size(window_count):
        permuted = (Encoded(_gather_source(source.codes, bounds, row), source.size) for row in offsets)
        return np.array([compute_sparse_information(surrogate, cells)[0] for surrogate in permuted])
    counts = count_tables(source, cells.encoded, bounds, offsets)
    if counts[0].size > _LARGE_TABLE_SIZE or window_count > _LARGE_TABLE_SIZE:
        return _compute_table_information(counts, cells.condition_size) / window_count
    return _compute_information_by_lookup(counts.reshape(*counts.shape[:2], -1, cells.condition_size)) / window_count


def compute_sparse_information(source: Encoded, cells: JointCodes, weights: Array | None = None) -> tuple[float, int]:
    """Return the information and the occupied cell count from a sparse table, with optional `weights`."""
    outcome, condition = np.divmod(cells.encoded.codes, cells.condition_size)
    predictor = renumber_codes(combine_codes([downcast_codes(condition, cells.condition_size), source], 2**62))
    condition_by_predictor = np.empty(predictor.size, dtype=np.intp)
    condition_by_predictor[predictor.codes] = condition
    weights = np.ones(len(condition)) if weights is None else weights
    joint = sparse.csr_array((weights, (predictor.codes, outcome)))
    return compute_grouped_information(joint, joint.sum(axis=1), condition_by_predictor) / weights.sum(), joint.nnz


def _compute_table_information(counts: Array, condition_size: int) -> Array:
    """Return each table's information times its total count, computed in cache-sized blocks."""
    joint = counts.reshape(*counts.shape[:2], -1, condition_size)
    if counts[0].size > _LARGE_TABLE_SIZE:
        return np.array([_compute_information_by_multiplicity(table) for table in joint])
    cells_per_condition = joint.shape[1] * joint.shape[2]
    condition_batch_size = max(_CACHE_CELL_COUNT // cells_per_condition, 1)
    table_batch_size = max(_CACHE_CELL_COUNT // (cells_per_condition * condition_size), 1)
    totals = np.zeros(len(joint))
    for first in range(0, len(joint), table_batch_size):
        for start in range(0, condition_size, condition_batch_size):
            block = joint[first : first + table_batch_size, ..., start : start + condition_batch_size].astype(float)
            marginal = block.sum(axis=2, keepdims=True)
            totals[first : first + table_batch_size] += compute_conditional_information(block, marginal)
    return totals


def _compute_information_by_lookup(joint: Array) -> Array:
    """Return information times total count for tables with equal outcome marginals, using tabulated logarithms."""
    outcome_counts, source_counts = np.einsum("soh->oh", joint[0]), np.einsum("tsoh->tsh", joint)
    condition_counts = np.einsum("oh->h", outcome_counts)
    terms = _tabulate_surprisals(1 << int(condition_counts.max()).bit_length())
    source_terms = terms.take(source_counts).sum(axis=(1, 2)) - terms.take(joint).sum(axis=(1, 2, 3))
    return np.maximum(source_terms + (terms.take(outcome_counts).sum() - terms.take(condition_counts).sum()), 0)


@lru_cache(maxsize=4)
def _tabulate_surprisals(count: int) -> Array:
    return compute_entropy_terms(np.arange(float(count)))


def _compute_information_by_multiplicity(joint: Array) -> float:
    """Return information times total count for a large table, with one logarithm for each distinct count.

    The four entropies are combined as integer multiplicities, so equal terms cancel exactly.
    """
    is_uint8 = joint.dtype == np.uint8
    dtype: type[np.integer] = np.uint16 if is_uint8 and max(joint.shape[:2]) <= 256 else np.uint32
    outcome_counts, source_counts = joint.sum(axis=0, dtype=dtype), joint.sum(axis=1, dtype=dtype)
    condition_counts = outcome_counts.sum(axis=0, dtype=np.uint32)
    multiplicities, cells = np.zeros(max(int(condition_counts.max()) + 1, 256), dtype=np.int64), joint.ravel()
    if is_uint8:  # count two uint8 cells at a time
        pairs, even_length = np.zeros((256, 256), dtype=np.int64), len(cells) // 2 * 2
        compile_kernel(_count_multiplicities)(cells[:even_length].view(np.uint16), -1, pairs.ravel())
        multiplicities[:256], cells = pairs.sum(axis=0) + pairs.sum(axis=1), cells[even_length:]
    for sign, table in (1, outcome_counts), (1, source_counts), (-1, cells), (-1, condition_counts):
        compile_kernel(_count_multiplicities)(table.ravel(), sign, multiplicities)
    return max(float(multiplicities @ compute_entropy_terms(np.arange(len(multiplicities), dtype=float))), 0.0)


def _count_multiplicities(counts: Array, sign: int, multiplicities: Array) -> None:
    for count in counts:
        multiplicities[np.uint64(count)] += sign
