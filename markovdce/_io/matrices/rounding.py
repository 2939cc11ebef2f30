"""Bounds on the error of a row sum that is due to the rounding of printed entries."""

import numpy as np

from ..._utils.arrays import Array, Sparse, get_entry_rows

# Upper limit of the tolerance, relative to the row. It rejects any deviation at one decimal place:
# 0.5, 0.4 is more likely a typing error than a rounding of 0.55, 0.45.
MAX_ROUNDING_FRACTION = 0.05
_FULL_PRECISION = 11


def count_printed_digits(text: str) -> int:
    """Count the significant digits of a printed number. Return 0 for a fraction, which is exact.

    >>> [count_printed_digits(text) for text in ["0.0250", "2.5e-2", "25%", "1/40"]]
    [3, 2, 2, 0]
    """
    mantissa = text.lower().partition("e")[0].rstrip("% \xa0\u202f")
    return 0 if "/" in text else len(mantissa.replace(".", "").replace(",", "").lstrip("+-−0"))


def count_significant_digits(values: Array) -> Array:
    """Count the significant digits that are needed to print each of `values` exactly."""
    mantissas = 10 ** (np.log10(abs(values)) % 1)
    digits = np.full(len(values), _FULL_PRECISION)
    for decimals in reversed(range(_FULL_PRECISION - 1)):
        digits[abs(mantissas - mantissas.round(decimals)) < 1e-13] = decimals + 1
    return digits


def compute_rounding_tolerances(matrix: Sparse, digits: Array) -> Array:
    """Sum half a unit of the last digit over each row. `digits` has the precision of each stored entry.

    Trailing zeros are often omitted, so each entry is assumed to have the highest precision in its row, in decimal
    places or in significant digits. Zeros are usually exact, so all zeros of a row count as one entry.
    """
    size = matrix.shape[0]
    rounded = digits > 0
    rows, digits = get_entry_rows(matrix)[rounded], digits[rounded].astype(float)
    exponents = np.floor(np.log10(abs(matrix.data[rounded])))
    min_exponent, max_digits = np.full(size, np.inf), np.zeros(size)
    np.minimum.at(min_exponent, rows, exponents + 1 - digits)
    np.maximum.at(max_digits, rows, digits)
    units = np.bincount(rows, 10 ** np.maximum(min_exponent[rows], exponents + 1 - max_digits[rows]), size)
    has_zeros = (np.diff(matrix.indptr) < size) & (max_digits > 0)
    return (units + np.where(has_zeros, 10**min_exponent, 0)) / 2
