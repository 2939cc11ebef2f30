"""Python callables as nodes of an expression tree."""

import inspect
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._utils.arrays import Array
from .._utils.errors import Error, InputError, make_unknown_error
from .expressions import TIME, Expression, make_symbol


@dataclass(frozen=True)
class CallableEquation:
    """A vectorized function of keyword arguments: floats for `scalar_keywords`, equal-shape arrays for the others."""

    function: Callable[..., Any]
    keywords: tuple[str, ...]
    scalar_keywords: frozenset[str]
    description: str
    affine_keywords: frozenset[str] = frozenset()  # the function is known to be jointly affine in these
    derivative_index: int | None = None  # if set, evaluate the partial derivative with respect to this argument

    def __call__(self, *values: Any) -> Array:
        if self.derivative_index is None:
            return self._evaluate_arrays(values)
        before, (point, *after) = values[: self.derivative_index], values[self.derivative_index :]
        return _estimate_derivative(lambda x: self._evaluate_arrays((*before, x, *after)), np.asarray(point, float))

    def evaluate_scalar(self, *values: float) -> float:
        """Evaluate at one point. Try NumPy scalars first, which are much faster than arrays."""
        if self.derivative_index is None:
            try:
                return float(self.function(**dict(zip(self.keywords, map(np.float64, values), strict=True))))
            except Exception:
                pass
        return self(*values).item()

    def _evaluate_arrays(self, values: Sequence[Any]) -> Array:
        shape = np.broadcast_shapes((1,), *map(np.shape, values))
        if 0 in shape:  # user functions often fail on empty arrays
            return np.empty(shape)
        arguments = {
            keyword: value if keyword in self.scalar_keywords else np.full(shape, value, dtype=float)
            for keyword, value in zip(self.keywords, values, strict=True)
        }
        try:
            result = np.asarray(self.function(**arguments))
        except Error:
            raise
        except Exception as error:
            raise InputError(
                f"The function for {self.description} raised {error!r}. It must take arrays of points: "
                "use NumPy's functions, and numpy.where in place of `if`, or wrap it in numpy.vectorize."
            ) from error
        if result.dtype.kind not in "biuf" or result.shape not in ((), (1,), shape):
            raise InputError(
                f"The function for {self.description} returned {result.dtype} values of shape {result.shape} for "
                f"{shape[0]} points. It must return one real number for each point."
            )
        return result.astype(float, copy=False)

    def __str__(self) -> str:
        return str(getattr(self.function, "__name__", "function")).replace("<lambda>", "function")


def _estimate_derivative(function: Callable[[Array], Array], point: Array) -> Array:
    """Differentiate by central differences, choosing for each point the step size with the smallest error estimate."""
    scale = np.maximum(np.abs(point), 1.0)
    best, min_error, previous = np.array(np.nan), np.array(np.inf), np.array(np.nan)
    for exponent in range(8, 44, 4):
        above, below = point + scale * 2.0**-exponent, point - scale * 2.0**-exponent
        upper, lower = function(above), function(below)
        derivative = (upper - lower) / (above - below)
        error = np.abs(derivative - previous) / 255 + 1e-15 * (np.abs(upper) + np.abs(lower)) / (above - below)
        is_better = error < min_error
        best = np.where(is_better, derivative + (derivative - previous) / 255, best)
        min_error = np.where(is_better, error, min_error)
        previous = derivative
    return best


def differentiate_call(call: Expression, index: int) -> Expression:
    return Expression("call", call.arguments, replace(call.value, derivative_index=index))


def wrap_callable(
    function: Callable[..., Any],
    names: Collection[str],
    parameters: Collection[str],
    description: str,
    allow_time: bool,
) -> Expression:
    """Return a node that calls `function` with those of `names` that appear in its signature."""
    symbols = {name: name for name in names}
    if allow_time:
        symbols.setdefault("t", TIME)
    try:
        signature = inspect.signature(getattr(function, "pyfunc", function)).parameters.values()
    except TypeError, ValueError:
        signature = None
    if signature is None or any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in signature):
        raise InputError(f"The function for {description} must have named parameters, as in `lambda x, y: f(x, y)`.")
    for parameter in signature:
        is_required = parameter.kind != parameter.VAR_KEYWORD and parameter.default is parameter.empty
        if is_required and parameter.name not in symbols:
            raise make_unknown_error("symbol", parameter.name, symbols, f" among the arguments of {description}")
    accepts_kwargs = any(p.kind == p.VAR_KEYWORD for p in signature)
    keywords = tuple(symbols if accepts_kwargs else (p.name for p in signature if p.name in symbols))
    scalar_keywords = frozenset(name for name in keywords if name in parameters)
    equation = CallableEquation(function, keywords, scalar_keywords, description)
    return Expression("call", tuple(make_symbol(symbols[keyword]) for keyword in keywords), equation)


@dataclass(frozen=True)
class RowFunctionAdapter:
    """Adapts a function of blocks of rows to keyword arguments. Rows that are not passed are 0."""

    function: Callable[..., Array]
    blocks: Sequence[Sequence[str]]

    def __call__(self, /, **values: Array) -> Array:
        shape = np.broadcast_shapes(*map(np.shape, values.values()))
        size, blocks = math.prod(shape), []
        for names in self.blocks:
            blocks.append(np.zeros((len(names), size)))
            for row, name in zip(blocks[-1], names, strict=True):
                row[:] = np.ravel(values.get(name, 0.0))
        return np.reshape(self.function(*blocks), shape)
