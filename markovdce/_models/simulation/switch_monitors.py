"""Auxiliary variables that keep an ODE solver from stepping over a brief switch that depends on the state.

If the sign of g selects a branch of the drift, the monitor's derivative is sqrt|g|. Its singularity at g = 0 is visible
to the error control from a distance, so the steps become short wherever g approaches 0, even if the drift is constant.
A smooth pulse, such as exp(g) or tanh(g + 1) - tanh(g - 1), is constant to rounding error unless g is small. Its
monitor has the derivative (1 + g²)^(-1/4), whose peak is visible in the same way.
"""

import math
from collections.abc import Collection, Sequence

from ..._symbolic.differentiation import are_affine
from ..._symbolic.expressions import Expression, apply_operation, iter_nodes
from ..._symbolic.tracing import inline_callables

MONITOR_PREFIX = "<monitor "
_SATURATING_OPERATIONS = "tanh", "cosh", "erf", "erfc"
_SWITCH_OPERATIONS = "lt", "le", "gt", "ge", "min", "max"
_MONITORED_OPERATIONS = {*_SWITCH_OPERATIONS, *_SATURATING_OPERATIONS, "exp"}


def build_switch_monitors(drift: Sequence[Expression], variables: Collection[str]) -> dict[str, Expression]:
    """Return the derivative of a monitor for each switch and each smooth pulse that depends on `variables`."""
    derivatives, nodes = [], list(iter_nodes(drift))
    for node in iter_nodes(inline_callables(drift)) if any(node.kind == "call" for node in nodes) else nodes:
        if node.kind not in _MONITORED_OPERATIONS or node.names.isdisjoint(variables):
            continue
        if node.kind in _SWITCH_OPERATIONS:
            distance = apply_operation("abs", apply_operation("sub", *node.arguments))
            derivative = apply_operation("sqrt", distance)
        elif node.kind in _SATURATING_OPERATIONS or (
            node.kind == "exp" and not are_affine(node.arguments, variables)[0]
        ):
            distance = apply_operation("hypot", 1, *node.arguments)
            derivative = apply_operation("pow", distance, -0.5)
        else:
            continue
        is_finite = apply_operation("lt", distance, math.inf)  # it may be undefined in a branch that is not taken
        derivatives.append(apply_operation("where", is_finite, derivative, 0))
    return {f"{MONITOR_PREFIX}{index}>": derivative for index, derivative in enumerate(derivatives)}
