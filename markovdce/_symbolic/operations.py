"""The operations allowed in an equation, with source templates for arrays and for scalars."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np


class Operation(NamedTuple):
    arity: int
    array: str
    scalar: str  # for numba and for Python, where it may raise instead of returning NaN


def _make_operation(arity: int, source: str) -> Operation:
    return Operation(arity, source, source)


def _make_predicate(arity: int, source: str) -> Operation:
    """Create an operation that returns 1.0 for true and 0.0 for false."""
    return _make_operation(arity, f"(1.0 * ({source}))")


INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_INVERTIBLE_FUNCTIONS = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_UNARY_FUNCTIONS = ("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", *_INVERTIBLE_FUNCTIONS)

FUNCTIONS = {
    **{name: Operation(1, f"np.{name}({{0}})", f"math.{name}({{0}})") for name in _UNARY_FUNCTIONS},
    **{f"a{name}": Operation(1, f"np.arc{name}({{0}})", f"math.a{name}({{0}})") for name in _INVERTIBLE_FUNCTIONS},
    "atan2": Operation(2, "np.arctan2({0}, {1})", "math.atan2({0}, {1})"),
    "hypot": Operation(2, "np.hypot({0}, {1})", "math.hypot({0}, {1})"),
    "pow": Operation(2, "np.power({0}, {1})", "math.pow({0}, {1})"),
    "mod": Operation(2, "np.mod({0}, {1})", "({0} % {1})"),
    "abs": _make_operation(1, "abs({0})"),
    **{name: _make_operation(1, f"np.{name}({{0}})") for name in ("sign", "floor", "ceil")},
    # The built-in min and max ignore a NaN in the second argument.
    "min": Operation(2, "np.minimum({0}, {1})", "({0} if {0} < {1} or {0} != {0} else {1})"),
    "max": Operation(2, "np.maximum({0}, {1})", "({0} if {0} > {1} or {0} != {0} else {1})"),
    "where": Operation(3, "np.where({0}, {1}, {2})", "({1} if {0} else {2})"),
    "erf": Operation(1, "special.erf({0})", "math.erf({0})"),
    "erfc": Operation(1, "special.erfc({0})", "math.erfc({0})"),
    "gamma": Operation(1, "special.gamma({0})", "math.gamma({0})"),
}
OPERATIONS = {
    **FUNCTIONS,
    **{name: _make_operation(2, f"({{0}} {sign} {{1}})") for name, sign in INFIX.items()},
    **{name: _make_predicate(2, f"{{0}} {sign} {{1}}") for name, sign in COMPARISONS.items()},
    "div": Operation(2, "np.divide({0}, {1})", "({0} / {1})"),
    "neg": _make_operation(1, "(-{0})"),
    "digamma": _make_operation(1, "special.digamma({0})"),
    "and": _make_predicate(2, "({0} != 0) & ({1} != 0)"),
    "or": _make_predicate(2, "({0} != 0) | ({1} != 0)"),
    "not": _make_predicate(1, "{0} == 0"),
}


def compile_function(source: str, name: str, **helpers: Any) -> Callable[..., Any]:
    """Execute `source` and return the function `name` that it defines.

    `source` is generated from the templates above, numbered variables and floats. It contains no text from a model.
    """
    scope = {"np": np, "math": math, "inf": math.inf, "nan": math.nan, **helpers}
    if "special." in source:
        from scipy import special

        scope["special"] = special
    exec(compile(source, "<equations>", "exec"), scope)
    return scope[name]


@cache
def compile_operation(name: str) -> Callable[..., Any]:
    """Return the operation `name` as a function that gives NaN or inf instead of raising."""
    operation = OPERATIONS[name]
    arguments = "abc"[: operation.arity]
    function = compile_function(f"def f({', '.join(arguments)}): return {operation.array.format(*arguments)}", "f")
    return np.errstate(all="ignore")(function)
