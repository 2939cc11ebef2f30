"""Predictions and cost estimates that use every exact reduction that applies."""

import math
from functools import cached_property

import numpy as np

from ..._core.state_space import Name, StateSpace
from ..._utils.arrays import Array
from ..distribution import Distribution
from ..initial_distribution import multiply_factors
from ..mechanisms.logical_rule import LogicalRule
from ..mechanisms.tables import Definition
from ..protocols import Chain
from . import submodel as submodels
from .constants import find_outputs
from .reducer import Reducer, Scope
from .submodel import ChainAndInitial, ProblemSize, Submodel, estimate_product_size

LONG_RUN_PRODUCTS = 150  # about as many products with the operator as a stationary distribution takes
_MAX_PRODUCTS = 1000  # longer horizons use Krylov steps or squaring
_MAX_EXPANDED_STATES = 2**24  # a distribution on a larger space lists only the reachable states
_MAX_TRIAL_STATIONARY_STATES = 2**14  # a cost estimate may solve for a stationary factor of this size


class ProblemCache(Reducer):
    """A reducer that keeps its latest problem, so that a cost estimate and the computation share their search."""

    _problem: ReducedProblem | None = None

    def get_problem(self, scope: Scope) -> ReducedProblem:
        if self._problem is None or self._problem.scope != scope:
            self._problem = ReducedProblem(self, scope)
        return self._problem


class ReducedProblem:
    """The part `scope` of the trajectories of a chain from an initial condition."""

    def __init__(self, reducer: Reducer, scope: Scope):
        self.reducer, self.scope, self.chain = reducer, scope, reducer.chain

    @cached_property
    def _is_reducible(self) -> bool:
        is_small = self.chain.space.size <= submodels.MIN_REDUCED_STATES
        return self.chain.mechanisms is not None and not (is_small and not self.reducer.initial.stationary)

    @cached_property
    def submodel(self) -> Submodel | None:
        """The mechanisms and initial factors, unless only the restriction to ancestors applies."""
        reducer = self.reducer
        if reducer.start is None or not self._is_reducible or reducer.has_offsets:
            return None
        definitions = submodels.select_definitions(reducer, self.scope)
        factors = submodels.list_initial_factors(reducer, self.chain.space, list(definitions))
        return Submodel(self.chain, definitions, factors, self.scope)

    @cached_property
    def _core(self) -> tuple[Submodel, list[str]] | None:
        """The submodel without the outputs that nothing reads, and those outputs, if that speeds up the long run."""
        full = self.submodel
        if (
            full is None
            or full.space.size <= submodels.MIN_REDUCED_STATES
            or not (outputs := find_outputs(full.definitions))
        ):
            return None
        definitions = {name: pair for name, pair in full.definitions.items() if name not in outputs}
        factors = [
            factor if len(names) == len(factor.space.names) else factor.marginal(names)
            for factor in full.factors
            if (names := [name for name in factor.space.names if name in definitions])
        ]
        core = Submodel(self.chain, definitions, factors, self.scope)
        return (core, outputs) if core.noisy_state_count == 1 else None

    def build(self, stationary_hint: str = "Give `start`.") -> ChainAndInitial:
        """Return a chain that has the variables of the scope, and its initial distribution."""
        chain, reducer, scope = self.chain, self.reducer, self.scope
        if reducer.start is None:
            chain = chain.restrict_to_ancestors([*scope.observed, *scope.initial_only], stationary=True)
            return chain, chain.require_stationary(stationary_hint)
        if self.submodel:
            return self.submodel.build()
        if not self._is_reducible or not {*scope.observed, *scope.initial_only} <= set(chain.space.visible):
            return chain, chain.resolve_initial(reducer.start)
        chain = chain.restrict_to_ancestors([*scope.observed, *scope.initial_only], stationary=False)
        chain.space.require_memory(4, "A distribution")
        return chain, multiply_factors(
            chain.space, submodels.list_initial_factors(reducer, chain.space, chain.space.names)
        )

    def predict_all_variables(self) -> Distribution:
        """Return `predict` for a scope of all variables. It is on all states, unless they are very many."""
        chain, start = self.chain, self.reducer.start
        assert start is not None
        if not self.has_few_reachable_states:
            return propagate_distribution(chain, chain.resolve_initial(start), self.scope.duration)
        final = self.predict()
        if chain.space.size > _MAX_EXPANDED_STATES:
            return final
        return Distribution(chain.space, final.reindex_to(chain.space), final.error, final.has_absolute_error)

    @property
    def has_few_reachable_states(self) -> bool:
        """Whether the initial distribution and the noise leave a search for the reachable states a chance."""
        if self.chain.space.size <= submodels.MIN_REDUCED_STATES or self.reducer.initial.stationary:
            return False
        return self.submodel is not None and 4 * self.submodel.count_certain_states() <= self.submodel.space.size

    def predict(self, stationary_hint: str = "Give `initial`.") -> Distribution:
        """Return a distribution at the time `scope.duration`, of variables that include the observed ones."""
        if self.scope.duration < math.inf or not self._core:
            chain, initial = self.build(stationary_hint)
            return (
                initial if self.reducer.start is None else propagate_distribution(chain, initial, self.scope.duration)
            )
        # The outputs forget their start, so they are added once the other variables have reached their closed classes.
        assert self.submodel is not None
        core, outputs = self._core
        recurrent = propagate_distribution(*core.build(), math.inf) if core.definitions else None
        initial = _append_outputs(self.submodel, recurrent, outputs)
        return propagate_distribution(
            *Submodel(self.chain, self.submodel.definitions, [initial], self.scope).build(), math.inf
        )

    def estimate_cost(self, propagation_count: int = 1, is_prediction: bool = False) -> tuple[float, float]:
        """Return the multiplications and the bytes of `build` and of `propagation_count` propagations."""
        size, stationary_size, duration = self.estimate_size(is_prediction), self._stationary_size, self.scope.duration
        step_count = duration * len(self._names) + 30 if self.chain.continuous and duration else max(duration, 1)
        products = LONG_RUN_PRODUCTS if duration == math.inf else propagation_count * min(step_count, _MAX_PRODUCTS)
        work = LONG_RUN_PRODUCTS * stationary_size.product_work + math.ceil(products) * size.product_work
        return float(min(work, 10**300)), float(min(max(size.byte_count, stationary_size.byte_count), 10**300))

    def estimate_size(self, is_prediction: bool) -> ProblemSize:
        """Return the size of the largest chain that `build`, or `predict` if `is_prediction`, works on."""
        if self._stationary_size.state_count <= _MAX_TRIAL_STATIONARY_STATES and self.submodel:
            core = self._core if is_prediction and self.scope.duration == math.inf else None
            return (core[0] if core else self.submodel).estimate_size()
        return estimate_product_size(self.chain, self.reducer.count_states(self.scope), len(self._names))

    @cached_property
    def _names(self) -> set[str]:
        if self.chain.mechanisms is None:
            return set(map(str, self.chain.space.visible))
        return self.reducer.find_variables(self.scope)

    @cached_property
    def _stationary_size(self) -> ProblemSize:
        """The size of the chain whose stationary distribution is a factor of the initial one."""
        if self.reducer.start is None or self.chain.mechanisms is None:
            is_needed = self.reducer.start is None or bool(self.reducer.initial.stationary)
            size = estimate_product_size(self.chain, self.reducer.count_states(self.scope), len(self._names))
            return size if is_needed else ProblemSize(0, 0, 0)
        names = self.reducer.initial.stationary
        if not (omitted := frozenset(name for name in names if name in self._names or self.reducer.has_lags)):
            return ProblemSize(0, 0, 0)
        reducer, scope = Reducer(self.chain, None), Scope(omitted, math.inf)
        return estimate_product_size(self.chain, reducer.count_states(scope), len(reducer.find_variables(scope)))


