"""The general dynamical causal effect on equations. All compared systems share each grid."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.horizon import RATE
from ..._discretize.grid.initial_distribution import (
    GridInitialCondition,
    differentiate_weights,
    parse_initial_condition,
)
from ..._discretize.model_reduction import find_model_ancestors
from ..._discretize.refinement.driver import get_pilot_sample, refine_to_tolerance
from ..._discretize.refinement.level import GridLevel
from ..._discretize.refinement.transient_domain import Arm, get_transient_hierarchies
from ..._quantifiers.dce import DynamicalCausalEffect, Variation
from ..._quantifiers.definitions import AverageCausalEffect
from ..._quantifiers.options import Options
from ..._quantifiers.units import INFORMATION, PROBABILITY
from ..._utils.arrays import Array
from ..._utils.errors import InputError, Undefined, format_names
from ..base import ValueAndError
from ..chain.dce import create_initial_mismatch_error
from . import preconditions
from .common_noise import compute_same_noise
from .distinction_rates import compute_rate_from_drifts, requires_generator
from .distinctions import compare_arms
from .preconditions import GridModel

_DERIVATIVE_FLOOR = 0.01  # the tolerance is absolute below this multiple of the target's range over the source's

type ArmPair = tuple[Arm, Arm]
type ValueAndFloor = tuple[Any, Any]  # a distinction's value, and the value below which its tolerance is absolute


def compute_dce(model: GridModel, quantifier: DynamicalCausalEffect, options: Options) -> ValueAndError:
    """Compute the assembled distinction on successively finer grids, unless the equations decide it."""
    systems, initials = zip(*quantifier.list_arms(model), strict=True)
    distinct = list(dict.fromkeys(systems))
    models = [preconditions.convert_to_equations(system) for system in distinct]
    target, horizon = quantifier.target, quantifier.horizon
    dynamic_targets = [preconditions.select_dynamic_variables(equations, target) for equations in models]
    names = find_model_ancestors(models, target) & set().union(*(equations.dynamic_variables for equations in models))
    preconditions.validate_joint_horizon(horizon)
    arms = []
    for system, initial in zip(systems, initials, strict=True):
        index = distinct.index(system)
        if not isinstance(initial, GridInitialCondition):
            initial = parse_initial_condition(models[index], initial)
        arms.append((index, initial.restrict_to(names)))
    pairs = list(zip(arms[::2], arms[1::2], strict=True))
    if len(models) == 1 and not dynamic_targets[0] and not callable(quantifier.distinction):
        return _create_zero_effect(quantifier)
    if intervened := [name for name in target if any(name not in dynamic for dynamic in dynamic_targets)]:
        raise Undefined(f"{format_names(intervened)} is fixed by `do`, so it has no density. Omit it from `target`.")
    if missing := [name for name in names if any(name not in equations.variables for equations in models)]:
        raise Undefined(f"Compared systems must have the same variables, but one lacks {format_names(missing)}.")
    if quantifier.distinction == "same_noise":
        _validate_initial_values(pairs, quantifier)
        return compute_same_noise(models, pairs, quantifier, options)
    submodels = [preconditions.extract_submodel(equations, names) for equations in models]
    if horizon != math.inf:
        _validate_initial_values(pairs, quantifier)
    if not callable(quantifier.distinction) and all(_are_equivalent(submodels, pair, quantifier) for pair in pairs):
        for index, initial in arms:
            if len(initial.names) < len(names) or horizon == math.inf:
                get_pilot_sample(submodels[index])  # raises Undefined if there is no stationary distribution
        return _create_zero_effect(quantifier)
    if horizon == 0:
        raise Undefined("At horizon=0 both arms equal the initial distribution of the target. Give `horizon` > 0.")
    return _refine_distinction(submodels, pairs, quantifier, options)


def compute_mean_derivative(model: GridModel, quantifier: AverageCausalEffect, options: Options) -> ValueAndError:
    """Compute d E[target] / d source(0), for a shift of the source in the whole initial distribution."""
    target, horizon = quantifier.target, quantifier.horizon
    if len(quantifier.source) > 1:
        raise InputError(
            f"A derivative has one source, got {format_names(quantifier.source)}. Give a pair of `values`."
        )
    sources = preconditions.select_dynamic_variables(model, quantifier.source)
    initial = parse_initial_condition(model, quantifier.initial)
    comparison = DynamicalCausalEffect(
        variations=[Variation(initial, initial)], target=target, distinction="mean", horizon=horizon
    )
    zero_effect = compute_dce(model, comparison, options)  # raises if the means are undefined
    if horizon == math.inf or preconditions.find_relevant_ancestors(model, target, horizon).isdisjoint(sources):
        return zero_effect
    names = find_model_ancestors([model], target)
    model, initial = preconditions.extract_submodel(model, names), initial.restrict_to(names)
    axis, rows = model.dynamic_variables.index(sources[0]), [model.dynamic_variables.index(str(x)) for x in target]
    if horizon == RATE and len(initial.values) == len(names):
        point = np.array([[initial.values[name]] for name in model.dynamic_variables])
        if np.isfinite(values := model.compiled.evaluate_jacobian(point)[rows, axis, 0]).all():
            return values, (1e-7 if model.compiled.drift_function.has_callable else 1e-15) * abs(values).max()
    floors = []

    def evaluate_level(level: GridLevel) -> Array:
        grid, operator = level.grid, level.get_propagation_chain().operator
        weights = initial.compute_weights(level)
        change, points = differentiate_weights(grid, axis, weights), grid.points[rows]
        # Centred points keep the weight that leaves the grid from adding a multiple of the mean.
        points = points - (points @ weights)[:, None]
        scales = np.ptp(points, axis=1) / np.ptp(grid.nodes[axis])
        if horizon == RATE:
            floors.append(_DERIVATIVE_FLOOR * scales * abs(operator.push_forward(change)).sum() / abs(change).sum())
            return points @ operator.push_forward(change)
        times = np.atleast_1d(horizon).tolist()
        floors.append(_DERIVATIVE_FLOOR * np.tile(scales, len(times)))
        return np.concatenate([points @ operator.propagate_block(change, time, forward=True) for time in times])

    estimate = refine_to_tolerance(
        get_transient_hierarchies([model], [(0, initial)], target, horizon, options.tolerance),
        evaluate_level,
        options.tolerance,
        lambda *_: floors[-1],
        powers=_get_error_powers(model, comparison),
    )
    return estimate.value, np.max(estimate.error)


def _get_error_powers(model: GridModel, quantifier: DynamicalCausalEffect) -> tuple[int, ...]:
    is_moment = quantifier.unit not in (INFORMATION, PROBABILITY)
    powers = preconditions.get_moment_error_powers(model, quantifier.target) if is_moment else ()
    return preconditions.get_boundary_error_powers(model, quantifier.target, quantifier.horizon) or powers


def _create_zero_effect(quantifier: DynamicalCausalEffect) -> ValueAndError:
    size = len(quantifier.target) * np.size(quantifier.horizon) if quantifier.distinction == "mean" else 1
    return quantifier.assemble_values([np.zeros(size)] * len(quantifier.variations)), 0.0


def _are_equivalent(models: list[GridModel], pair: ArmPair, quantifier: DynamicalCausalEffect) -> bool:
    """Return whether the two arms have the same model and the same initial condition on the target's ancestors."""
    (first_index, first), (second_index, second) = pair
    if first_index != second_index or quantifier.horizon == math.inf:
        return first_index == second_index
    ancestors = preconditions.find_relevant_ancestors(models[first_index], quantifier.target, quantifier.horizon)
    first, second = first.restrict_to(ancestors), second.restrict_to(ancestors)
    is_equal = all(
        np.array_equal(getattr(first, field), getattr(second, field)) for field in ("joint_names", "mean", "covariance")
    )
    return is_equal and first.values == second.values and first.distributions == second.distributions


