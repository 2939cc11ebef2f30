"""The variance effect, spectra and spectral effects: which stationary processes they compare."""

from collections.abc import Sequence

import numpy as np

from ....._core.state_space import Name
from ....._decoupling.equations import find_coupled_sources
from ....._discretize.grid.initial_distribution import GridInitialCondition
from ....._discretize.model_reduction import find_model_ancestors
from ....._models.system import System
from ....._quantifiers.base import Quantifier
from ....._quantifiers.options import Options
from ....._quantifiers.spectra import SpectralEffect, Spectrum
from ....._utils.errors import NotConverged, Undefined, format_names
from ....base import Unsupported, ValueAndError
from ....grid.noise_removal import fix_noise_free_variables, remove_source_noise
from ....grid.preconditions import GridModel, convert_to_equations, extract_submodel, select_dynamic_variables
from ..ensemble import InitialSampler
from ..refinement import get_work_limit
from .cut import SampledCut
from .propagation import PILOT_SAMPLE_COUNT
from .segments import LongRunRatio, Process, refine_ratios

_SETUP_WORK = 3e9  # operations to build and compile a reference model


def compute_spectrum(system: System, quantifier: Spectrum, options: Options) -> ValueAndError:
    model, target = convert_to_equations(system), quantifier.target
    if not select_dynamic_variables(model, target):
        return np.zeros(len(quantifier.frequencies)), 0.0
    sampler = _create_sampler(model, target, np.random.default_rng(options.seed), options.n_jobs)
    estimand = LongRunRatio([Process(sampler, target)], target, quantifier.frequencies)
    return refine_ratios(sampler, [estimand], options)[0]


def compute_relative_changes(
    system: System, quantifiers: Sequence[Quantifier], options: Options
) -> list[ValueAndError]:
    """Return variance effects or spectral effects. They share the ensemble of the model, and one limit on work."""
    model = convert_to_equations(system)
    sources = {k: source for k, quantifier in enumerate(quantifiers) if (source := _find_sources(model, quantifier))}
    results: list[ValueAndError] = [(np.zeros(np.size(getattr(item, "frequencies", 0))), 0.0) for item in quantifiers]
    if sources:
        targets = [name for index in sources for name in quantifiers[index].target]
        sampler = _create_sampler(model, targets, np.random.default_rng(options.seed), options.n_jobs)
        sampler.burn_in_work += len(sources) * (sampler.burn_in_work + _SETUP_WORK)
        if len(sources) > 1 and sampler.burn_in_work > get_work_limit(options, len(sources)) / 2:
            raise NotConverged(
                f"Each of these {len(sources):,} effects needs the burn-in of its own reference model, which "
                "exceeds the limit on work. Use fewer sources and targets."
            )
        estimands = [_create_estimand(sampler, quantifiers[index], source) for index, source in sources.items()]
        for index, (ratios, error) in zip(sources, refine_ratios(sampler, estimands, options), strict=True):
            results[index] = ratios - 1, error
    return results


def _get_variation(quantifier: Quantifier) -> str:
    return quantifier.variation if isinstance(quantifier, SpectralEffect) else "coupling"


def _find_sources(model: GridModel, quantifier: Quantifier) -> list[str]:
    """Return the source variables whose variation can change the target."""
    if len(select_dynamic_variables(model, target := quantifier.target)) < len(target):
        raise Undefined(
            f"{format_names(target)} is fixed by `do`, so it has no variance for a change to be relative to."
        )
    source = select_dynamic_variables(model, quantifier.source)
    if _get_variation(quantifier) == "coupling":
        return find_coupled_sources(model, source, target)
    return [name for name in source if name in find_model_ancestors([model], target)]


def _create_estimand(sampler: InitialSampler, quantifier: Quantifier, source: list[str]) -> LongRunRatio:
    target, variation, cut = quantifier.target, _get_variation(quantifier), None
    try:
        if variation == "coupling":
            reference = (cut := SampledCut(sampler, source, target)).model
        else:
            reference = remove_source_noise(convert_to_equations(sampler.model), [*source], target)
            reference = fix_noise_free_variables(reference, sampler.draw_typical_points(PILOT_SAMPLE_COUNT))
            if len(select_dynamic_variables(reference, target)) < len(target):
                raise Unsupported(f"without the noise of the source, {format_names(target)} has no noise")
        reference_sampler = _create_sampler(reference, target, sampler.rng, sampler.n_jobs)
    except (Undefined, NotConverged) as error:
        if not isinstance(error, Unsupported):
            error.args = (f"Without the {variation} there is no long run to compare with. {error}",)
        raise
    processes = [Process(sampler, target), Process(reference_sampler, target, cut)]
    return LongRunRatio(processes, target, quantifier.frequencies if isinstance(quantifier, SpectralEffect) else None)


def _create_sampler(model: GridModel, target: Sequence[Name], rng: np.random.Generator, n_jobs: int) -> InitialSampler:
    submodel = extract_submodel(model, find_model_ancestors([model], target))
    return InitialSampler(submodel, GridInitialCondition(), rng, n_jobs)
