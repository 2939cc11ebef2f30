"""Validation of user-supplied transition matrices and generators."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from .._core.state_space import StateSpace, Variables
from .._utils.arrays import Array, Block, MatrixLike, Sparse, drop_diagonal, scale_rows, sum_rows
from .._utils.errors import InputError
from .._utils.memory import format_count

type RowFormatter = Callable[[int], str]
TRANSPOSE_HINT = 'transpose the matrix (for a file, transpose=True) if they are the "from" states'


def to_real_array(values: Block, description: str) -> Block:
    """Convert `values` to a dense or sparse real array. A floating-point dtype is preserved."""
    try:
        array = values if hasattr(values, "toarray") else np.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("it is complex")
        return array if array.dtype.kind == "f" else array.astype(float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{description} must be a rectangular array of real numbers: {error}.") from None


def validate_square(values: MatrixLike) -> Block:
    """Convert `values` to a real array. Raise InputError unless it is a nonempty square matrix."""
    array = to_real_array(values, "The matrix")
    if array.ndim != 2 or array.shape[0] != array.shape[1] or not array.shape[0]:
        raise InputError(
            f"The matrix has shape {array.shape}. It must be square, with a row and a column for each state."
        )
    return array


def parse_matrix(
    matrix: MatrixLike, variables: Variables | None, states: ArrayLike | None
) -> tuple[StateSpace, Block, RowFormatter]:
    """Return the state space, the square array, and a function that identifies a row in an error message."""
    array = validate_square(matrix)
    row_count = array.shape[0]
    space = StateSpace.from_variables({"state": row_count} if variables is None else variables, states)
    if space.size != row_count:
        raise InputError(
            f"The matrix has {row_count:,} rows, but the variables have {format_count(space.size)} states. "
            "Give one row for each state, or list the existing states in `states`."
        )
    return space, array, lambda row: f"Row {row}" + ("" if variables is None else f" ({space.get_state_labels(row)})")


def get_sum_tolerance(array: Block) -> float:
    """Return the tolerance for floating-point error in a sum of the entries of `array`."""
    return max(1e-9, 8 * float(np.finfo(array.dtype).eps))


def validate_stochastic(matrix: Block, format_row: RowFormatter, extra_tolerance: float | Array = 0.0) -> Sparse:
    """Return a sparse copy of `matrix` with normalized rows.

    Raise InputError if a row sum differs from 1 by more than floating-point error plus `extra_tolerance`.
    """
    tolerance = get_sum_tolerance(matrix) + extra_tolerance
    rows = _copy_to_csr(matrix)
    _validate_entries(rows, format_row, "Probabilities")
    sums = sum_rows(rows)
    invalid_rows = np.flatnonzero((abs(sums - 1) > tolerance) | (sums == 0))
    if invalid_rows.size:
        total = sums[invalid_rows[0]]
        problem = f"sums to {total:.12g}, not 1" if total else "is empty"
        if rows.shape[0] == rows.shape[1] and np.all(abs(rows.sum(axis=0) - 1) <= np.max(tolerance)):
            hint = f"The columns do sum to 1: {TRANSPOSE_HINT}."
        elif total:
            hint = "Correct it, or divide each row by its sum if the rows are counts or weights."
        else:
            hint = "Every state needs a next state: for an absorbing state, put 1 on the diagonal."
        raise InputError(f"{format_row(int(invalid_rows[0]))} {problem}. {hint}")
    return scale_rows(rows, 1 / sums)


def validate_generator(generator: Block, format_row: RowFormatter, extra_tolerance: float | Array = 0.0) -> Sparse:
    """Return the off-diagonal rates. Raise InputError unless every row sums to 0, within `extra_tolerance`."""
    rows = _copy_to_csr(generator)
    rates, diagonal = drop_diagonal(rows), rows.diagonal()
    _validate_entries(rates, format_row, "Rates off the diagonal")
    exit_rates = sum_rows(rates)
    invalid_rows = np.flatnonzero(
        ~(abs(exit_rates + diagonal) <= get_sum_tolerance(generator) * exit_rates + extra_tolerance)
    )
    if invalid_rows.size:
        entry_rates = rates.sum(axis=0)
        if np.all(abs(entry_rates + diagonal) <= get_sum_tolerance(generator) * entry_rates + np.max(extra_tolerance)):
            hint = f"The columns do sum to 0: {TRANSPOSE_HINT}."
        else:
            hint = "In a generator, each diagonal entry is minus the sum of its row's other rates."
        row = int(invalid_rows[0])
        raise InputError(f"{format_row(row)} sums to {exit_rates[row] + diagonal[row]:.12g}, not 0. {hint}")
    return rates


def _copy_to_csr(matrix: Block) -> Sparse:
    from scipy import sparse

    rows = sparse.csr_array(matrix, dtype=float, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    if max(rows.nnz, *rows.shape) < 2**31:  # products are limited by memory bandwidth
        rows.indices, rows.indptr = sparse.safely_cast_index_arrays(rows, np.int32)
    return rows


def _validate_entries(rows: Sparse, format_row: RowFormatter, description: str) -> None:
    if rows.nnz and not (rows.data.min() >= 0 and rows.data.max() < np.inf):
        entry = np.flatnonzero(~(np.isfinite(rows.data) & (rows.data >= 0)))[0]
        row = int(np.searchsorted(rows.indptr, entry, side="right")) - 1
        value = "NaN" if np.isnan(rows.data[entry]) else f"the entry {rows.data[entry]:g}"
        raise InputError(
            f"{format_row(row)} has {value} in column {rows.indices[entry]} (counting from 0). "
            f"{description} must be finite and not negative."
        )
