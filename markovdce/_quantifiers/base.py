"""The base class of quantifiers: what to compute, independent of how it is computed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from .._core.horizon import RATE, Horizon, parse_horizon
from .._core.state_space import Name, to_name_list
from .._models.system import System, resolve_subsystems, resolve_variables, validate_disjoint
from .units import INFORMATION


@dataclass(frozen=True, kw_only=True)
class Quantifier:
    """The arguments of one effect. Only the copy that `validate` returns is passed to a backend."""

    name: ClassVar[str]  # of the public function
    title: ClassVar[str]
    heading: ClassVar[str]  # the title on two short lines
    description: ClassVar[str]
    is_information: ClassVar[bool] = True
    is_flow: ClassVar[bool] = False  # a sum of terms of both signs, whereas a divergence is non-negative
    intervenes_on_source: ClassVar[bool] = True
    requires_all_variables: ClassVar[bool] = False  # its value also depends on descendants of the target
    has_fixed_horizon: ClassVar[bool] = False  # `md.effects` ignores `horizons` for it
    unsupported_hint: ClassVar[str] = ""

    source: list[Name]
    target: list[Name]
    horizon: Horizon
    initial: Any = None  # after validation: an InitialCondition, or None for the unique stationary distribution

    @property
    def unit(self) -> str:
        """The unit of the value that a backend returns."""
        return INFORMATION

    @property
    def is_rate(self) -> bool:
        return self.horizon == RATE

    @property
    def variables(self) -> list[Name]:
        """All variables that the arguments name."""
        return self.source + self.target

    def validate(self, system: System) -> Self:
        """Return a copy with resolved names and horizon. Raise InputError if an argument does not fit `system`."""
        source, target = resolve_subsystems(system, self.source, self.target)
        horizon = parse_horizon(self.horizon, system.continuous)
        initial = None if self.initial is None else system.parse_initial(self.initial)
        return replace(self, source=source, target=target, horizon=horizon, initial=initial)

    def convert_to[Q: Quantifier](self, quantifier_type: type[Q]) -> Q:
        """Return a quantifier of another type, with the same source, target, horizon and initial condition."""
        return quantifier_type(source=self.source, target=self.target, horizon=self.horizon, initial=self.initial)

    def with_pair(self, source: Name, target: Name) -> Self:
        """Return a copy for another pair of variables, in a tenth of the time that `copy.replace` takes."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), source=[source], target=[target])
        return other


@dataclass(frozen=True, kw_only=True)
class ConditionalQuantifier(Quantifier):
    """A quantifier that also conditions on the variables `given`."""

    given: Sequence[Name] = ()

    @property
    def variables(self) -> list[Name]:
        return [*self.source, *self.target, *self.given]

    def validate(self, system: System) -> Self:
        resolved = super().validate(system)
        given = resolve_variables(system, self.given, "given") if to_name_list(self.given) else []
        validate_disjoint(resolved.source, given, "given")
        return replace(resolved, given=given)
