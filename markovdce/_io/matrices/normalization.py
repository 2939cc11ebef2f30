"""Conversion of a printed matrix to a chain: percentages, rounding, and detection of generators."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from ..._chain import MarkovChain
from ..._chain.validation import RowFormatter, get_sum_tolerance, validate_generator, validate_stochastic
from ..._core.state_space import Variables
from ..._utils.arrays import Array, Sparse, sum_rows
from ..._utils.errors import InputError
from ..._utils.memory import format_count
from .rounding import MAX_ROUNDING_FRACTION, compute_rounding_tolerances, count_significant_digits

type DigitCounter = Callable[[], Array]  # returns the printed precision of each stored entry

PERCENTAGE_NOTE = "The entries are percentages, and were divided by 100."


def validate_state_count(state_count: int, entry_count: int) -> None:
    """Reject a `state_count` that is implausible for `entry_count`, before any array is allocated."""
    # Within the margin, row validation reports the empty row, which is more informative.
    if not 0 < state_count <= 2 * entry_count + 1000:
        raise InputError(
            f"The file declares {format_count(state_count)} states, with {format_count(entry_count)} entries. "
            "Correct its header or its state numbers."
        )


def is_generator(matrix: Sparse) -> bool:
    """Return whether the diagonal of `matrix` is nonpositive and has a negative entry."""
    diagonal = matrix.diagonal()
    return bool(diagonal.min() < 0 and diagonal.max() <= 0)


def build_matrix_chain(
    matrix: Sparse,
    format_row: RowFormatter,
    notes: list[str],
    variables: Variables | None = None,
    count_digits: DigitCounter | None = None,
) -> MarkovChain:
    """Build a chain from probabilities, percentages or rates."""
    if is_generator(matrix):
        return MarkovChain.from_generator(_correct_diagonal(matrix, format_row, notes, count_digits), variables)
    if any(abs(np.median(matrix.sum(axis=axis)) / 100 - 1) <= MAX_ROUNDING_FRACTION for axis in (0, 1)):
        notes.append(PERCENTAGE_NOTE)
        matrix = matrix / 100
    return MarkovChain(normalize_rows(matrix, format_row, notes, count_digits), variables)


def normalize_rows(
    matrix: Sparse, format_row: RowFormatter, notes: list[str], count_digits: DigitCounter | None = None
) -> Sparse:
    """Divide each row by its sum. Raise InputError if rounding cannot explain its deviation from 1."""
    tolerances = np.minimum(_compute_row_tolerances(matrix, 1, 1.0, count_digits), MAX_ROUNDING_FRACTION)
    result = validate_stochastic(matrix, format_row, tolerances)
    if tolerances.any():
        change = abs(result - matrix).max(axis=1).toarray().ravel()
        row = int(change.argmax())
        notes.append(
            "Rows that sum to 1 within their rounding error were divided by their sums. "
            f"{format_row(row)} summed to {sum_rows(matrix)[row]:.12g} and has the largest change "
            f"to an entry, {change[row]:.2g}."
        )
    return result


def build_generator(rates: Sparse) -> Sparse:
    """Build the generator with the off-diagonal entries of `rates`."""
    return sparse.csr_array(rates - sparse.diags_array(sum_rows(rates)))


def _correct_diagonal(
    matrix: Sparse, format_row: RowFormatter, notes: list[str], count_digits: DigitCounter | None
) -> Sparse:
    """Recompute the diagonal. Raise InputError if rounding cannot explain a row sum's deviation from 0."""
    exit_rates = abs(matrix.diagonal())
    tolerances = np.minimum(
        _compute_row_tolerances(matrix, 0, exit_rates, count_digits), MAX_ROUNDING_FRACTION * exit_rates
    )
    rates = validate_generator(matrix, format_row, tolerances)
    if tolerances.any():
        change = abs(sum_rows(matrix))
        notes.append(
            "Rows that sum to 0 within their rounding error had their diagonal entries corrected. "
            f"{format_row(int(change.argmax()))} has the largest change, {change.max():.2g}."
        )
    return build_generator(rates)


def _compute_row_tolerances(
    matrix: Sparse, total: float, scale: float | Array, count_digits: DigitCounter | None
) -> Array:
    """Return the rounding tolerance of each row sum, or zeros if the row or column sums equal `total`."""
    exact = [np.all(abs(matrix.sum(axis=axis) - total) <= get_sum_tolerance(matrix) * scale) for axis in (0, 1)]
    # Exact column sums indicate a transposed matrix, even if the row sums are within tolerance.
    if any(exact) or not np.isfinite(matrix.data).all():
        return np.zeros(matrix.shape[0])
    return compute_rounding_tolerances(
        matrix, count_significant_digits(matrix.data) if count_digits is None else count_digits()
    )
