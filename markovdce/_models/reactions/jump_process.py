"""The transitions of a reaction network between molecule counts, and their rates."""

from collections.abc import Iterable
from copy import copy, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..._core.dependencies import find_ancestors
from ..._core.state_space import Name
from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.expressions import TIME, Expression, apply_operation, make_symbol, substitute_symbols
from ..._utils.arguments import format_distribution, is_distribution
from ..._utils.arrays import Array
from ..._utils.errors import InputError, TooLarge, Undefined
from .kinetics import Kinetics

MAX_MOLECULE_COUNT = 2**40
_SIMULATION_HINT = "Use the rate equations or `to_sde`."


def is_count(values: Any) -> Array:
    """Return whether each value is a nonnegative integer below `MAX_MOLECULE_COUNT`, up to rounding."""
    with np.errstate(invalid="ignore"):
        return (values >= 0) & (values < MAX_MOLECULE_COUNT) & (np.abs(values - np.round(values)) <= 1e-9 * values)


def create_derived_variable_error(name: Name) -> Undefined:
    """Create the error for an attempt to set or cut a variable that is a function of the counts."""
    return Undefined(
        f"{name!r} is fixed by `do` or follows a rule, so it cannot be set or cut independently. Name the species "
        "that it depends on, or fix it with `do`."
    )


class JumpProcess:
    """Transition k adds `changes[k]` to the counts of `species` at the rate `rates[k]`, and `events` assign them.

    The other variables are `derived` from the counts. `species` also has the parameters that events assign.
    """

    def __init__(self, network: Kinetics) -> None:
        self.variables, self._start, dynamic = network.variables, network.start, network.dynamic_variables
        self.units = {name: _get_constant_unit(network, name) for name in network.variables}
        transitions = _list_transitions(network, self.units)
        self._reacting = {name for _, changes, _ in transitions for name in changes}
        assigned = {name for event in network.events for name in event.assignments}
        self.real_valued = assigned - self._reacting
        changing = self._reacting | assigned
        self.species = [name for name in dynamic if name in changing or self._is_counted(name)]
        if not self.species:
            raise Undefined(f"The network has no dynamic species with integer counts. {_SIMULATION_HINT}")
        values = {name: self._start[name] for name in dynamic if name not in self.species}
        values |= {name: make_symbol(name) / self.units[name] for name in self.species}

        def convert_formula(formula: Expression) -> Expression:
            return substitute_symbols(network.expand_formulas([formula]), values)[0]

        def convert_assignment(name: str, formula: Expression) -> Expression:
            amount = convert_formula(formula) * self.units[name]
            return apply_operation("floor", amount + 0.5) if name in self._reacting else amount

        self.names = [name for name, _, _ in transitions]
        rows = [[changes.get(name, 0) for name in self.species] for _, changes, _ in transitions]
        self.changes = np.array(rows, dtype=np.int64).reshape(-1, len(self.species))
        self.rates = [convert_formula(rate) for _, _, rate in transitions]
        others = [name for name in network.variables if name not in self.species]
        self.derived = {x: convert_formula(make_symbol(x) * self.units[x]) for x in others}
        self.events = [
            replace(event.map_formulas(convert_formula), assignments=assignments)
            for event in network.events
            if (assignments := {x: convert_assignment(x, f) for x, f in event.assignments.items() if x in dynamic})
        ]

    def _is_counted(self, name: str) -> bool:
        return is_distribution(value := self._start[name]) or bool(is_count(value * self.units[name]))

    def describe_time_dependence(self) -> str | None:
        """Return the first reason why the counts are not a Markov chain with constant rates, if there is any."""
        formulas = {f"The rate of {name}": rate for name, rate in zip(self.names, self.rates, strict=True)}
        formulas |= {f"The value of {name!r}": formula for name, formula in self.derived.items()}
        reasons = [f"The network has the event {event.name!r}" for event in self.events]
        reasons += [f"{text} depends on time" for text, formula in formulas.items() if TIME in formula.names]
        return next(iter(reasons), None)

    def find_ancestors(self, names: Iterable[Name]) -> set[Name]:
        """Return `names` and the species that influence them."""
        species = np.array(self.species)
        parents: dict[Name, set[Name]] = {name: set(formula.names) for name, formula in self.derived.items()}
        for rate, change in zip(self.rates, self.changes, strict=True):
            for name in species[change != 0].tolist():  # a consumed species is a parent even if the rate omits it
                parents.setdefault(name, set()).update(rate.names, species[change < 0].tolist())
        for event in self.events:
            for name, formula in event.assignments.items():
                parents.setdefault(name, set()).update(*(item.names for item in (formula, *event.conditions)))
        return find_ancestors(parents, names)

    def restrict_to_ancestors(self, names: Iterable[Name]) -> Self:
        """Return the autonomous subnetwork of `names` and the species that influence them."""
        ancestors = self.find_ancestors(names := list(names))
        mask = np.array([name in ancestors for name in self.species])
        if mask.all() or not mask.any():
            return self
        subset, rows = copy(self), np.flatnonzero(self.changes[:, mask].any(axis=1))
        vars(subset).pop("rate_program", None)
        subset.species, subset.changes = [x for x in self.species if x in ancestors], self.changes[np.ix_(rows, mask)]
        subset.names, subset.rates = [self.names[k] for k in rows], [self.rates[k] for k in rows]
        subset.derived = {x: f for x, f in self.derived.items() if x in names or f.names <= set(subset.species)}
        subset.events = [
            replace(event, assignments=assignments)
            for event in self.events
            if (assignments := {x: f for x, f in event.assignments.items() if x in ancestors})
        ]
        return subset

    @cached_property
    def rate_program(self) -> CompiledFunction:
        return CompiledFunction(self.rates, [*self.species, TIME])

    def compute_rates(self, states: Array, time: float = 0.0) -> Array:
        """Return the rates as [transition, state]. A transition that would make a count negative has rate 0."""
        rates = self.rate_program(*states.T.astype(float), time)
        for rate, change in zip(rates, self.changes, strict=True):
            for column in np.flatnonzero(change < 0):
                rate[states[:, column] < -change[column]] = 0
            rounding = 1e-14 * np.abs(rate[np.isfinite(rate)]).max(initial=0)
            rate[(rate < 0) & (rate > -rounding)] = 0
        return rates

    def validate_rates(self, states: Array, rates: Array) -> None:
        """Raise Undefined if a rate at one of the reachable `states` is negative or not finite."""
        if (invalid := ~((rates >= 0) & (rates < np.inf))).any():
            transition, state = np.argwhere(invalid)[0]
            raise self.create_rate_error(transition, rates[transition, state], states[state])

    def create_rate_error(self, transition: int, rate: float, counts: Array) -> Undefined:
        """Create the error for a `rate` that is negative or not finite."""
        state = {name: int(x) if x % 1 == 0 else x for name, x in zip(self.species, counts.tolist(), strict=True)}
        return Undefined(
            f"The rate of {self.names[transition]} is {rate:g} at the counts {state}. It must be nonnegative and "
            "finite. Write a reversible reaction as one reaction for each direction."
        )

    def get_start_value(self, name: str) -> Any:
        """Return the initial value of the species `name`, as a number or a discrete distribution."""
        if is_distribution(value := self._start[name]) and not hasattr(value, "pmf"):
            raise InputError(
                f"The start of {name!r} is {format_distribution(value)}, and the master equation counts molecules. "
                "Give an integer, or a discrete distribution such as scipy.stats.poisson(5)."
            )
        return value

    def convert_start_values(self, name: str, values: Array) -> Array:
        """Return the initial `values` of the species `name` as counts."""
        amounts = values * self.units[name]
        if name in self.real_valued:
            return amounts
        if (amounts >= MAX_MOLECULE_COUNT).any():
            raise TooLarge(
                f"The initial amount of {name!r} is {amounts.max():g}, and at most {MAX_MOLECULE_COUNT:.2g} molecules "
                "are counted one by one. Use a smaller `system_size`, or the rate equations."
            )
        if not (is_valid := is_count(amounts)).all():
            raise InputError(
                f"The initial amount of {name!r} is {amounts[is_valid.argmin()]:g}, and the master equation counts "
                "molecules. Give a nonnegative integer with `with_start`."
            )
        return np.round(amounts)


