"""The chain of groups of states, whose errors are distances to the results of the fine chain."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..._core.dependencies import DependencyStructure
from ..._core.state_space import StateSpace, Values
from ..._utils import memory
from ..._utils.arrays import Array, Sparse, build_indicator, drop_diagonal, scale_rows, sum_rows, to_dense
from ..._utils.errors import Error, NotConverged, Undefined
from ..chain import MarkovChain
from ..distribution import Distribution
from ..initial_distribution import resolve_intervals
from ..mechanisms.tables import Mechanisms, get_table, to_timed_parent, validate_mechanism
from ..operators.sparse import SparseGenerator, SparseMatrix
from ..protocols import Start
from ..solvers.first_passage import solve_first_passage
from .chain import ApproximateChain
from .companions import Companions
from .distribution import ApproximateDistribution
from .estimators import Reference
from .lumping import MIN_WEIGHT, FineReference, Lumping
from .measurements import ArrayWithError, FloatWithError

LIFTS = False, True  # the values of `is_independent`
_MAX_KRYLOV_WEIGHT_ERROR = 1e-6  # the relative error of a group's stationary probability


class LumpedChain(ApproximateChain):
    """A chain from `lump_states`. Its one companion is the fine chain, under the same interventions.

    Attributes
    ----------
    lumping : Lumping
        The relation between the states of the two chains.
    """

    method = "lumped"
    lumping: Lumping

    @classmethod
    def from_lumping(cls, fine: MarkovChain, lumping: Lumping) -> Self:
        """Return the chain whose transitions are those of `fine` between the groups, from the stationary weights."""
        space = lumping.space.get_subspace(lumping.names)
        space = StateSpace(lumping.labels) if space.size == math.prod(space.shape) else space
        chain = _project_accurately(fine, lumping, space)
        chain.interventions = {
            name: lumping.project_probabilities(name, fine.space, vector)
            for name, vector in fine.interventions.items()
            if name in space.axis and len(space.names) == len(fine.space.visible)
        }
        return cls.from_chain(chain, companions=Companions(Reference(), [fine].copy), lumping=lumping)

    @property
    def nominal(self) -> Any:
        return ApproximateChain.from_chain(self, companions=None)

    @cached_property
    def reference(self) -> FineReference:
        """The fine chain, observed through the variables of this one."""
        assert self.companions is not None
        if not self.companions.chains:
            raise Error("The fine chain does not support this intervention.")
        return FineReference(self.lumping, self.companions.chains[0])

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "reference"}

    @cached_property
    def memory_error(self) -> float:
        """The largest total variation distance between two steps of this chain and the fine chain in the same time.

        For a generator, one step is the longest mean holding time. A distance within the rounding error is 0.
        """
        exit_rates, refined = self.operator.exit_rates, self.reference.chain
        duration = 2 / exit_rates[exit_rates > 0].min(initial=math.inf) if self.continuous else 2
        rows = _propagate_groups(self.reference, self.space, duration)
        predicted = self.operator.propagate_block(sparse.eye_array(self.size, format="csr"), duration, forward=True).T
        distance = float(abs(to_dense(rows - predicted)).sum(axis=1).max() / 2)
        return distance if distance > refined.estimate_propagation_error(duration) + 1e-14 else 0.0

    @property
    def error(self) -> float:
        return self.memory_error

    def compute_with_references(
        self,
        nominal: Distribution,
        start: Start | None,
        compute: Callable[[Distribution, bool], Distribution],
        intervenes: bool = False,
    ) -> Distribution:
        """Return `nominal`, with the error that `compute` shows from each lift of `start` to the refined states.

        If `compute` `intervenes`, its result also depends on its second argument, which names the lift.
        """
        assert self.companions is not None
        start = None if start is None else self.parse_initial(start)

        def compute_counterparts() -> list[Distribution]:
            first, second = (self.reference.lift_start(self, start, is_independent) for is_independent in LIFTS)
            if intervenes or not np.allclose(first.probabilities, second.probabilities, rtol=1e-14, atol=0):
                return [compute(first, False), compute(second, True)]
            return [compute(first, False)] * len(LIFTS)

        return ApproximateDistribution(nominal, self.companions, compute_counterparts)

    def _compute_distribution(self, compute: Callable[[MarkovChain, Any], Distribution], start: Any) -> Distribution:
        def compute_reference(initial: Distribution, _: bool) -> Distribution:
            return compute(self.reference.chain, initial).marginal(self.lumping.names)

        return self.compute_with_references(compute(self.nominal, start), start, compute_reference)

    def hitting_time(self, goal: Values, start: Start | None = None) -> float:
        time, goal = self.nominal.hitting_time(goal, start), dict(goal)
        start = None if start is None else self.parse_initial(start)

        def compute_on_fine_chain(fine: MarkovChain, _: int) -> float:
            reference, mask = self.reference, self.reference.find_fine_states(goal)
            starts = (reference.merge @ reference.lift_start(self, start, x).probabilities for x in LIFTS)
            times = [solve_first_passage(fine.operator, mask, x)[0] / (self.lumping.lag or 1) for x in starts]
            return max(times, key=lambda other: abs(other - time))

        return FloatWithError(time, lambda: float(self.estimate_errors(np.array([time]), compute_on_fine_chain)[0]))

    def timescales(self, k: int = 3) -> Array:
        times, lag = self.nominal.timescales(k), self.lumping.lag or 1
        return ArrayWithError(times, lambda: self.estimate_errors(times, lambda x, _: x.timescales(len(times)) / lag))

    def do(self, settings: Mapping[str, Any]) -> MarkovChain:
        intervened = MarkovChain.do(self.nominal, settings := resolve_intervals(self, settings))

        def intervene(fine: MarkovChain) -> MarkovChain:
            vectors = {name: intervened.interventions[name] for name in settings}
            return fine.do(
                {name: self.lumping.lift_probabilities(name, fine.space, vector) for name, vector in vectors.items()}
            )

        return self._derive_lumped_chain(intervened, intervene, settings)

    def with_equations(self, mechanisms: Mechanisms) -> MarkovChain:
        changed = MarkovChain.with_equations(self.nominal, mechanisms)
        validated = {name: validate_mechanism(self.space, name, mechanisms[name]) for name in mechanisms}

        def lift_mechanism(name: str, fine_space: StateSpace) -> tuple[Any, Array]:
            parents, table = validated[name][0], get_table(validated[name][1])
            for axis, (parent, _) in enumerate(map(to_timed_parent, parents)):
                table = table.take(self.lumping.compute_label_table(parent, fine_space).argmax(axis=1), axis)
            return parents, self.lumping.lift_probabilities(name, fine_space, table)

        def replace_mechanisms(fine: MarkovChain) -> MarkovChain:
            return fine.with_equations({name: lift_mechanism(name, fine.space) for name in validated})

        return self._derive_lumped_chain(changed, replace_mechanisms, mechanisms)

    def apply_operation(self, operation: Callable[[MarkovChain], MarkovChain]) -> MarkovChain:
        """Apply `operation`. Where only the fine chain admits it, as a cut does, lump the result there."""
        try:
            return self._derive_lumped_chain(operation(self.nominal), operation, {})
        except Undefined:  # within a lag, or through the omitted detail, the next values of variables become dependent
            if self.reference.merge.nnz < len(self.lumping.codes):  # some groups have no fine states
                raise
        fine = operation(self.reference.fine)
        stationary = fine.stationary(fine.distribution(self.reference.merge @ self.lumping.weights)).probabilities
        weights = (stationary + MIN_WEIGHT) @ self.reference.split
        nominal = _project_accurately(fine, replace(self.lumping, weights=weights), self.space)
        nominal.interventions = self.interventions
        return LumpedChain.from_chain(nominal, companions=Companions(Reference(), [fine].copy), lumping=self.lumping)

    def get_fine_structure(self) -> DependencyStructure | None:
        """Return the dependency structure of the fine chain, or None unless it has the variables of this chain."""
        assert self.companions is not None
        chains = self.companions.chains
        return chains[0].get_structure() if chains and list(chains[0].space.visible) == self.space.names else None

    def is_fully_observed(self, name: str) -> bool:
        """Return whether the process `name` determines the process of the fine variable behind it."""
        fine, lag = self.reference.fine, self.lumping.lag
        has_all_times = lag is None or (lag == 1 and not fine.continuous)
        return has_all_times and len(self.space.labels[name]) == len(fine.space.labels[name])

    def _derive_lumped_chain(
        self, nominal: MarkovChain, operation: Callable[[MarkovChain], MarkovChain], replaced: Mapping[str, Any]
    ) -> MarkovChain:
        assert self.companions is not None
        if len(replaced) == len(self.space.names):  # no transition of the fine chain remains
            return nominal
        return LumpedChain.from_chain(nominal, companions=self.companions.map_chains(operation), lumping=self.lumping)

    def __repr__(self) -> str:
        lag = "" if self.lumping.lag is None else f" at lag {self.lumping.lag:g}"
        return f"{MarkovChain.__repr__(self)[:-1]}; {self.method}{lag}>"


def _build_group_indicator(lumping: Lumping, space: StateSpace) -> Sparse:
    subspace, group = lumping.space.project_onto(lumping.names)
    states = space.locate_states(subspace)[group]
    return build_indicator(np.maximum(states, 0), space.size, (states >= 0) * 1.0)


def _propagate_groups(reference: FineReference, space: StateSpace, duration: float) -> Sparse:
    """Return the probabilities of the transitions between the states of the coarse `space` within `duration`."""
    lumping, operator = reference.lumping, reference.fine.operator
    starts = reference.merge @ lumping.build_averaging_matrix(space).T
    indicator, time = reference.split @ _build_group_indicator(lumping, space), duration * (lumping.lag or 1)
    if operator.continuous or time > 2 or not operator.is_explicit:  # otherwise the products stay sparse
        task = f"Propagating {space.size:,} groups on {operator.size:,} states"
        memory.require_bytes(32 * operator.size * space.size, task, "Use fewer groups, or coarsen more variables.")
        starts = to_dense(starts)
    rows = sparse.csr_array((indicator.T @ operator.propagate_block(starts, time, forward=True)).T)
    rows.data = np.maximum(rows.data, 0)
    rows.eliminate_zeros()
    return scale_rows(rows, 1 / sum_rows(rows))


def _project_chain(reference: FineReference, space: StateSpace) -> MarkovChain:
    lumping = reference.lumping
    if lumping.lag is not None:
        return MarkovChain.from_operator(space, SparseMatrix(_propagate_groups(reference, space, 1)))
    rates = lumping.build_averaging_matrix(space) @ reference.chain.operator.rates
    return MarkovChain.from_operator(
        space, SparseGenerator(drop_diagonal(rates @ _build_group_indicator(lumping, space)))
    )


def _project_accurately(fine: MarkovChain, lumping: Lumping, space: StateSpace) -> MarkovChain:
    """Return the chain on `space`, without Krylov propagation where its noise would exceed the rare transitions."""
    chain = _project_chain(FineReference(lumping, fine), space)
    if fine.operator.uses_krylov_approximation(np.empty((0, space.size)), lumping.lag or 0) and not _is_resolved(
        chain, lumping
    ):
        try:
            chain = _project_chain(FineReference(lumping, fine.disable_krylov()), space)
        except NotConverged:
            raise NotConverged(
                f"Within `lag`={lumping.lag:g}, transitions between groups are too rare for Krylov propagation, "
                f"and single steps on {fine.size:,} states take too long. Use a much longer or a shorter `lag`, or "
                "fewer states."
            ) from None
    return chain


def _is_resolved(chain: MarkovChain, lumping: Lumping) -> bool:
    """Return whether `chain` keeps the groups' stationary probabilities, which noise in rare transitions changes."""
    expected, solution = (
        lumping.weights @ _build_group_indicator(lumping, chain.space),
        chain.long_run.unique_stationary,
    )
    if solution is None or chain.operator.exit_rates.min() < 1e-7:
        return False
    return bool(abs(solution.probabilities - expected).sum() < _MAX_KRYLOV_WEIGHT_ERROR)
