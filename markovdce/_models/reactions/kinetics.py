"""Rate equations from reactions: mass action, compartments, rules and initial assignments."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

from ..._core.dependencies import DependencyStructure
from ..._symbolic.differentiation import differentiate_expressions
from ..._symbolic.expressions import (
    ONE,
    TIME,
    ZERO,
    Expression,
    apply_operation,
    iter_nodes,
    make_number,
    make_symbol,
    substitute_symbols,
)
from ..._symbolic.substitution import expand_definitions
from ..._utils.arguments import is_distribution
from ..._utils.errors import InputError, Undefined, format_names
from ..equations.dynamics import Dynamics
from .parsing import Reaction
from .reversible import split_reaction

_DISCONTINUOUS_OPERATIONS = {"where", "floor", "ceil", "sign", "mod", "lt", "le", "gt", "ge", "eq", "ne", "call"}
_DISCONTINUOUS_OPERATIONS |= {"and", "or", "not"}
_DETERMINISTIC_HINT = "Use `simulate`, or the effects of method='trajectory'."


class Kinetics(Dynamics):
    """Dynamics in which each derivative is the sum of `equations`, usually 0, and of the reactions' contributions."""

    continuous = True
    counts_molecules = False  # whether effects follow the master equation; interventions keep it
    has_molar_amounts = False  # whether an SBML file gives the amounts in a unit other than `item`
    system_size: float | None = None  # molecules for each unit of the original amounts
    parsed_reactions: Mapping[str, Reaction]
    species_compartments: Mapping[str, str | None]  # of each species; None has size 1
    amount_species: frozenset[str] = frozenset()  # the species whose names stand for amounts
    boundary_species: frozenset[str] = frozenset()  # the species whose amounts no reaction changes
    rate_rules: Mapping[str, Expression] = {}  # complete time derivatives, which override the reactions
    pull_terms: tuple[tuple[str, Expression, float], ...] = ()  # (variable, target value, strength)
    initial_assignments: Mapping[str, Expression] = {}  # initial values and parameters computed at time 0
    conversion_factors: Mapping[str, Expression] = {}  # the amount of a species for each unit of reaction extent
    derivative_variables: Mapping[str, str] = {}  # each is assigned the time derivative of another symbol (rateOf)
    flux_variables: frozenset[str] = frozenset()  # each is assigned the rate of the reaction of the same name
    constraints: tuple[tuple[Expression, str], ...] = ()  # (condition, message)

    def get_volume(self, name: str) -> Expression:
        compartment = self.species_compartments.get(name)
        return ONE if compartment is None else make_symbol(compartment)

    def get_unit_amount(self, name: str) -> Expression:
        """Return the amount that corresponds to a value of 1 of the species `name`.

        :meta private:
        """
        return ONE if name in self.amount_species else self.get_volume(name)

    def is_reacting(self, name: str) -> bool:
        return not (name in self.boundary_species or name in self.rate_rules or name in self.intervened_variables)

    def build_rate(self, reaction: Reaction, discrete: bool = False) -> Expression:
        """Return the amount that reacts per unit time. If `discrete`, powers become falling factorials.

        :meta private:
        """
        if not reaction.mass_action:
            return reaction.rate
        if (reaction := self.evaluate_coefficients(reaction)).coefficient_formulas:
            raise InputError(
                f"The reaction {str(reaction)!r} has a variable stoichiometry, which does not determine the order of "
                "mass action. Give a rate law after ';'."
            )
        volume = self.get_volume(self.get_site_species(reaction))
        return self.build_mass_action_term(reaction.reactants, discrete, reaction.rate * volume)

    def evaluate_coefficients(self, reaction: Reaction) -> Reaction:
        """Return `reaction` with numbers as its stoichiometric coefficients, unless one of them can change.

        :meta private:
        """
        if not reaction.coefficient_formulas:
            return reaction
        result = reaction.map_coefficients(lambda formula: self.expand_formulas([formula])[0])
        return reaction if result.coefficient_formulas else result

    def get_site_species(self, reaction: Reaction) -> str:
        """Return the species in whose compartment a mass-action reaction occurs.

        :meta private:
        """
        return next(iter({**reaction.reactants, **reaction.products}), "")

    def build_mass_action_term(
        self, reactants: Mapping[str, float], discrete: bool, rate: Expression = ONE
    ) -> Expression:
        """Return `rate` times the concentration of each reactant, raised to its order.

        :meta private:
        """
        for name, order in reactants.items():
            volume = self.get_volume(name)
            concentration = make_symbol(name) / volume if name in self.amount_species else make_symbol(name)
            rate *= concentration if discrete else concentration**order
            for consumed in range(1, int(order) if discrete else 0):
                rate *= apply_operation("max", concentration - consumed / volume, 0)
        return rate

    @cached_property
    def directed_reactions(self) -> dict[str, Reaction]:
        """The reactions of the stochastic model, in which a reversible reaction has one for each direction.

        :meta private:
        """
        reactions = {name: self.evaluate_coefficients(reaction) for name, reaction in self.parsed_reactions.items()}
        reacting = set(filter(self.is_reacting, self.variables))
        obstacles = [f"{x!r} has a variable stoichiometry" for x in reactions if reactions[x].coefficient_formulas]
        obstacles += [f"it uses rateOf({name})" for name in self.derivative_variables.values()]
        for name, factor in self.conversion_factors.items():
            if name in reacting and not self.expand_formulas([factor])[0].is_constant(1):
                obstacles.append(f"{name!r} has the conversion factor {factor}")
        if obstacles:
            raise Undefined(f"The network has no stochastic model, because {obstacles[0]}. {_DETERMINISTIC_HINT}")
        for name, reaction in list(reactions.items()):
            if reaction.is_reversible and not reacting.isdisjoint(reaction.changes):
                directions = split_reaction(name, reaction, reacting, self.assignments, self.expand_formulas)
                reactions.update(zip((name, f"{name} (reverse)"), directions, strict=False))
        return reactions

    @cached_property
    def _net_production(self) -> dict[str, Expression]:
        """The net amount of each variable that the reactions produce per unit time."""
        totals = dict.fromkeys(self.variables, ZERO)
        for reaction in self.parsed_reactions.values():
            rate = self.build_rate(reaction)
            for name, change in reaction.change_formulas.items():
                if self.is_reacting(name):
                    is_negative = change.kind == "number" and change.value < 0
                    totals[name] = totals[name] - -change * rate if is_negative else totals[name] + change * rate
        return totals | {name: factor * totals[name] for name, factor in self.conversion_factors.items()}

    @cached_property
    def amount_equations(self) -> dict[str, tuple[Expression, Expression]]:
        """The size and the time derivative of the amount, for each concentration in a compartment that can jump.

        :meta private:
        """
        targets = {name for event in self.events for name in event.assignments}
        jumping = set()
        for compartment in set(self.variables).intersection(self.species_compartments.values()):
            size = self.expand_formulas([make_symbol(compartment)])[0]
            if size.names & targets or any(node.kind in _DISCONTINUOUS_OPERATIONS for node in iter_nodes([size])):
                jumping.add(compartment)
        equations = {}
        for name in (name for name, compartment in self.species_compartments.items() if compartment in jumping):
            if name not in self.amount_species and name not in self.intervened_variables:
                size = self.get_volume(name)
                derivative = self._net_production[name] + size * self.equations[name]
                if name in self.rate_rules:
                    derivative += make_symbol(name) * self._build_time_derivative(size.value, ())
                equations[name] = size, derivative
        return equations

    def get_formulas(self, name: str) -> list[Expression]:
        """Include the size of a compartment whose jumps change the concentration `name`.

        :meta private:
        """
        return [*super().get_formulas(name), *self.amount_equations.get(name, ())[:1]]

    def _get_rhs(self, name: str) -> Expression:
        return ZERO if name in self.intervened_variables else self._build_time_derivative(name, ())

    def _build_time_derivative(self, name: str, path: tuple[str, ...]) -> Expression:
        """Return the time derivative of the symbol `name`. `path` is the recursion stack, to detect cycles."""
        if name in path:
            raise InputError(
                f"The time derivative of {name!r} depends on itself, through the size of a compartment or rateOf. "
                "Write that rule in amounts, or as a rate rule."
            )
        if name not in self.equations or is_distribution(self.intervened_variables.get(name)):
            return ONE if name == TIME else ZERO
        if name in self.intervened_variables:
            return self._differentiate_assignment(name, (*path, name))
        derivative = self._net_production[name] / self.get_unit_amount(name) + self.equations[name]
        if name in self.rate_rules or (unit := self.get_unit_amount(name)) is ONE:
            return derivative
        dilution = make_symbol(name) * self._build_time_derivative(unit.value, (*path, name)) / unit
        return derivative - dilution

    def _differentiate_assignment(self, name: str, path: tuple[str, ...]) -> Expression:
        """Return the derivative of the rule of `name`, which applies between its jumps."""
        rule = self.intervened_variables[name]
        if name in self.derivative_variables:
            rule = self._build_time_derivative(self.derivative_variables[name], path)
        derivatives = {other: self._build_time_derivative(other, path) for other in sorted(rule.names)}
        changing = [other for other, derivative in derivatives.items() if not derivative.is_constant(0)]
        return sum((differentiate_expressions([rule], other)[0] * derivatives[other] for other in changing), ZERO)

    def validate_irreversible(self, name: str, reaction: Reaction) -> None:
        """Raise Undefined if the rate is negative with no reactants and abundant products, as only a net rate is.

        :meta private:
        """
        state = {x: 1.0 if is_distribution(value) else value or 1.0 for x, value in self.start.items()}
        state |= {x: 1e6 * state.get(x, 1) for x in reaction.products} | dict.fromkeys(reaction.reactants, 0.0)
        rate = substitute_symbols(self.expand_formulas([self.build_rate(reaction)]), {**state, TIME: 0})[0]
        if reaction.reactants and rate.kind == "number" and rate.value < 0:
            raise Undefined(
                f"The rate of {name!r} is the net rate of a reversible reaction, which does not determine its noise "
                "amplitude. Write one reaction for each direction."
            )

    def get_structure(self) -> DependencyStructure:
        """Return the structure, without edges from parameters that a rule makes constant.

        :meta private:
        """
        structure = super().get_structure()
        constants = set(structure.constant_variables) - self.species_compartments.keys()
        parents = {x: [cause for cause in structure.parents[x] if cause[0] not in constants] for x in self.variables}
        return structure._replace(parents=parents)

    def replace_attributes(self, **attributes: Any) -> Self:
        if any(attributes.get(key, getattr(self, key)) for key in ("derivative_variables", "flux_variables")):
            model = object.__new__(type(self))  # its rules are outdated, so it cannot be validated
            vars(model).update(self.__getstate__(), **attributes)
            fluxes = {name: model.build_rate(model.parsed_reactions[name]) for name in sorted(model.flux_variables)}
            model.intervened_variables = model.intervened_variables | fluxes
            rules = {name: model._build_time_derivative(x, ()) for name, x in model.derivative_variables.items()}
            attributes["intervened_variables"] = model.intervened_variables | rules
        if not (initial := attributes.get("initial_assignments", self.initial_assignments)):
            return super().replace_attributes(**attributes)
        keys = "parameter_values", "start_expressions", "intervened_variables"
        parameters, start, intervened = (dict(attributes.get(key, getattr(self, key))) for key in keys)
        values = _evaluate_initial_assignments({**start, **initial, **intervened}, parameters, list(initial))
        for name, value in values.items():
            if name in parameters:
                parameters[name] = value
            elif name not in intervened:
                start[name] = make_number(value)
        return super().replace_attributes(**attributes | {"parameter_values": parameters, "start_expressions": start})

    def _validate_model(self) -> None:
        for compartment in filter(None, dict.fromkeys(self.species_compartments.values())):
            size = self.expand_formulas([make_symbol(compartment)])[0]
            if size.kind == "number" and not size.value > 0:
                raise InputError(f"The size of the compartment {compartment!r} must be above 0, got {size.value}.")
        super()._validate_model()
        for name, reaction in self.parsed_reactions.items():
            rate = self.expand_formulas([reaction.rate])[0] if reaction.mass_action else ZERO
            if rate.kind == "number" and not 0 <= rate.value < math.inf:
                raise InputError(f"The rate constant of {name!r} must be finite and >= 0, got {rate}.")


def _evaluate_initial_assignments(
    formulas: dict[str, Any], known_values: Mapping[str, float], names: list[str]
) -> dict[str, float]:
    """Evaluate `names` at time 0. `formulas` take precedence over `known_values`."""
    deterministic = {name: formula for name, formula in formulas.items() if not is_distribution(formula)}
    cycle_message = "The initial values of {} depend on each other in a cycle. Set one of them to a number."
    values = expand_definitions(deterministic, {**known_values, TIME: 0.0}, cycle_message)
    for name in names:
        if values[name].kind != "number":
            raise Undefined(
                f"The initial value of {name!r} follows from {format_names(sorted(values[name].names))}, which is "
                f"not a fixed number. Set {name!r} explicitly."
            )
    return {name: values[name].value for name in names}
