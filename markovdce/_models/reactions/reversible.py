"""Separation of the net rate of a reversible reaction into the rates of its two directions."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from typing import NamedTuple

from ..._symbolic.expressions import ZERO, Expression, fold_expressions, substitute_symbols
from ..._symbolic.intervals import evaluate_intervals
from ..._utils.errors import Undefined
from .parsing import Reaction


class _Difference(NamedTuple):
    """An expression as `positive` - `negative`, both of which are nonnegative."""

    positive: Expression
    negative: Expression


def split_reaction(
    name: str,
    reaction: Reaction,
    reacting_species: Collection[str],
    assignments: Mapping[str, Expression],
    expand_formulas: Callable[[Iterable[Expression]], list[Expression]],
) -> list[Reaction]:
    """Return the forward reaction and, if the rate law has negative terms, the reverse reaction.

    Each direction must stop when a species that it consumes is absent. Otherwise the negative terms are something
    else, such as an inhibition, and Undefined is raised.
    """
    participants, dependents = {*reaction.reactants, *reaction.products}, set[Expression]()

    @cache
    def split_formula(formula: Expression) -> _Difference | None:
        return fold_expressions([formula], split_node)[0]

    def split_node(node: Expression, operands: list[_Difference | None]) -> _Difference | None:
        """Return the two parts of `node`, or None if its sign is unknown."""
        if node.kind == "symbol" and node.value in participants:
            dependents.add(node)
            return _Difference(node, ZERO)
        if node.kind == "symbol" and node.value in assignments and not assignments[node.value].has_callable:
            parts = split_formula(assignments[node.value])
            if assignments[node.value] in dependents:
                dependents.add(node)
                return parts
        if dependents.isdisjoint(node.arguments):
            value = expand_formulas([node])[0]
            return _Difference(ZERO, -node) if value.kind == "number" and value.value < 0 else _Difference(node, ZERO)
        dependents.add(node)
        if parts := _combine_differences(node, operands):
            return parts
        value = expand_formulas([node])[0]
        if node.kind == "where" and (condition := expand_formulas(node.arguments[:1])[0]).kind == "number":
            return operands[1 if condition.value else 2]
        is_nonnegative = evaluate_intervals([value], dict.fromkeys(value.names, (0, math.inf))).lower[0] >= 0
        return _Difference(node, ZERO) if is_nonnegative else None

    def requires_reactants(direction: Reaction) -> bool:
        rate = expand_formulas([direction.rate])
        consumed = [x for x, change in direction.changes.items() if change < 0 and x in reacting_species]
        return all(substitute_symbols(rate, {species: 0})[0].is_constant(0) for species in consumed)

    if parts := split_formula(reaction.rate):
        if parts.negative.is_constant(0):
            return [Reaction(reaction.reactants, reaction.products, reaction.rate)]
        forward = Reaction(reaction.reactants, reaction.products, parts.positive)
        reverse = Reaction(reaction.products, reaction.reactants, parts.negative)
        if requires_reactants(forward) and requires_reactants(reverse):
            return [forward, reverse]
    raise Undefined(
        f"The reaction {name!r} is reversible, and its net rate {reaction.rate!r:.80} does not determine the rates of "
        f"its two directions. Call with_equations({{{name!r}: '; forward - reverse'}}) with rates that are 0 without "
        f"their reactants or, if it is irreversible, with_equations({{{name!r}: network.reactions[{name!r}]}})."
    )


def _combine_differences(node: Expression, operands: list[_Difference | None]) -> _Difference | None:
    """Apply the arithmetic operation of `node` to `operands`. Return None for any other operation."""
    match node.kind, operands:
        case "add", [(a, b), (c, d)]:
            return _Difference(a + c, b + d)
        case "sub", [(a, b), (c, d)]:
            return _Difference(a + d, b + c)
        case "mul", [(a, b), (c, d)]:
            return _Difference(a * c + b * d, a * d + b * c)
        case "neg", [(a, b)]:
            return _Difference(b, a)
        case "div", [(a, b), (c, d)] if c.is_constant(0):
            return _Difference(b / d, a / d)
        case "div", [(a, b), _]:
            return _Difference(a / node.arguments[1], b / node.arguments[1])
    return None
