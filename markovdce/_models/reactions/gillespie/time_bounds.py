"""Symbolic interval arithmetic in time: formulas that bound a formula from the time `t` to `WINDOW_END`.

The compiled sampler evaluates them at its current state, so it needs no interval arithmetic itself.
"""

import math
from functools import partial, reduce
from itertools import product

from ...._symbolic.expressions import TIME, Expression, apply_operation, fold_expressions, make_symbol
from ...._utils.errors import Undefined

WINDOW_END = "<window end>"
# These are monotonic in each argument, so their extremes are at the corners of a box.
_MONOTONIC_OPERATIONS = {
    *("mul", "neg", "min", "max", "lt", "le", "gt", "ge", "floor", "ceil", "sign", "sqrt", "erf", "erfc"),
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sinh", "tanh"),
    *("asin", "acos", "atan", "asinh", "acosh", "atanh"),
}

type _Bounds = tuple[Expression, Expression]  # the same object twice if the value does not depend on time

_minimum, _maximum, _select = (partial(apply_operation, kind) for kind in ("min", "max", "where"))


def bound_in_time(formula: Expression) -> _Bounds:
    """Return a lower and an upper bound of `formula` in the window, for fixed values of all other symbols."""
    return fold_expressions([formula], _bound_node)[0]


def _bound_node(node: Expression, operands: list[_Bounds]) -> _Bounds:
    if node.kind == "symbol" and node.value == TIME:
        return node, make_symbol(WINDOW_END)
    if all(lower is upper for lower, upper in operands):
        return node, node
    match node.kind, operands:
        case kind, _ if kind in _MONOTONIC_OPERATIONS:
            return _compute_hull(kind, *operands)
        case "add", [(a, b), (c, d)]:
            return a + c, b + d
        case "sub", [(a, b), (c, d)]:
            return a - d, b - c
        case "div", [_, (c, d)]:
            hull = _compute_hull("div", *operands)
            return hull if c is d else _widen_unless(apply_operation("gt", c * d, 0), hull, -math.inf, math.inf)
        case "abs" | "cosh" | "pow", [(a, b), *exponent]:  # monotonic on each side of 0
            return _compute_hull(node.kind, (a, b) if a is b else (a, _minimum(_maximum(a, 0), b), b), *exponent)
        case "and" | "or" | "not", _:
            return _compute_hull(node.kind, *map(_bound_truth, operands))
        case "eq" | "ne", [(a, b), (c, d)]:
            is_different = _bound_truth((a - d, b - c))
            return is_different if node.kind == "ne" else _compute_hull("not", is_different)
        case "where", [condition, (a, b), (c, d)]:
            is_certain, is_possible = _bound_truth(condition)
            lower = _select(is_certain, a, _select(is_possible, _minimum(a, c), c))
            return lower, _select(is_certain, b, _select(is_possible, _maximum(b, d), d))
        case "sin" | "cos", [(a, b)]:
            (lower, upper), peak = _compute_hull(node.kind, (a, b)), math.pi / 2 * (node.kind == "sin")
            lower = _select(_is_in_one_period(a - peak + math.pi, b - peak + math.pi, math.tau), lower, -1)
            return lower, _select(_is_in_one_period(a - peak, b - peak, math.tau), upper, 1)
        case "tan", [(a, b)]:
            is_continuous = _is_in_one_period(a + math.pi / 2, b + math.pi / 2, math.pi)
            return _widen_unless(is_continuous, _compute_hull("tan", (a, b)), -math.inf, math.inf)
        case "mod", [(a, b), (c, d)] if c is d:
            first, last = apply_operation("mod", a, c), apply_operation("mod", b, c)
            is_continuous = apply_operation("le", first, last) * apply_operation("lt", (b - a) / c * 2, 1)
            return _widen_unless(is_continuous, (first, last), _minimum(c, 0), _maximum(c, 0))
    raise Undefined(
        f"Gillespie sampling needs a bound of {node!r:.80} over an interval of time, and has none. Write the "
        "dependence on `t` as a formula of arithmetic, `where`, `exp`, `sin` and similar functions."
    )


def _compute_hull(kind: str, *operands: tuple[Expression, ...]) -> _Bounds:
    values = [apply_operation(kind, *corner) for corner in product(*map(dict.fromkeys, operands))]
    return reduce(_minimum, values), reduce(_maximum, values)


def _bound_truth(bounds: _Bounds) -> _Bounds:
    """Return whether the value is nonzero in the entire window, and whether it may be nonzero."""
    lower, upper = bounds
    is_certain = apply_operation("or", apply_operation("gt", lower, 0), apply_operation("lt", upper, 0))
    return is_certain, apply_operation("or", lower, upper)


def _widen_unless(
    condition: Expression, bounds: _Bounds, lower: Expression | float, upper: Expression | float
) -> _Bounds:
    return _select(condition, bounds[0], lower), _select(condition, bounds[1], upper)


def _is_in_one_period(lower: Expression, upper: Expression, period: float) -> Expression:
    return apply_operation("eq", apply_operation("floor", lower / period), apply_operation("floor", upper / period))
