"""Removal of a coupling from a reaction network, by averaging the rates that change the target."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from .._discretize.master_equation.propensities import Propensities, SparseDistribution
from .._discretize.master_equation.truncation import compute_nondegenerate_stationary, find_truncation
from .._models.reactions import ReactionNetwork
from .._models.reactions.jump_process import create_derived_variable_error
from .._models.reactions.parsing import Reaction
from .._symbolic.codegen import CompiledFunction
from .._symbolic.expressions import (
    ONE,
    ZERO,
    Expression,
    apply_operation,
    fold_expressions,
    make_number,
    make_symbol,
    substitute_symbols,
)
from .._utils.errors import Undefined

_TRUNCATION_TOLERANCE = 1e-10  # of the source's stationary distribution
_MAX_TERM_COUNT = 5000
_NON_STATIONARY_HINT = "The source therefore has no stationary fluctuations to average over."


def cut_network(
    network: ReactionNetwork, source: list[Any], target: list[Any], marginal: SparseDistribution | None = None
) -> ReactionNetwork:
    """Apply `cut` to `network`, averaging over the source's `marginal`, by default that of the master equation.

    A reaction that also changes other species is split in two. The part that changes those keeps the original rate.
    """
    for name in (name for name in target if name in network.intervened_variables):
        if network.find_dependencies(network.expand_formulas([make_symbol(name)])[0]) & set(source):
            raise create_derived_variable_error(name)
    average, reactions = _SourceAverage(network, source, marginal), {}
    for name, reaction in network.directed_reactions.items():
        changes = {x: change for x, change in reaction.changes.items() if network.is_reacting(x)}
        changed, others = [x for x in changes if x in target], [x for x in changes if x not in target]
        guarded = _add_availability_guards(network, reaction, others)
        if not (changed and average.depends_on_source(network.build_rate(guarded))):
            reactions[name] = reaction
            continue
        if others:
            reactions[name] = _restrict_reaction(_add_availability_guards(network, reaction, changed), others)
            name = "_".join([name, *changed])
            while name in network.parsed_reactions or name in reactions:
                name += "_"
        reactions[name] = average.average_reaction(_restrict_reaction(guarded, changed))
    formulas = (
        change for reaction in network.parsed_reactions.values() for change in reaction.change_formulas.values()
    )
    coefficient_names = set().union(*(change.names for change in formulas))
    return network.replace_attributes(
        parsed_reactions=reactions,
        flux_variables=frozenset(),  # their rules keep the original rates
        equations={x: average(rhs) if x in target else rhs for x, rhs in network.equations.items()},
        pull_terms=tuple((x, average(value) if x in target else value, k) for x, value, k in network.pull_terms),
        frozen_parameters=network.frozen_parameters | average.inlined_parameters | coefficient_names,
    )


def _restrict_reaction(reaction: Reaction, names: list[str]) -> Reaction:
    """Restrict the changes of `reaction` to `names`. Its other reactants become catalysts."""
    produced = {x: count for x, count in reaction.products.items() if x in names}
    retained = {x: count for x, count in reaction.reactants.items() if x not in names or x in produced}
    return replace(reaction, products=retained | produced)


def _add_availability_guards(network: ReactionNetwork, reaction: Reaction, names: list[str]) -> Reaction:
    """Make the rate 0 if there are too few molecules of `names`, even if the reaction no longer consumes them."""
    rate = reaction.rate
    for name in () if reaction.mass_action else names:
        consumed = -reaction.changes[name]
        if consumed > 1 or (consumed > 0 and not substitute_symbols([rate], {name: 0})[0].is_constant(0)):
            rate *= apply_operation("gt", make_symbol(name) * network.get_unit_amount(name), consumed - 0.5)
    return replace(reaction, rate=rate)


class _SourceAverage:
    """The operator that averages formulas over the stationary marginal of `source`."""

    def __init__(self, network: ReactionNetwork, source: list[str], marginal: SparseDistribution | None) -> None:
        propensities = Propensities(network).restrict_to_ancestors(source)
        for name in source:
            if name in propensities.derived and propensities.derived[name].names:
                raise create_derived_variable_error(name)
        self.network, self.inlined_parameters = network, set[str]()
        self.source = [name for name in source if name in propensities.species]
        if self.source:
            counts, probabilities = marginal or self._compute_marginal(propensities)
            support = probabilities > _TRUNCATION_TOLERANCE**2
            self.values = counts[support] / [propensities.units[x] for x in self.source]
            self.probabilities = probabilities[support] / probabilities[support].sum()
        # A variable whose rule depends on the source transmits the source's fluctuations.
        dependents = [name for name in network.assignments if self.depends_on_source(make_symbol(name))]
        self.dependent_rules = {name: network.definitions[name] for name in dependents}

    def _compute_marginal(self, propensities: Propensities) -> SparseDistribution:
        start = propensities.build_initial_distribution()
        region = find_truncation(propensities, start, math.inf, _TRUNCATION_TOLERANCE).region
        marginal = compute_nondegenerate_stationary(region, _NON_STATIONARY_HINT).marginal(self.source)
        return marginal.space.get_coordinates(), marginal.probabilities

    def depends_on_source(self, formula: Expression) -> bool:
        return bool(self.network.expand_formulas([formula])[0].names & set(self.source))

    def average_reaction(self, reaction: Reaction) -> Reaction:
        network = self.network
        removed = {x: order for x, order in reaction.reactants.items() if self.depends_on_source(make_symbol(x))}
        reactants = {x: count for x, count in reaction.reactants.items() if x not in removed}
        products = {x: count for x, count in reaction.products.items() if x not in removed}
        rate = reaction.rate
        if reaction.mass_action:
            rate = rate * network.build_mass_action_term(removed, discrete=True)
            before, after = map(network.get_site_species, (reaction, Reaction(reactants, products, rate)))
            if before != after:
                rate = rate * network.get_volume(before) / network.get_volume(after)
        return Reaction(reactants, products, self(rate), reaction.mass_action)

    def __call__(self, formula: Expression) -> Expression:
        """Average `formula` term by term, leaving the factors that do not depend on the source unchanged."""
        if not self.depends_on_source(formula):
            return formula
        formula = substitute_symbols([formula], self.dependent_rules)[0]
        terms = fold_expressions([formula], self._separate_factors)[0]
        return sum((independent * self._compute_mean(dependent) for independent, dependent in terms), ZERO)

    def _separate_factors(
        self, node: Expression, parts: list[list[tuple[Expression, Expression]]]
    ) -> list[tuple[Expression, Expression]]:
        """Write `node` as a sum of products, each of a factor without the source and a factor with it."""
        if not node.names & set(self.source):
            return [(node, ONE)]
        if node.kind in ("add", "sub"):
            return parts[0] + [(a if node.kind == "add" else -a, b) for a, b in parts[1]]
        if node.kind in ("mul", "div") and len(parts[1]) == 1:
            ((c, d),) = parts[1]
            return [(apply_operation(node.kind, a, c), apply_operation(node.kind, b, d)) for a, b in parts[0]]
        if node.kind == "mul" and len(parts[0]) == 1:
            return self._separate_factors(node, parts[::-1])
        return [(ONE, node)]

    def _compute_mean(self, formula: Expression) -> Expression:
        network = self.network
        constants = {name: value for name, value in network.parameter_values.items() if name in formula.names}
        self.inlined_parameters |= constants.keys()
        formula = substitute_symbols([formula], constants)[0]
        if formula.names <= set(self.source):
            mean = CompiledFunction([formula], self.source)(*self.values.T)[0] @ self.probabilities
            if not np.isfinite(mean):
                raise Undefined(f"{formula} has no finite mean over the source. Correct the rate law.")
            return make_number(mean)
        if len(self.probabilities) > _MAX_TERM_COUNT:
            raise Undefined(
                f"{formula} would be averaged over {len(self.probabilities):,} counts of the source, and the limit is "
                f"{_MAX_TERM_COUNT:,}. Cut the network's to_sde()."
            )
        terms = (substitute_symbols([formula], dict(zip(self.source, row, strict=True)))[0] for row in self.values)
        return sum((weight * term for weight, term in zip(self.probabilities.tolist(), terms, strict=True)), ZERO)
