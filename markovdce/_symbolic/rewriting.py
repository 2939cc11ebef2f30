"""Equivalent expressions with fewer occurrences of each symbol, whose interval bounds are therefore tighter."""

import math
from collections.abc import Hashable, Sequence

from .expressions import ONE, ZERO, Expression, fold_expressions

_MAX_OPERAND_COUNT = 16


def merge_equal_nodes(roots: Sequence[Expression]) -> list[Expression]:
    """Return `roots` with equal subexpressions represented by one node."""
    nodes: dict[Hashable, Expression] = {}

    def merge_node(node: Expression, arguments: list[Expression]) -> Expression:
        key = node.kind, id(node.value) if node.kind == "call" else node.value, *arguments
        return nodes.setdefault(key, Expression(node.kind, tuple(arguments), node.value))

    return fold_expressions(roots, merge_node)


def collect_terms(roots: Sequence[Expression]) -> list[Expression]:
    """Merge the repeated terms of each sum. Interval evaluation of x − x would not give 0."""

    def collect_node(node: Expression, terms: list[dict[Expression, float]]) -> dict[Expression, float]:
        factors = [argument.value if argument.kind == "number" else None for argument in node.arguments]
        match node.kind, factors:
            case (("add" | "sub" | "neg"), _):
                weights = {"add": [1.0, 1.0], "sub": [1.0, -1.0], "neg": [-1.0]}[node.kind]
            case ("mul", [float(factor), None]) | ("mul", [None, float(factor)]):
                weights = [factor * (other is None) for other in factors]
            case "div", [None, float(divisor)] if divisor:
                weights = [1 / divisor, 0.0]
            case _:
                return {node: 1.0}
        result: dict[Expression, float] = {}
        for weight, term in zip(weights, terms, strict=True):
            for key, coefficient in term.items():
                result[key] = result.get(key, 0.0) + weight * coefficient
        return result

    sums = fold_expressions(merge_equal_nodes(roots), collect_node)
    return [sum((coefficient * term for term, coefficient in terms.items()), ZERO) for terms in sums]


def normalize_fractions(roots: Sequence[Expression]) -> list[Expression]:
    """Rewrite each c·a/(b + a) as c/(b/a + 1). This is the form of Hill and Michaelis-Menten kinetics."""

    def normalize_node(node: Expression, arguments: list[Expression]) -> Expression:
        if node.kind == "div":
            factors, terms = _list_operands(arguments[0], "mul"), _list_operands(arguments[1], "add")
            shared = next((factor for factor in factors if factor in terms and factor.kind != "number"), None)
            if shared and len(terms) > 1:
                factors.remove(shared)
                terms.remove(shared)
                return math.prod(factors, start=ONE) / (sum(terms, ZERO) / shared + 1)
        return node if tuple(arguments) == node.arguments else Expression(node.kind, tuple(arguments), node.value)

    return fold_expressions(merge_equal_nodes(roots), normalize_node)


def _list_operands(node: Expression, kind: str) -> list[Expression]:
    """Return the operands of the nested operations `kind` at `node`, up to a limit on their number."""
    operands = [node]
    while len(operands) < _MAX_OPERAND_COUNT and (nested := next((x for x in operands if x.kind == kind), None)):
        operands.remove(nested)
        operands += nested.arguments
    return operands
