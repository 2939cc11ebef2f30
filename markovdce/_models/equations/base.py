"""The base class of models with one equation for each variable."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Self

from ..._symbolic.expressions import Expression, substitute_symbols
from ..._symbolic.parsing import parse_equation
from ..._symbolic.tracing import find_used_symbols
from ..._utils import arguments
from ..._utils.arguments import FrozenDistribution, is_distribution, validate_mapping
from ..._utils.errors import InputError, format_names
from ..base import Model


class EquationModel(Model):
    """Variables, their right-hand sides, and the parameters and noise terms that these use."""

    variables: tuple[str, ...]
    rhs_name: str  # the term for a right-hand side in error messages
    equations: dict[str, Expression]
    parameter_values: dict[str, float]
    _has_time = True
    frozen_parameters: frozenset[str] = frozenset()  # parameters whose values `cut` has substituted

    def _initialize_equations(self, equations: Any, parameters: Any, noise: Any) -> None:
        self.variables = tuple(validate_mapping(equations, self.rhs_name))
        if not self.variables:
            raise InputError(f"`{self.rhs_name}` is empty. Give an equation for each variable, as in {{'x': '-x'}}.")
        self.parameter_values = arguments.validate_parameters(parameters)
        self._noise: dict[str, FrozenDistribution] = {
            name: arguments.validate_distribution(value, f"The noise {name!r}")
            for name, value in validate_mapping(noise, "noise").items()
        }
        arguments.validate_distinct_names(variable=self.variables, parameter=self.parameter_values, noise=self._noise)
        self.equations = self._parse_equations(equations)

    @property
    def parameters(self) -> dict[str, float]:
        """The value of each parameter, by name."""
        return dict(self.parameter_values)

    def with_parameters(self, values: Mapping[str, float]) -> Self:
        """Return a copy of the model with new values for some parameters.

        Parameters
        ----------
        values : mapping of str to float
            The new values, by parameter name.

        Returns
        -------
        Self
            A new model of the same class.

        Raises
        ------
        InputError
            If a name is unknown, or if `cut` has already substituted the parameter's value.

        Examples
        --------
        >>> import markovdce as md
        >>> md.ODE({"x": "-k*x"}, parameters={"k": 1}).with_parameters({"k": 2}).parameters
        {'k': 2.0}
        """
        current, updates = self.parameter_values, arguments.validate_parameters(values, self.parameter_values)
        self._validate_not_frozen(name for name in updates if updates[name] != current[name])
        return self.replace_attributes(parameter_values=current | updates)

    def _validate_not_frozen(self, names: Iterable[str]) -> None:
        if frozen := [name for name in names if name in self.frozen_parameters]:
            raise InputError(f"`cut` has built in {format_names(frozen)}. Call `with_parameters` before `cut`.")

    def _parse_equations(self, equations: Any) -> dict[str, Expression]:
        return {
            name: self._parse_formula(value, f"the {self.rhs_name} of {name!r}", [*self.variables, *self._noise])
            for name, value in validate_mapping(equations, "equations", self.variables).items()
        }

    def _parse_formula(self, value: Any, description: str, names: Iterable[str] | None = None) -> Expression:
        """Parse an equation in the parameters and `names`, by default the variables."""
        known_names = dict.fromkeys([*(self.variables if names is None else names), *self.parameter_values])
        return parse_equation(value, known_names, description, self.parameter_values, self._has_time)

    def find_dependencies(self, formula: Expression) -> set[str]:
        """Return the symbols that `formula` depends on at the current parameter values.

        :meta private:
        """
        return find_used_symbols(substitute_symbols([formula], self.parameter_values)[0])

    def replace_attributes(self, **attributes: Any) -> Self:
        """Return a validated copy with `attributes` replaced and cached properties cleared.

        :meta private:
        """
        model = object.__new__(type(self))
        vars(model).update(self.__getstate__(), **attributes)
        model._validate_model()
        return model

    def _validate_model(self) -> None:
        """Raise InputError if the attributes are inconsistent."""

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes, without cached properties."""
        cls, attributes = type(self), vars(self).items()
        return {name: value for name, value in attributes if not isinstance(getattr(cls, name, None), cached_property)}

    def _format_equations(self) -> list[str]:
        return [f"{name} := {formula}" for name, formula in self.equations.items()]

    def _get_repr_fields(self) -> dict[str, Mapping[str, Any]]:
        return {"noise": self._noise, "parameters": self.parameter_values}

    def __repr__(self) -> str:
        def format_value(value: Any) -> str:
            return arguments.format_distribution(value) if is_distribution(value) else str(value).removesuffix(".0")

        lines = self._format_equations() + [
            f"{title}={{{', '.join(f'{name}: {format_value(value)}' for name, value in values.items())}}}"
            for title, values in self._get_repr_fields().items()
            if values
        ]
        if sum(map(len, lines)) <= 70:
            return f"{type(self).__name__}({', '.join(lines)})"
        return f"{type(self).__name__}(\n" + "".join(f"    {line},\n" for line in lines) + ")"
