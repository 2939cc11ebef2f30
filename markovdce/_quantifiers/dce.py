"""The general dynamical causal effect: variations, a distinction and an assemblage."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from .._chain import MarkovChain
from .._core.horizon import parse_horizon
from .._core.state_space import Name
from .._models.system import System, resolve_variables, validate_system
from .._utils.arrays import Array
from .._utils.errors import InputError, Undefined, make_unknown_error
from .base import Quantifier
from .units import DIMENSIONLESS, INFORMATION, PROBABILITY, SQUARED_UNITS, TARGET_UNITS

DISTINCTION_UNITS = {
    "mean": TARGET_UNITS,
    "variance": SQUARED_UNITS,
    "relative_variance": DIMENSIONLESS,
    "entropy": INFORMATION,
    "kl": INFORMATION,
    "js": INFORMATION,
    "total_variation": PROBABILITY,
    "wasserstein": TARGET_UNITS,
    "same_noise": SQUARED_UNITS,
}
_ASSEMBLAGES: dict[str, Callable[[Array, Array], Any]] = {
    "mean": lambda values, weights: np.average(values[weights > 0], axis=0, weights=weights[weights > 0]),
    "max": lambda values, weights: values[weights > 0].max(axis=0),
}


@dataclass(frozen=True)
class Variation:
    """A pair of initial conditions whose futures `dce` compares.

    Parameters
    ----------
    reference, alternative : Distribution, mapping or "uniform"
        The two initial conditions, in any form that the system's `propagate` takes.
    reference_system, alternative_system : system, optional
        The system that each arm runs on. The default is the system passed to `dce`. Different systems make this a
        parameter variation, or a mixed one.
    weight : float, default 1
        The weight of this variation in the assemblage.
    """

    reference: Any
    alternative: Any
    reference_system: System | None = None
    alternative_system: System | None = None
    weight: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.weight, Real) or not 0 <= self.weight < math.inf:
            raise InputError(f"The `weight` of a variation must be a finite number >= 0, got {self.weight!r}.")


@dataclass(frozen=True, kw_only=True)
class DynamicalCausalEffect(Quantifier):
    name, title, is_information = "dce", "dynamical causal effect", False

    source: list[Name] = field(default_factory=list)
    variations: list[Variation]
    distinction: str | Callable[[Any, Any], Any]
    assemblage: str | Callable[[Array, Array], Any] = "mean"

    @property
    def unit(self) -> str:
        return "distinction units" if callable(self.distinction) else DISTINCTION_UNITS[self.distinction]

    def validate(self, system: System) -> Self:
        target = resolve_variables(system, self.target, "target")
        if not callable(self.assemblage) and self.assemblage not in _ASSEMBLAGES:
            raise make_unknown_error("assemblage", self.assemblage, _ASSEMBLAGES)
        if not callable(self.distinction) and self.distinction not in DISTINCTION_UNITS:
            raise make_unknown_error("distinction", self.distinction, DISTINCTION_UNITS)
        horizon = parse_horizon(self.horizon, system.continuous)
        variations = list(self.variations) if isinstance(self.variations, Iterable) else [self.variations]
        if not all(isinstance(variation, Variation) for variation in variations):
            raise InputError("`variations` must be md.Variation(reference, alternative), or a list of them.")
        if not any(variation.weight for variation in variations):
            raise InputError("Give at least one variation with a weight above 0.")
        resolved = replace(self, target=target, horizon=horizon, variations=variations)
        for other in {id(other): other for other, _ in resolved.list_arms(system)}.values():
            is_same_kind = isinstance(validate_system(other), MarkovChain) == isinstance(system, MarkovChain)
            if not is_same_kind or other.continuous != system.continuous:
                raise InputError(
                    "The systems of a variation must all be chains or all be equations, and all be in discrete "
                    "time or all in continuous time."
                )
            resolve_variables(other, target, "target")
        return resolved

    def list_arms[S: System](self, default_system: S) -> list[tuple[S, Any]]:
        """Return the system and initial condition of each arm: reference, alternative, reference, and so on."""
        arms: list[tuple[Any, Any]] = []
        for variation in self.variations:
            arms += (
                (variation.reference_system, variation.reference),
                (variation.alternative_system, variation.alternative),
            )
        return [(default_system if system is None else system, initial) for system, initial in arms]

    def with_arms(self, arms: list[tuple[Any, Any]]) -> Self:
        """Return a copy with these `arms`, in the order of `list_arms`."""
        pairs = zip(self.variations, arms[::2], arms[1::2], strict=True)
        variations = [Variation(first[1], second[1], first[0], second[0], old.weight) for old, first, second in pairs]
        return replace(self, variations=variations)

    def assemble_values(self, values: Iterable[Any]) -> Any:
        """Combine the distinction of each variation into the effect."""
        stacked = np.array(list(values), dtype=float).reshape(len(self.variations), -1)
        weights = np.array([variation.weight for variation in self.variations], dtype=float)
        assemblage = self.assemblage if callable(self.assemblage) else _ASSEMBLAGES[self.assemblage]
        with np.errstate(invalid="ignore"):
            value = assemblage(stacked[:, 0] if stacked.shape[1] == 1 else stacked, weights)
        if np.isnan(value).any():
            raise Undefined("The effect is not a number: it has terms of +inf and −inf, or a function gave NaN.")
        return value
