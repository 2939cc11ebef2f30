"""The fine chain behind a lumped chain, observed through the coarse variables.

A refined state is a fine state together with its coarse labels. The chain of refined states is Markov, and its coarse
variables have the exact process that the lumped chain approximates, so it is the reference for every result.

A distribution of coarse variables does not determine the fine state. There are two lifts, and errors cover both. The
conditional lift draws the fine state from the stationary distribution, given all coarse labels. The independent lift
treats each setting as an intervention, which redraws only the fine variables behind the coarse variable that it sets.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..._core.state_space import Name, StateSpace, Values
from ..._utils.arrays import Array, Block, Sparse, build_indicator, scale_rows, to_dense
from ..chain import MarkovChain
from ..distribution import Distribution
from ..initial_distribution import factorize_initial, list_factors
from ..operators.base import Operator, to_dense_checked
from ..operators.sparse import SparseGenerator
from ..protocols import Start
from ..solvers.long_run import LongRunSolver
from ..solvers.stationary import StationarySolution

MIN_WEIGHT = 1e-250  # added to each stationary probability, so that a group of transient states is weighted uniformly
_HINT = "Give `start`."


@dataclass(frozen=True, eq=False)
class Lumping:
    """The refined states of a lumped chain. Interventions do not change them.

    Attributes
    ----------
    labels : dict
        The labels of each coarse variable.
    codes : numpy.ndarray
        For each refined state, the label indices of the coarse variables, followed by those of the fine variables.
    fractions : numpy.ndarray
        The fraction of its fine state that each refined state covers. It is 1 unless a boundary divides a cell.
    weights : numpy.ndarray
        The stationary probability of each refined state, which is never 0.
    owners : sequence of int
        For each fine variable, the index of the coarse variable that summarizes it.
    lag : float or None
        The fine time of one step, or None if the lumped chain has a generator.
    """

    labels: dict[Name, Sequence[Any]]
    codes: Array
    fractions: Array
    weights: Array
    owners: Sequence[int]
    lag: float | None

    @property
    def names(self) -> list[Name]:
        return list(self.labels)

    @cached_property
    def space(self) -> StateSpace:
        """The refined states. The fine variables have generated names, and their label indices as labels."""
        sizes = self.codes[:, len(self.labels) :].max(axis=0) + 1
        return StateSpace(self.labels | {f"\0{axis}": range(size) for axis, size in enumerate(sizes)}, self.codes)

    def validate(self, fine_chains: Sequence[MarkovChain]) -> None:
        """Raise ValueError unless the attributes, which come from a file, fit each other and the `fine_chains`."""
        for fine in fine_chains:
            shape = *map(len, self.labels.values()), *fine.space.shape
            has_valid_codes = self.codes.dtype == np.intp and ((self.codes >= 0) & (self.codes < shape)).all()
            has_valid_owners = len(self.owners) == len(fine.space.names) and set(self.owners) == set(
                range(len(self.labels))
            )
            has_valid_weights = all(
                x.shape == (len(self.codes),) and (x > 0).all() for x in (self.fractions, self.weights)
            )
            has_valid_lag = fine.continuous if self.lag is None else 0 < self.lag < np.inf
            if not (has_valid_codes and has_valid_owners and has_valid_weights and has_valid_lag):
                raise ValueError("the groups do not fit the fine chain")

    def include_fine_names(self, names: Sequence[Name]) -> list[Name]:
        """Return the coarse variables `names`, followed by the fine variables behind them."""
        pairs = zip(self.space.names[len(self.labels) :], self.owners, strict=True)
        return [*names, *(fine_name for fine_name, owner in pairs if self.names[owner] in names)]

    def compute_marginal(self, probabilities: Array, names: Sequence[Name]) -> Array:
        """Return, for each refined state, the marginal probability of its values of `names`."""
        group = self.space.project_onto(names)[1]
        return np.bincount(group, probabilities)[group]

    def compute_conditional(self, names: Sequence[Name]) -> Array:
        """Return, for each refined state, the probability of the fine values behind `names`, given their labels."""
        joint = self.compute_marginal(self.weights, self.include_fine_names(names))
        return joint / self.compute_marginal(self.weights, names)

    def lift_distribution(self, distribution: Distribution) -> Array:
        """Return, for each refined state, its factor for the variables of `distribution` and those behind them."""
        subspace, group = self.space.project_onto(names := distribution.space.names)
        probabilities = np.append(distribution.probabilities, 0)[distribution.space.locate_states(subspace)]
        return probabilities[group] * self.compute_conditional(names)

    def compute_label_table(self, name: Name, fine_space: StateSpace) -> Array:
        """Return the stationary joint distribution of the fine and the coarse label of the variable `name`."""
        table = np.zeros((len(fine_space.labels[name]), len(self.labels[name])))
        fine_column = self.codes[:, len(self.labels) + fine_space.axis[name]]
        np.add.at(table, (fine_column, self.space.get_column(name)), self.weights)
        return table

    def lift_probabilities(self, name: Name, fine_space: StateSpace, probabilities: Array) -> Array:
        """Convert the last axis of `probabilities` from the coarse to the fine labels of `name`."""
        table = self.compute_label_table(name, fine_space)
        return probabilities @ (table / np.maximum(table.sum(axis=0), 1e-300)).T

    def project_probabilities(self, name: Name, fine_space: StateSpace, probabilities: Array) -> Array:
        """Convert `probabilities` from the fine to the coarse labels of `name`."""
        table = self.compute_label_table(name, fine_space)
        return probabilities @ (table / np.maximum(table.sum(axis=1, keepdims=True), 1e-300))

    def build_averaging_matrix(self, space: StateSpace, probabilities: Array | None = None) -> Sparse:
        """Return the distribution of the refined state in each state of the coarse `space`.

        It is that under `probabilities`, or the stationary one in a coarse state that they give no probability.
        """
        subspace, group = self.space.project_onto(self.names)
        weights = self.weights
        if probabilities is not None:
            weights = np.where(np.bincount(group, probabilities)[group] > 1e-290, probabilities, weights)
        matrix = build_indicator(group, subspace.size, weights / np.bincount(group, weights)[group])
        return sparse.csr_array(matrix.T)[subspace.locate_states(space)]

    def intervene_on_block(
        self, is_independent: bool, block: Block, space: StateSpace, name: Name, marginal: Array
    ) -> Block:
        """Draw `name` from `marginal` in each distribution of `block`, and redraw the fine variables of the lift."""
        redrawn = [name] if is_independent else self.names
        hidden = self.include_fine_names(redrawn)[len(redrawn) :]
        subspace, group = space.project_onto(space.get_other_names([name, *hidden]))
        weights = marginal[space.get_column(name)] * self.compute_conditional(redrawn)
        totals = np.maximum(np.bincount(group, weights), 1e-300)
        indicator = build_indicator(group, subspace.size)
        return scale_rows(indicator, weights / totals[group]) @ (indicator.T @ block)


class _RefinedOperator(Operator):
    """The steps of `lag` between refined states. `merge` and `split` map [fine state, refined state]."""

    def __init__(self, fine: MarkovChain, lag: float, merge: Sparse, split: Sparse):
        self._fine, self._lag, self._merge, self._split = fine, lag, merge, split
        self.size, self.uniformization_rate = merge.shape[1], fine.operator.uniformization_rate * lag

    @property
    def work(self) -> int:
        return self.size**2  # a bound on the number of transitions, from which the memory of a history is estimated

    def push_forward(self, distributions: Block) -> Block:
        return self.propagate_block(distributions, 1, forward=True)

    def pull_back(self, functions: Block) -> Block:
        return self.propagate_block(functions, 1, forward=False)

    def get_most_probable_successors(self) -> Array:
        successors = self._fine.operator.get_most_probable_successors()[self._merge.argmax(axis=0)]
        return self._split.argmax(axis=1)[successors]

    def propagate_block(self, block: Block, duration: float, /, *, forward: bool) -> Block:
        if not duration:
            return block
        operator = (self._fine if self.allow_krylov else self._fine.disable_krylov()).operator
        first, last = (self._merge, self._split) if forward else (self._split, self._merge)
        return last.T @ operator.propagate_block(to_dense_checked(first @ block), duration * self._lag, forward=forward)


class _RefinedLongRun(LongRunSolver):
    """The long run of the refined chain, which is that of the fine chain."""

    def __init__(self, refined: MarkovChain, fine: MarkovChain, merge: Sparse, split: Sparse):
        super().__init__(refined.operator, refined.space)
        self._fine, self._merge, self._split = fine, merge, split

    @cached_property
    def unique_stationary(self) -> StationarySolution | None:
        solution = self._fine.long_run.unique_stationary
        return solution and StationarySolution(solution.probabilities @ self._split, solution.error)

    def create_non_unique_error(self, fix: str) -> Any:
        return self._fine.long_run.create_non_unique_error(fix)

    def push_forward(self, start: Array) -> StationarySolution:
        probabilities, error = self._fine.long_run.push_forward(self._merge @ start)
        return StationarySolution(probabilities @ self._split, error)

    def pull_back(self, functions: Block) -> Array:
        return self._merge.T @ self._fine.long_run.pull_back(to_dense(self._split @ functions))


class FineReference:
    """The chain of the refined states of `lumping`, with the transitions of `fine`, which can be intervened on."""

    def __init__(self, lumping: Lumping, fine: MarkovChain):
        self.lumping, self.fine = lumping, fine
        # An intervention in continuous time removes fine states. Their refined states keep no transitions.
        states = fine.space.locate_states(StateSpace(fine.space.labels, lumping.codes[:, len(lumping.labels) :]))
        self.merge = sparse.csr_array(build_indicator(np.maximum(states, 0), fine.size, (states >= 0) * 1.0).T)
        self.split = sparse.csr_array(self.merge * lumping.fractions)
        if lumping.lag is None:
            operator: Operator = SparseGenerator(sparse.csr_array(self.merge.T @ fine.operator.rates @ self.split))
        else:
            operator = _RefinedOperator(fine, lumping.lag, self.merge, self.split)
        self.chain = MarkovChain.from_operator(lumping.space, operator)
        self.chain.long_run = _RefinedLongRun(self.chain, fine, self.merge, self.split)

    def lift_start(self, coarse: MarkovChain, start: Start | None, is_independent: bool) -> Distribution:
        """Return the distribution of refined states that corresponds to `start` on the lumped chain `coarse`."""
        lumping, initial = self.lumping, factorize_initial(coarse, start)
        if initial.joint is None and initial.marginals.keys() <= coarse.interventions.keys() and initial.stationary:
            return self.chain.require_stationary(_HINT)
        factors = list_factors(coarse.space, initial) if is_independent else [coarse.resolve_initial(start or {})]
        probabilities = np.prod([lumping.lift_distribution(factor) for factor in factors], axis=0)
        if is_independent and initial.stationary:
            stationary = self.chain.require_stationary(_HINT).probabilities
            probabilities *= lumping.compute_marginal(stationary, lumping.include_fine_names(initial.stationary))
        if not probabilities.sum() > 0:  # the fine chain lists none of the independent combinations
            return self.lift_start(coarse, start, False)
        return Distribution(lumping.space, probabilities / probabilities.sum())

    def find_fine_states(self, event: Values) -> Array:
        """Return the mask of the fine states that lie mostly in `event`, which has coarse labels."""
        return self.split @ (self.lumping.space.match_states(event) * 1.0) >= 0.5

    def average_over_groups(self, fine_values: Array, space: StateSpace) -> Array:
        """Return the stationary mean of `fine_values` in each state of the coarse `space`."""
        return self.lumping.build_averaging_matrix(space) @ (fine_values @ self.merge)