def _validate_initial_values(pairs: list[ArmPair], quantifier: DynamicalCausalEffect) -> None:
    for index, pair in enumerate(pairs * (quantifier.horizon != math.inf)):
        for name in quantifier.target:
            reference, alternative = (initial.values.get(str(name), "random") for _, initial in pair)
            if reference != alternative:
                difference = f"{name!r} is {reference} in the reference and {alternative} in the alternative"
                raise create_initial_mismatch_error(index, quantifier.target, difference)


def _validate_initial_densities(
    level: GridLevel, pairs: list[ArmPair], quantifier: DynamicalCausalEffect, max_distance: float
) -> None:
    for index, pair in enumerate(pairs * (quantifier.horizon != math.inf)):
        free = [name for name in quantifier.target if name not in pair[0][1].values]
        weights = (initial.random_part.compute_weights(level, model_index) for model_index, initial in pair)
        marginals = (level.grid.space.sum_onto(probabilities, free) for probabilities in weights)
        if free and (distance := abs(np.subtract(*marginals)).sum() / 2) > max_distance:
            difference = f"their total variation distance is {distance:.2g}"
            raise create_initial_mismatch_error(index, quantifier.target, difference)


def _refine_distinction(
    models: list[GridModel], pairs: list[ArmPair], quantifier: DynamicalCausalEffect, options: Options
) -> ValueAndError:
    horizon, arms = quantifier.horizon, [arm for pair in pairs for arm in pair]
    compare_pair: Callable[[Any, ArmPair], ValueAndFloor] = lambda level, pair: compare_arms(level, pair, quantifier)  # noqa: E731
    if horizon == RATE and not requires_generator(models[0], pairs, quantifier):
        compare_pair = lambda level, pair: compute_rate_from_drifts(level, models, pair, quantifier)  # noqa: E731
        if all(len(initial.values) == len(models[0].dynamic_variables) for _, initial in arms):
            values = [compare_pair(None, pair)[0] for pair in pairs]
            return quantifier.assemble_values(values), 1e-15 * np.nan_to_num(np.abs(values), posinf=0).max()
        arms = [(index, initial.random_part) for index, initial in arms]
    floors = []

    def evaluate_level(level: GridLevel) -> Array:
        _validate_initial_densities(level, pairs, quantifier, 0.1)
        values, pair_floors = zip(*(compare_pair(level, pair) for pair in pairs), strict=True)
        floors.append(np.max(pair_floors, axis=0))
        return quantifier.assemble_values(values)

    hierarchies = get_transient_hierarchies(models, arms, quantifier.target, horizon, options.tolerance)
    estimate = refine_to_tolerance(
        hierarchies,
        evaluate_level,
        options.tolerance,
        lambda *_: np.squeeze(floors[-1]),
        powers=_get_error_powers(models[0], quantifier),
        display_scale=options.get_unit_size(quantifier.unit),
    )
    _validate_initial_densities(estimate.levels[-1], pairs, quantifier, max(10 * options.tolerance, 1e-3))
    return estimate.value, np.max(estimate.error)
