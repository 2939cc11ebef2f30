"""Conversion of an SBML model to a reaction network."""

import math
import re
from collections import ChainMap, Counter

import libsbml

from ..._models.reactions import ReactionNetwork
from ..._models.reactions.parsing import Reaction
from ..._models.simulation.events import Event
from ..._symbolic.expressions import ONE, TIME, ZERO, Expression, make_number, make_symbol, substitute_symbols
from ..._symbolic.substitution import expand_definitions
from ..._utils.errors import InputError, format_names
from .events import read_event
from .mathml import MathMLTranslator


class SBMLConverter:
    """Converter of one libsbml model. It appends its assumptions to `notes`."""

    def __init__(self, model: libsbml.Model, notes: list[str]) -> None:
        self.model, self.notes, self.translate = model, notes, MathMLTranslator(model)
        groups = (model.getListOfSpecies(), model.getListOfCompartments(), model.getListOfParameters())
        # In level 3, the id of a species reference denotes its stoichiometry.
        reactions = list(model.getListOfReactions())
        references = (x for item in reactions for x in (*item.getListOfReactants(), *item.getListOfProducts()))
        identified = [reference for reference in references if reference.isSetId()] if model.getLevel() > 2 else []
        self.references = {reference.getId(): reference for reference in identified}
        names = [element.getId() for group in (*groups, reactions, identified) for element in group]
        _validate_unique(names, "is the id of two elements")
        self.species, self.compartments, self.parameters = ({x.getId(): x for x in group} for group in groups)
        self.scope = {name: make_symbol(name) for name in names}
        self.local_parameters: dict[str, float | None] = {}
        self.defaulted_names: dict[str, list[str]] = {}  # by the text of their note, which has {} for the names

    def build_network(self) -> ReactionNetwork:
        reactions = self.read_reactions()
        rules = [rule for rule in self.model.getListOfRules() if rule.isSetMath()]
        _validate_unique([rule.getVariable() for rule in rules], "has two rules")
        assignment_rules = [(rule.getVariable(), rule) for rule in rules if rule.isAssignment()]
        assigned = self.translate_by_target(assignment_rules, "the assignment rule")
        rate_rules = self.translate_by_target([(r.getVariable(), r) for r in rules if r.isRate()], "the rate rule")
        elements = [(element.getSymbol(), element) for element in self.model.getListOfInitialAssignments()]
        initial = self.translate_by_target(elements, "the initial assignment")
        events = tuple(map(self.read_event, self.model.getListOfEvents()))
        for event in events:
            if ruled := event.assignments.keys() & assigned.keys():
                raise InputError(f"{min(ruled)!r} is set by a rule and by the event {event.name!r}. Keep one.")
        constraints = tuple(self.read_constraint(x) for x in self.model.getListOfConstraints() if x.isSetMath())
        factors, derivatives = self.read_conversion_factors(), self.translate.derivative_variables
        changing = {*assigned, *rate_rules, *(name for event in events for name in event.assignments)}
        used_names = self.translate.used_names | changing | {factor.value for factor in factors.values()}
        values = self.read_values(initial.keys() | assigned.keys(), initial, used_names)
        self.notes += [note.format(format_names(names)) for note, names in self.defaulted_names.items()]
        # The id of a reaction denotes its rate.
        fluxes = [name for name in reactions if name in used_names or not self.species]
        if not (self.species or changing or fluxes):  # the constants are all that the model can report
            assigned = {
                name: substitute_symbols([initial.get(name, make_number(value))], {TIME: 0})[0]
                for name, value in values.items()
            }
        cycle_message = "The rates of {} depend on each other cyclically. Replace one reference by a formula."
        expand_definitions({name: reactions[name].rate for name in fluxes}, {}, cycle_message)
        derived = dict.fromkeys([*fluxes, *derivatives], ZERO)  # the network supplies these rules
        assigned |= derived
        variables = dict.fromkeys([*self.species, *(x for x in values if x in changing or x in assigned), *derived])
        if not variables:
            raise InputError("The model has no species, parameters or compartments. Add one.")
        network = ReactionNetwork.__new__(ReactionNetwork)
        network.initialize_variables(variables, {}, {x: values[x] for x in variables if x not in assigned})
        # The amount of these species is constant, so a growing compartment dilutes them.
        boundary = [x for x, species in self.species.items() if species.getBoundaryCondition() or species.getConstant()]
        counts_molecules = bool(self.species) and all(map(self.is_counted, self.species))
        network = network.replace_attributes(
            parameter_values={name: value for name, value in values.items() if name not in variables},
            counts_molecules=counts_molecules,
            has_molar_amounts=not counts_molecules,
            parsed_reactions=reactions,
            species_compartments={name: self.get_compartment(name) for name in self.species},
            amount_species=frozenset(filter(self.is_amount, self.species)),
            boundary_species=frozenset(boundary),
            rate_rules=rate_rules,
            events=events,
            constraints=constraints,
            conversion_factors=factors,
            derivative_variables=derivatives,
            flux_variables=frozenset(fluxes),
            equations={**network.equations, **rate_rules},
            intervened_variables=assigned,
            start_expressions={x: start for x, start in network.start_expressions.items() if x not in assigned},
            initial_assignments={name: value for name, value in initial.items() if name not in assigned},
        )
        network.rate_equations  # noqa: B018 (evaluation raises for unsupported compartment dynamics)
        return network

    def read_event(self, element: libsbml.Event) -> Event:
        targets = [(assignment.getVariable(), assignment) for assignment in element.getListOfEventAssignments()]
        assignments = self.translate_by_target(targets, "the event assignment")
        return read_event(element, assignments, lambda node, location: self.translate(node, self.scope, location))

    def get_compartment(self, species: str) -> str | None:
        name = self.species[species].getCompartment()
        if name not in self.compartments:
            raise InputError(f"The compartment {name!r} of the species {species!r} is not defined. Define it.")
        compartment, model = self.compartments[name], self.model
        if compartment.getSpatialDimensionsAsDouble() != 0 or compartment.isSetSize():
            return name
        # In level 3, a compartment of dimension 0 may have a size. Without one, its species are amounts.
        is_computed = model.getRuleByVariable(name) is not None or model.getInitialAssignmentBySymbol(name) is not None
        return name if is_computed else None

    def is_counted(self, species: str) -> bool:
        """Return whether the unit of the amount of `species` is one item."""
        default = self.model.getSubstanceUnits() if self.model.getLevel() > 2 else "substance"
        name = self.species[species].getSubstanceUnits() or default
        if (definition := self.model.getUnitDefinition(name)) is None:
            return name == "item"
        units = definition.getListOfUnits()
        factors = [(x.isItem(), x.getExponentAsDouble(), x.getMultiplier() * 10.0 ** x.getScale()) for x in units]
        return factors == [(True, 1, 1)]

    def is_amount(self, species: str) -> bool:
        return self.species[species].getHasOnlySubstanceUnits() or self.get_compartment(species) is None

    def translate_by_target(self, elements: list[tuple[str, libsbml.SBase]], kind: str) -> dict[str, Expression]:
        for name, _ in elements:
            if not any(name in group for group in (self.species, self.compartments, self.parameters, self.references)):
                raise InputError(f"{name!r} is set by {kind}, but is not defined. Define it.")
        return {
            name: self.translate(element.getMath(), self.scope, f"{kind} for {name!r}")
            for name, element in elements
            if element.isSetMath()  # without a formula, the specification gives it no effect
        }

    def read_values(self, computed: set[str], initial: dict[str, Expression], used_names: set[str]) -> dict[str, float]:
        """Return the declared values. A species declared in its other unit gets a conversion in `initial`."""
        values = {name: item.getValue() if item.isSetValue() else math.nan for name, item in self.parameters.items()}
        values |= {name: math.nan if value is None else value for name, value in self.local_parameters.items()}
        undefined = [x for x, item in self.parameters.items() if not item.isSetValue() and x not in computed]
        undefined += [name for name, value in self.local_parameters.items() if value is None]
        for name in set(undefined) - used_names:
            del values[name]
        if missing := [name for name in undefined if name in values]:
            raise InputError(f"{format_names(missing)} has no value, initial assignment or rule. Add one.")
        for name, reference in self.references.items():
            values[name] = 1.0 if name in computed else self.read_coefficient(reference)
        for name, compartment in self.compartments.items():
            values[name] = compartment.getSize() if compartment.isSetSize() else 1.0
        for name, species in self.species.items():
            has_amount = species.isSetInitialAmount()
            given = has_amount or species.isSetInitialConcentration()
            value = species.getInitialAmount() if has_amount else species.getInitialConcentration()
            values[name] = value if given else 0.0
            if not given and name not in computed:
                self.record_default("The species {} has no initial value, and starts at 0.", name)
            compartment_id = self.get_compartment(name)
            if given and name not in computed and has_amount != self.is_amount(name):
                size = ONE if compartment_id is None else make_symbol(compartment_id)
                initial[name] = make_number(value) / size if has_amount else make_number(value) * size
        used = {self.get_compartment(name) for name in self.species if not self.is_amount(name)}
        sizeless = [name for name, item in self.compartments.items() if not item.isSetSize()]
        for name in sizeless:
            if (name in used or name in used_names) and name not in computed:
                self.record_default("The compartment {} has no size, and is given the size 1.", name)
        return values | dict.fromkeys(computed, 1.0)

    def record_default(self, note: str, name: str) -> None:
        self.defaulted_names.setdefault(note, []).append(name)

    def read_reactions(self) -> dict[str, Reaction]:
        elements = list(self.model.getListOfReactions())
        rate_laws = [reaction.getKineticLaw() for reaction in elements]
        if (
            elements
            and all(x is None for x in rate_laws)
            and not (self.model.getNumRules() or self.model.getNumEvents())
        ):
            raise InputError(f"The reaction {elements[0].getId()!r} has no kinetic law. Add one to each reaction.")
        groups = [[] if x is None else list(map(x.getParameter, range(x.getNumParameters()))) for x in rate_laws]
        id_counts = Counter([*self.scope, *(parameter.getId() for group in groups for parameter in group)])
        reactions = {}
        for reaction, rate_law, group in zip(elements, rate_laws, groups, strict=True):
            name = reaction.getId()
            scope = {parameter.getId(): self.promote_parameter(name, parameter, id_counts) for parameter in group}
            if rate_law is not None and rate_law.isSetMath():
                rate = self.translate(rate_law.getMath(), ChainMap(scope, self.scope), f"the kinetic law of {name!r}")
            else:
                rate = ZERO
                self.record_default("The reaction {} has no kinetic law, and is given the rate 0.", name)
            references = reaction.getListOfReactants(), reaction.getListOfProducts()
            sides = tuple(self.read_stoichiometry(name, side) for side in references)
            reactions[name] = Reaction({}, {}, rate, is_reversible=reaction.getReversible()).with_coefficients(sides)
        return reactions

    def promote_parameter(self, reaction: str, parameter: libsbml.Parameter, id_counts: Counter[str]) -> Expression:
        """Register a local parameter as a global one. A name that is not unique is prefixed with `reaction`."""
        name = parameter.getId()
        if id_counts[name] > 1:
            name = f"{reaction}_{name}"
            while name in id_counts or name in self.local_parameters:
                name += "_"
        self.local_parameters[name] = parameter.getValue() if parameter.isSetValue() else None
        return make_symbol(name)

    def read_stoichiometry(self, reaction: str, references: libsbml.ListOfSpeciesReferences) -> dict[str, Expression]:
        counts: dict[str, Expression] = {}
        for reference in references:
            if (name := reference.getSpecies()) not in self.species:
                raise InputError(f"The species {name!r} of the reaction {reaction!r} is not defined. Define it.")
            if reference.isSetStoichiometryMath():
                location = f"the stoichiometry of {name!r} in {reaction!r}"
                count = self.translate(reference.getStoichiometryMath().getMath(), self.scope, location)
            elif reference.getId() in self.references:
                count = make_symbol(reference.getId())
            else:
                count = make_number(self.read_coefficient(reference))
            counts[name] = counts.get(name, ZERO) + count
        return counts

    def read_coefficient(self, reference: libsbml.SpeciesReference) -> float:
        if math.isnan(count := reference.getStoichiometry()):
            self.record_default("A stoichiometry of {} is missing, and is given the value 1.", reference.getSpecies())
            return 1.0
        return count / reference.getDenominator()

    def read_conversion_factors(self) -> dict[str, Expression]:
        default = self.model.getConversionFactor()
        names = {name: species.getConversionFactor() or default for name, species in self.species.items()}
        if unknown := [factor for factor in names.values() if factor and factor not in self.parameters]:
            raise InputError(f"The conversion factor {unknown[0]!r} is not a parameter. Define it.")
        return {name: make_symbol(factor) for name, factor in names.items() if factor}

    def read_constraint(self, element: libsbml.Constraint) -> tuple[Expression, str]:
        condition = self.translate(element.getMath(), self.scope, f"the constraint in line {element.getLine()}")
        return condition, " ".join(re.sub("<[^<>]*>", " ", element.getMessageString()).split())


def _validate_unique(names: list[str], problem: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{repeated[0]!r} {problem}. Keep one.")
