"""Conversion of the amounts of a network to molecule counts."""

from dataclasses import replace
from typing import Any

from ..._symbolic.expressions import Expression, apply_operation, make_symbol, substitute_symbols
from ..._utils.arguments import is_distribution
from ..._utils.errors import InputError
from .kinetics import Kinetics
from .parsing import Reaction


def scale_amounts(network: Kinetics, factor: float) -> dict[str, Any]:
    """Return the attributes of `network` with every species multiplied by `factor`, and integer initial amounts."""
    derivatives = [x for x, other in network.derivative_variables.items() if other in network.species_compartments]
    old_values = {
        name: make_symbol(name) / factor
        for name in (*network.species_compartments, *derivatives, *network.flux_variables)
    }

    def convert_formula(formula: Expression) -> Expression:
        return substitute_symbols([formula], old_values)[0]

    def convert_value(name: str, value: Any) -> Any:
        if not is_distribution(value):
            return convert_formula(value) * (factor if name in old_values else 1)
        if name in old_values and factor != 1:
            raise InputError(
                f"The value of {name!r} is a distribution, which cannot be rescaled. Call `with_system_size` first, "
                "and then give a distribution of counts."
            )
        return value

    def convert_reaction(reaction: Reaction) -> Reaction:
        order = sum(network.evaluate_coefficients(reaction).reactants.values()) if reaction.mass_action else 0
        return replace(
            reaction.map_coefficients(convert_formula), rate=convert_formula(reaction.rate) * factor ** (1 - order)
        )

    names = "equations", "rate_rules", "intervened_variables", "start_expressions", "initial_assignments"
    attributes: dict[str, Any] = {
        key: {name: convert_value(name, value) for name, value in getattr(network, key).items()} for key in names
    }
    reacting = {x for item in network.parsed_reactions.values() for x in item.change_formulas if network.is_reacting(x)}
    for values in (attributes["start_expressions"], attributes["initial_assignments"]):
        for name in reacting & values.keys():
            unit = network.get_unit_amount(name)
            if not is_distribution(values[name]) and unit.names <= network.parameter_values.keys():
                values[name] = apply_operation("floor", values[name] * unit + 0.5) / unit
    events = (
        replace(
            event.map_formulas(convert_formula),
            assignments={x: convert_value(x, f) for x, f in event.assignments.items()},
        )
        for event in network.events
    )
    return attributes | {
        "events": tuple(events),
        "constraints": tuple((convert_formula(condition), message) for condition, message in network.constraints),
        "parsed_reactions": {name: convert_reaction(item) for name, item in network.parsed_reactions.items()},
        "pull_terms": tuple((x, convert_value(x, value), strength) for x, value, strength in network.pull_terms),
    }
