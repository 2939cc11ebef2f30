"""The variance effect on equations.

Each grid cuts the coupling with its own marginal of the source, so the error of the cut is part of the estimate.
"""

from collections.abc import Callable

import numpy as np

from ..._core.state_space import Name
from ..._decoupling.equations import average_over_source, compute_marginal_quadrature, find_coupled_sources
from ..._discretize.model_reduction import find_model_ancestors
from ..._discretize.refinement.driver import (
    compute_density_threshold,
    get_hierarchies,
    get_pilot_sample,
    get_stationary_hierarchies,
    refine_to_tolerance,
)
from ..._discretize.refinement.hierarchy import GridRequirements
from ..._discretize.refinement.level import GridLevel
from ..._quantifiers.base import Quantifier
from ..._quantifiers.options import Options
from ..._utils.arrays import Array
from ..._utils.errors import Undefined, format_names
from ..base import ValueAndError
from . import preconditions
from .preconditions import GridModel

# Smaller effects count as 0 for the tolerance: if the cut changes little, and if it changes some variable much.
_WEAK_FLOOR, _STRONG_FLOOR = 1e-5, 1e-2


def compute_variance_effect(model: GridModel, quantifier: Quantifier, options: Options) -> ValueAndError:
    source, target, tolerance = quantifier.source, quantifier.target, options.tolerance
    if len(preconditions.select_dynamic_variables(model, target)) < len(target):
        raise Undefined(
            f"{format_names(target)} is fixed by `do`, so it has no variance for a change to be relative to."
        )
    names = find_model_ancestors([model], preconditions.select_dynamic_variables(model, source) + target)
    coupled_model = preconditions.extract_submodel(model, names)
    stds = get_pilot_sample(coupled_model).points.std(axis=1)
    if not (
        coupled_sources := find_coupled_sources(
            coupled_model, preconditions.select_dynamic_variables(model, source), target
        )
    ):
        return 0.0, 0.0

    def cut_on_level(level: GridLevel) -> GridModel:
        return average_over_source(
            coupled_model, coupled_sources, target, *compute_marginal_quadrature(level, coupled_sources)
        )

    coarse_model = cut_on_level(
        refine_to_tolerance(get_stationary_hierarchies(coupled_model, tolerance), lambda _: 0.0, 1.0, 1.0).levels[0]
    )
    try:
        get_pilot_sample(preconditions.extract_submodel(coarse_model, find_model_ancestors([coarse_model], target)))
    except Undefined as error:
        raise Undefined(f"After the cut there is no long run to compare with. {error}") from None
    try:
        is_weak = np.allclose(get_pilot_sample(coarse_model).points.std(axis=1), stds, rtol=0.2, atol=0)
    except Undefined:  # the source is unstable without feedback from the target
        is_weak = False
    if is_weak:
        return _refine_jointly(coupled_model, coarse_model, cut_on_level, target, tolerance)
    return _refine_separately(coupled_model, cut_on_level, target, tolerance)


def _compute_variance(level: GridLevel, target: list[Name], model: int = 0) -> float:
    points, probabilities = (
        level.grid.points[[level.grid.space.axis[name] for name in target]],
        level.get_signed_stationary(model),
    )
    centred = points - points @ probabilities[:, None]
    return float(np.linalg.det((centred * probabilities) @ centred.T))


def _refine_jointly(
    coupled_model: GridModel,
    coarse_model: GridModel,
    cut_on_level: Callable[[GridLevel], GridModel],
    target: list[Name],
    tolerance: float,
) -> ValueAndError:
    """Refine both systems on one grid, where their errors cancel and a weak effect keeps its accuracy."""

    def evaluate_level(level: GridLevel) -> float:
        variance = _compute_variance(level, target)
        return variance / _compute_variance(level.with_model(1, cut_on_level(level)), target, 1) - 1

    hierarchies = get_hierarchies(
        [coupled_model, coarse_model], GridRequirements(compute_density_threshold(tolerance) / 100)
    )
    estimate = refine_to_tolerance(
        hierarchies,
        evaluate_level,
        tolerance,
        _WEAK_FLOOR,
        powers=preconditions.get_moment_error_powers(coupled_model, target),
    )
    return estimate.value, float(estimate.error)


def _refine_separately(
    coupled_model: GridModel, cut_on_level: Callable[[GridLevel], GridModel], target: list[Name], tolerance: float
) -> ValueAndError:
    powers, inner_tolerance = (
        preconditions.get_moment_error_powers(coupled_model, target),
        tolerance * _STRONG_FLOOR / 10,
    )
    errors: list[Array] = []

    def evaluate_level(level: GridLevel) -> float:
        model = cut_on_level(level)
        hierarchies = get_stationary_hierarchies(
            preconditions.extract_submodel(model, find_model_ancestors([model], target)), inner_tolerance
        )
        uncoupled = refine_to_tolerance(
            hierarchies, lambda sublevel: _compute_variance(sublevel, target), inner_tolerance, powers=powers
        )
        errors.append(uncoupled.error / uncoupled.value)
        return float(_compute_variance(level, target) / uncoupled.value - 1)

    value, error = refine_to_tolerance(
        get_stationary_hierarchies(coupled_model, tolerance),
        evaluate_level,
        0.8 * tolerance,
        _STRONG_FLOOR,
        powers=powers,
    )[:2]
    return value, error + (1 + value) * errors[-1]
