"""The backend "grid": effects on an SDE or a Map, extrapolated from its chains on finer and finer grids."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from ..._discretize.grid.initial_distribution import parse_initial_condition
from ..._discretize.model_reduction import find_model_ancestors
from ..._models.equations.differential import DifferentialEquations
from ..._models.equations.maps import Map
from ..._models.linear import LinearSystem
from ..._models.linear.validation import validate_numbers_by_name
from ..._models.system import System
from ..._quantifiers import definitions, spectra
from ..._quantifiers.base import Quantifier
from ..._quantifiers.dce import DynamicalCausalEffect, Variation
from ..._quantifiers.options import Options
from ..._utils.arguments import is_distribution, validate_real
from ..base import Backend, Cost, FunctionTable, ValueAndError
from ..chain.quantifiers import compute_liang_kleeman_flow
from . import quantifiers as formulas
from .dce import compute_dce, compute_mean_derivative
from .information import refine_information
from .preconditions import GridModel, convert_to_equations, find_noise_free_variables, select_dynamic_variables
from .spectra import compute_spectral_effect, compute_spectrum
from .variance import compute_variance_effect
from .windowed_flow import validate_windowed_rate

_TYPICAL_CELLS_PER_AXIS = 60  # on the finest level, at the default tolerance
_MAX_COUNTED_AXES, _UNDAMPED_PHASE_FACTOR = 20, 20
_WINDOW_LIMITS: dict[tuple[float, float], type[Quantifier]] = {
    (0, math.inf): definitions.TransferEntropy,
    (math.inf, 0): definitions.LiangKleemanFlow,
    (math.inf, math.inf): definitions.FrozenSourceFlow,
}


def _compute_windowed_flow(model: GridModel, quantifier: definitions.WindowedFlow, options: Options) -> ValueAndError:
    quantifier.validate_coverage(model.dynamic_variables)
    windows = initial_window, distinction_window = quantifier.initial_window, quantifier.distinction_window
    if quantifier.is_rate and min(windows) == 0 < max(windows):  # in an instant, any window is wide next to a point
        windows = math.inf if initial_window else 0, math.inf if distinction_window else 0
    if limit_type := _WINDOW_LIMITS.get(windows):
        return FUNCTIONS[limit_type](model, quantifier.convert_to(limit_type), options)
    if quantifier.is_rate and (target := select_dynamic_variables(model, quantifier.target)):
        validate_windowed_rate(model, target, *windows)
        if not initial_window:  # the two log densities at the starting point differ only at second order in time
            return 0.0, 0.0
    return refine_information(formulas.compute_windowed_flow, model, quantifier, options)


def _compute_average_causal_effect(
    model: GridModel, quantifier: definitions.AverageCausalEffect, options: Options
) -> ValueAndError:
    if quantifier.values is None:
        return compute_mean_derivative(model, quantifier, options)
    first, second = map(
        parse_initial_condition(model, quantifier.initial).with_values, parse_source_values(model, quantifier)
    )
    comparison = DynamicalCausalEffect(
        variations=[Variation(first, second)], target=quantifier.target, distinction="mean", horizon=quantifier.horizon
    )
    return compute_dce(model, comparison, options)


def parse_source_values(model: GridModel, quantifier: definitions.AverageCausalEffect) -> list[dict[str, float]]:
    """Return the initial values of the source in the two arms."""
    select_dynamic_variables(model, quantifier.source)  # raises Undefined for a source that is set to a formula
    points = [validate_numbers_by_name(value, quantifier.source, "`values`") for value in quantifier.require_values()]
    return [_parse_source_value(model, point) for point in points]


def _parse_source_value(model: GridModel, value: dict[Any, Any]) -> dict[str, float]:
    """Unlike an initial value, the value of a source also replaces a draw from the distribution that `do` assigns."""
    randomized = [name for name in value if is_distribution(model.intervened_variables.get(name))]
    numbers = {name: validate_real(value[name], f"The value of {name!r}") for name in randomized}
    return {**parse_initial_condition(model, value).values, **numbers}


FUNCTIONS: FunctionTable = {
    definitions.TransferEntropy: partial(refine_information, formulas.compute_transfer_entropy, has_drift_rate=True),
    definitions.CausationEntropy: partial(refine_information, formulas.compute_causation_entropy, has_drift_rate=True),
    definitions.AyPolaniFlow: partial(refine_information, formulas.compute_ay_polani_flow, has_drift_rate=True),
    definitions.LiangKleemanFlow: partial(refine_information, compute_liang_kleeman_flow),
    definitions.FrozenSourceFlow: partial(refine_information, formulas.compute_frozen_source_flow),
    definitions.WindowedFlow: _compute_windowed_flow,
    definitions.AverageCausalEffect: _compute_average_causal_effect,
    definitions.VarianceEffect: compute_variance_effect,
    definitions.TargetMean: lambda model, quantifier, options: compute_dce(model, quantifier.convert_to_dce(), options),
    DynamicalCausalEffect: compute_dce,
    spectra.Spectrum: compute_spectrum,
    spectra.SpectralEffect: compute_spectral_effect,
}


class GridBackend(Backend[System]):
    name, system_types, functions = "grid", (DifferentialEquations, Map, LinearSystem), FUNCTIONS

    def estimate_cost(self, system: System, quantifier: Quantifier) -> Cost:
        model = convert_to_equations(system)
        names = (
            model.variables
            if quantifier.requires_all_variables
            else find_model_ancestors([model], quantifier.variables)
        )
        axes = [name for name in model.dynamic_variables if name in names]
        cell_count = float(_TYPICAL_CELLS_PER_AXIS) ** min(len(axes), _MAX_COUNTED_AXES)
        noise_free = find_noise_free_variables(model, axes)
        if axes and noise_free == axes:  # without noise, the refinement has no limit
            return Cost(math.inf, 1000 * cell_count)
        # Nothing damps the rotation of a phase without noise, so the solvers need many more iterations.
        iteration_factor = _UNDAMPED_PHASE_FACTOR if model.periodic.keys() & noise_free else 1
        return Cost(10_000 * iteration_factor * cell_count, 1000 * cell_count)

    def compute_effects(
        self, system: System, quantifiers: Sequence[Quantifier], options: Options
    ) -> Iterator[ValueAndError]:
        """Yield each effect. Pilot runs, grids and responses are cached by model, so the batch shares them."""
        return super().compute_effects(convert_to_equations(system), quantifiers, options)


BACKEND = GridBackend()
