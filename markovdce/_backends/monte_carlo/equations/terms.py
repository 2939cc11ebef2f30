"""Decomposition of a drift into terms and factors, so that only its unknown part is left to a regression."""

from collections.abc import Iterator
from typing import NamedTuple

from ...._models.equations.dynamics import Dynamics
from ...._symbolic.expressions import ONE, Expression, fold_expressions
from ...._symbolic.tracing import find_used_symbols, inline_callables
from ...._utils.cache import get_or_compute

_MAX_PRODUCT_TERM_COUNT = 16  # a product of two sums is expanded up to this many terms


class Term(NamedTuple):
    formula: Expression
    variables: frozenset[str]


def get_drift_terms(model: Dynamics, name: str) -> list[Term]:
    """Return the terms whose sum is the drift of `name`."""

    def expand_node(node: Expression, operands: list[list[Expression]]) -> list[Expression]:
        match node.kind, operands:
            case "add", [first, second]:
                return first + second
            case "sub", [first, second]:
                return first + [-term for term in second]
            case "neg", [first]:
                return [-term for term in first]
            case "div", [first, _]:
                return [term / node.arguments[1] for term in first]
            case "mul", [first, second] if len(first) * len(second) <= max(
                _MAX_PRODUCT_TERM_COUNT, *map(len, operands)
            ):
                return [a * b for a in first for b in second]
        return [node]

    def expand_drift() -> list[Term]:
        drift = inline_callables([model.compiled.rhs[model.dynamic_variables.index(name)]])
        return [Term(term, frozenset(find_used_symbols(term))) for term in fold_expressions(drift, expand_node)[0]]

    return get_or_compute(model, ("drift_terms", name), expand_drift)


def iter_factors(formula: Expression) -> Iterator[Expression]:
    """Yield expressions whose product is `formula`."""
    pending = [formula]
    while pending:
        node = pending.pop()
        if node.kind == "mul":
            pending += node.arguments
        elif node.kind in ("neg", "div"):
            pending.append(node.arguments[0])
            yield -ONE if node.kind == "neg" else ONE / node.arguments[1]
        else:
            yield node
