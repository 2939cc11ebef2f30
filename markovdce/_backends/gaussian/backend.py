"""The backend "gaussian": closed forms for linear systems with Gaussian noise, however they are written."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import replace
from functools import partial
from typing import Any, cast

import numpy as np

from ..._models.equations.differential import DifferentialEquations
from ..._models.equations.maps import Map
from ..._models.linear import LinearSystem
from ..._models.system import System
from ..._quantifiers import definitions, spectra
from ..._quantifiers.base import Quantifier
from ..._quantifiers.dce import DynamicalCausalEffect
from ..._quantifiers.options import Options
from ..._quantifiers.units import DIMENSIONLESS, INFORMATION
from ..base import Backend, Cost, FunctionTable, Unsupported, ValueAndError, warn_infinite_effect
from . import quantifiers as formulas
from . import stationary
from .dce import compute_dce
from .linear_form import Equations, find_linear_forms, restrict_initial
from .prediction import estimate_rounding_error
from .sampling_error import add_sampling_error
from .windowed_flow import QuadratureResult

_MAX_GRID_DIMENSION = 3
_INFINITE_REASON = (
    "the source determines a part of the target that has no direct noise. Use a finite or longer horizon, or add to "
    "the target the variable that the noise acts on, as in the subsystem (position, velocity)."
)


def _evaluate_formula(
    formula: Callable[..., Any], model: LinearSystem, quantifier: Quantifier, options: Options
) -> ValueAndError:
    """Evaluate a closed form, and estimate its rounding error from a second evaluation on a perturbed model."""
    result = formula(formulas.GaussianContext(model, quantifier, options), quantifier)
    if not isinstance(result, QuadratureResult):
        perturbed = formula(formulas.GaussianContext(model.perturbed_model, quantifier, options), quantifier)
        result = result, estimate_rounding_error(result, perturbed)
    if np.isinf(result[0]).any():
        warn_infinite_effect(quantifier, _INFINITE_REASON)
    return result


def _compute_variance_effect(model: LinearSystem, quantifier: Quantifier, options: Options) -> ValueAndError:
    return stationary.compute_variance_effect(model, quantifier.source, quantifier.target)


def _compute_spectrum(model: LinearSystem, quantifier: spectra.Spectrum, options: Options) -> ValueAndError:
    return stationary.compute_spectrum(model, quantifier.target, quantifier.frequencies), math.nan


def _compute_spectral_effect(
    model: LinearSystem, quantifier: spectra.SpectralEffect, options: Options
) -> ValueAndError:
    pair = quantifier.source, quantifier.target
    return stationary.compute_spectral_effect(model, *pair, quantifier.frequencies, quantifier.variation), math.nan


FUNCTIONS: FunctionTable = {
    definitions.TransferEntropy: partial(_evaluate_formula, formulas.compute_transfer_entropy),
    definitions.WholePastTransferEntropy: partial(_evaluate_formula, formulas.compute_whole_past_transfer_entropy),
    definitions.CausationEntropy: partial(_evaluate_formula, formulas.compute_causation_entropy),
    definitions.AyPolaniFlow: partial(_evaluate_formula, formulas.compute_ay_polani_flow),
    definitions.LiangKleemanFlow: partial(_evaluate_formula, formulas.compute_liang_kleeman_flow),
    definitions.FrozenSourceFlow: partial(_evaluate_formula, formulas.compute_frozen_source_flow),
    definitions.WindowedFlow: partial(_evaluate_formula, formulas.compute_windowed_flow),
    definitions.AverageCausalEffect: partial(_evaluate_formula, formulas.compute_average_causal_effect),
    definitions.GrangerCausality: partial(_evaluate_formula, formulas.compute_granger_causality),
    definitions.TargetMean: partial(_evaluate_formula, formulas.compute_target_mean),
    definitions.VarianceEffect: _compute_variance_effect,
    DynamicalCausalEffect: compute_dce,
    spectra.Spectrum: _compute_spectrum,
    spectra.SpectralEffect: _compute_spectral_effect,
}


class GaussianBackend(Backend[System]):
    name, system_types, functions = "gaussian", (LinearSystem, DifferentialEquations, Map), FUNCTIONS

    def estimate_cost(self, system: System, quantifier: Quantifier) -> Cost:
        size = len(_convert_problem(system, quantifier)[0].state_names)
        return Cost(100 * size**3, 200 * size**2)

    def compute_effects(
        self, system: System, quantifiers: Sequence[Quantifier], options: Options
    ) -> Iterator[ValueAndError]:
        """Yield each effect. The linear form and its covariance are cached, so the batch shares them."""
        for quantifier in quantifiers:
            function = partial(FUNCTIONS[type(quantifier)], options=options)
            yield add_sampling_error(function, *_convert_problem(system, quantifier))


def _convert_problem(system: System, quantifier: Quantifier) -> tuple[LinearSystem, Quantifier]:
    """Return the linear form of `system`, and `quantifier` with its initial conditions and systems to match."""
    if isinstance(quantifier, DynamicalCausalEffect):
        systems, initials = zip(*quantifier.list_arms(system), strict=True)
        forms = find_linear_forms(systems, quantifier.target, only_ancestors=True)
        converted: Quantifier = quantifier.with_arms(
            list(zip(forms, map(restrict_initial, initials, systems, forms, strict=True), strict=True))
        )
        is_converted = any(form is not original for form, original in zip(forms, systems, strict=True))
        if is_converted and callable(quantifier.distinction) and len(forms[0].variables) <= _MAX_GRID_DIMENSION:
            raise Unsupported("on equations, a `distinction` function takes Distributions, which only a grid has")
        if is_converted and quantifier.distinction == "same_noise" and systems[::2] != systems[1::2]:
            # A linear form keeps the covariance of the noise, but not the names and signs of its terms.
            raise Unsupported("'same_noise' between different equations depends on their noise terms")
    elif is_converted := not isinstance(system, LinearSystem):
        if quantifier.unit == DIMENSIONLESS and set(quantifier.target) & set(cast(Equations, system).assignments):
            raise Unsupported("`do` fixes the target, so a relative change has no denominator")
        forms = find_linear_forms([system], None if quantifier.requires_all_variables else quantifier.variables)
        converted = replace(quantifier, initial=restrict_initial(quantifier.initial, system, forms[0]))
    else:
        return system, quantifier
    if is_converted and quantifier.unit == INFORMATION and not any(form.noise.any() for form in forms):
        raise Unsupported("the equations have no noise")
    return forms[0], converted


BACKEND = GaussianBackend()
