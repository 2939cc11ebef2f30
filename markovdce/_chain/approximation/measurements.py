"""Numbers and arrays with an attribute `error`, which is computed on first use because it needs companion chains."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self, SupportsIndex

import numpy as np

from ..._utils.arrays import Array


class FloatWithError(float):
    """A float whose `error` covers its distance to the true value. Arithmetic and pickling give plain floats."""

    _estimate_error: Callable[[], float]

    def __new__(cls, value: float, estimate_error: Callable[[], float]) -> Self:
        result = super().__new__(cls, value)
        result._estimate_error = estimate_error
        return result

    @cached_property
    def error(self) -> float:
        return self._estimate_error()

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        return float, (float(self),)


class ArrayWithError(np.ndarray):
    """An array whose `error` covers its distance to the true values. An array that derives from it has none."""

    _estimate_error: Callable[[], Array | float]

    def __new__(cls, values: Array, estimate_error: Callable[[], Array | float]) -> Self:
        result = values.copy().view(cls)
        result._estimate_error = estimate_error
        return result

    @cached_property
    def error(self) -> Array | float:
        return self._estimate_error()

    def __array_wrap__(self, array: Array, context: object = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return np.asarray(self).__reduce_ex__(protocol)
