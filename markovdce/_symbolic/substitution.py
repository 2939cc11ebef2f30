"""Expansion of formulas that are defined in terms of each other."""

from collections.abc import Collection, Mapping
from graphlib import CycleError, TopologicalSorter

from .._utils.errors import InputError, format_names
from .expressions import Expression, Term, substitute_symbols


def expand_definitions(
    formulas: Mapping[str, Expression],
    known_values: Mapping[str, Term],
    cycle_message: str,
    dependencies: Mapping[str, Collection[str]] | None = None,
) -> dict[str, Expression]:
    """Substitute `known_values` and the other formulas into each formula.

    `cycle_message` is the error message for circular definitions, with {} for their names. `dependencies` gives the
    names that each formula depends on, by default all of its symbols.
    """
    dependencies = dependencies or {name: formula.names for name, formula in formulas.items()}
    try:
        order = list(TopologicalSorter({x: formulas.keys() & dependencies[x] for x in formulas}).static_order())
    except CycleError as error:
        raise InputError(cycle_message.format(format_names(error.args[1][1:]))) from None
    values = {**known_values, **dict.fromkeys(formulas, 0.0)}  # 0 for arguments that a callable ignores
    results = {}
    for name in order:
        values[name] = results[name] = substitute_symbols([formulas[name]], values)[0]
    return results
