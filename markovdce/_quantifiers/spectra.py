"""The quantifiers that are functions of frequency."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from .._chain import MarkovChain
from .._core.horizon import Horizon
from .._core.state_space import Name
from .._models.system import System, resolve_variables
from .._utils.arrays import Array
from .._utils.errors import InputError, format_names, make_unknown_error
from .._utils.validation import validate_array
from .base import Quantifier
from .units import DIMENSIONLESS, SQUARED_UNITS

_VARIATIONS = ("coupling", "noise")


@dataclass(frozen=True, kw_only=True)
class SpectralQuantifier(Quantifier):
    is_information = False

    frequencies: Array
    horizon: Horizon = math.inf

    def validate_frequencies(self, system: System) -> Array:
        if self.initial is not None and not isinstance(system, MarkovChain):
            raise InputError("A spectrum describes the long run, and equations have only one. Leave out `initial`.")
        frequencies = np.atleast_1d(validate_array(self.frequencies, "frequencies"))
        if frequencies.ndim != 1 or not frequencies.size:
            raise InputError("`frequencies` must be a list of angular frequencies, such as [0, 0.5, 1].")
        return frequencies


@dataclass(frozen=True, kw_only=True)
class Spectrum(SpectralQuantifier):
    name, title, unit = "spectrum", "spectrum", f"{SQUARED_UNITS} per unit of angular frequency"

    source: list[Name] = field(default_factory=list)

    def validate(self, system: System) -> Self:
        if len(target := resolve_variables(system, self.target, "target")) > 1:
            raise InputError(f"A spectrum is of one variable, and `target` is {format_names(target)}. Compute each.")
        return replace(self, target=target, frequencies=self.validate_frequencies(system))


@dataclass(frozen=True, kw_only=True)
class SpectralEffect(SpectralQuantifier):
    name, title, unit = "spectral_effect", "spectral effect", DIMENSIONLESS

    variation: str = "coupling"

    def validate(self, system: System) -> Self:
        resolved = super().validate(system)
        if not isinstance(self.variation, str) or self.variation not in _VARIATIONS:
            raise make_unknown_error("variation", self.variation, _VARIATIONS)
        return replace(resolved, frequencies=self.validate_frequencies(system))
