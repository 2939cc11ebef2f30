"""Long-run distributions and expectations of a chain, with cached stationary solutions."""

from functools import cached_property

import numpy as np

from ..._core.state_space import StateSpace
from ..._utils.arrays import Array, Block, build_indicator, to_dense
from ..._utils.errors import Undefined, format_names
from ..communicating_classes import Classes, find_closed_classes
from ..operators.base import Operator, to_dense_checked
from ..operators.sparse import SparseGenerator
from .dense import solve_dense_stationary
from .first_passage import compute_absorption_distribution, compute_harmonic_extension
from .power_iteration import solve_by_power_iteration
from .stationary import GTH_ROUNDING_ERROR, StationarySolution, solve_accelerated_chain, solve_stationary_distribution

_WORK_VECTOR_COUNT = 6


class LongRunSolver:
    """The infinite-time averages of `operator` on `space`. In a periodic class they average over one period."""

    def __init__(self, operator: Operator, space: StateSpace):
        space.require_memory(_WORK_VECTOR_COUNT, "The long run")
        self._operator, self._space = operator, space
        self._class_distributions = StationarySolution(np.zeros(0), GTH_ROUNDING_ERROR)
        self._solved_labels: set[int] = set()

    @cached_property
    def classes(self) -> Classes:
        return find_closed_classes(self._operator)

    @cached_property
    def unique_stationary(self) -> StationarySolution | None:
        """The stationary distribution, or None if it is not unique."""
        operator = self._operator
        if solution := solve_accelerated_chain(operator) or solve_by_power_iteration(operator.materialize()):
            return solution
        if (probabilities := solve_dense_stationary(operator)) is not None:
            return StationarySolution(probabilities, GTH_ROUNDING_ERROR)
        classes = self.classes
        return solve_stationary_distribution(self._operator, classes.labels == 0) if len(classes) == 1 else None

    def create_non_unique_error(self, fix: str) -> Undefined:
        """Return the error for a chain with several stationary distributions. `fix` ends the message."""
        return Undefined(
            f"The stationary distribution is not unique: the chain has {len(self.classes):,} closed classes, "
            f"{self.describe_classes()}. {fix}"
        )

    def describe_classes(self) -> str:
        def format_class(label: int) -> str:
            members = np.flatnonzero(self.classes.labels == label)
            states = [self._space.get_state_labels(state) for state in members[:max_states]]
            suffix = f" and {len(members) - len(states):,} more" if len(members) > len(states) else ""
            return f"[{format_names(states)}{suffix}]"

        max_classes, max_states = (6, 4) if len(self._space.names) < 4 else (3, 1)
        text = ", ".join(map(format_class, range(min(len(self.classes), max_classes))))
        return text if len(self.classes) <= max_classes else f"{text} and {len(self.classes) - max_classes:,} more"

    def push_forward(self, start: Array) -> StationarySolution:
        """Return the long-run distribution from the initial distribution `start`."""
        if self.unique_stationary:
            return self.unique_stationary
        labels = self.classes.labels
        class_weights = np.bincount(labels + 1, compute_absorption_distribution(self._operator, labels >= 0, start))
        class_probabilities, error = self._solve_classes(np.flatnonzero(class_weights[1:]))
        probabilities = class_probabilities * class_weights[labels + 1]
        return StationarySolution(probabilities / probabilities.sum(), error)

    def pull_back(self, functions: Block) -> Array:
        """Return the long-run expectation of `functions` for each initial state."""
        if self.unique_stationary:
            return np.broadcast_to(self.unique_stationary.probabilities @ functions, functions.shape)
        labels, count = self.classes.labels, len(self.classes)
        weights = build_indicator(labels + 1, count + 1, self._solve_classes(np.arange(count)).probabilities)
        means = weights.T @ to_dense_checked(functions)
        return compute_harmonic_extension(self._operator, labels >= 0, to_dense(means)[labels + 1])

    def _solve_classes(self, labels: Array) -> StationarySolution:
        """Return one vector with the stationary distribution of each class in `labels`, and of those solved before."""
        operator, classes = self._operator.materialize(), self.classes
        probabilities, error = self._class_distributions if self._solved_labels else self._solve_cycles(operator)
        for label in set(labels.tolist()) - self._solved_labels:
            members = classes.closed[label]
            if operator.is_explicit:
                subchain = SparseGenerator(operator.rates[members][:, members])
                mask = np.ones(len(members), dtype=bool)
                solution = solve_by_power_iteration(subchain) or solve_stationary_distribution(subchain, mask)
                probabilities[members], class_error = solution
            else:
                distribution, class_error = solve_stationary_distribution(operator, classes.labels == label)
                probabilities[members] = distribution[members]
            error = max(error, class_error)
            self._solved_labels.add(label)
        self._class_distributions = StationarySolution(probabilities, error)
        return self._class_distributions

    def _solve_cycles(self, operator: Operator) -> StationarySolution:
        """Solve all classes that are simple cycles in one pass. A deterministic chain can have millions."""
        bins, probabilities = self.classes.labels + 1, np.zeros(operator.size)
        if operator.is_explicit:
            is_branching = np.bincount(bins, np.diff(operator.rates.indptr) > 1) > 0
            holding_times = operator.get_embedded_chain().lift(np.ones(operator.size))
            probabilities = np.where(bins > 0, holding_times / np.bincount(bins, holding_times)[bins], 0)
            self._solved_labels.update(np.flatnonzero(~is_branching[1:]).tolist())
        return StationarySolution(probabilities, GTH_ROUNDING_ERROR)
