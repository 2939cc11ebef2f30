"""Vectorized interval evaluation of expression trees (Moore, Kearfott and Cloud 2009, chapter 5).

The bounds of a box enclose every value other than NaN that the expression takes in it. They are NaN if the expression
is undefined in the whole box, and infinite for a Python callable. Bounds are rounded to nearest, not outward, so they
hold up to the rounding error of the expression itself, and an exact constant has equal bounds.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._utils.arrays import Array
from .expressions import Expression, fold_expressions
from .operations import compile_operation

_GAMMA_MINIMIZER = 1.4616321449683623


class Interval(NamedTuple):
    """Closed intervals, elementwise."""

    lower: Array
    upper: Array

    @property
    def contains_zero(self) -> Array:
        return (self.lower <= 0) & (self.upper >= 0)


def evaluate_intervals(roots: Sequence[Expression], boxes: Mapping[str, tuple[ArrayLike, ArrayLike]]) -> Interval:
    """Bound `roots` over the boxes given by each symbol's (lower, upper) arrays, which are broadcast together.

    The result has one row for each root. A symbol that is not in `boxes` ranges over all real numbers.
    """
    shape = np.broadcast_shapes(*(np.shape(bound) for box in boxes.values() for bound in box))

    def evaluate_node(node: Expression, arguments: list[Interval]) -> Interval:
        if node.kind == "number":
            return _make_interval(node.value, node.value)
        if node.kind == "symbol" and node.value in boxes:
            return _make_interval(*boxes[node.value])
        if node.kind in ("symbol", "call"):
            return _make_interval(-math.inf, math.inf)
        if node.kind == "mul" and node.arguments[0] is node.arguments[1]:
            return _bound_power(arguments[0], _make_interval(2, 2))
        return _RULES[node.kind](*arguments)

    result = Interval(np.empty((len(roots), *shape)), np.empty((len(roots), *shape)))
    with np.errstate(all="ignore"):
        for index, interval in enumerate(fold_expressions(roots, evaluate_node)):
            result.lower[index], result.upper[index] = interval
    return result


def _make_interval(lower: ArrayLike, upper: ArrayLike) -> Interval:
    return Interval(np.asarray(lower, float), np.asarray(upper, float))


def _compute_hull(*values: Array) -> Interval:
    """Return the smallest interval that contains those of `values` that are not NaN."""
    return Interval(reduce(np.fmin, values), reduce(np.fmax, values))


def _select(condition: Array, a: tuple[ArrayLike, ArrayLike], b: tuple[ArrayLike, ArrayLike]) -> Interval:
    return Interval(np.where(condition, a[0], b[0]), np.where(condition, a[1], b[1]))


def _restrict(a: Interval, lower: float, upper: float) -> Interval:
    is_disjoint = (a.upper < lower) | (a.lower > upper)
    return _select(is_disjoint, (math.nan, math.nan), (np.maximum(a.lower, lower), np.minimum(a.upper, upper)))


def _is_empty(a: Interval, b: Interval) -> Array:
    return np.isnan(a.lower) | np.isnan(b.lower)


def _bound_monotonic(name: str, domain: tuple[float, float] | None, a: Interval) -> Interval:
    return _compute_hull(*map(compile_operation(name), _restrict(a, *domain) if domain else a))


def _bound_negation(a: Interval) -> Interval:
    return Interval(-a.upper, -a.lower)


def _bound_absolute_value(a: Interval) -> Interval:
    return Interval(np.maximum(np.maximum(a.lower, -a.upper), 0.0), np.maximum(np.abs(a.lower), np.abs(a.upper)))


def _bound_sum(a: Interval, b: Interval) -> Interval:
    lower, upper = a.lower + b.lower, a.upper + b.upper
    if not (np.isnan(lower).any() or np.isnan(upper).any()):
        return Interval(lower, upper)
    # The sum of opposite infinities is unbounded.
    return _select(_is_empty(a, b), (math.nan, math.nan), (np.fmax(lower, -math.inf), np.fmin(upper, math.inf)))


def _bound_product(a: Interval, b: Interval) -> Interval:
    hull = _compute_hull(*(x * y for x in a for y in b))
    return _select(np.isnan(hull.lower) & ~_is_empty(a, b), (0.0, 0.0), hull)  # zero times an unbounded interval


def _bound_quotient(a: Interval, b: Interval) -> Interval:
    # Signed zeros give the one-sided limits at an endpoint of 0.
    divisors = np.where(b.lower == 0, 0.0, b.lower), np.where((b.upper == 0) & (b.lower < 0), -0.0, b.upper)
    hull = _compute_hull(*(x / y for x in a for y in divisors))
    has_pole = (b.lower < 0) & (b.upper > 0) & ~np.isnan(a.lower)
    return _select(has_pole, (-math.inf, math.inf), hull)


def _bound_power(a: Interval, b: Interval) -> Interval:
    def bound_nonnegative_base(base: Interval) -> Interval:
        return _compute_hull(*(np.power(np.abs(x), y) for x in _restrict(base, 0, math.inf) for y in b))

    if (a.lower >= 0).all():
        return bound_nonnegative_base(a)
    # A negative base needs an integer exponent, whose parity is the sign.
    magnitude = _select(a.lower < 0, bound_nonnegative_base(_bound_negation(a)), (math.nan, math.nan))
    first, last = np.ceil(b.lower), np.floor(b.upper)
    negative = _select(np.mod(first, 2) == 0, magnitude, _bound_negation(magnitude))
    negative = _select(first < last, (-magnitude.upper, magnitude.upper), negative)
    return _compute_hull(*bound_nonnegative_base(a), *_select(first <= last, negative, (math.nan, math.nan)))


def _contains_phase(a: Interval, phase: float, period: float) -> Array:
    """Return whether `a` contains `phase` plus a multiple of `period`."""
    return np.ceil((a.lower - phase) / period) <= np.floor((a.upper - phase) / period)


def _bound_sinusoid(name: str, peak: float, a: Interval) -> Interval:
    lower, upper = _bound_monotonic(name, None, a)
    has_minimum, has_maximum = _contains_phase(a, peak + math.pi, math.tau), _contains_phase(a, peak, math.tau)
    return Interval(np.where(has_minimum, -1.0, lower), np.where(has_maximum, 1.0, upper))


def _bound_tangent(a: Interval) -> Interval:
    return _select(_contains_phase(a, math.pi / 2, math.pi), (-math.inf, math.inf), _bound_monotonic("tan", None, a))


def _bound_angle(y: Interval, x: Interval) -> Interval:
    meets_branch_cut = y.contains_zero & (x.lower <= 0)
    return _select(meets_branch_cut, (-math.pi, math.pi), _compute_hull(*(np.arctan2(b, a) for b in y for a in x)))


def _bound_remainder(a: Interval, b: Interval) -> Interval:
    quotients = [np.floor_divide(x, y) for x in a for y in b]
    is_continuous = ~b.contains_zero & (reduce(np.minimum, quotients) == reduce(np.maximum, quotients))
    full_range = np.minimum(b.lower, 0.0), np.maximum(b.upper, 0.0)
    return _select(is_continuous | _is_empty(a, b), _compute_hull(*(np.mod(x, y) for x in a for y in b)), full_range)


def _has_gamma_pole(a: Interval) -> Array:
    return np.ceil(a.lower) <= np.minimum(a.upper, 0)


def _bound_gamma(a: Interval) -> Interval:
    gamma, digamma = compile_operation("gamma"), compile_operation("digamma")
    # Between poles |gamma| is convex. On the negative axis its minimum is bounded by 0.
    has_extremum = (digamma(a.lower) < 0) & (digamma(a.upper) > 0)
    extremum = np.where(has_extremum, np.where(a.lower > 0, gamma(_GAMMA_MINIMIZER), 0.0), math.nan)
    return _select(_has_gamma_pole(a), (-math.inf, math.inf), _compute_hull(*map(gamma, a), extremum))


def _bound_predicate(is_always_true: Array, is_sometimes_true: Array) -> Interval:
    return _make_interval(is_always_true, is_sometimes_true)


def _bound_equality(a: Interval, b: Interval) -> Interval:
    return _bound_predicate((a.lower == b.upper) & (a.upper == b.lower), (a.lower <= b.upper) & (b.lower <= a.upper))


def _bound_truth(a: Interval) -> Interval:
    return _bound_predicate(~a.contains_zero, (a.lower != 0) | (a.upper != 0))


def _bound_complement(a: Interval) -> Interval:
    truth = _bound_truth(a)
    return Interval(1 - truth.upper, 1 - truth.lower)


def _bound_conditional(condition: Interval, a: Interval, b: Interval) -> Interval:
    truth = _bound_truth(condition)
    return _select(truth.lower == 1, a, _select(truth.upper == 0, b, _compute_hull(*a, *b)))


def _bound_increasing(function: Callable[[Array, Array], Array], a: Interval, b: Interval) -> Interval:
    return Interval(function(a.lower, b.lower), function(a.upper, b.upper))


_MONOTONIC_DOMAINS = {
    **dict.fromkeys(("exp", "expm1", "sinh", "tanh", "atan", "asinh", "erf", "erfc", "sign", "floor", "ceil")),
    **dict.fromkeys(("log", "log2", "log10", "sqrt"), (0.0, math.inf)),
    **dict.fromkeys(("asin", "acos", "atanh"), (-1.0, 1.0)),
    "log1p": (-1.0, math.inf),
    "acosh": (1.0, math.inf),
}
_RULES: dict[str, Callable[..., Interval]] = {
    **{name: partial(_bound_monotonic, name, domain) for name, domain in _MONOTONIC_DOMAINS.items()},
    "add": _bound_sum,
    "sub": lambda a, b: _bound_sum(a, _bound_negation(b)),
    "mul": _bound_product,
    "div": _bound_quotient,
    "pow": _bound_power,
    "mod": _bound_remainder,
    "neg": _bound_negation,
    "abs": _bound_absolute_value,
    "min": partial(_bound_increasing, np.minimum),
    "max": partial(_bound_increasing, np.maximum),
    "hypot": lambda a, b: _bound_increasing(np.hypot, _bound_absolute_value(a), _bound_absolute_value(b)),
    "cosh": lambda a: _bound_monotonic("cosh", None, _bound_absolute_value(a)),
    "sin": partial(_bound_sinusoid, "sin", math.pi / 2),
    "cos": partial(_bound_sinusoid, "cos", 0.0),
    "tan": _bound_tangent,
    "atan2": _bound_angle,
    "gamma": _bound_gamma,
    "digamma": lambda a: _select(_has_gamma_pole(a), (-math.inf, math.inf), _bound_monotonic("digamma", None, a)),
    "lt": lambda a, b: _bound_predicate(a.upper < b.lower, a.lower < b.upper),
    "le": lambda a, b: _bound_predicate(a.upper <= b.lower, a.lower <= b.upper),
    "gt": lambda a, b: _RULES["lt"](b, a),
    "ge": lambda a, b: _RULES["le"](b, a),
    "eq": _bound_equality,
    "ne": lambda a, b: _bound_complement(_bound_equality(a, b)),
    "and": lambda a, b: _bound_increasing(np.minimum, _bound_truth(a), _bound_truth(b)),
    "or": lambda a, b: _bound_increasing(np.maximum, _bound_truth(a), _bound_truth(b)),
    "not": _bound_complement,
    "where": _bound_conditional,
}
