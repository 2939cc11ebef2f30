"""Reflecting and periodic boundaries as expressions."""

import math

from ..._symbolic.expressions import Expression, apply_operation


def reflect_into_bounds(value: Expression, low: float, high: float) -> Expression:
    """Reflect `value` into [low, high]. Values inside are returned exactly."""
    if high - low < math.inf:
        width = high - low
        offset = apply_operation("mod", value - low, 2 * width) - width
        reflected = apply_operation("max", high - apply_operation("abs", offset), low)
        is_outside = apply_operation("or", apply_operation("lt", value, low), apply_operation("gt", value, high))
        return apply_operation("where", is_outside, reflected, value)
    if low > -math.inf:
        return apply_operation("max", value, 2 * low - value)
    return apply_operation("min", value, 2 * high - value) if high < math.inf else value


def wrap_into_period(value: Expression, low: float, high: float) -> Expression:
    """Shift `value` by a multiple of the period into [low, high)."""
    wrapped = low + apply_operation("mod", value - low, high - low)
    return apply_operation("where", apply_operation("ge", wrapped, high), low, wrapped)


def clamp_outward_drift(drift: Expression, value: Expression, low: float, high: float) -> Expression:
    """Return `drift`, or 0 where `value` is at a boundary and `drift` points outwards."""
    drift = apply_operation("where", apply_operation("le", value, low), apply_operation("max", drift, 0), drift)
    return apply_operation("where", apply_operation("ge", value, high), apply_operation("min", drift, 0), drift)
