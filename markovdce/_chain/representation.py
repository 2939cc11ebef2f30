"""The data of a chain, and its read-only views."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from .._core.state_space import StateSpace
from .._utils import memory
from .._utils.arrays import Array, Sparse
from .._utils.display import format_html_table
from .._utils.errors import Undefined, format_names
from .distribution import build_state_index
from .mechanisms.mechanism_set import MechanismSet
from .mechanisms.tables import UpdateRule
from .operators.asynchronous import AsynchronousGenerator
from .operators.base import Operator
from .operators.factored import FactoredOperator
from .solvers.long_run import LongRunSolver

if TYPE_CHECKING:
    import pandas as pd


class ChainRepresentation:
    """The states and the transitions of a chain. `MarkovChain` adds the constructors and the computations."""

    space: StateSpace
    rules: list[UpdateRule] | None = None
    interventions: Mapping[str, Array] = MappingProxyType({})  # the distribution of each variable under `do`
    _mechanisms: MechanismSet | None = None
    _continuous = False

    @cached_property
    def operator(self) -> Operator:
        """The transition operator.

        :meta private:
        """
        assert self.rules is not None  # the other constructors set the operator
        return AsynchronousGenerator(self.rules) if self._continuous else FactoredOperator(self.rules)

    @cached_property
    def long_run(self) -> LongRunSolver:
        """The solver that caches closed classes and stationary distributions.

        :meta private:
        """
        return LongRunSolver(self.operator, self.space)

    @property
    def variables(self) -> Mapping[str, tuple[Any, ...]]:
        """The labels of each variable, in order."""
        return self.space.variables

    @property
    def continuous(self) -> bool:
        """Whether time is continuous."""
        return self._continuous

    @property
    def size(self) -> int:
        """The number of states. If mechanisms have lagged parents, a state includes the lagged values."""
        return self.space.size

    @property
    def states(self) -> Array | None:
        """One row of label indices for each listed state, or None if the states are the full product."""
        return self.space.codes

    @property
    def index(self) -> pd.Index:
        """The labels of the states, in the order of the rows of the matrix."""
        return build_state_index(self.space)

    @property
    def mechanisms(self) -> MechanismSet | None:
        """The pair ``(parents, table)`` of each variable, or None for a chain that is defined by a matrix."""
        return self._mechanisms

    @property
    def matrix(self) -> Sparse:
        """A sparse copy of the transition matrix, computed from the mechanisms if necessary. Discrete time only."""
        if self._continuous:
            raise Undefined("A chain in continuous time has no transition matrix. Use chain.generator.")
        return self.operator.to_matrix().copy()

    @property
    def generator(self) -> Sparse:
        """A sparse copy of the generator. Continuous time only."""
        if not self._continuous:
            raise Undefined("A chain in discrete time has no generator. Use chain.matrix.")
        return self.operator.to_matrix().copy()

    def get_fixed_values(self) -> dict[str, Any]:
        """Return the label of each variable that `do` sets to a single label.

        :meta private:
        """
        supports = {name: vector.nonzero()[0] for name, vector in self.interventions.items()}
        return {name: self.space.labels[name][support[0]] for name, support in supports.items() if len(support) == 1}

    def __repr__(self) -> str:
        time, count = "continuous" if self._continuous else "discrete", memory.format_count(self.size)
        return f"<MarkovChain in {time} time: {count} states of {format_names(self.space.visible)}>"

    def _repr_html_(self) -> str:
        labels = [format_names(self.space.labels[name], 6) for name in self.space.visible]
        columns: dict[str, Sequence[Any]] = {"variable": self.space.visible, "labels": labels}
        if self._mechanisms is not None:
            columns["parents"] = [format_names(parents) for parents, _ in self._mechanisms.definitions.values()]
        return format_html_table(repr(self)[1:-1], columns)