def _get_constant_unit(network: Kinetics, name: str) -> float:
    unit = network.expand_formulas([network.get_unit_amount(name)])[0]
    if unit.kind != "number":
        raise Undefined(
            f"The compartment of {name!r} changes its size, which molecule counts cannot represent. {_SIMULATION_HINT}"
        )
    return float(unit.value)


def _list_transitions(network: Kinetics, units: dict[str, float]) -> list[tuple[str, dict[str, float], Expression]]:
    """List the description, count changes and rate of each transition."""
    for name, rule in network.rate_rules.items():
        if name not in network.intervened_variables and not network.expand_formulas([rule])[0].is_constant(0):
            raise Undefined(f"{name!r} follows a differential equation instead of reactions. {_SIMULATION_HINT}")
    transitions = []
    for name, reaction in network.directed_reactions.items():
        changes = {species: change for species, change in reaction.changes.items() if network.is_reacting(species)}
        counts = [*changes.values(), *(reaction.reactants.values() if reaction.mass_action else ())]
        if changes and not is_count(np.abs(counts)).all():
            raise Undefined(f"The reaction {name!r} has a non-integer stoichiometry. {_SIMULATION_HINT}")
        if changes:
            rounded = {species: float(round(change)) for species, change in changes.items()}
            transitions.append((f"the reaction {name!r}", rounded, network.build_rate(reaction, discrete=True)))
    for name, setpoint, strength in network.pull_terms:
        if name not in network.intervened_variables:
            for change, level in ((1.0, setpoint), (-1.0, make_symbol(name))):
                transitions.append((f"the pull on {name!r}", {name: change}, strength * units[name] * level))
    return transitions
