"""Symbolic differentiation, and detection of affine expressions."""

import math
from collections.abc import Callable, Collection, Sequence

from .callables import differentiate_call
from .expressions import ONE, ZERO, Expression, Term, apply_operation, fold_expressions

# Partial derivatives in terms of the result r and the arguments. Unlisted operations are piecewise constant.
_PARTIAL_DERIVATIVES: dict[str, Callable[..., Sequence[Term]]] = {
    "add": lambda r, a, b: (1, 1),
    "sub": lambda r, a, b: (1, -1),
    "mul": lambda r, a, b: (b, a),
    "div": lambda r, a, b: (1 / b, -r / b),
    "pow": lambda r, a, b: (b * a ** (b - 1), r * apply_operation("log", a)),
    "mod": lambda r, a, b: (1, -apply_operation("floor", a / b)),
    "atan2": lambda r, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "hypot": lambda r, a, b: (a / r, b / r),
    "neg": lambda r, a: (-1,),
    "abs": lambda r, a: (apply_operation("sign", a),),
    "exp": lambda r, a: (r,),
    "expm1": lambda r, a: (apply_operation("exp", a),),
    "log": lambda r, a: (1 / a,),
    "log1p": lambda r, a: (1 / (1 + a),),
    "log2": lambda r, a: (1 / (a * math.log(2)),),
    "log10": lambda r, a: (1 / (a * math.log(10)),),
    "sqrt": lambda r, a: (0.5 / r,),
    "sin": lambda r, a: (apply_operation("cos", a),),
    "cos": lambda r, a: (-apply_operation("sin", a),),
    "tan": lambda r, a: (1 + r * r,),
    "sinh": lambda r, a: (apply_operation("cosh", a),),
    "cosh": lambda r, a: (apply_operation("sinh", a),),
    "tanh": lambda r, a: (1 - r * r,),
    "asin": lambda r, a: ((1 - a * a) ** -0.5,),
    "acos": lambda r, a: (-((1 - a * a) ** -0.5),),
    "atan": lambda r, a: (1 / (1 + a * a),),
    "asinh": lambda r, a: ((a * a + 1) ** -0.5,),
    "acosh": lambda r, a: ((a * a - 1) ** -0.5,),
    "atanh": lambda r, a: (1 / (1 - a * a),),
    "erf": lambda r, a: (2 / math.sqrt(math.pi) * apply_operation("exp", -a * a),),
    "erfc": lambda r, a: (-2 / math.sqrt(math.pi) * apply_operation("exp", -a * a),),
    "gamma": lambda r, a: (r * apply_operation("digamma", a),),
}


def differentiate_expressions(roots: Sequence[Expression], name: str) -> list[Expression]:
    """Differentiate each root with respect to the symbol `name`. Callables use finite differences."""
    return [gradient.get(name, ZERO) for gradient in compute_gradients(roots, {name})]


def compute_gradients(roots: Sequence[Expression], names: Collection[str]) -> list[dict[str, Expression]]:
    """Return, for each root, its derivatives with respect to those of `names` that it contains."""

    def differentiate_node(node: Expression, gradients: list[dict[str, Expression]]) -> dict[str, Expression]:
        if node.kind == "symbol" and node.value in names:
            return {node.value: ONE}
        # A long sum passes on the derivatives of its earlier terms unchanged.
        unchanged = gradients[0] if node.kind in ("add", "sub") else {}
        changed = dict.fromkeys(name for gradient in gradients[bool(unchanged) :] for name in gradient)
        return unchanged | {x: _apply_chain_rule(node, [g.get(x, ZERO) for g in gradients]) for x in changed}

    return fold_expressions(roots, differentiate_node)


def _apply_chain_rule(node: Expression, derivatives: list[Expression]) -> Expression:
    """Return the derivative of `node`, given those of its arguments."""
    nonzero = [index for index, derivative in enumerate(derivatives) if not derivative.is_constant(0)]
    if not nonzero:
        return ZERO
    if node.kind == "where":
        return apply_operation("where", node.arguments[0], *derivatives[1:])
    if node.kind in ("min", "max"):
        condition = apply_operation("lt" if node.kind == "min" else "gt", *node.arguments)
        return apply_operation("where", condition, *derivatives)
    if node.kind == "call":
        return sum((differentiate_call(node, index) * derivatives[index] for index in nonzero), ZERO)
    if node.kind not in _PARTIAL_DERIVATIVES:
        return ZERO
    partials = _PARTIAL_DERIVATIVES[node.kind](node, *node.arguments)
    return sum((derivatives[index] * partials[index] for index in nonzero), ZERO)


def are_affine(roots: Sequence[Expression], names: Collection[str]) -> list[bool]:
    """Return, for each root, whether it is syntactically affine in `names`."""

    def compute_degree(node: Expression, degrees: list[int]) -> int:
        if node.kind == "symbol":
            return int(node.value in names)
        if node.kind == "mul":
            return min(sum(degrees), 2)
        if node.kind == "call":
            arguments = zip(node.value.keywords, degrees, strict=True)
            return 2 if any(d for x, d in arguments if x not in node.value.affine_keywords) else max(degrees, default=0)
        nonlinear_degrees = {"add": [], "sub": [], "neg": [], "div": degrees[1:], "where": degrees[:1]}
        return 2 if any(nonlinear_degrees.get(node.kind, degrees)) else max(degrees, default=0)

    return [value < 2 for value in fold_expressions(roots, compute_degree)]
