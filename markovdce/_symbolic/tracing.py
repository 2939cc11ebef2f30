"""Recovery of the expression that a Python callable computes, by calling it with symbolic arguments.

The trace serves for analysis (dependencies, linearity and interval bounds) and for compiled simulation. A callable that
branches on its arguments, or passes them to compiled code, is opaque. It is assumed to depend nonlinearly on every
argument.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from numbers import Real
from typing import NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .expressions import ONE, ZERO, Expression, apply_operation, fold_expressions, iter_nodes, make_number
from .operations import COMPARISONS, FUNCTIONS

_PREDICATES = {"and", "or", "not", *COMPARISONS}
_OPERATION_NAMES = {
    **{name: name for name in FUNCTIONS},
    **{f"arc{name[1:]}": name for name in FUNCTIONS if name.startswith("a")},
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "negative": "neg",
    "remainder": "mod",
    "power": "pow",
    "float_power": "pow",
    "absolute": "abs",
    "fabs": "abs",
    "minimum": "min",
    "maximum": "max",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
    **{f"{prefix}_{name}": name for prefix in ("logical", "bitwise") for name in ("and", "or")},
    "logical_not": "not",
    "invert": "not",
}
_COMPOSITE_FUNCTIONS: dict[str, Callable[..., Expression]] = {
    "positive": lambda a: a,
    "square": lambda a: a**2,
    "reciprocal": lambda a: 1 / a,
    "exp2": lambda a: make_number(2) ** a,
    "floor_divide": lambda a, b: apply_operation("floor", a / b),
    "expit": lambda a: 1 / (1 + apply_operation("exp", -a)),
    "ndtr": lambda a: apply_operation("erfc", -a / math.sqrt(2)) / 2,
    "clip": lambda a, low, high: apply_operation("min", apply_operation("max", a, low), high),
    "zeros_like": lambda a: ZERO,
    "ones_like": lambda a: ONE,
    "full_like": lambda a, value: value,
}


class _Tracer(NDArrayOperatorsMixin):
    """A stand-in for an array that records elementwise NumPy operations. Any other use raises an exception."""

    def __init__(self, expression: Expression) -> None:
        self.expression = expression

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, out: tuple[_Tracer, ...] = (), **options: object
    ) -> _Tracer:
        if method != "__call__" or options:
            raise TypeError(f"Cannot trace {ufunc.__name__}.{method} with the options {list(options)}.")
        result = _trace_operation(ufunc.__name__, inputs)
        for target in out:
            target.expression = result.expression
        return out[0] if out else result

    def __array_function__(
        self, function: Callable[..., object], types: object, inputs: Sequence[object], options: dict[str, object]
    ) -> _Tracer:
        if options or function.__name__ not in ("where", *_COMPOSITE_FUNCTIONS):
            raise TypeError(f"Cannot trace {function.__name__} with the options {list(options)}.")
        return _trace_operation(function.__name__, inputs)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("A symbolic argument has no numerical value.")

    __bool__ = __array__


def _convert_to_expression(value: object) -> Expression:
    if isinstance(value, _Tracer):
        return value.expression
    if isinstance(value, Real | np.bool) or (isinstance(value, np.ndarray) and not value.ndim):
        return make_number(float(value))
    raise TypeError(f"Cannot trace a value of type {type(value).__name__}.")


def _trace_operation(name: str, inputs: Sequence[object]) -> _Tracer:
    arguments = list(map(_convert_to_expression, inputs))
    if name == "add" and all(argument.kind in _PREDICATES for argument in arguments):
        raise TypeError("Cannot trace the sum of two Boolean arrays, which is their disjunction.")
    if name in _COMPOSITE_FUNCTIONS:
        return _Tracer(_COMPOSITE_FUNCTIONS[name](*arguments))
    return _Tracer(apply_operation(_OPERATION_NAMES[name], *arguments))


def inline_callables(roots: Sequence[Expression]) -> list[Expression]:
    """Return `roots` with each callable that is not opaque replaced by its trace."""

    def inline_node(node: Expression, arguments: list[Expression]) -> Expression:
        if node.kind != "call":
            return node if tuple(arguments) == node.arguments else apply_operation(node.kind, *arguments)
        equation = node.value
        if equation.derivative_index is None:
            values = {
                keyword: value.value if keyword in equation.scalar_keywords and not value.names else _Tracer(value)
                for keyword, value in zip(equation.keywords, arguments, strict=True)
            }
            with suppress(Exception):  # numerical evaluation reports the errors that are not caused by tracing
                return _convert_to_expression(equation.function(**values))
        return Expression("call", tuple(arguments), equation)

    return fold_expressions(roots, inline_node)


def trace_formulas(roots: Sequence[Expression]) -> list[Expression]:
    """Return `roots` for numerical evaluation: inlined, unless two traces differ, as for a callable that is random."""
    traces = [inline_callables(roots) for _ in range(2)]
    first, second = ([repr(node.value) for node in iter_nodes(trace) if node.kind == "number"] for trace in traces)
    return traces[0] if first == second else list(roots)


def find_used_symbols(formula: Expression) -> set[str]:
    """Return the symbols of `formula`, without the arguments that a traced callable ignores."""
    return (inline_callables([formula])[0] if formula.has_callable else formula).names
