"""Selection of the variables that determine a result, given a chain and its initial condition."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._core.dependencies import find_ancestors
from ..._core.state_space import Name
from ..initial_distribution import FactoredInitial, factorize_initial
from ..mechanisms.ancestral_submodel import find_constants, get_parent_graph, has_small_table, substitute_constants
from ..mechanisms.tables import Definition, Definitions, get_table, has_instantaneous_parents
from ..protocols import ConstructibleChain, Start
from .constants import find_invariant_values


class Scope(NamedTuple):
    """The part of a trajectory that a result depends on."""

    observed: frozenset[Name]  # their values matter up to the time `duration`
    duration: float  # 0 for a rate
    initial_only: frozenset[Name] = frozenset()  # only their initial values matter
    sources: frozenset[tuple[Name, ...]] = frozenset()  # each group may be set at time 0, independently of the others
    free: frozenset[Name] = frozenset()  # they may be set at any time
    leaves_support: bool = False  # whether a variable may be set to a value that has initial probability 0


def convert_small_rule(definition: Definition) -> Definition:
    """Return the table of `definition` if it is small, because slicing a table is faster than rebuilding a circuit."""
    return get_table(definition) if has_small_table(definition) else definition


class Reducer:
    """The analysis of one chain under one initial condition. A `start` of None is the stationary distribution."""

    def __init__(self, chain: ConstructibleChain, start: Start | None):
        self.chain, self.start = chain, start
        self.has_lags = chain.space.names != chain.space.visible
        # Without time offsets, each step goes one edge along the graph, and a constant is the same in all mechanisms.
        self.has_offsets = chain.rules is None or self.has_lags or has_instantaneous_parents(chain.rules)
        self._definitions: dict[bool, tuple[Definitions, dict[str, list[str]]]] = {}
        self._ancestors: dict[tuple[Name, float, bool], frozenset[str]] = {}

    @cached_property
    def initial(self) -> FactoredInitial:
        return factorize_initial(self.chain, self.start)

    @cached_property
    def is_product(self) -> bool:
        """Whether all variables start independently."""
        return self.start is not None and not self.has_offsets and not (self.initial.joint or self.initial.stationary)

    def get_definitions(self, scope: Scope) -> Definitions:
        """Return the mechanisms, with the variables that are constant within `scope` substituted."""
        return self._fold_constants(scope.leaves_support)[0]

    def _fold_constants(self, leaves_support: bool) -> tuple[Definitions, dict[str, list[str]]]:
        if leaves_support not in self._definitions:
            assert self.chain.mechanisms is not None
            definitions = self.chain.mechanisms.definitions
            if self.start is None:
                definitions = self._fold_stationary_constants(definitions)
            elif not self.has_offsets:
                definitions = {x: (p, convert_small_rule(d)) for x, (p, d) in definitions.items()}
                points = {
                    str(x): int(p.argmax()) for x, p in self.initial.marginals.items() if np.count_nonzero(p) == 1
                }
                points = {
                    x: value for x, value in points.items() if not leaves_support or x in self.chain.interventions
                }
                constants = find_invariant_values(definitions, points)
                definitions = {name: substitute_constants(definitions[name], constants) for name in definitions}
            self._definitions[leaves_support] = definitions, get_parent_graph(definitions)
        return self._definitions[leaves_support]

    @staticmethod
    def _fold_stationary_constants(definitions: Definitions) -> Definitions:
        known: dict[str, int] = {}
        while constants := find_constants(definitions, known):
            definitions = {name: substitute_constants(definitions[name], constants) for name in definitions}
            known |= constants
        return definitions

    def get_depth(self, scope: Scope) -> float:
        """Return the number of edges of the dependency graph that influence can traverse within `scope`."""
        if self.start is None or self.has_offsets or (self.chain.continuous and scope.duration):
            return math.inf
        return 1 if self.chain.continuous else scope.duration

    def find_ancestors(self, names: Iterable[Name], depth: float, leaves_support: bool) -> set[str]:
        """Return `names` and their ancestors within `depth` edges, after the substitution of constants."""
        graph, result = self._fold_constants(leaves_support)[1], set[str]()
        for name in names:
            variable = name if isinstance(name, str) else name[0]
            if depth == math.inf and variable in result:
                continue
            if (key := (variable, depth, leaves_support)) not in self._ancestors:
                self._ancestors[key] = frozenset(find_ancestors(graph, [variable], depth))
            result |= self._ancestors[key]
        return result

    def find_variables(self, scope: Scope) -> set[str]:
        """Return the variables whose initial values matter within `scope`."""
        names = self.find_ancestors(scope.observed, self.get_depth(scope), scope.leaves_support)
        depth = math.inf if self.start is None or self.has_offsets else 0
        return names | self.find_ancestors(scope.initial_only, depth, scope.leaves_support)

    def count_states(self, scope: Scope) -> int:
        """Return the size of the product space of `find_variables`, with the lagged values."""
        space = self.chain.space
        if self.chain.mechanisms is None:
            return space.size
        names: list[Name] = list(self.find_variables(scope))
        return math.prod(len(space.labels[name]) for name in (space.include_lagged(names) if self.has_lags else names))