def _append_outputs(full: Submodel, recurrent: Distribution | None, outputs: list[str]) -> Distribution:
    """Return the support of `recurrent`, with each output at its most probable value given its parents."""
    support = np.flatnonzero(recurrent.probabilities) if recurrent else np.zeros(1, dtype=int)
    columns: dict[Name, Array] = (
        {x: recurrent.space.get_column(x, support) for x in recurrent.space.names} if recurrent else {}
    )
    for name in outputs:
        parents, definition = full.definitions[name]
        columns[name] = _compute_rows(
            definition, [columns[x if isinstance(x, str) else x[0]] for x in parents], len(support)
        ).argmax(axis=1)
    space = StateSpace(full.space.labels, np.array([columns[name] for name in full.space.names]).T)
    return (
        Distribution(space, recurrent.probabilities[support], recurrent.error)
        if recurrent
        else Distribution(space, np.ones(1))
    )


def _compute_rows(definition: Definition, columns: list[Array], row_count: int) -> Array:
    if isinstance(definition, LogicalRule):
        return definition.compute_probabilities(columns, row_count)
    return np.broadcast_to(definition[tuple(columns)], (row_count, definition.shape[-1]))


def propagate_distribution(chain: Chain, initial: Distribution, duration: float) -> Distribution:
    """Return the distribution at the time `duration`, or the long-run average for inf."""
    if duration == math.inf:
        probabilities, error = chain.long_run.push_forward(initial.probabilities)
        return Distribution(chain.space, probabilities, error + initial.error)
    probabilities = chain.operator.propagate_block(initial.probabilities, duration, forward=True)
    uses_krylov = chain.operator.uses_krylov_approximation(initial.probabilities, duration)
    probabilities, error = probabilities / probabilities.sum(), chain.estimate_propagation_error(duration)
    return Distribution(chain.space, probabilities, initial.error + error, initial.has_absolute_error or uses_krylov)
