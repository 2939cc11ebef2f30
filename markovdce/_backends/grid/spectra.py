"""Power spectra of an SDE or a Map, as the limit of the spectra of its chains on successively finer grids."""

import math
from collections.abc import Callable

import numpy as np

from ..._core.state_space import Name
from ..._decoupling.equations import cut_model, find_coupled_sources
from ..._discretize.model_reduction import convert_to_linear, find_model_ancestors, reduce_model
from ..._discretize.refinement.driver import get_pilot_sample, get_stationary_hierarchies, refine_to_tolerance
from ..._discretize.refinement.level import GridLevel
from ..._discretize.work_budget import charge_factorization
from ..._quantifiers.options import Options
from ..._quantifiers.spectra import SpectralEffect, Spectrum
from ..._utils.arrays import Array
from ..._utils.errors import NotConverged, Undefined, format_names
from ..base import ValueAndError
from ..chain.spectra import compute_relative_change, compute_spectral_density
from ..gaussian import stationary
from . import preconditions
from .noise_removal import fix_noise_free_variables, remove_source_noise
from .preconditions import GridModel

_EFFECT_FLOOR = 1e-2  # the tolerance of a smaller spectral effect is absolute
_COARSE_TOLERANCE = 1e-2
_FACTORIZATION_COUNT = 12  # real ones, which take as long as the complex ones of a spectrum
_DYNAMIC_RANGE = 1e-9  # the tolerance is absolute below this fraction of the spectrum's maximum


def compute_spectrum(model: GridModel, quantifier: Spectrum, options: Options) -> ValueAndError:
    """Compute the target's spectrum to the relative `options.tolerance`. No error estimate is returned."""
    tolerance = options.tolerance
    return _create_spectrum_solver(model, quantifier.target, quantifier.frequencies, tolerance)(tolerance), math.nan


def compute_spectral_effect(model: GridModel, quantifier: SpectralEffect, options: Options) -> ValueAndError:
    """Compute the relative change of the target's spectrum. No error estimate is returned."""
    source, target, frequencies = quantifier.source, quantifier.target, quantifier.frequencies
    variation, tolerance = quantifier.variation, options.tolerance
    if len(preconditions.select_dynamic_variables(model, target)) < len(target):
        raise Undefined(f"{format_names(target)} is fixed by `do`, so its relative spectral change is undefined.")
    names = find_model_ancestors([model], target)
    sources = [name for name in preconditions.select_dynamic_variables(model, source) if name in names]
    submodel = reduce_model(model, names)
    get_pilot_sample(preconditions.extract_submodel(model, names))  # raises if there is no stationary distribution
    if not sources or (variation == "coupling" and not find_coupled_sources(submodel, sources, target)):
        return np.zeros(len(frequencies)), math.nan
    if variation == "coupling":
        reference = cut_model(submodel, sources, target)
    else:
        reference = fix_noise_free_variables(
            remove_source_noise(submodel, sources, target), get_pilot_sample(submodel).points
        )

    solve_spectrum = _create_spectrum_solver(submodel, target, frequencies, tolerance)
    try:
        solve_reference = _create_spectrum_solver(reference, target, frequencies, tolerance, is_reference=True)
        solve_reference(_COARSE_TOLERANCE)
    except Undefined as error:
        raise Undefined(f"Without the {variation} the reference spectrum is undefined. {error}") from None
    # A smaller relative change requires a proportionally higher accuracy of each spectrum.
    coarse = compute_relative_change(solve_spectrum(_COARSE_TOLERANCE), solve_reference(_COARSE_TOLERANCE), frequencies)
    with np.errstate(invalid="ignore"):
        accuracy = (
            tolerance / 2 * np.nan_to_num(np.maximum(abs(coarse), _EFFECT_FLOOR) / (1 + coarse), nan=1).min(initial=1)
        )
    try:
        return compute_relative_change(solve_spectrum(accuracy), solve_reference(accuracy), frequencies), math.nan
    except NotConverged as error:
        raise NotConverged(
            f"The spectral effect did not converge to tolerance={tolerance:g}. To within about "
            f"{2 * _COARSE_TOLERANCE:.0%} of 1 + its value, it is {np.array2string(coarse, precision=3, threshold=8)}. "
            "Increase `tolerance`."
        ) from error


def _create_spectrum_solver(
    model: GridModel, target: list[Name], frequencies: Array, tolerance: float, is_reference: bool = False
) -> Callable[[float], Array]:
    """Return a function from a relative accuracy to the spectrum, on the grids selected by `tolerance`."""
    if len(preconditions.select_dynamic_variables(model, target)) < len(target):
        return lambda _: np.zeros(len(frequencies))
    names = find_model_ancestors([model], target)
    if is_reference and (linear := convert_to_linear(reduce_model(model, names))) is not None:
        return lambda _: stationary.compute_spectrum(linear, target, frequencies)
    submodel, cache = preconditions.extract_submodel(model, names), {}

    def evaluate_level(level: GridLevel) -> Array:
        if level.grid not in cache:
            charge_factorization(level.grid.size, len(level.grid.axes), _FACTORIZATION_COUNT)
            # High-order differences give small negative values in the tails, but all weights must be positive.
            weights = abs(level.get_signed_stationary()) + 1e-30
            cache[level.grid] = compute_spectral_density(
                level.chains[0], weights / weights.sum(), target, frequencies, tolerance
            )
        return cache[level.grid]

    def solve_to_accuracy(accuracy: float) -> Array:
        powers = preconditions.get_moment_error_powers(submodel, target)
        hierarchies = get_stationary_hierarchies(submodel, tolerance)
        estimate = refine_to_tolerance(
            hierarchies, evaluate_level, accuracy, lambda _, value: _DYNAMIC_RANGE * value.max(), powers=powers
        )
        return np.maximum(estimate.value, 0)

    return solve_to_accuracy
