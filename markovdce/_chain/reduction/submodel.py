"""The smallest chain that determines a result, with its initial distribution and its cost."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._core.state_space import Name, StateSpace
from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import TooLarge
from ..distribution import Distribution
from ..initial_distribution import (
    count_support,
    format_stationary_hint,
    list_factors,
    multiply_factors,
    multiply_on_support,
)
from ..interventions.do import rebuild_chain
from ..mechanisms.ancestral_submodel import is_positive
from ..mechanisms.tables import Definitions, build_rules
from ..operators.sparse import SparseGenerator, SparseMatrix
from ..protocols import ConstructibleChain
from .reachability import enumerate_reachable_states
from .reducer import Reducer, Scope, convert_small_rule

MIN_REDUCED_STATES = 2**10  # on fewer states, a reduction takes longer than it saves
_MAX_TRIAL_WORK = 2**21  # the transitions that a cost estimate may enumerate, in about half a second
_BYTES_PER_TRANSITION = 100  # at the peak of the enumeration and of the long-run solver

type ChainAndInitial = tuple[ConstructibleChain, Distribution]


class ProblemSize(NamedTuple):
    """The number of states, the multiplications in one product with the operator, and the memory."""

    state_count: int
    product_work: int
    byte_count: int


def estimate_product_size(chain: ConstructibleChain, state_count: int, variable_count: int) -> ProblemSize:
    """Return the size of a chain with the update scheme of `chain` on a full product space."""
    if chain.mechanisms is None:
        return ProblemSize(state_count, chain.operator.work, 48 * state_count)
    work = state_count * variable_count  # asynchronous updates also need about three times as many products
    return (
        ProblemSize(state_count, 3 * work, 48 * work)
        if chain.continuous
        else ProblemSize(state_count, work, 48 * state_count)
    )


class Submodel:
    """The chain of `definitions`, started from the product of `factors`."""

    def __init__(self, chain: ConstructibleChain, definitions: Definitions, factors: list[Distribution], scope: Scope):
        self.chain, self.definitions, self.factors, self.scope = chain, definitions, factors, scope
        self.space = StateSpace({name: chain.space.labels[name] for name in definitions})
        self._product_size = estimate_product_size(chain, self.space.size, len(definitions))
        self._reachable: ChainAndInitial | None = None
        self._explored_work = 0.0

    @cached_property
    def noisy_state_count(self) -> int:
        """The number of values of the variables that noise can set to any value. All of them are reachable."""
        return math.prod(rule.shape[-1] for _, rule in self.definitions.values() if is_positive(rule))

    def count_certain_states(self) -> int:
        """Estimate, without a search, the minimum number of reachable states."""
        variant_count = sum(self.space.get_subspace(source).size for source in self.scope.sources)
        free_count = self.space.get_subspace(list(self.scope.free)).size
        noisy_count = self.noisy_state_count if self.scope.duration else 1
        return max(count_support(self.factors) * (1 + variant_count), free_count, noisy_count)

    def estimate_size(self) -> ProblemSize:
        """Return the size of the result of `build`. If a short search finds too many states, return a bound."""
        if (reachable := self._explore(_MAX_TRIAL_WORK)) is None:
            return self._product_size
        operator = reachable[0].operator
        return ProblemSize(operator.size, operator.work, _BYTES_PER_TRANSITION * operator.work)

    def build(self) -> ChainAndInitial:
        """Return the chain on the reachable states if they are few, and otherwise on the product space."""
        state_count, work, byte_count = self._product_size
        if not self._explore(_MAX_TRIAL_WORK):
            max_work = memory.get_available_bytes() // (_BYTES_PER_TRANSITION + len(self.definitions) // 4)
            fits_in_memory = memory.can_allocate(byte_count)
            # A product with a synchronous operator is about 30 times cheaper for each entry than the search.
            self._explore(min(max_work, work // (12 if self.chain.continuous else 30)) if fits_in_memory else max_work)
        if self._reachable:
            return self._reachable
        if self._explored_work and not memory.can_allocate(byte_count):
            raise TooLarge(
                f"The result depends on {len(self.definitions):,} variables, with {memory.format_count(state_count)} "
                "states, and the reachable ones do not fit in memory. Use method='auto', which samples, or fix "
                "variables with `do`."
            )
        self.space.require_memory(4, "A distribution")
        assert self.chain.mechanisms is not None
        is_unchanged = all(
            name in self.definitions and self.definitions[name][1] is convert_small_rule(definition)
            for name, (_, definition) in self.chain.mechanisms.definitions.items()
        )
        chain = self.chain if is_unchanged else rebuild_chain(self.chain, self.definitions)
        return chain, multiply_factors(chain.space, self.factors)

    def _explore(self, max_work: float) -> ChainAndInitial | None:
        size, scope = self.space.size, self.scope
        if size <= MIN_REDUCED_STATES or self._reachable or max_work <= self._explored_work:
            return self._reachable
        min_state_count = self.count_certain_states()
        if 4 * min_state_count > size or min_state_count * (1 + len(self.definitions) // 4) > max_work:
            return None
        self._explored_work, max_work = max_work, min(max_work, max(self._product_size.product_work, 2**16))
        assert self.chain.mechanisms is not None
        rules = build_rules(self.space, self.definitions, self.chain.mechanisms.rates or {})[1]
        initial, continuous = multiply_on_support(self.factors), self.chain.continuous
        support = np.flatnonzero(initial.probabilities)
        levels = get_levels(initial, self.space, support)
        seeds = np.hstack([levels, *(self._vary_source(levels, source) for source in scope.sources)])
        max_steps = math.inf if scope.free or (continuous and scope.duration) else max(scope.duration, 1)
        free_axes = [self.space.axis[name] for name in scope.free]
        if result := enumerate_reachable_states(rules, continuous, seeds, max_work, max_steps, free_axes):
            space = StateSpace(self.space.labels, result.levels.T)
            operator = SparseGenerator(result.matrix) if continuous else SparseMatrix(result.matrix)
            probabilities = np.bincount(result.seed_indices[: len(support)], initial.probabilities[support], space.size)
            distribution = Distribution(space, probabilities, initial.error, initial.has_absolute_error)
            self._reachable = self.chain.from_operator(space, operator), distribution
        return self._reachable

    def _vary_source(self, levels: Array, source: Sequence[Name]) -> Array:
        """Return `levels` with each value of `source`."""
        subspace = self.space.get_subspace(source)
        varied = np.tile(levels, subspace.size)
        for name in source:
            varied[self.space.axis[name]] = subspace.get_column(name).repeat(levels.shape[1])
        return varied


def get_levels(distribution: Distribution, space: StateSpace, states: Array) -> Array:
    """Return the label indices in `space` of some `states` of `distribution`, indexed [axis of `space`, state]."""
    rows = []
    for name in space.names:
        column = distribution.space.get_column(name, states)
        if not space.has_same_labels(distribution.space, name):
            used, column = np.unique(column, return_inverse=True)
            column = np.array([space.get_label_index(name, distribution.space.labels[name][x]) for x in used])[column]
        rows.append(column)
    return np.array(rows, dtype=np.min_scalar_type(-max(space.shape)))


def select_definitions(reducer: Reducer, scope: Scope) -> Definitions:
    """Return the mechanisms that matter within `scope`. One whose initial value alone matters becomes a constant."""
    definitions, names, depth = reducer.get_definitions(scope), reducer.find_variables(scope), reducer.get_depth(scope)
    updated = reducer.find_ancestors(scope.observed, depth - 1, scope.leaves_support) if depth else set()
    sizes = {name: len(reducer.chain.space.labels[name]) for name in names}
    return {
        name: mechanism if name in updated or reducer.has_offsets else ((), np.eye(1, sizes[name])[0])
        for name, mechanism in definitions.items()
        if name in names
    }


def list_initial_factors(reducer: Reducer, space: StateSpace, names: Sequence[Name]) -> list[Distribution]:
    """Return the independent factors of the initial distribution of `names`."""
    chain, initial = reducer.chain, reducer.initial.restrict_to(set(names))
    factors = list_factors(space, initial)
    if not initial.stationary:
        return factors
    variables = [name for name in names if isinstance(name, str)] if reducer.has_lags else initial.stationary
    ancestors = chain.restrict_to_ancestors(variables, stationary=not reducer.has_lags)
    stationary = ancestors.require_stationary(format_stationary_hint(initial.stationary))
    return [*factors, stationary.marginal(initial.stationary)]
