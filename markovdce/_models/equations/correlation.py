"""The correlation between the Wiener processes of an SDE."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from ..._symbolic.expressions import ZERO, Expression
from ..._utils.arguments import validate_real
from ..._utils.arrays import Array
from ..._utils.errors import InputError, make_unknown_error

_FORMAT_HINT = "Give a matrix in the order of the variables, or pairs, as in {('x', 'y'): 0.5}."


def parse_correlation(correlation: Any, names: Sequence[str]) -> dict[tuple[str, str], float]:
    """Return the nonzero off-diagonal entries, in both orders, from a matrix, a mapping of pairs or a number."""
    if correlation is None:
        return {}
    if isinstance(correlation, Real) and len(names) == 2:
        correlation = {(names[0], names[1]): correlation}
    is_mapping = isinstance(correlation, Mapping)
    matrix = _parse_pairs(correlation, names) if is_mapping else _parse_matrix(correlation, len(names))
    if not (np.abs(matrix) <= 1 + 1e-12).all() or np.abs(matrix.diagonal() - 1).max() > 1e-12:
        raise InputError(
            "`correlation` must have a unit diagonal and entries from -1 to 1. Amplitudes go in `diffusion`."
        )
    if np.abs(matrix - matrix.T).max() > 1e-12 or np.linalg.eigvalsh(matrix)[0] < -1e-12:
        raise InputError(f"`correlation` must be symmetric and positive semidefinite, got {matrix.tolist()!r:.80}.")
    return {(names[i], names[j]): float(matrix[i, j]) for i, j in np.argwhere(matrix) if i != j}


def decorrelate_noise(
    amplitudes: Mapping[str, Mapping[str, Expression]], correlation: Mapping[tuple[str, str], float]
) -> list[dict[str, Expression]]:
    """Rewrite the noise with independent Wiener processes. Return each process's amplitudes by variable."""
    names = list(dict.fromkeys(process for row in amplitudes.values() for process in row))
    remainder = np.array([[correlation.get((a, b), float(a == b)) for b in names] for a in names])
    processes = []
    for k in range(len(names)):  # Cholesky factorization that preserves zeros and allows a singular matrix
        if remainder[k, k] > 1e-14:
            column = remainder[k] / np.sqrt(remainder[k, k])
            remainder -= np.outer(column, column)
            weights = dict(zip(names[k:], column[k:].tolist(), strict=True))
            mixed = {
                name: sum((weights.get(process, 0.0) * amplitude for process, amplitude in row.items()), ZERO)
                for name, row in amplitudes.items()
            }
            processes.append({name: amplitude for name, amplitude in mixed.items() if not amplitude.is_constant(0)})
    return processes


def _parse_matrix(correlation: Any, size: int) -> Array:
    try:
        matrix = np.array(correlation, dtype=float)
    except TypeError, ValueError, OverflowError:
        matrix = np.empty(0)
    if matrix.shape != (size, size):
        raise InputError(f"`correlation` is not a {size} by {size} matrix of numbers. {_FORMAT_HINT}")
    return matrix


def _parse_pairs(correlation: Mapping[Any, Any], names: Sequence[str]) -> Array:
    pairs = {}
    for key, value in correlation.items():
        pairs.update({(key, k): v for k, v in value.items()} if isinstance(value, Mapping) else {key: value})
    matrix = np.eye(len(names))
    for pair, value in pairs.items():
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise InputError(f"`correlation` has the key {pair!r}. {_FORMAT_HINT}")
        for name in pair:
            if name not in names:
                raise make_unknown_error("variable", name, names, " in `correlation`")
        i, j = map(names.index, pair)
        matrix[i, j] = validate_real(value, f"The correlation of {pair}")
        if pair[::-1] not in pairs:
            matrix[j, i] = matrix[i, j]
    return matrix
