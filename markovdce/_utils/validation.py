"""Validation of numeric arguments."""

import math
from numbers import Real
from typing import Any

import numpy as np

from .arrays import Array, make_read_only, to_dense
from .errors import InputError


def validate_integer(value: Any, parameter_name: str, minimum: int = 1) -> int:
    """Return `value` as an int. Raise InputError if it is not an integer >= `minimum`."""
    if not isinstance(value, Real) or not minimum <= float(value) < math.inf or value % 1:
        raise InputError(f"`{parameter_name}` must be an integer >= {minimum}, got {value!r}.")
    return int(math.floor(value))  # noqa: RUF046 (NumPy floats floor to floats)


def validate_positive(value: Any, parameter_name: str) -> float:
    """Return `value` as a float. Raise InputError if it is not finite and positive."""
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"`{parameter_name}` must be a number above 0, got {value!r}.")
    return float(value)


def validate_array(value: Any, parameter_name: str) -> Array:
    try:
        array = np.array(to_dense(value))
        if array.dtype.kind not in "biufO":
            raise ValueError
        array = array.astype(float)
    except TypeError, ValueError, OverflowError:
        raise InputError(f"`{parameter_name}` must be an array of real numbers, with rows of equal length.") from None
    if (invalid := ~(abs(array) < 1e100)).any():
        index = np.argwhere(invalid)[0].tolist() if array.ndim else ""
        raise InputError(f"`{parameter_name}`{index} is {array[invalid][0]}. Every entry must be a number below 1e100.")
    return make_read_only(array)
