"""The base class of all models."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

from .._core.dependencies import DependencyStructure
from .._core.initial import MODEL_START, UNIFORM, InitialCondition, parse_initial
from .._symbolic.expressions import Expression
from .._utils.display import format_html_text


class Model(ABC):
    """An immutable system defined by equations. Interventions return a new model."""

    variables: Collection[str]  # variable names, in state order
    continuous: bool
    intervened_variables: Mapping[str, Any] = {}  # the number, expression or distribution that `do` assigned

    @property
    def is_deterministic(self) -> bool:
        """Whether the start determines the trajectory, and so is the default initial condition of effects."""
        return False

    @abstractmethod
    def get_structure(self) -> DependencyStructure:
        """Return the parents of each variable and the groups that share noise.

        :meta private:
        """

    def parse_initial(self, initial: object, /) -> InitialCondition:
        """Validate `initial`, and remove the variables whose initial value an intervention determines.

        :meta private:
        """
        determined = [
            name
            for name, value in self.intervened_variables.items()
            if not isinstance(value, Expression) or value.names.isdisjoint(self.variables)
        ]
        return parse_initial(initial, self.variables, dict.fromkeys(determined), (UNIFORM, MODEL_START))

    def get_fixed_values(self) -> dict[str, Any]:
        """Return the number, or the expression without variables, of each variable that `do` fixes.

        :meta private:
        """
        return {
            name: value
            for name, value in self.intervened_variables.items()
            if (value.names.isdisjoint(self.variables) if isinstance(value, Expression) else isinstance(value, float))
        }

    def _repr_html_(self) -> str:
        return format_html_text(repr(self))
