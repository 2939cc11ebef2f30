"""The view of a `MarkovChain` that the modules which implement its methods depend on."""

from collections.abc import Mapping, Sequence
from typing import Protocol, Self

from .._core.initial import InitialCondition
from .._core.state_space import Name, StateSpace, Values, Variables
from .._utils.arrays import Array
from .distribution import Distribution
from .mechanisms.mechanism_set import MechanismSet
from .mechanisms.tables import Mechanisms, UpdateRule
from .operators.base import Operator
from .solvers.long_run import LongRunSolver

type Start = InitialCondition | Distribution | Values | str


class Chain(Protocol):
    """The components of a chain, and the methods that subclasses of `MarkovChain` override."""

    space: StateSpace
    rules: list[UpdateRule] | None
    interventions: Mapping[str, Array]

    @property
    def operator(self) -> Operator: ...
    @property
    def long_run(self) -> LongRunSolver: ...
    @property
    def continuous(self) -> bool: ...
    @property
    def mechanisms(self) -> MechanismSet | None: ...
    def require_stationary(self, hint: str, /) -> Distribution: ...
    def parse_initial(self, start: object, /) -> InitialCondition: ...
    def resolve_initial(self, start: Start, /) -> Distribution: ...
    def estimate_propagation_error(self, duration: float, /) -> float: ...
    def disable_krylov(self) -> Chain: ...


class ConstructibleChain(Chain, Protocol):
    """A chain with the constructors that an intervention needs to return a new one."""

    def restrict_to_ancestors(self, names: Sequence[Name], stationary: bool) -> ConstructibleChain: ...
    def from_operator(self, space: StateSpace, operator: Operator) -> Self: ...
    def from_mechanisms(
        self, variables: Variables, mechanisms: Mechanisms, *, update: str, rates: Mapping[str, float] | None
    ) -> Self: ...
